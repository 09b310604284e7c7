//! A rotation of the plane's keys. A stored format.
//!
//! The keys themselves say what is being rotated: each new one has a file of its own, and is in its bundle already.

use std::{collections::BTreeSet, fmt, str::FromStr};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Authority, EncryptionKey, Keys};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum KeyKind {
    Authorities,
    TokenKey,
    EncryptionKey,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Rotation {
    pub keys: BTreeSet<KeyKind>,
    pub stage: RotationStage,
    pub since: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum RotationStage {
    /// Servers learn to trust the new keys, and the old ones still sign.
    Trusting,
    /// The new ones sign, except for the API server's own certificate, which old kubeconfigs have to accept.
    Signing,
    /// Every pod has got that far.
    Started,
}

impl KeyKind {
    pub const ALL: [Self; 3] = [Self::Authorities, Self::TokenKey, Self::EncryptionKey];

    /// Each private key with its bundle.
    fn files(self) -> Vec<(String, String)> {
        match self {
            Self::Authorities => Authority::ALL.map(|authority| (authority.key_file(), authority.bundle_file())).into(),
            Self::TokenKey => vec![(Keys::TOKEN_KEY.into(), Keys::TOKEN_PUBLIC_KEYS.into())],
            Self::EncryptionKey => Vec::new(),
        }
    }

    /// As a sentence names it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Authorities => "the authorities",
            Self::TokenKey => "the token key",
            Self::EncryptionKey => "the encryption key",
        }
    }
}

impl fmt::Display for KeyKind {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(json!(self).as_str().unwrap_or_default())
    }
}

impl FromStr for KeyKind {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let found = Self::ALL.into_iter().find(|kind| kind.to_string().eq_ignore_ascii_case(text.trim()));
        found.ok_or_else(|| format!("{text:?} cannot be rotated; use authorities, token-key or encryption-key"))
    }
}

fn next(file: &str) -> String {
    file.replacen('.', "-next.", 1)
}

impl Keys {
    pub fn rotating(&self) -> BTreeSet<KeyKind> {
        let has_next = |kind: &KeyKind| match kind.files().first() {
            Some((key, _)) => self.0.contains_key(&next(key)),
            None => self.0.contains_key(Self::NEXT_ENCRYPTION_KEY),
        };
        KeyKind::ALL.into_iter().filter(has_next).collect()
    }

    /// With those of `new` beside its own.
    pub fn with_next(mut self, kinds: &BTreeSet<KeyKind>, new: &Self, encryption_key: &EncryptionKey) -> Self {
        for (key, bundle) in kinds.iter().flat_map(|kind| kind.files()) {
            self.0.extend([&key, &bundle].into_iter().filter_map(|file| Some((next(file), new.0.get(file)?.clone()))));
            if let Some((own, more)) = self.0.get_mut(&bundle).zip(new.0.get(&bundle)) {
                *own = format!("{}\n{more}", own.trim_end());
            }
        }
        if kinds.contains(&KeyKind::EncryptionKey) {
            self.0.insert(Self::NEXT_ENCRYPTION_KEY.into(), json!(encryption_key).to_string());
        }
        self
    }

    /// With the new ones in place of the old. An old encryption key stays for as long as the data may need it.
    pub fn promoted(mut self, kinds: impl IntoIterator<Item = KeyKind>) -> Self {
        for kind in kinds {
            for file in kind.files().into_iter().flat_map(<[String; 2]>::from) {
                let new = self.0.remove(&next(&file));
                self.0.extend(new.map(|text| (file, text)));
            }
            let keyring = self.keyring();
            if kind == KeyKind::EncryptionKey && self.0.remove(Self::NEXT_ENCRYPTION_KEY).is_some() {
                self.set_keyring(keyring);
            }
        }
        self
    }

    /// Those that new credentials are signed with.
    pub fn signing(&self, rotation: Option<&Rotation>) -> Self {
        let has_moved = rotation.is_some_and(|rotation| rotation.stage >= RotationStage::Signing);
        self.clone().promoted(self.rotating().into_iter().filter(|_| has_moved))
    }

    /// The oldest stored format whose release can serve data with them.
    pub fn oldest_format(&self) -> u64 {
        if self.rotating().is_empty() && !self.0.contains_key(Self::KEYRING) { 1 } else { 2 }
    }
}
