//! What a backup file says of its plane. A stored format.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::PlaneId;
use crate::{
    pki::Keys,
    spec::{Spec, skew::Ran},
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Contents {
    pub format: u64,
    pub id: PlaneId,
    pub namespace: String,
    pub taken: Timestamp,
    /// etcd's revision just before the snapshot.
    pub revision: u64,
    pub ran: Ran,
    pub spec: Spec,
    /// The member clusters that were joined to it.
    pub joined: Vec<String>,
    pub keys: Keys,
}

impl Contents {
    pub const FORMAT: u64 = 1;
}

/// A backup file whose checksums were verified.
#[derive(Clone, Debug, PartialEq)]
pub struct Backup {
    pub contents: Contents,
    /// The SHA-256 of its snapshot.
    pub snapshot: String,
    pub size: u64,
}
