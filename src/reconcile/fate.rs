//! What becomes of a claim. `deinit`, scale-down and `prune` all ask here.

use serde::Serialize;

use crate::{
    format::{Phase, Record, names},
    observed::{Claim, Object, Observed},
    spec::{Policy, Retention, Storage},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Occasion {
    Removal,
    ScaleDown,
}

/// Why the data stays or goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Ground {
    Flag,
    Policy,
    /// An earlier `deinit` was confirmed, and did not finish.
    Confirmed,
    RetainedEarlier,
    SetByHand,
    NoRecord,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ruling {
    pub retention: Retention,
    pub ground: Ground,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fate {
    Keep,
    /// It would go, but the plane is protected.
    Protected,
    /// It would go, but it also belongs to this object.
    Shared(String),
    Delete,
}

impl Occasion {
    pub fn of(self, policy: Policy) -> Retention {
        match self {
            Self::Removal => policy.when_deleted,
            Self::ScaleDown => policy.when_scaled,
        }
    }

    fn field(self) -> &'static str {
        match self {
            Self::Removal => "whenDeleted",
            Self::ScaleDown => "whenScaled",
        }
    }
}

/// `flag` is what this very command says.
pub fn ruling(occasion: Occasion, flag: Option<Policy>, seen: &Observed) -> Ruling {
    let ruled = |retention: Retention, ground: Ground| -> Ruling { Ruling { retention, ground } };
    if let Some(policy) = flag {
        return ruled(occasion.of(policy), Ground::Flag);
    }
    let Some(record) = &seen.record else { return ruled(Retention::Retain, Ground::NoRecord) };
    match (occasion, record.phase) {
        (Occasion::Removal, Phase::Purging) => ruled(Retention::Delete, Ground::Confirmed),
        (Occasion::Removal, Phase::Retaining) => ruled(Retention::Retain, Ground::Confirmed),
        (Occasion::Removal, Phase::Retained) => ruled(Retention::Retain, Ground::RetainedEarlier),
        _ if recorded(occasion, record) == Retention::Retain => ruled(Retention::Retain, Ground::Policy),
        _ if is_retained_by_hand(occasion, seen) => ruled(Retention::Retain, Ground::SetByHand),
        _ => ruled(Retention::Delete, Ground::Policy),
    }
}

pub fn fate(claim: &Claim, retention: Retention, seen: &Observed) -> Fate {
    match (retention, claim.foreign_owners().next()) {
        (Retention::Retain, _) => Fate::Keep,
        (Retention::Delete, _) if is_protected(seen) => Fate::Protected,
        (Retention::Delete, Some(owner)) => Fate::Shared(format!("{} {}", owner.kind, owner.name)),
        (Retention::Delete, None) => Fate::Delete,
    }
}

/// While a change of policy is unfinished, Retain on either side of it wins.
fn recorded(occasion: Occasion, record: &Record) -> Retention {
    let mut specs = record.applied.iter().chain(&record.target).peekable();
    let deletes: bool =
        specs.peek().is_some() && specs.all(|spec| occasion.of(spec.etcd.pvc_delete_policy) == Retention::Delete);
    if deletes { Retention::Delete } else { Retention::Retain }
}

/// A host that has passed 1.27 reads an absent field as Retain, owned by nobody. That is nobody's wish.
pub fn is_retained_by_hand(occasion: Occasion, seen: &Observed) -> bool {
    let Some(set) = seen.set() else { return false };
    let field: String = format!("/f:spec/f:persistentVolumeClaimRetentionPolicy/f:{}", occasion.field());
    let mut others =
        set.meta.managed_fields.iter().flatten().filter(|entry| entry.manager.as_deref() != Some(names::MANAGER));
    live(occasion, set) == Some(Retention::Retain)
        && others.any(|entry| entry.fields_v1.as_ref().is_some_and(|fields| fields.0.pointer(&field).is_some()))
}

/// The policy with each Retain that someone set on the StatefulSet.
pub fn with_retain_set_by_hand(policy: Policy, seen: &Observed) -> Policy {
    let of =
        |occasion: Occasion| if is_retained_by_hand(occasion, seen) { Retention::Retain } else { occasion.of(policy) };
    Policy { when_deleted: of(Occasion::Removal), when_scaled: of(Occasion::ScaleDown) }
}

/// In the applied settings too, so that neither a rollback nor the end of the StatefulSet forgets it.
pub fn keep_retain_set_by_hand(record: &mut Record, seen: &Observed) {
    for spec in record.applied.iter_mut().chain(&mut record.target) {
        spec.etcd.pvc_delete_policy = with_retain_set_by_hand(spec.etcd.pvc_delete_policy, seen);
    }
}

/// False for a StatefulSet from before its host took the field.
pub fn has_policy_of_ours(set: &Object) -> bool {
    let mut ours =
        set.meta.managed_fields.iter().flatten().filter(|entry| entry.manager.as_deref() == Some(names::MANAGER));
    ours.any(|entry| {
        entry
            .fields_v1
            .as_ref()
            .is_some_and(|fields| fields.0.pointer("/f:spec/f:persistentVolumeClaimRetentionPolicy").is_some())
    })
}

/// What the StatefulSet says, if the host has the field.
pub fn live(occasion: Occasion, set: &Object) -> Option<Retention> {
    set.part(&format!("/spec/persistentVolumeClaimRetentionPolicy/{}", occasion.field()))
}

/// The claims remember protection, so deleting the record does not lift it.
pub fn is_protected(seen: &Observed) -> bool {
    match seen.record.as_ref().filter(|record| record.spec().is_some()) {
        Some(record) => record.is_protected(),
        None => seen.claims.iter().any(|claim| claim.stamp.as_ref().is_some_and(|stamp| stamp.protected)),
    }
}

/// Whether the plane's data lives in its etcd pods alone, and goes with them.
pub fn is_in_pods(seen: &Observed) -> bool {
    let recorded: Option<Storage> = seen.record.as_ref().and_then(Record::spec).map(|spec| spec.storage());
    let unclaimed: bool =
        seen.set().is_some_and(|set| set.items("/spec/volumeClaimTemplates").is_empty()) && seen.host_path().is_none();
    unclaimed || (recorded == Some(Storage::EmptyDir) && seen.pods.iter().any(|pod| pod.ordinal.is_some()))
}

/// Whether deleting the StatefulSet has the garbage collector take the doomed claims, and no others.
pub fn may_cascade(record: &Record, seen: &Observed) -> bool {
    record.phase == Phase::Purging
        && record.volume_moves.is_empty()
        && seen.claims.iter().all(|claim| record.dooms(claim))
        && seen.lookalikes.is_empty()
}

impl std::fmt::Display for Ground {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(match self {
            Self::Flag => "as this command says",
            Self::Policy => "by the recorded policy",
            Self::Confirmed => "as was confirmed for the deinit that did not finish",
            Self::RetainedEarlier => "as it was retained earlier",
            Self::SetByHand => "because someone set Retain on the StatefulSet by hand",
            Self::NoRecord => "because the plane's record is missing",
        })
    }
}
