//! Snapshots in a restic repository. Their tags, their host and their two files are a stored format.

use std::{fmt, str::FromStr};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::PlaneId;

/// restic's ID of a snapshot.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SnapshotId(pub String);

impl SnapshotId {
    const PREFIX: &str = "restic:";

    /// What stands for it where a backup file has the SHA-256 of its database.
    pub fn as_source(&self) -> String {
        format!("{}{}", Self::PREFIX, self.0)
    }

    pub fn from_source(source: &str) -> Option<Self> {
        source.strip_prefix(Self::PREFIX).map(|id| Self(id.to_owned()))
    }
}

/// As restic shortens it.
impl fmt::Display for SnapshotId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:.8}", self.0)
    }
}

/// How a command names a snapshot.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SnapshotName {
    Latest,
    /// The start of an ID.
    Id(String),
}

impl FromStr for SnapshotName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().to_ascii_lowercase() {
            word if word == "latest" => Ok(Self::Latest),
            id if (4..=64).contains(&id.len()) && id.chars().all(|c| c.is_ascii_hexdigit()) => Ok(Self::Id(id)),
            _ => Err(format!("{text:?} is not a snapshot; give an ID from snapshots list, or latest")),
        }
    }
}

/// Why a snapshot is taken. Each has its own tags, and so is counted by itself when old ones are forgotten.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SnapshotCause {
    Routine,
    BeforeUpgrade,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Snapshot {
    pub id: SnapshotId,
    pub time: Timestamp,
    /// restic knows it as the host.
    pub plane: PlaneId,
    pub namespace: Option<String>,
    pub before_upgrade: bool,
    pub size_bytes: Option<u64>,
}

/// What a run reports of the snapshot that it has saved. Without its pod, only the time is known.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LastSnapshot {
    pub time: Timestamp,
    pub id: Option<SnapshotId>,
}
