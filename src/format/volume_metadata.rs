//! What a claim and its volume say of themselves: all there is once the record or the namespace is gone.
//! A stored format.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{DataGeneration, Ordinal, PlaneId};
use crate::spec::{Cidrs, Profile, skew::LastRunVersions};

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct VolumeMetadata {
    pub format: u64,
    pub id: PlaneId,
    pub namespace: String,
    pub ordinal: Ordinal,
    /// The data folders on the volume, oldest first.
    #[serde(rename = "lives")]
    pub generations: Vec<DataGeneration>,
    /// Whether the last of them is a member's data, and not that of one that was retired.
    pub current: bool,
    pub members: u32,
    pub cluster_id: Option<String>,
    #[serde(rename = "ran")]
    pub last_run: LastRunVersions,
    pub protected: bool,
    pub profile: Profile,
    pub service_cidr: Cidrs,
    pub token_issuer: String,
    pub key_prefix: String,
    /// Format 2. The names of the keys that the data may be under.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub encryption_keys: BTreeSet<String>,
}

impl VolumeMetadata {
    pub fn generation(&self) -> DataGeneration {
        self.generations.last().copied().unwrap_or_default()
    }
}
