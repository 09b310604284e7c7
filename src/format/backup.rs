//! What a backup file says of its plane. A stored format.

use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{PlaneId, SnapshotId};
use crate::{
    format::Keys,
    spec::{Repository, Spec, skew::LastRunVersions},
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Contents {
    pub format: u64,
    pub id: PlaneId,
    pub namespace: String,
    pub taken: Timestamp,
    /// etcd's revision was at least this.
    pub revision: u64,
    #[serde(rename = "ran")]
    pub last_run: LastRunVersions,
    pub spec: Spec,
    /// The member clusters that were joined to it. A snapshot of Karmada does not know them.
    pub joined: Option<Vec<String>>,
    pub keys: Keys,
}

/// A backup file whose checksums were verified, or a snapshot in a repository.
#[derive(Clone, Debug, PartialEq)]
pub struct Backup {
    pub contents: Contents,
    /// The SHA-256 of its database, or `SnapshotId::as_source`.
    pub snapshot: String,
    pub size: u64,
    pub repository: Option<Repository>,
}

impl Backup {
    /// As a sentence names it.
    pub fn name(&self) -> String {
        SnapshotId::from_source(&self.snapshot).map_or_else(|| "the backup".into(), |id| format!("snapshot {id}"))
    }
}

/// Where a backup goes.
#[derive(Clone, Debug, PartialEq)]
pub enum Destination {
    New(PathBuf),
    Replacing(PathBuf),
    /// A new file among the plane's last few.
    BeforeUpgrade(PathBuf, BackupDir),
    Stdout,
}

impl Destination {
    pub fn name(&self) -> String {
        self.path().map_or_else(|| "-".into(), |path| path.display().to_string())
    }

    pub fn path(&self) -> Option<&Path> {
        match self {
            Self::New(path) | Self::Replacing(path) | Self::BeforeUpgrade(path, _) => Some(path),
            Self::Stdout => None,
        }
    }
}

/// The backups that are taken of one plane before a change of version.
#[derive(Clone, Debug, PartialEq)]
pub struct BackupDir {
    pub folder: PathBuf,
    pub id: PlaneId,
}

impl BackupDir {
    fn infix(&self) -> String {
        format!("-{}-before-upgrade-", self.id)
    }

    pub fn next(self, namespace: &str, now: Timestamp) -> Destination {
        let name = format!("{namespace}{}{}.tar", self.infix(), now.strftime("%Y%m%dT%H%M%S%.3fZ"));
        Destination::BeforeUpgrade(self.folder.join(name), self)
    }

    /// When the file of this name was taken, if it is one of them. A plane can have moved between namespaces.
    pub fn time_of<'a>(&self, name: &'a str) -> Option<&'a str> {
        name.rsplit_once(&self.infix())?.1.strip_suffix("Z.tar")
    }
}
