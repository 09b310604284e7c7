//! Work that a spec does not describe, kept in the record so that a later run can finish it. A stored format.

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{DataGeneration, Ordinal, PlaneId, Uid};
use crate::spec::skew::LastRunVersions;

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "camelCase")]
pub enum Task {
    Replace {
        ordinal: Ordinal,
        #[serde(rename = "aside")]
        detach: Option<VolumeMove>,
    },
    #[serde(rename = "seed")]
    Restore(RestoreTask),
    /// `deinit` owes this file.
    Backup { path: String },
}

/// A claim can be neither renamed nor undeleted, so its volume moves to a new one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct VolumeMove {
    pub from: Uid,
    pub to: String,
    pub volume: String,
    /// What the volume said before it was set to Retain for the move.
    pub reclaim: Reclaim,
    /// Whether it is this one's turn, among those that stop a member's pod.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub begun: bool,
}

impl VolumeMove {
    /// The member that keeps the volume, under a new claim of the same name. `None` if it is set aside.
    pub fn member(&self) -> Option<Ordinal> {
        Ordinal::from_claim(&self.to)
    }
}

/// A new etcd cluster of one member, made from old data. The others then join it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RestoreTask {
    pub source: Source,
    pub ordinal: Ordinal,
    #[serde(rename = "life")]
    pub generation: DataGeneration,
    /// Added to the revision, so that watching clients list afresh.
    pub bump: u64,
    #[serde(rename = "ran")]
    pub last_run: LastRunVersions,
    /// Until then, the record's members are those from before, and their data is whole.
    #[serde(rename = "planted")]
    pub loaded: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Source {
    /// As in `Backup::snapshot`.
    Snapshot(String),
    /// The member's own data folder.
    Folder(DataGeneration),
}

/// The backup that a plane was made from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    pub id: PlaneId,
    pub snapshot: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reclaim {
    Delete,
    Retain,
}

impl std::fmt::Display for Reclaim {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{self:?}")
    }
}
