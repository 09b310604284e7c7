//! What is wrong with a plane, and the command that mends it.

mod etcd;
mod route;
mod snapshots;

use std::collections::BTreeSet;

use serde::Serialize;

pub use self::etcd::{best_survivor, of_etcd, require_quorum};
use crate::{
    failure::Failure,
    format::{Installer, KeyKind, MemberState, Ordinal, Phase, Record, RotationStage, SnapshotId, Source, Task},
    observed::{Claim, Damage, Kind, LostAddress, Observed, Pod, is_quorum},
    reconcile::spread,
    spec::{Component, ETCD, FailureTolerance, Spec},
    words::listed,
};

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Problem {
    pub message: String,
    pub remedy: Option<String>,
}

fn problem(message: impl Into<String>, remedy: Option<&str>, seen: &Observed) -> Problem {
    Problem { message: message.into(), remedy: remedy.map(|words| seen.scope.command(words)) }
}

impl From<Problem> for Failure {
    fn from(problem: Problem) -> Self {
        let hint = problem.remedy.map(|remedy| format!("first run: {remedy}"));
        Self { hint, ..Self::refused(problem.message) }
    }
}

/// The hint for a command that an unhealthy plane refuses.
pub fn first_remedy(seen: &Observed) -> String {
    let remedy = problems(seen).into_iter().find_map(|problem| problem.remedy);
    remedy.map_or_else(|| seen.scope.see_status(), |remedy| format!("first run: {remedy}"))
}

/// Empty for a healthy plane.
pub fn problems(seen: &Observed) -> Vec<Problem> {
    let record = seen.best_record();
    let deleted = record.iter().flat_map(|record| at_risk(record, seen).map(|claim| terminating(claim, record, seen)));
    let mut found: Vec<_> = deleted.collect();
    // Every other remedy would be refused until then.
    let is_first = found.is_empty();
    found.extend(
        stranded(seen)
            .map(|claim| cannot_bind(claim, seen))
            .map(|unbound| Problem { remedy: unbound.remedy.filter(|_| is_first), ..unbound }),
    );
    found.extend(terminating_namespace(seen).map(|message| problem(message, None, seen)));
    found.extend(others(seen).into_iter().map(|other| Problem { remedy: other.remedy.filter(|_| is_first), ..other }));
    found
}

/// The claims that wait for a released volume, with nothing under way to bind it.
pub fn stranded(seen: &Observed) -> impl Iterator<Item = &Claim> {
    seen.claims.iter().filter(|claim| {
        let mut moves = seen.record.iter().flat_map(Record::moves);
        // A volume that names its new claim still reads as released until the host has bound the two.
        !claim.bound
            && seen.volume_of(claim).is_some_and(|volume| volume.released && volume.claim.as_ref() != Some(claim.uid()))
            && !moves.any(|moving| claim.volume.as_ref() == Some(&moving.volume))
    })
}

pub fn cannot_bind(claim: &Claim, seen: &Observed) -> Problem {
    let message = format!("claim {} cannot bind, because its volume is still released", claim.name());
    problem(message, Some("volumes recover"), seen)
}

/// The terminating claims whose rescue has not begun.
pub fn at_risk<'a>(record: &'a Record, seen: &'a Observed) -> impl Iterator<Item = &'a Claim> {
    seen.terminating_claims(record).filter(|claim| record.move_from(claim).is_none())
}

pub fn terminating(claim: &Claim, record: &Record, seen: &Observed) -> Problem {
    let staying = record.in_state(MemberState::Voting);
    let others = staying.filter(|other| Some(*other) != claim.ordinal && seen.etcd.is_healthy(*other));
    let needed = seen.voters(record).len();
    let spared = claim.ordinal.filter(|_| is_quorum(others.count(), needed) && !record.is_protected());
    let instead =
        spared.map(|ordinal| format!("; rescue it, or fill a new one from the others with etcd replace {}", ordinal.0));
    let message = format!(
        "claim {} is being deleted, and its data goes when its pod stops{}",
        claim.name(),
        instead.unwrap_or_default()
    );
    problem(message, Some("volumes recover"), seen)
}

pub fn paused_deployment(name: &str, seen: &Observed) -> Failure {
    let resume =
        format!("kubectl rollout resume deployment/{name} -n {}{}", seen.scope.namespace, seen.scope.host_flags);
    Failure::refused(format!("someone has paused Deployment {name}, so its pods would not be replaced"))
        .hint(format!("let it go on: {resume}"))
}

/// What keeps a namespace that is being deleted from going.
pub fn terminating_namespace(seen: &Observed) -> Option<String> {
    let namespace = seen.namespace.as_ref().filter(|namespace| namespace.is_terminating())?;
    let causes = namespace.condition_messages().into_iter().map(|cause| format!("\n- {cause}"));
    Some(format!("namespace {} is being deleted{}", namespace.name(), String::from_iter(causes)))
}

fn others(seen: &Observed) -> Vec<Problem> {
    match seen.installer() {
        Installer::Ctl => all(seen),
        Installer::Karmadactl if !seen.is_running() => {
            vec![problem("the install is gone, and has left its data", None, seen)]
        }
        // The remedies are for ctl's own planes.
        Installer::Karmadactl => all(seen).into_iter().map(|found| Problem { remedy: None, ..found }).collect(),
    }
}

fn all(seen: &Observed) -> Vec<Problem> {
    let (Some(record), Some(spec)) = (&seen.record, seen.spec()) else {
        return vec![problem("the plane has no record; init makes one again from its claims", Some("init"), seen)];
    };
    if record.phase == Phase::Paused {
        return Vec::from_iter(while_paused(record, seen));
    }
    if seen.is_scaled_to_zero() && seen.keys().is_some() {
        let message = "someone has scaled the plane to zero by hand; resume starts it, and pause keeps it stopped";
        return vec![problem(message, Some("resume"), seen)];
    }
    let unfinished = unfinished(record, seen);
    if !record.is_installed() {
        // A start cannot finish past a member that has lost its data.
        let is_starting = record.phase == Phase::Installing
            && seen.set().is_some()
            && record.restore().is_none_or(|restore| restore.loaded);
        let blocking =
            is_starting.then(|| of_etcd(record, seen)).into_iter().flatten().filter(|found| found.remedy.is_some());
        return unfinished.into_iter().chain(blocking).collect();
    }
    let keyless = seen.keys().is_none().then(|| {
        problem(
            "the plane's keys are missing; stop it with Retain, and init makes new ones",
            Some("deinit --etcd-pvc-delete-policy=Retain"),
            seen,
        )
    });
    // Only a restore brings keys of its own.
    let can_go_on = keyless.is_none() || record.restore().is_some();
    let unfinished = unfinished.map(|cut_off| Problem { remedy: cut_off.remedy.filter(|_| can_go_on), ..cut_off });
    let etcd = of_etcd(record, seen);
    let clients = of_clients(record, spec, seen);
    // Clients fail along with etcd, and have no remedy of their own then.
    let clients = clients
        .into_iter()
        .map(|found| Problem { remedy: found.remedy.filter(|_| etcd.is_empty()), ..found })
        .collect::<Vec<Problem>>();
    let mut found = Vec::from_iter(unfinished.into_iter().chain(keyless).chain(etcd).chain(clients));
    let is_first = found.is_empty();
    found.extend(of_spread(spec, seen).map(|less| Problem { remedy: less.remedy.filter(|_| is_first), ..less }));
    let snapshots = snapshots::of_snapshots(spec, seen).filter(|_| record.phase == Phase::Ready);
    found.extend(snapshots.map(|failing| Problem { remedy: failing.remedy.filter(|_| is_first), ..failing }));
    found.extend(
        route::of_route(spec, seen).map(|broken| Problem { remedy: broken.remedy.filter(|_| is_first), ..broken }),
    );
    found.extend(lost_address(seen).map(|message| problem(message, Some("upgrade"), seen)));
    found
}

/// What `resume` would find missing.
fn while_paused(record: &Record, seen: &Observed) -> Option<Problem> {
    let lost = seen.lost_members(record);
    let (message, remedy) = match () {
        () if !lost.is_empty() => {
            let remedy = if require_quorum(record, seen).is_ok() { "resume" } else { "volumes recover" };
            (format!("the plane is paused, and the data of {} is missing", listed(lost)), remedy)
        }
        () if seen.keys().is_none() => {
            ("the plane is paused, and its keys are missing; resume makes new ones".into(), "resume")
        }
        () if seen.is_running() => ("the plane is paused, and someone has started a part of it".into(), "pause"),
        () => return None,
    };
    Some(problem(message, Some(remedy), seen))
}

fn of_spread(spec: &Spec, seen: &Observed) -> Option<Problem> {
    // Only the nodes say which zone they are in.
    let asked =
        if seen.nodes.is_some() { spec.failure_tolerance } else { spec.failure_tolerance.min(FailureTolerance::Node) };
    if spread::survives(seen) >= asked {
        return None;
    }
    let misplaced = |component: &'static Component| {
        Vec::from_iter(
            seen.pods_of(component.name).filter(|pod| pod.ready && spread::is_misplaced(pod, component, spec, seen)),
        )
    };
    let (members, servers) = (misplaced(&ETCD), misplaced(spec.profile.api_server()));
    let mut message = format!("the plane is to survive the loss of a {asked}, and would not");
    if !members.is_empty() || !servers.is_empty() {
        let pods = members.iter().chain(&servers).map(|pod| pod.name());
        message += &format!(", because of where these pods are: {}", listed(pods));
    }
    let replace = members.last().and_then(|pod| pod.ordinal).map(|ordinal| format!("etcd replace {}", ordinal.0));
    Some(problem(message, replace.as_deref(), seen))
}

pub fn lost_address(seen: &Observed) -> Option<String> {
    let address = seen.record.as_ref()?.assigned.address.as_ref()?;
    Some(match seen.lost_address.as_ref()? {
        LostAddress::NotReady(node) => {
            format!("the plane's address {address} is that of node {node}, which is not ready")
        }
        LostAddress::Gone => format!("no node has the plane's address {address} any more"),
    })
}

pub fn rotation_command(verb: &str, kinds: &BTreeSet<KeyKind>) -> String {
    match kinds.len() == KeyKind::ALL.len() {
        true => format!("rotate {verb}"),
        false => format!("rotate {verb} --only {}", Vec::from_iter(kinds.iter().map(KeyKind::to_string)).join(",")),
    }
}

/// The command that was cut off, if one was.
pub fn unfinished(record: &Record, seen: &Observed) -> Option<Problem> {
    let (message, remedy) = match (record.phase, &record.task) {
        (phase, _) if phase != Phase::Purging && record.volume_moves.iter().any(|moving| moving.member().is_some()) => {
            ("the rescue of a volume did not finish", "volumes recover".into())
        }
        (Phase::Ready, _) => return None,
        (Phase::Paused, _) => ("the plane is paused", "resume".into()),
        (Phase::Pausing, _) => ("a pause did not finish", "pause".into()),
        (Phase::Retained, _) => ("the plane is stopped, and its data is retained", "init".into()),
        (Phase::Retaining | Phase::Purging, _) => ("a deinit did not finish", "deinit".into()),
        (_, Some(Task::Replace { ordinal, detach })) => (
            "a member's replacement did not finish",
            format!(
                "etcd replace {}{}",
                ordinal.0,
                if detach.is_some() || record.is_protected() { " --keep-pvc" } else { "" }
            ),
        ),
        (_, Some(Task::Restore(restore))) => match &restore.source {
            Source::Folder(_) => {
                ("a recovery did not finish", format!("etcd recover --from-member {}", restore.ordinal.0))
            }
            Source::Snapshot(source) => match (SnapshotId::from_source(source), &record.applied) {
                (None, None) => ("an install from a backup did not finish", "init --from-backup FILE".into()),
                (Some(id), None) => ("an install from a snapshot did not finish", format!("init --from-snapshot {id}")),
                (None, Some(_)) => ("a restore did not finish", "restore FILE".into()),
                (Some(id), Some(_)) => ("a restore did not finish", format!("restore --snapshot {id}")),
            },
        },
        (Phase::Installing, _) if record.applied.is_some() => ("the plane has not finished starting", "init".into()),
        (Phase::Installing, _) => ("the install has not finished", "init".into()),
        (Phase::Changing, _) if !record.retiring.is_empty() => {
            ("the finish of a rotation was cut off", rotation_command("finish", &record.retiring))
        }
        (Phase::Changing, _)
            if let Some(rotation) =
                record.rotation.as_ref().filter(|rotation| rotation.stage != RotationStage::Started) =>
        {
            ("the start of a rotation was cut off", rotation_command("start", &rotation.keys))
        }
        (Phase::Changing, _) => ("a change has not finished", "upgrade".into()),
    };
    Some(problem(message, Some(&remedy), seen))
}

fn of_clients(record: &Record, spec: &Spec, seen: &Observed) -> Vec<Problem> {
    let of = |component: &Component| -> Option<Problem> {
        let (name, wanted) = (component.name, record.replicas(spec, component));
        let ready = seen.pods_of(name).filter(|pod| pod.ready).count();
        let is_stranded = seen.pods_of(name).any(|pod| pod.unreachable && !pod.terminating);
        let plane_api = seen.plane_api.as_ref().and_then(|plane_api| plane_api.as_ref().ok());
        let leaderless = component.lease.zip(plane_api).is_some_and(|(lease, plane_api)| {
            !plane_api.leases.get(lease).is_some_and(|held| seen.pods_of(name).any(|pod| pod.name() == held.holder))
        });
        match seen.find(Kind::Deployment, name) {
            None => Some(problem(format!("Deployment {name} is missing"), Some("init"), seen)),
            Some(live) if ready < wanted as usize => {
                let why = seen.pods_of(name).find_map(Pod::message).map(|why| format!(": {why}")).unwrap_or_default();
                Some(problem(
                    format!("{name} has {ready} of {wanted} pods ready{why}"),
                    (is_stranded || live.count("/spec/replicas") < wanted).then_some("init"),
                    seen,
                ))
            }
            Some(_) => {
                (leaderless && wanted > 0).then(|| problem(format!("no pod of {name} holds its Lease"), None, seen))
            }
        }
    };
    let mut found: Vec<_> = spec.deployments().filter_map(of).collect();
    if seen.find(Kind::Service, spec.profile.api_server().name).is_none() {
        found.push(problem(format!("Service {} is missing", spec.profile.api_server().name), Some("init"), seen));
    }
    match &seen.plane_api {
        Some(Err(cause)) => found.push(problem(format!("the plane does not answer: {cause}"), None, seen)),
        Some(Ok(plane_api)) => {
            let missing =
                plane_api.missing.iter().map(|(check, answer)| format!("still waiting for {}: {answer}", check.what));
            found.extend(missing.map(|message| problem(message, None, seen)));
            found.extend(describe(&plane_api.damage).map(|message| problem(message, Some("init"), seen)));
        }
        None => {}
    }
    found
}

fn describe(damage: &Damage) -> impl Iterator<Item = String> {
    let missing = damage.missing.iter().map(|object| format!("{object} is missing inside the plane"));
    let denied = damage.denied.iter().map(|who| format!("{who} has lost its rights inside the plane"));
    let trust = (!damage.foreign_trust.is_empty())
        .then(|| "the plane's aggregated servers still trust an authority that is not its own".to_owned());
    missing.chain(denied).chain(trust)
}

/// Whether something that should answer did not, so that one more observation may show fewer problems than this `nth`.
pub fn is_in_doubt(seen: &Observed, nth: u32) -> bool {
    // On a busy host a sound member can miss its readiness probe and one answer.
    let should_answer = |pod: &&Pod| pod.ready || (pod.is_up() && !pod.is_crashing(seen.now) && nth < 3);
    let mut members = seen.pods.iter().filter(should_answer).filter_map(|pod| pod.ordinal);
    let were_asked = !seen.etcd.reports.is_empty() || !seen.etcd.errors.is_empty();
    let is_explained = |ordinal: Ordinal| seen.etcd.silent.contains(&ordinal) || seen.etcd.is_corrupt(ordinal);
    (were_asked && members.any(|ordinal| !seen.etcd.is_healthy(ordinal) && !is_explained(ordinal)))
        || (matches!(seen.plane_api, Some(Err(_))) && !seen.has_node_down())
}
