//! What `verify` has found.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;

use crate::{
    format::{Backup, PlaneId, SnapshotId},
    spec::{Profile, Version},
};

/// What a drill's API server has read.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct DrillContents {
    /// By resource, as in `deployments.apps`.
    pub objects: BTreeMap<String, u64>,
    pub skipped_checks: Vec<String>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Verification {
    pub plane: PlaneId,
    pub namespace: String,
    pub profile: Profile,
    pub snapshot: Option<SnapshotId>,
    pub taken: Timestamp,
    pub age_seconds: i64,
    pub kubernetes_version: Option<Version>,
    pub etcd_version: Option<Version>,
    pub karmada_version: Option<Version>,
    pub snapshot_bytes: u64,
    /// False with `--offline`.
    pub served: bool,
    #[serde(flatten)]
    pub contents: DrillContents,
}

impl Verification {
    pub fn of(backup: &Backup, read: Option<DrillContents>, now: Timestamp) -> Self {
        let contents = &backup.contents;
        Self {
            plane: contents.id.clone(),
            namespace: contents.namespace.clone(),
            profile: contents.spec.profile,
            snapshot: SnapshotId::from_source(&backup.snapshot),
            taken: contents.taken,
            age_seconds: now.duration_since(contents.taken).as_secs(),
            kubernetes_version: contents.last_run.kubernetes,
            etcd_version: contents.last_run.etcd,
            karmada_version: contents.last_run.karmada,
            snapshot_bytes: backup.size,
            served: read.is_some(),
            contents: read.unwrap_or_default(),
        }
    }
}
