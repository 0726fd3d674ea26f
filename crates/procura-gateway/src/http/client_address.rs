//! Where a request comes from.

use std::convert::Infallible;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::HeaderMap;
use axum::http::request::Parts;
use ipnet::IpNet;
use serde::Deserialize;

use crate::Gateway;

/// In the extensions of each request: the other end of its connection.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Peer(pub(crate) IpAddr);

/// What limits are kept by: an IPv4 address, or an IPv6 /64, since one machine has all of that.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Address(IpAddr);

impl From<IpAddr> for Address {
    fn from(address: IpAddr) -> Self {
        Self(match address.to_canonical() {
            IpAddr::V6(v6) => Ipv6Addr::from_bits(v6.to_bits() & (u128::MAX << 64)).into(),
            v4 => v4,
        })
    }
}

/// `network.trusted_proxies`.
#[derive(Clone, Debug, Default, Deserialize)]
pub(crate) struct Proxies(Arc<[Proxy]>);

#[derive(Debug, Deserialize)]
#[serde(try_from = "String")]
struct Proxy(IpNet);

impl TryFrom<String> for Proxy {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        match text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)) {
            Ok(network) if network.prefix_len() > 0 => Ok(Self(network)),
            Ok(_) => Err("this would let anybody choose their own address. List only your proxies"),
            Err(_) => {
                Err("this is not an address or a network. Write one like \"10.0.0.7\" or \"10.0.0.0/24\"")
            }
        }
    }
}

impl Proxies {
    pub(crate) fn has(&self, address: IpAddr) -> bool {
        self.0.iter().any(|Proxy(network)| network.contains(&address.to_canonical()))
    }

    pub(crate) fn address(&self, parts: &Parts) -> Address {
        let peer = parts.extensions.get().map_or(Ipv4Addr::UNSPECIFIED.into(), |Peer(peer)| *peer);
        self.behind(peer, &parts.headers).into()
    }

    /// Each proxy appends whom it heard from, so the list is read from its end. Whatever precedes the first
    /// stranger is that stranger's own word.
    fn behind(&self, mut address: IpAddr, headers: &HeaderMap) -> IpAddr {
        let lines = headers.get_all("x-forwarded-for").iter().rev();
        let mut hops = lines.flat_map(|line| line.as_bytes().rsplit(|byte| *byte == b','));
        while self.has(address)
            && let Some(earlier) = hops.next().and_then(hop)
        {
            address = earlier;
        }
        address
    }
}

/// Some load balancers add the port.
fn hop(bytes: &[u8]) -> Option<IpAddr> {
    let text = str::from_utf8(bytes).ok()?.trim();
    text.parse().or_else(|_| text.parse::<SocketAddr>().map(|with_port| with_port.ip())).ok()
}

impl FromRequestParts<Gateway> for Address {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, gateway: &Gateway) -> Result<Self, Infallible> {
        Ok(gateway.proxies.address(parts))
    }
}

#[cfg(test)]
mod tests {
    use axum::http::HeaderValue;

    use super::*;

    #[test]
    fn only_a_trusted_proxy_says_whom_it_forwards_for() {
        let proxies: Proxies = serde_json::from_str(r#"["10.0.0.0/24", "::1"]"#).unwrap();
        for (peer, lines, expected) in [
            ("192.0.2.1", &["192.0.2.9"][..], "192.0.2.1"),
            ("10.0.0.1", &[], "10.0.0.1"),
            ("10.0.0.1", &["192.0.2.8, 192.0.2.9"], "192.0.2.9"),
            ("::ffff:10.0.0.1", &["192.0.2.8", "192.0.2.9:443,10.0.0.2"], "192.0.2.9"),
            ("10.0.0.1", &["10.0.0.3, 192.0.2.9"], "192.0.2.9"),
            ("10.0.0.1", &["é, 192.0.2.9"], "192.0.2.9"),
            ("10.0.0.1", &["192.0.2.8, unknown"], "10.0.0.1"),
            ("::1", &["[2001:db8::7]:443"], "2001:db8::8"),
        ] {
            let mut headers = HeaderMap::new();
            for line in lines {
                headers.append("x-forwarded-for", HeaderValue::from_bytes(line.as_bytes()).unwrap());
            }
            let found = Address::from(proxies.behind(peer.parse().unwrap(), &headers));
            assert_eq!(found, expected.parse::<IpAddr>().unwrap().into(), "{peer} {lines:?}");
        }
        assert!(serde_json::from_str::<Proxies>(r#"["0.0.0.0/0"]"#).is_err());
    }
}
