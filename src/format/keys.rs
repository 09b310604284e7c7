//! The keys that belong with a plane's data: three authorities and the token key. A stored format.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Deserialize, Serialize};

use crate::spec::Version;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Authority {
    Plane,
    Etcd,
    FrontProxy,
}

impl Authority {
    pub const ALL: [Self; 3] = [Self::Plane, Self::Etcd, Self::FrontProxy];

    pub fn stem(self) -> &'static str {
        match self {
            Self::Plane => "ca",
            Self::Etcd => "etcd-ca",
            Self::FrontProxy => "front-proxy-ca",
        }
    }

    /// A bundle of trusted certificates. The first is the one that signs.
    pub fn bundle_file(self) -> String {
        format!("{}.crt", self.stem())
    }

    pub fn key_file(self) -> String {
        format!("{}.key", self.stem())
    }
}

/// PEM files by name.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Keys(pub BTreeMap<String, String>);

impl std::fmt::Debug for Keys {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_list().entries(self.0.keys()).finish()
    }
}

impl Keys {
    pub const TOKEN_KEY: &str = "sa.key";
    /// A bundle too. The API server rejects a PKCS#8 EC private key where it wants keys to verify with.
    pub const TOKEN_PUBLIC_KEYS: &str = "sa.pub";
    pub const EXTERNAL_TRUST: &str = "external-etcd-ca.crt";
    pub const EXTERNAL_CERTIFICATE: &str = "external-etcd-client.crt";
    pub const EXTERNAL_KEY: &str = "external-etcd-client.key";

    pub fn file(&self, name: &str) -> Result<&str> {
        self.0.get(name).map(String::as_str).with_context(|| format!("the plane's keys lack {name}"))
    }

    pub fn trust(&self, authority: Authority) -> Result<&str> {
        self.file(&authority.bundle_file())
    }

    /// Karmada's CRDs are no key, but must stay with the data and travel with a backup just the same.
    pub fn crds(&self, version: Version) -> Option<Vec<u8>> {
        BASE64_STANDARD.decode(self.0.get(&crds_file(version))?).ok()
    }

    /// Those of `previous` stay, for a rollback.
    pub fn set_crds(&mut self, version: Version, archive: &[u8], previous: Option<Version>) {
        self.0.retain(|name, _| !name.starts_with("crds-") || Some(name) == previous.map(crds_file).as_ref());
        self.0.insert(crds_file(version), BASE64_STANDARD.encode(archive));
    }

    /// With the files of `other` in place of its own.
    pub fn with(mut self, other: &Self) -> Self {
        self.0.extend(other.0.clone());
        self
    }

    /// A rotation and the encryption keys of `other` are not among them.
    pub fn with_missing_files_from(mut self, other: &Self) -> Self {
        for (name, text) in other.0.iter().filter(|(name, _)| !name.contains("-next.") && *name != Self::KEYRING) {
            self.0.entry(name.clone()).or_insert_with(|| text.clone());
        }
        self
    }
}

fn crds_file(version: Version) -> String {
    format!("crds-{version}.tar.gz.base64")
}
