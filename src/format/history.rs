//! What is remembered of the last backup and the last restore. A stored format.
//!
//! It is a key of its own in the record's ConfigMap. A release that does not know it drops it with its first
//! write, and so never leaves it out of date. That is why it needs no newer format.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{DataGeneration, Member, Ordinal, Source};
use crate::spec::skew::LastRunVersions;

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct History {
    /// The SHA-256 of the snapshot that `deinit` took, for as long as nothing has been written since.
    pub final_backup: Option<String>,
    pub last_restore: Option<LastRestore>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LastRestore {
    pub source: Source,
    /// The data folder of its first run. The one before that stays, however often the restore is repeated.
    pub first: DataGeneration,
    /// It is not known which of the earlier folders served last, so all of those stay.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub keeps_all: bool,
    /// It went into a copy whose install had not finished, so its own data may be the first that served.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub ends_install: bool,
    /// Whether the API server has read the restored data.
    pub verified: bool,
    /// The etcd cluster to go back to if it cannot.
    pub replaced: Option<Membership>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Membership {
    pub cluster_id: Option<String>,
    pub members: BTreeMap<Ordinal, Member>,
    pub last_run: LastRunVersions,
}
