//! A claim or a released volume, and what it is good for.

use jiff::Timestamp;
use serde::Serialize;

use crate::{
    format::{PlaneId, Reclaim, Uid},
    observed::{Claim, Observed, Volume},
    operation::{Preview, Verb},
    reconcile::fate::{self, RetentionTrigger},
    spec::Size,
};

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct VolumeReport {
    pub namespace: String,
    pub plane: Option<PlaneId>,
    pub claim: Option<String>,
    pub uid: Option<Uid>,
    pub volume: Option<String>,
    pub size: Option<Size>,
    pub class: Option<String>,
    pub reclaim_policy: Option<Reclaim>,
    pub state: Usage,
    pub since: Option<Timestamp>,
    /// What a `deinit` without a policy flag would do.
    pub on_deinit: Verb,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Usage {
    InUse,
    Retained,
    ScaledDown,
    Detached,
    Released,
}

impl VolumeReport {
    pub fn of_plane(seen: &Observed) -> Vec<Self> {
        seen.claims.iter().map(|claim| Self::of_claim(claim, seen)).collect()
    }

    fn of_claim(claim: &Claim, seen: &Observed) -> Self {
        let is_member = match (&seen.record, claim.ordinal) {
            (Some(record), Some(ordinal)) => record.members.contains_key(&ordinal),
            _ => claim.metadata.as_ref().is_none_or(|metadata| metadata.current),
        };
        let state = match (claim.ordinal, is_member) {
            (None, _) => Usage::Detached,
            (Some(_), false) if seen.spec().is_some_and(|spec| spec.members() > 0) => Usage::ScaledDown,
            (Some(_), true) if seen.set().is_some() || seen.is_paused() => Usage::InUse,
            (Some(_), _) => Usage::Retained,
        };
        Self {
            namespace: seen.scope.namespace.clone(),
            plane: seen.id.clone(),
            claim: Some(claim.name().to_owned()),
            uid: Some(claim.uid().clone()),
            volume: claim.volume.clone(),
            size: claim.size,
            class: claim.class.clone(),
            reclaim_policy: seen.volume_of(claim).map(|volume| volume.reclaim),
            state,
            since: if state == Usage::InUse { claim.created } else { claim.unused_since },
            on_deinit: fate::fate(claim, fate::decide(RetentionTrigger::Removal, None, seen).retention, seen).into(),
        }
    }

    pub fn of_volume(volume: &Volume) -> Self {
        Self {
            namespace: volume.metadata.as_ref().map(|metadata| metadata.namespace.clone()).unwrap_or_default(),
            plane: volume.metadata.as_ref().map(|metadata| metadata.id.clone()),
            claim: None,
            uid: None,
            volume: Some(volume.object_ref.name.clone()),
            size: volume.size,
            class: volume.class.clone(),
            reclaim_policy: Some(volume.reclaim),
            state: Usage::Released,
            since: volume.unused_since.or(volume.phase_since),
            on_deinit: Verb::Keep,
        }
    }
}

/// A volume that is, or may be, still there although its claim was deleted.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct LeftoverVolume {
    pub volume: String,
    pub reclaim_policy: Option<Reclaim>,
    pub why: String,
}

pub fn leftover_volumes(preview: &Preview, after: &Observed) -> Vec<LeftoverVolume> {
    let deleted = || preview.claims.iter().filter(|claim| claim.fate == Verb::Delete);
    let Some(volumes) = &after.volumes else {
        let unknown = |volume: String| LeftoverVolume {
            volume,
            reclaim_policy: None,
            why: "perhaps; you may not read volumes, so this was not checked".into(),
        };
        return deleted().filter_map(|claim| claim.volume.clone()).map(unknown).collect();
    };
    let is_held =
        |volume: &Volume| after.claims.iter().any(|claim| claim.volume.as_ref() == Some(&volume.object_ref.name));
    let left = |volume: &Volume| -> Option<LeftoverVolume> {
        let why = match (volume.reclaim, &volume.failure) {
            (Reclaim::Retain, _) => "its reclaim policy is Retain".into(),
            (Reclaim::Delete, Some(failure)) => format!("the host cannot delete it ({failure})"),
            (Reclaim::Delete, None) if after.record.is_some() => return None,
            (Reclaim::Delete, None) => "the host has yet to delete it".into(),
        };
        Some(LeftoverVolume { volume: volume.object_ref.name.clone(), reclaim_policy: Some(volume.reclaim), why })
    };
    volumes.iter().filter(|volume| !is_held(volume)).filter_map(left).collect()
}
