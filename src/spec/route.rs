//! `--hostname`: a name by which a Gateway or an Ingress passes TLS through to the plane.

use std::{collections::BTreeMap, net::IpAddr, num::NonZeroU16};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::validate::{is_dns_label, is_dns_name};

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Route {
    pub hostname: Option<String>,
    /// Where the proxy listens. Unset means 443.
    pub port: Option<NonZeroU16>,
    /// As NAMESPACE/NAME. The plane gets a TLSRoute to it.
    pub gateway: Option<String>,
    /// The plane gets an Ingress of this class.
    pub ingress_class: Option<String>,
    /// For the TLSRoute or the Ingress.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
}

impl Route {
    pub fn port(&self) -> u16 {
        self.port.map_or(443, NonZeroU16::get)
    }

    /// Its namespace and its name.
    pub fn gateway(&self) -> Option<(&str, &str)> {
        self.gateway.as_ref()?.split_once('/').filter(|(namespace, name)| is_dns_label(namespace) && is_dns_name(name))
    }

    /// What is wrong with single values.
    pub(super) fn value_problems(&self) -> impl Iterator<Item = String> {
        let hostname = self.hostname.iter().filter(|name| !is_dns_name(name) || name.parse::<IpAddr>().is_ok());
        let gateway = self.gateway.iter().filter(|_| self.gateway().is_none());
        hostname
            .map(|name| format!("{name:?} is not a name to route by; write one like team-a.example.com, in lower case"))
            .chain(gateway.map(|text| format!("{text:?} does not name a Gateway; write NAMESPACE/NAME")))
    }

    /// What is wrong with the settings together.
    pub(super) fn problem(&self) -> Option<String> {
        let is_whole = self.hostname.is_some() && self.gateway.is_some() != self.ingress_class.is_some();
        (!is_whole).then(|| "a route needs --hostname, and either --gateway or --ingress-class".into())
    }
}
