//! The last check before every write: no destruction that the intent does not name. `next` should
//! never ask for one, so a refusal here is a fault in `ctl` that costs no data.

use super::{
    Action, Goal, Intent, Manner,
    fate::{self, Occasion},
};
use crate::{
    failure::Failure,
    spec::Retention,
    state::{Claim, Handle, Kind, Manifest, Object, Observed, Phase, Reclaim, Task, Uid, names},
};

pub fn check(intent: &Intent, seen: &Observed, action: &Action) -> Result<(), Failure> {
    let objection: Option<&str> = match action {
        Action::Delete(target, manner) => to_deleting(intent, seen, target, *manner),
        Action::Apply(manifest) if manifest.kind == Kind::StatefulSet => to_scaling(intent, seen, manifest),
        _ => None,
    };
    objection.map_or(Ok(()), |why| Err(Failure::stuck(format!("stopped before {action}, because {why}"))))
}

fn to_deleting(intent: &Intent, seen: &Observed, target: &Handle, manner: Manner) -> Option<&'static str> {
    let purging: bool = intent.opening.phase == Phase::Purging;
    let emptied: bool = purging && seen.claims.is_empty();
    if target.kind == Kind::Namespace {
        let asked: bool = matches!(&intent.goal, Goal::Remove(removal) if removal.purge_namespace);
        return (!asked || !emptied).then_some("the namespace holds data that is to stay");
    }
    if !seen.objects.iter().any(|object| object.uid() == target.uid) {
        return Some("it is not the plane's");
    }
    let kept = || seen.claims.iter().filter(|claim| !intent.dooms(claim)).chain(&seen.lookalikes);
    match (target.kind, target.name.as_str()) {
        (Kind::Claim, _) if !intent.opening.doomed.contains_key(&target.uid) => {
            Some("the confirmed plan does not name it")
        }
        (Kind::Claim, _) if would_take_volume(intent, seen, target) => {
            Some("its volume is to be set aside, and would go with it")
        }
        (Kind::StatefulSet, names::ETCD_SET)
            if manner != Manner::Orphan && !fate::may_cascade(&intent.opening, seen) =>
        {
            Some("that could take a claim with it that is to stay")
        }
        (Kind::Pod, _) if kept().any(|claim| claim.is_owned_by(&target.uid)) => Some("it owns a claim that is to stay"),
        (Kind::Secret | Kind::ConfigMap, name) if names::goes_with_the_data(name) && !emptied => {
            Some("some of the plane's data is still there")
        }
        _ => None,
    }
}

fn would_take_volume(intent: &Intent, seen: &Observed, claim: &Handle) -> bool {
    let Some(Task::Replace { aside: Some(aside), .. }) = &intent.opening.task else { return false };
    aside.from == claim.uid && seen.volume(&aside.volume).is_none_or(|volume| volume.reclaim == Reclaim::Delete)
}

fn to_scaling(intent: &Intent, seen: &Observed, set: &Manifest) -> Option<&'static str> {
    let replicas: u64 = set.body["spec"]["replicas"].as_u64().unwrap_or_default();
    let policy: Option<&str> = set.body["spec"]["persistentVolumeClaimRetentionPolicy"]["whenScaled"].as_str();
    let deletes: bool = policy.and_then(|word| word.parse().ok()) == Some(Retention::Delete);
    let doomed = |uid: &Uid| -> bool { intent.opening.doomed.contains_key(uid) };
    (deletes && condemned(seen, replicas as u32).any(|claim| !doomed(claim.uid())))
        .then_some("that would delete a claim that is to stay")
}

/// The claims that `whenScaled: Delete` would take if the StatefulSet had `replicas`.
pub fn condemned(seen: &Observed, replicas: u32) -> impl Iterator<Item = &Claim> {
    // Until the controller has caught up with a scale-down under Retain, it may have pods that were not seen yet.
    let lags =
        |set: &Object| -> bool { !set.is_synced() && fate::live(Occasion::ScaleDown, set) == Some(Retention::Retain) };
    let reach: u32 = seen.set().map_or(0, |set| if lags(set) { u32::MAX } else { set.count("/spec/replicas") });
    let is_condemned = move |claim: &&Claim| -> bool {
        claim
            .ordinal
            .is_some_and(|ordinal| ordinal.0 >= replicas && (ordinal.0 < reach || seen.member_pod(ordinal).is_some()))
    };
    seen.claims.iter().chain(&seen.lookalikes).filter(is_condemned)
}
