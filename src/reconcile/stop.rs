//! Stopping a plane's pods, clients before servers, without harm to its claims.

use super::{
    Action, DeleteMode, claims,
    step::{Stage, perform, until_gone},
};
use crate::{
    format::{Record, names},
    observed::{CompletedStep, Kind, Object, Observed},
    render,
    spec::{SNAPSHOT, Tier},
};

pub const SHORT_GRACE_SECONDS: i64 = 1;

/// A helper that a killed run left would block its claim's deletion.
pub fn helpers(seen: &Observed) -> Stage {
    let left = Vec::from_iter(seen.of(Kind::Pod).filter(|pod| pod.component() == names::HELPER));
    let can_stop = |helper: &&Object| !seen.pods.iter().any(|pod| pod.unreachable && pod.name() == helper.name());
    shorten_grace(&left)?;
    until_gone("a helper pod to stop", left.into_iter().filter(can_stop))?;
    delete_all(
        seen.of(Kind::StatefulSet).filter(|set| set.component() == names::HELPER && set.is_synced()),
        "a helper to go",
    )
}

/// Stops everything that uses etcd or the API server. Their pods' objects may still be there afterwards.
pub fn clients(seen: &Observed) -> Stage {
    let is_client = |object: &Object| Tier::of(object.component()) > Tier::Etcd;
    orphan_pods(seen, &is_client, "the workloads to let go of their pods")?;
    for (tier, what) in [
        (Tier::Controller, "the controllers"),
        (Tier::Extension, "the API extensions"),
        (Tier::ApiServer, "the API servers"),
    ] {
        let running = seen.pods.iter().filter(|pod| Tier::of(&pod.component) == tier && !pod.has_stopped());
        pods(running.filter_map(|pod| seen.find(Kind::Pod, pod.name())), &format!("{what} to stop"))?;
    }
    Ok(())
}

/// Every pod, with no harm to a claim.
pub fn all(record: &Record, seen: &Observed) -> Stage {
    clients(seen)?;
    etcd(record, seen)?;
    until_gone("the pods to go", seen.of(Kind::Pod))
}

pub fn workloads(seen: &Observed, chosen: impl Fn(&Object) -> bool, what: &str) -> Stage {
    orphan_pods(seen, &chosen, what)?;
    pods(seen.of(Kind::Pod).filter(|object| chosen(object)), what)
}

/// Nothing depends on their end, so a pod on a node that is down is left to its eviction.
pub fn switched_off(seen: &Observed, chosen: impl Fn(&Object) -> bool, what: &str) -> Stage {
    let is_out_of_reach = |object: &Object| {
        seen.pods.iter().any(|pod| pod.unreachable && pod.ordinal.is_none() && pod.object_ref.uid == object.uid())
    };
    workloads(seen, |object| chosen(object) && !is_out_of_reach(object), what)
}

fn orphan_pods(seen: &Observed, chosen: &impl Fn(&Object) -> bool, what: &str) -> Stage {
    // Owners go first, or they would replace what is deleted. They leave the pods to `ctl`, because a
    // grace period that the garbage collector has begun cannot be cut short.
    for kinds in [[Kind::Deployment, Kind::CronJob], [Kind::ReplicaSet, Kind::Job]] {
        let owners: Vec<_> =
            seen.objects.iter().filter(|object| kinds.contains(&object.kind) && chosen(object)).collect();
        perform(
            owners
                .iter()
                .filter(|owner| !owner.is_terminating())
                .map(|owner| Action::Delete(owner.object_ref(), DeleteMode::Orphan)),
        )?;
        until_gone(what, owners)?;
    }
    Ok(())
}

/// Ends the runs that are under way, but for those of the revision that is `spared`.
pub fn snapshot_jobs(seen: &Observed, spared: Option<&str>) -> Stage {
    let is_running = |object: &Object| match object.kind {
        Kind::Job => {
            let revision = object.body["spec"]["template"]["metadata"]["annotations"][names::REVISION].as_str();
            revision != spared && object.condition("Complete").or(object.condition("Failed")).is_none()
        }
        _ => seen.pods.iter().any(|pod| {
            pod.object_ref.uid == object.uid() && !pod.ended && !pod.unreachable && pod.revision.as_deref() != spared
        }),
    };
    workloads(seen, |object| object.component() == SNAPSHOT.name && is_running(object), "a snapshot's job to stop")
}

/// Deletes the StatefulSet and leaves its pods running. No claim that is to stay is then tied to anything.
pub fn release_set(record: &Record, seen: &Observed) -> Stage {
    perform(
        seen.set().filter(|set| !set.is_terminating()).map(|set| Action::Delete(set.object_ref(), DeleteMode::Orphan)),
    )?;
    until_gone("the StatefulSet to let go of its pods and claims", seen.set())?;
    claims::release(record, seen)
}

/// Has the garbage collector take the claims. The pods are told first, so that their grace is short.
pub fn cascade_set(seen: &Observed) -> Stage {
    let Some(set) = seen.set() else { return Ok(()) };
    shorten_grace(&seen.of(Kind::Pod).filter(|pod| Tier::of(pod.component()) == Tier::Etcd).collect::<Vec<&Object>>())?;
    delete_all([set].into_iter(), "the StatefulSet to go")
}

/// Never by scaling to zero, which destroys the data under `whenScaled: Delete`.
pub fn etcd(record: &Record, seen: &Observed) -> Stage {
    release_set(record, seen)?;
    pods(seen.of(Kind::Pod).filter(|pod| Tier::of(pod.component()) == Tier::Etcd), "etcd to stop")?;
    revisions(record, seen)
}

/// A namespace's admin may not delete these, but may have the garbage collector do it.
fn revisions(record: &Record, seen: &Observed) -> Stage {
    const WHAT: &str = "etcd's revisions to go";
    if !seen.completed.contains(&CompletedStep::DeniedRevisions) {
        return delete_all(seen.of(Kind::ControllerRevision), WHAT);
    }
    if seen.of(Kind::ControllerRevision).any(|revision| revision.owners().is_empty())
        && seen.of(Kind::StatefulSet).next().is_none()
    {
        return perform([Action::Create(render::sweeper(&record.id)?)]);
    }
    until_gone(WHAT, seen.of(Kind::ControllerRevision))
}

pub fn delete_all<'a>(objects: impl Iterator<Item = &'a Object>, what: &str) -> Stage {
    let objects: Vec<_> = objects.collect();
    perform(objects.iter().filter(|object| !object.is_terminating()).map(|object| Action::delete(object)))?;
    until_gone(what, objects)
}

/// With all of a kind going, waiting for a hand-over or for a Service to drain would help nobody.
fn pods<'a>(pods: impl Iterator<Item = &'a Object>, what: &str) -> Stage {
    let pods: Vec<_> = pods.collect();
    shorten_grace(&pods)?;
    until_gone(what, pods)
}

fn shorten_grace(pods: &[&Object]) -> Stage {
    let slow = pods
        .iter()
        .filter(|pod| pod.meta.deletion_grace_period_seconds.is_none_or(|grace| grace > SHORT_GRACE_SECONDS));
    perform(slow.map(|pod| Action::Delete(pod.object_ref(), DeleteMode::ShortGrace)))
}
