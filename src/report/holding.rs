//! A claim or a released volume, and what it is good for.

use jiff::Timestamp;
use serde::Serialize;

use crate::{
    plan::{
        fate::{self, Fate, Occasion},
        propose::Verb,
    },
    spec::Size,
    state::{Claim, Observed, PlaneId, Reclaim, Uid, Volume},
};

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Holding {
    pub namespace: String,
    pub plane: Option<PlaneId>,
    pub claim: Option<String>,
    pub uid: Option<Uid>,
    pub volume: Option<String>,
    pub size: Option<Size>,
    pub class: Option<String>,
    pub reclaim_policy: Option<Reclaim>,
    pub state: Use,
    pub since: Option<Timestamp>,
    /// What a `deinit` without a policy flag would do.
    pub on_deinit: Verb,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Use {
    InUse,
    Retained,
    ScaledDown,
    Detached,
    Released,
}

impl Holding {
    pub fn of_plane(seen: &Observed) -> Vec<Self> {
        seen.claims.iter().map(|claim| Self::of_claim(claim, seen)).collect()
    }

    fn of_claim(claim: &Claim, seen: &Observed) -> Self {
        let is_member: bool = match (&seen.record, claim.ordinal) {
            (Some(record), Some(ordinal)) => record.members.contains_key(&ordinal),
            _ => claim.stamp.as_ref().is_none_or(|stamp| stamp.current),
        };
        let state: Use = match (claim.ordinal, is_member) {
            (None, _) => Use::Detached,
            (Some(_), false) if seen.spec().is_none_or(|spec| spec.members() > 0) => Use::ScaledDown,
            (Some(_), true) if seen.set().is_some() => Use::InUse,
            (Some(_), _) => Use::Retained,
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
            since: if state == Use::InUse { claim.created } else { claim.unused_since },
            on_deinit: match fate::fate(claim, fate::ruling(Occasion::Removal, None, seen).retention, seen) {
                Fate::Delete => Verb::Delete,
                Fate::Shared(_) => Verb::Leave,
                Fate::Keep | Fate::Protected => Verb::Keep,
            },
        }
    }

    pub fn of_volume(volume: &Volume) -> Self {
        Self {
            namespace: volume.stamp.as_ref().map(|stamp| stamp.namespace.clone()).unwrap_or_default(),
            plane: volume.stamp.as_ref().map(|stamp| stamp.id.clone()),
            claim: None,
            uid: None,
            volume: Some(volume.handle.name.clone()),
            size: volume.size,
            class: volume.class.clone(),
            reclaim_policy: Some(volume.reclaim),
            state: Use::Released,
            since: volume.unused_since.or(volume.phase_since),
            on_deinit: Verb::Keep,
        }
    }
}
