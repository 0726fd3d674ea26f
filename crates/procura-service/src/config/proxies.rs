//! `network.trusted_proxies`: the proxies whose `X-Forwarded-For` is believed.

use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;
use serde::Deserialize;

/// The networks of the proxies that may say where a request comes from.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct TrustedProxies(Arc<[Proxy]>);

/// The address or network of one trusted proxy.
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

impl TrustedProxies {
    /// Whether `address` is that of a trusted proxy.
    pub fn has(&self, address: IpAddr) -> bool {
        self.0.iter().any(|Proxy(network)| network.contains(&address.to_canonical()))
    }
}
