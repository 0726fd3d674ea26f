//! The catalogs that fit the sandbox bank. The parts are joined as text, so no name may be in two of them.

macro_rules! joined {
    ($($part:literal),+) => {
        concat!(include_str!("../catalogs/common.toml"), $("\n", include_str!(concat!("../catalogs/", $part))),+)
    };
}

pub const BANKING: &str = joined!("banking.toml");
pub const MORTGAGE: &str = joined!("mortgage.toml");
/// What the sandbox serves.
pub const BOTH: &str = joined!("banking.toml", "mortgage.toml");
