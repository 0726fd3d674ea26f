//! The catalogs that fit the sandbox bank. The parts are joined as text, so no name may be in two of them.

macro_rules! joined {
    ($($part:literal),+) => {
        concat!(include_str!("../catalogs/common.toml"), $("\n", include_str!(concat!("../catalogs/", $part))),+)
    };
}

/// The catalog for accounts, payments, documents and disputes.
pub const BANKING: &str = joined!("banking.toml");
/// The catalog for loan applications, their conditions and rate locks.
pub const MORTGAGE: &str = joined!("mortgage.toml");
/// Both catalogs in one. The sandbox serves this.
pub const BOTH: &str = joined!("banking.toml", "mortgage.toml");
