//! Where a request comes from.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use axum::http::HeaderMap;
use axum::http::request::Parts;
use procura_service::config::TrustedProxies;
use procura_service::limits::ClientAddress;

/// The address at the other end of a request's connection. The server puts it in the request's extensions.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Peer(pub(crate) IpAddr);

pub(crate) fn client_address(proxies: &TrustedProxies, parts: &Parts) -> ClientAddress {
    let peer = parts.extensions.get().map_or(Ipv4Addr::UNSPECIFIED.into(), |Peer(peer)| *peer);
    behind(proxies, peer, &parts.headers).into()
}

/// The client's address behind any trusted proxies. Each proxy appends the address that it was called from, so the list
/// is read from its end. Whatever precedes the first untrusted address could be made up.
fn behind(proxies: &TrustedProxies, mut address: IpAddr, headers: &HeaderMap) -> IpAddr {
    let lines = headers.get_all("x-forwarded-for").iter().rev();
    let mut hops = lines.flat_map(|line| line.as_bytes().rsplit(|byte| *byte == b','));
    while proxies.has(address)
        && let Some(earlier) = hops.next().and_then(hop)
    {
        address = earlier;
    }
    address
}

/// Parses one entry of `X-Forwarded-For`, to which some load balancers add the port.
fn hop(bytes: &[u8]) -> Option<IpAddr> {
    let text = str::from_utf8(bytes).ok()?.trim();
    text.parse().or_else(|_| text.parse::<SocketAddr>().map(|with_port| with_port.ip())).ok()
}

#[cfg(test)]
mod tests {
    use axum::http::HeaderValue;

    use super::*;

    #[test]
    fn only_a_trusted_proxy_says_whom_it_forwards_for() {
        let proxies: TrustedProxies = serde_json::from_str(r#"["10.0.0.0/24", "::1"]"#).unwrap();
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
            let found = ClientAddress::from(behind(&proxies, peer.parse().unwrap(), &headers));
            assert_eq!(found, expected.parse::<IpAddr>().unwrap().into(), "{peer} {lines:?}");
        }
        assert!(serde_json::from_str::<TrustedProxies>(r#"["0.0.0.0/0"]"#).is_err());
    }
}
