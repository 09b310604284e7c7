//! When each of a plane's certificates ends.

use jiff::Timestamp;
use serde::Serialize;

use super::x509::expiry;
use crate::{
    format::names,
    observed::{Kind, Observed, secret_files},
    spec::HumanDuration,
};

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Expiry {
    pub secret: String,
    pub name: String,
    pub expires: Timestamp,
    /// False for an authority, and for what the user supplied.
    pub renewable: bool,
}

impl Expiry {
    /// Without a span, whether it has ended.
    pub fn ends_within(&self, duration: Option<HumanDuration>, now: Timestamp) -> bool {
        self.expires.duration_since(now).as_secs() < duration.map_or(0, |duration| duration.0.as_secs().cast_signed())
    }
}

/// Soonest first. A component's copy of a certificate is listed once, with the keys.
pub fn expiries(seen: &Observed) -> Vec<Expiry> {
    let originals: Vec<_> = seen.keys().map(secret_files).unwrap_or_default().into_values().collect();
    let mut found = Vec::new();
    for secret in seen.of(Kind::Secret) {
        let renewable = secret.name() == names::certificates_secret(secret.component());
        let is_listed = |name: &str, text: &str| {
            let is_copy = name == "signer.crt" || originals.iter().any(|original| original == text);
            name.ends_with(".crt") && (Some(secret) == seen.keys() || (renewable && !is_copy))
        };
        for (name, text) in secret_files(secret).into_iter().filter(|(name, text)| is_listed(name, text)) {
            found.extend(expiry(&text).map(|expires| Expiry {
                secret: secret.name().to_owned(),
                name,
                expires,
                renewable,
            }));
        }
    }
    found.sort_by_key(|entry| entry.expires);
    found
}
