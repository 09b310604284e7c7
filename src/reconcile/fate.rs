//! What becomes of a claim. `deinit`, scale-down and `prune` all ask here.

use crate::{
    format::{Phase, Record, names},
    observed::{Claim, Object, Observed},
    spec::{Policy, Retention, Storage},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RetentionTrigger {
    Removal,
    ScaleDown,
}

/// Why the data stays or goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RetentionSource {
    Flag,
    Policy,
    /// An earlier `deinit` was confirmed, and did not finish.
    Confirmed,
    RetainedEarlier,
    SetByHand,
    NoRecord,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RetentionDecision {
    pub retention: Retention,
    pub source: RetentionSource,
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

impl RetentionTrigger {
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
pub fn decide(trigger: RetentionTrigger, flag: Option<Policy>, seen: &Observed) -> RetentionDecision {
    let decided = |retention: Retention, source: RetentionSource| -> RetentionDecision {
        RetentionDecision { retention, source }
    };
    if let Some(policy) = flag {
        return decided(trigger.of(policy), RetentionSource::Flag);
    }
    let Some(record) = &seen.record else { return decided(Retention::Retain, RetentionSource::NoRecord) };
    match (trigger, record.phase) {
        (RetentionTrigger::Removal, Phase::Purging) => decided(Retention::Delete, RetentionSource::Confirmed),
        (RetentionTrigger::Removal, Phase::Retaining) => decided(Retention::Retain, RetentionSource::Confirmed),
        (RetentionTrigger::Removal, Phase::Retained) => decided(Retention::Retain, RetentionSource::RetainedEarlier),
        _ if recorded(trigger, record) == Retention::Retain => decided(Retention::Retain, RetentionSource::Policy),
        _ if is_retained_by_hand(trigger, seen) => decided(Retention::Retain, RetentionSource::SetByHand),
        _ => decided(Retention::Delete, RetentionSource::Policy),
    }
}

pub fn fate(claim: &Claim, retention: Retention, seen: &Observed) -> Fate {
    match (retention, claim.foreign_owners().next()) {
        (Retention::Retain, _) => Fate::Keep,
        // One that never had a volume holds nothing.
        (Retention::Delete, _) if is_protected(seen) && claim.volume.is_some() => Fate::Protected,
        (Retention::Delete, Some(owner)) => Fate::Shared(format!("{} {}", owner.kind, owner.name)),
        (Retention::Delete, None) => Fate::Delete,
    }
}

/// While a change of policy is unfinished, Retain on either side of it wins.
fn recorded(trigger: RetentionTrigger, record: &Record) -> Retention {
    let mut specs = record.applied.iter().chain(&record.target).peekable();
    let deletes =
        specs.peek().is_some() && specs.all(|spec| trigger.of(spec.etcd.pvc_delete_policy) == Retention::Delete);
    if deletes { Retention::Delete } else { Retention::Retain }
}

/// A host that has passed 1.27 reads an absent field as Retain, owned by nobody. That is nobody's wish.
pub fn is_retained_by_hand(trigger: RetentionTrigger, seen: &Observed) -> bool {
    let Some(set) = seen.set() else { return false };
    let field = format!("/f:spec/f:persistentVolumeClaimRetentionPolicy/f:{}", trigger.field());
    let mut others =
        set.meta.managed_fields.iter().flatten().filter(|entry| entry.manager.as_deref() != Some(names::MANAGER));
    live(trigger, set) == Some(Retention::Retain)
        && others.any(|entry| entry.fields_v1.as_ref().is_some_and(|fields| fields.0.pointer(&field).is_some()))
}

/// The policy with each Retain that someone set on the StatefulSet.
pub fn with_retain_set_by_hand(policy: Policy, seen: &Observed) -> Policy {
    let of = |trigger: RetentionTrigger| {
        if is_retained_by_hand(trigger, seen) { Retention::Retain } else { trigger.of(policy) }
    };
    Policy { when_deleted: of(RetentionTrigger::Removal), when_scaled: of(RetentionTrigger::ScaleDown) }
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
pub fn live(trigger: RetentionTrigger, set: &Object) -> Option<Retention> {
    set.part(&format!("/spec/persistentVolumeClaimRetentionPolicy/{}", trigger.field()))
}

/// The claims remember protection, so deleting the record does not lift it.
pub fn is_protected(seen: &Observed) -> bool {
    match seen.record.as_ref().filter(|record| record.spec().is_some()) {
        Some(record) => record.is_protected(),
        None => seen.claims.iter().any(|claim| claim.metadata.as_ref().is_some_and(|metadata| metadata.protected)),
    }
}

/// Whether the plane's data lives in its etcd pods alone, and goes with them.
pub fn is_in_pods(seen: &Observed) -> bool {
    let recorded = seen.record.as_ref().and_then(Record::spec).map(|spec| spec.storage());
    let unclaimed =
        seen.set().is_some_and(|set| set.items("/spec/volumeClaimTemplates").is_empty()) && seen.host_path().is_none();
    unclaimed || (recorded == Some(Storage::EmptyDir) && seen.pods.iter().any(|pod| pod.ordinal.is_some()))
}

/// Whether deleting the StatefulSet has the garbage collector take the claims that are to go, and no others.
pub fn may_cascade(record: &Record, seen: &Observed) -> bool {
    record.phase == Phase::Purging
        && record.volume_moves.is_empty()
        && seen.claims.iter().all(|claim| record.is_to_delete(claim))
        && seen.foreign_claims.is_empty()
}

impl std::fmt::Display for RetentionSource {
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
