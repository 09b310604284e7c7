//! After a change has failed: the rollback, and what to tell the user.

use std::collections::BTreeSet;

use super::{Proposal, draft::Draft, rules};
use crate::{
    failure::{Failure, Reason},
    format::{Keys, MemberState, MigrationCause, Phase, Record},
    observed::{Kind, Observed},
    reconcile::{Goal, Intent, OnPodError, health, versions},
    spec::{
        Component, ETCD, Retention, Spec,
        skew::{self, LastRunVersions},
    },
};

/// Whether this run can still see the plane, and is still the one that may change it.
pub fn is_possible(failed: &Intent, failure: &Failure) -> bool {
    matches!(failed.goal, Goal::Serve(_))
        && !matches!(failure.reason, Reason::HostUnreachable | Reason::LockLost | Reason::Locked)
}

/// No rollback was safe.
pub fn not_rolled_back(failure: Failure, seen: &Observed) -> Failure {
    let message = [Some(failure.message), standing(seen)].into_iter().flatten().collect::<Vec<String>>().join("\n");
    Failure { message, ..failure }
}

/// `back` is how the rollback ended.
pub fn rolled_back(failure: Failure, back: Result<Observed, Failure>, before: &Observed) -> Failure {
    match back {
        Ok(seen) => Failure {
            reason: if failure.reason == Reason::CheckFailed { Reason::CheckFailed } else { Reason::RolledBack },
            message: format!("{}\nThe plane was put back, and serves {}.", failure.message, versions(&seen)),
            hint: failure.hint,
        },
        Err(second) => {
            Failure::stuck(format!("{}\nPutting the plane back failed too: {}", failure.message, second.message))
                .hint(format!("see where it stands: {}", before.scope.command("status")))
        }
    }
}

/// The versions that have the data now.
fn versions(seen: &Observed) -> String {
    let last_run = seen.record.as_ref().map(|record| versions::last_run(record, seen)).unwrap_or_default();
    let parts = [
        last_run.kubernetes.map(|version| format!("Kubernetes {version}")),
        last_run.etcd.map(|version| format!("etcd {version}")),
    ];
    parts.into_iter().flatten().collect::<Vec<String>>().join(" on ")
}

/// Where a change that failed, and was not taken back, has left the plane.
fn standing(seen: &Observed) -> Option<String> {
    let record = seen.record.as_ref().filter(|record| record.phase == Phase::Changing)?;
    let spec = record.spec()?;
    let state = |component: &Component| {
        let ready: BTreeSet<&str> =
            seen.pods_of(component.name).filter(|pod| pod.ready).map(|pod| pod.image.as_str()).collect();
        match ready.into_iter().collect::<Vec<&str>>().join(" and ") {
            none if none.is_empty() => format!("- {} has no ready pod", component.name),
            images => format!("- {} serves from {images}", component.name),
        }
    };
    let ahead = record
        .applied
        .as_ref()
        .is_some_and(|applied| !skew::version_problems(versions::last_run(record, seen), applied).is_empty());
    let why = if ahead {
        "It was not rolled back, because a newer version has had the data."
    } else {
        "The change is unfinished."
    };
    let lines: Vec<_> =
        spec.workloads().filter(|component| **component != ETCD || spec.members() > 0).map(state).collect();
    Some(format!("{why} Now:\n{}", lines.join("\n")))
}

/// The last state that served, as far as the data still allows it. `None` where going back is not safe.
pub fn propose(failed: &Intent, keys_before: Option<Keys>, seen: &Observed) -> Option<Proposal> {
    let Goal::Serve(serving) = &failed.goal else { return None };
    let mut record = seen.record.clone()?;
    record.last_run = versions::last_run(&record, seen);
    let (mut spec, target) = (record.applied.clone()?, record.target.clone()?);
    let keys = keys_before.filter(|_| spec.storage() == target.storage()).unwrap_or_else(|| serving.keys.clone());
    let replaced = record.history.last_restore.as_mut().and_then(|restore| restore.replaced.take());
    let has_api_server = seen.find(Kind::Deployment, spec.profile.api_server().name).is_some();
    match (record.restore().map(|restore| restore.loaded), replaced) {
        // The restored data could not be read, and the data from before is still in its own folders.
        (Some(true), Some(before)) if has_api_server => {
            (record.members, record.cluster_id, record.last_run) = (before.members, before.cluster_id, before.last_run);
            record.needs_restart = true;
            spec.catch_up(record.last_run);
        }
        _ if record.phase != Phase::Changing => return None,
        (Some(false), _) => spec.catch_up(record.last_run),
        (None, _) if record.task.is_none() && serving.on_pod_error == OnPodError::Stop => {
            spec = as_far_as_the_data_allows(spec, &target, &record, seen);
            undo_migration(&mut record, &mut spec, &target, seen)?;
            // Once a removed member's claim is going, the smaller plane is the one that works.
            let is_whole = |uid| seen.claims.iter().any(|claim| claim.uid() == uid && !claim.terminating);
            if !record.to_delete.keys().all(is_whole) || (spec == target && keys == serving.keys) {
                return None;
            }
        }
        _ => return None,
    }
    // The confirmed plan counted on it, and only --no-protect lifts it.
    spec.protect |= target.protect;
    health::require_quorum(&record, seen).ok()?;
    (record.task, record.to_delete) = (None, Default::default());
    let draft = Draft::serve("", &record, spec, keys);
    Some(rules::check(draft, None, Some(record), seen, &failed.lost_nodes).ok()?.continuing(serving))
}

/// Moving members back would destroy claims that nobody named, so only new claims that never bound are undone.
fn undo_migration(record: &mut Record, spec: &mut Spec, target: &Spec, seen: &Observed) -> Option<()> {
    let Some(mut migration) = record.migration.take_if(|migration| migration.cause == MigrationCause::Storage) else {
        return Some(());
    };
    let members = seen.claims.iter().filter(|claim| claim.ordinal.is_some_and(|ordinal| ordinal.0 < target.members()));
    let (old, new): (Vec<_>, Vec<_>) = members.partition(|claim| migration.claims.contains_key(claim.uid()));
    if new.iter().any(|claim| claim.bound) {
        (old.is_empty() && new.iter().all(|claim| record.has_data_on(claim))).then_some(())?;
        (spec.etcd.storage_class, spec.etcd.pvc_size) = (target.etcd.storage_class.clone(), target.etcd.pvc_size);
    }
    let unbound = Vec::from_iter(new.into_iter().filter(|claim| !claim.bound));
    for ordinal in unbound.iter().filter_map(|claim| claim.ordinal) {
        if record.in_state(MemberState::Joining).any(|joining| joining == ordinal) {
            record.set_state(ordinal, MemberState::Leaving);
        }
    }
    record.to_delete.retain(|uid, entry| !migration.may_delete(uid, entry));
    migration.claims = unbound.iter().map(|claim| (claim.uid().clone(), Retention::Delete)).collect();
    record.migration = Some(migration);
    Some(())
}

/// etcd stays if all of it has moved, and so do claims that have grown.
fn as_far_as_the_data_allows(mut spec: Spec, target: &Spec, record: &Record, seen: &Observed) -> Spec {
    if !skew::version_problems(LastRunVersions { etcd: record.last_run.etcd, ..LastRunVersions::default() }, &spec)
        .is_empty()
    {
        spec.etcd.version = target.etcd.version;
        spec.components.edit(&ETCD).image.clone_from(&target.components.of(&ETCD).image);
    }
    if record.migration.is_none() && seen.claims.iter().any(|claim| claim.size == Some(target.etcd.pvc_size)) {
        spec.etcd.pvc_size = target.etcd.pvc_size;
    }
    spec
}
