//! Encryption at rest: the keys, and how far the data has got. Stored formats.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use serde_with::skip_serializing_none;

use super::Keys;
use crate::spec::Spec;

/// It has no `Debug`.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct EncryptionKey {
    pub name: String,
    /// 32 bytes in base64.
    pub secret: String,
}

/// All that the plane's data may be encrypted with, and all of it that may be.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Keyring {
    /// The newest is last.
    pub keys: Vec<EncryptionKey>,
    pub resources: BTreeSet<String>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct EncryptionState {
    /// `None` writes plaintext. It changes only once every API server can read what it then writes.
    pub writer: Option<Writer>,
    /// The keys that some of the data may be under.
    pub in_use: BTreeSet<String>,
    /// Whether etcd was seen to hold nothing that `writer` would not write.
    pub verified: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Writer {
    pub key: String,
    pub resources: BTreeSet<String>,
}

impl Writer {
    /// What etcd's values of this resource begin with, if they are encrypted.
    pub fn prefix_of(&self, resource: &str) -> Option<String> {
        self.resources.contains(resource).then(|| format!("k8s:enc:secretbox:v1:{}:", self.key))
    }
}

impl Keyring {
    pub fn names(&self) -> BTreeSet<String> {
        self.keys.iter().map(|key| key.name.clone()).collect()
    }

    /// Those of `older` go first.
    pub fn with_older(mut self, older: Self) -> Self {
        let own = self.names();
        self.keys.splice(0..0, older.keys.into_iter().filter(|key| !own.contains(&key.name)));
        self.resources.extend(older.resources);
        self
    }

    pub fn writer_for(&self, spec: &Spec) -> Option<Writer> {
        let key = self.keys.last().filter(|_| spec.encryption.is_some())?;
        Some(Writer { key: key.name.clone(), resources: spec.encrypted_resources() })
    }

    /// The API server's file. Its first provider writes, and all of them read.
    pub fn configuration(&self, writer: Option<&Writer>) -> Value {
        let mut keys = self.keys.clone();
        keys.sort_by_key(|key| writer.is_none_or(|writer| writer.key != key.name));
        let entry = |resource: &String| {
            let mut providers = [json!({"secretbox": {"keys": keys}}), json!({"identity": {}})];
            if writer.is_none_or(|writer| !writer.resources.contains(resource)) {
                providers.reverse();
            }
            json!({"resources": [resource], "providers": providers})
        };
        let resources = Vec::from_iter(self.resources.iter().map(entry));
        json!({"apiVersion": "apiserver.config.k8s.io/v1", "kind": "EncryptionConfiguration", "resources": resources})
    }
}

impl Keys {
    pub const KEYRING: &str = "encryption.json";
    pub const NEXT_ENCRYPTION_KEY: &str = "encryption-next.json";

    fn parsed<T: serde::de::DeserializeOwned>(&self, file: &str) -> Option<T> {
        serde_json::from_str(self.0.get(file)?).ok()
    }

    /// With the key that a rotation has added.
    pub fn keyring(&self) -> Keyring {
        let mut keyring: Keyring = self.parsed(Self::KEYRING).unwrap_or_default();
        keyring.keys.extend(self.parsed(Self::NEXT_ENCRYPTION_KEY));
        keyring
    }

    pub fn set_keyring(&mut self, mut keyring: Keyring) {
        let next: Option<EncryptionKey> = self.parsed(Self::NEXT_ENCRYPTION_KEY);
        if keyring.keys.is_empty() {
            self.0.remove(Self::KEYRING);
        } else {
            keyring.keys.retain(|key| Some(key) != next.as_ref());
            self.0.insert(Self::KEYRING.into(), json!(keyring).to_string());
        }
    }

    /// Without the encryption keys that the data was seen not to need. Those of a rotation stay until its finish.
    pub fn pruned(&self, state: Option<&EncryptionState>) -> Self {
        let (mut keys, mut keyring) = (self.clone(), self.keyring());
        match state {
            _ if self.0.contains_key(Self::NEXT_ENCRYPTION_KEY) => return keys,
            Some(EncryptionState { verified: false, .. }) => return keys,
            Some(EncryptionState { writer: Some(writer), .. }) => {
                keyring.keys.retain(|key| key.name == writer.key);
                keyring.resources.clone_from(&writer.resources);
            }
            Some(EncryptionState { writer: None, .. }) | None => keyring.keys.clear(),
        }
        keys.set_keyring(keyring);
        keys
    }
}
