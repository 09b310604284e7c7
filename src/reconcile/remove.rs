//! The stages of `deinit`.

use std::time::Duration;

use super::{
    Action, Intent, Patch, Removal, Wait, backup, claims,
    fate::{self, Fate},
    moves,
    step::{Stage, perform, save, until_gone},
    stop,
};
use crate::{
    failure::Failure,
    format::{Phase, PlaneId, Reclaim, Record, names},
    observed::{Kind, Object, Observed, Volume},
    spec::Retention,
};

/// A disk can take long to go, and `ctl` cannot hurry it. One that is still there is reported.
const VOLUME_TIMEOUT: Duration = Duration::from_secs(15);

pub fn stages(intent: &Intent, removal: &Removal, seen: &Observed) -> Stage {
    let record = seen.record.as_ref().unwrap_or(&intent.initial_record);
    label(intent.id(), removal, seen)?;
    // The workloads may be the only other trace of the versions that have had the data.
    claims::annotate(record, seen)?;
    stop::clients(seen)?;
    // No client is left, so this holds the last write.
    if let Some(to) = removal.backup.as_ref().filter(|_| seen.record.is_some() && record.task.is_some()) {
        let snapshot = backup::take(to, seen)?;
        save(record, |record| (record.task, record.history.final_backup) = (None, Some(snapshot.to_owned())))?;
    }
    if fate::may_cascade(record, seen) {
        stop::cascade_set(seen)?;
    }
    stop::etcd(record, seen)?;
    let mut moves = seen.record.iter().flat_map(|record| &record.volume_moves);
    moves.try_for_each(|moving| moves::finish(record, moving, seen))?;
    delete_claims(record, seen)?;
    let is_kept = |object: &Object| {
        object.kind == Kind::Claim || names::goes_with_the_data(object.name()) || Some(object) == seen.spare_keyring()
    };
    let rest = seen.objects.iter().filter(|object| !is_kept(object));
    stop::delete_all(rest, "the plane's other objects to go")?;
    if removal.data == Retention::Retain {
        return save(record, |record| (record.phase, record.needs_restart) = (Phase::Retained, false));
    }
    no_claim_is_left(seen)?;
    volumes(seen, |_| true)?;
    stop::delete_all(
        seen.objects.iter().filter(|object| !object.is(Kind::ConfigMap, names::RECORD)),
        "the keys to go",
    )?;
    stop::delete_all(seen.find(Kind::ConfigMap, names::RECORD).into_iter(), "the record to go")?;
    if removal.purge_namespace { namespace(seen) } else { Ok(()) }
}

/// What karmadactl made is known by its owners, and those go first. What a predecessor left goes with the plane.
fn label(id: &PlaneId, removal: &Removal, seen: &Observed) -> Stage {
    let label = |object: &Object| {
        Action::Patch(object.object_ref(), Patch::Label { id: id.clone(), component: object.component().to_owned() })
    };
    let left = seen.left_by_predecessor().filter(|_| removal.data == Retention::Delete);
    perform(seen.objects.iter().filter(|object| object.label(names::UNLABELLED).is_some()).chain(left).map(label))
}

pub fn prune(intent: &Intent, seen: &Observed) -> Stage {
    delete_claims(&intent.initial_record, seen)?;
    volumes(seen, |volume| volume.claim.as_ref().is_some_and(|uid| intent.initial_record.to_delete.contains_key(uid)))?;
    seen.record.as_ref().map_or(Ok(()), |record| save(record, |record| record.to_delete.clear()))
}

/// Deletes whatever the garbage collector has not: references can be missing on any host.
pub fn delete_claims(record: &Record, seen: &Observed) -> Stage {
    let going = seen
        .claims
        .iter()
        .filter(|claim| record.is_to_delete(claim) && fate::fate(claim, Retention::Delete, seen) == Fate::Delete);
    stop::delete_all(going.filter_map(|claim| seen.find(Kind::Claim, claim.name())), "the claims to go")
}

fn no_claim_is_left(seen: &Observed) -> Stage {
    let reasons: Vec<_> = seen
        .claims
        .iter()
        .map(|claim| match fate::fate(claim, Retention::Delete, seen) {
            Fate::Shared(owner) => format!("claim {} was left, because it is also owned by {owner}", claim.name()),
            _ => format!("claim {} was left, because the confirmed plan does not name it", claim.name()),
        })
        .collect();
    if reasons.is_empty() {
        return Ok(());
    }
    let message = format!("{}; the keys and the record stay with the data", reasons.join("; "));
    Err(Failure::stuck(message)
        .hint(format!("take any other owner off the claim, then run: {}", seen.scope.purge_command()))
        .into())
}

fn volumes(seen: &Observed, chosen: impl Fn(&Volume) -> bool) -> Stage {
    let going = seen
        .volumes
        .iter()
        .flatten()
        .filter(|volume| chosen(volume) && volume.reclaim == Reclaim::Delete && volume.failure.is_none());
    Wait::new("the volumes to go").on(going.map(|volume| volume.object_ref.clone())).for_at_most(VOLUME_TIMEOUT, seen)
}

pub fn namespace(seen: &Observed) -> Stage {
    let namespace = seen.namespace.as_ref();
    perform(namespace.filter(|namespace| !namespace.is_terminating()).map(Action::delete))?;
    until_gone("the namespace to go", namespace).map_err(|step| match step {
        super::Step::Wait(wait) => wait.because(namespace.into_iter().flat_map(Object::condition_messages)).into(),
        other => other,
    })
}
