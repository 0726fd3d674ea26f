//! The address that limits on anonymous callers are kept by.

use std::net::{IpAddr, Ipv6Addr};

/// Where a request comes from: an IPv4 address, or an IPv6 /64, since one machine can use all of that.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ClientAddress(IpAddr);

impl From<IpAddr> for ClientAddress {
    fn from(address: IpAddr) -> Self {
        Self(match address.to_canonical() {
            IpAddr::V6(v6) => Ipv6Addr::from_bits(v6.to_bits() & (u128::MAX << 64)).into(),
            v4 => v4,
        })
    }
}
