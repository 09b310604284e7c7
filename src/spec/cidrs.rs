//! `--service-cidr` and `--pod-cidr`.

use std::{fmt, net::IpAddr, str::FromStr};

use ipnet::IpNet;
use schemars::JsonSchema;
use serde_with::{DeserializeFromStr, SerializeDisplay};

/// One range, or for dual-stack an IPv4 and an IPv6 one with a comma between them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, SerializeDisplay, DeserializeFromStr, JsonSchema)]
#[schemars(with = "String")]
pub struct Cidrs {
    /// Service `kubernetes` gets its address from this one.
    pub primary: IpNet,
    pub secondary: Option<IpNet>,
}

impl Cidrs {
    pub const SERVICES_IPV4: Self = Self::single(IpAddr::V4(std::net::Ipv4Addr::new(10, 96, 0, 0)), 12);
    pub const SERVICES_IPV6: Self =
        Self::single(IpAddr::V6(std::net::Ipv6Addr::new(0xfd00, 0x10, 0x96, 0, 0, 0, 0, 0)), 112);

    pub const fn single(address: IpAddr, prefix: u8) -> Self {
        Self { primary: IpNet::new_assert(address, prefix), secondary: None }
    }

    pub fn ranges(self) -> impl Iterator<Item = IpNet> {
        [self.primary].into_iter().chain(self.secondary)
    }

    /// Without the bits of a host address.
    pub fn trunc(self) -> Self {
        Self { primary: self.primary.trunc(), secondary: self.secondary.map(|range| range.trunc()) }
    }

    /// The first release knows one range, of up to 20 bits.
    pub fn oldest_format(self) -> u64 {
        if self.secondary.is_none() && self.primary.max_prefix_len() - self.primary.prefix_len() <= 20 { 1 } else { 2 }
    }
}

impl FromStr for Cidrs {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let range = |part: &str| {
            part.trim()
                .parse()
                .map_err(|_| format!("{part:?} is not a range of addresses; write one like 10.96.0.0/12"))
        };
        match text.split(',').map(range).collect::<Result<Vec<IpNet>, _>>()?[..] {
            [primary] => Ok(Self { primary, secondary: None }),
            [primary, secondary] if primary.addr().is_ipv4() != secondary.addr().is_ipv4() => {
                Ok(Self { primary, secondary: Some(secondary) })
            }
            _ => Err(format!("{text:?} has several ranges of one family; give one, or an IPv4 and an IPv6 one")),
        }
    }
}

impl fmt::Display for Cidrs {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&Vec::from_iter(self.ranges().map(|range| range.to_string())).join(","))
    }
}
