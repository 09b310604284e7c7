//! What is wrong with a plane, and the command that mends it.

use serde::Serialize;

use crate::{
    failure::Failure,
    format::{Authority, Installer, Keys, MemberState, Ordinal, Phase, Record, Source, Task, names},
    observed::{Alarm, Claim, Damage, Kind, Object, Observed, Pod, is_quorum},
    pki::{self, Credentials},
    spec::{Component, Spec, Storage},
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

/// Empty for a healthy plane.
pub fn problems(seen: &Observed) -> Vec<Problem> {
    let record = seen.best_record();
    let deleted = record.iter().flat_map(|record| at_risk(record, seen).map(|claim| terminating(claim, record, seen)));
    let mut found: Vec<_> = deleted.collect();
    // Every other remedy would be refused until then.
    let is_first = found.is_empty();
    found.extend(stranded(seen).map(|claim| {
        let message = format!("claim {} cannot bind, because its volume is still released", claim.name());
        problem(message, Some("volumes recover").filter(|_| is_first), seen)
    }));
    found.extend(others(seen).into_iter().map(|other| Problem { remedy: other.remedy.filter(|_| is_first), ..other }));
    found
}

/// The claims that wait for a released volume, with nothing under way to bind it.
pub fn stranded(seen: &Observed) -> impl Iterator<Item = &Claim> {
    seen.claims.iter().filter(|claim| {
        let mut moves = seen.record.iter().flat_map(Record::moves);
        !claim.bound
            && seen.volume_of(claim).is_some_and(|volume| volume.released)
            && !moves.any(|moving| claim.volume.as_ref() == Some(&moving.volume))
    })
}

/// The terminating claims whose rescue has not begun.
pub fn at_risk<'a>(record: &'a Record, seen: &'a Observed) -> impl Iterator<Item = &'a Claim> {
    seen.terminating_claims(record).filter(|claim| record.moves().all(|moving| moving.from != *claim.uid()))
}

pub fn terminating(claim: &Claim, record: &Record, seen: &Observed) -> Problem {
    let voters = || record.in_state(MemberState::Voting);
    let others = voters().filter(|other| Some(*other) != claim.ordinal && seen.etcd.is_healthy(*other));
    let spared = claim.ordinal.filter(|_| is_quorum(others.count(), voters().count()) && !record.is_protected());
    let instead =
        spared.map(|ordinal| format!("; rescue it, or fill a new one from the others with etcd replace {}", ordinal.0));
    let message = format!(
        "claim {} is being deleted, and its data goes when its pod stops{}",
        claim.name(),
        instead.unwrap_or_default()
    );
    problem(message, Some("volumes recover"), seen)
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
    let etcd = of_etcd(record, seen);
    let clients = of_clients(record, spec, seen);
    // Clients fail along with etcd, and have no remedy of their own then.
    let clients = clients
        .into_iter()
        .map(|found| Problem { remedy: found.remedy.filter(|_| etcd.is_empty()), ..found })
        .collect::<Vec<Problem>>();
    unfinished.into_iter().chain(keyless).chain(etcd).chain(clients).collect()
}

/// The command that was cut off, if one was.
pub fn unfinished(record: &Record, seen: &Observed) -> Option<Problem> {
    let (message, remedy) = match (record.phase, &record.task) {
        _ if record.volume_moves.iter().any(|moving| moving.member().is_some()) => {
            ("the rescue of a volume did not finish", "volumes recover".into())
        }
        (Phase::Ready, _) => return None,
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
        (_, Some(Task::Restore(restore))) => match restore.source {
            Source::Folder(_) => {
                ("a recovery did not finish", format!("etcd recover --from-member {}", restore.ordinal.0))
            }
            Source::Snapshot(_) if record.applied.is_none() => {
                ("an install from a backup did not finish", "init --from-backup FILE".into())
            }
            Source::Snapshot(_) => ("a restore did not finish", "restore FILE".into()),
        },
        (Phase::Installing, _) => ("the install has not finished", "init".into()),
        (Phase::Changing, _) => ("a change has not finished", "upgrade".into()),
    };
    Some(problem(message, Some(&remedy), seen))
}

pub fn of_etcd(record: &Record, seen: &Observed) -> Vec<Problem> {
    if let Some(expired) = pki::expiries(seen).into_iter().find(|entry| entry.renewable && entry.expires <= seen.now) {
        return vec![problem(
            format!("certificates have expired, such as {} of {}", expired.name, expired.secret),
            Some("certs renew"),
            seen,
        )];
    }
    if let Some(secret) = under_another_authority(seen) {
        let message =
            format!("Secret {} was issued by another authority than the plane's keys now hold", secret.name());
        return vec![problem(message, Some("init"), seen)];
    }
    // One that crashes may have come back without its data.
    let may_serve = |ordinal: &Ordinal| seen.member_pod(*ordinal).is_none_or(|pod| pod.ready || pod.restarts < 3);
    if let Some(returned) = seen.returned_members(record).into_iter().find(may_serve) {
        let message = format!("claim {} has a new UID, as after a restore of the host's objects", returned.claim());
        return vec![problem(message, Some("volumes recover"), seen)];
    }
    let voters: Vec<_> = record.in_state(MemberState::Voting).collect();
    let lost = seen.lost_members(record);
    let is_ours = |ordinal: &Ordinal| {
        seen.etcd
            .reports
            .get(ordinal)
            .is_some_and(|report| record.cluster_id.as_ref().is_none_or(|id| *id == report.cluster_id))
    };
    let unhealthy: Vec<_> =
        voters.iter().copied().filter(|ordinal| !seen.etcd.is_healthy(*ordinal) || !is_ours(ordinal)).collect();
    // A member that is on its way out still votes.
    let is_leaving = record.in_state(MemberState::Leaving).next().is_some();
    let has_quorum = voters.is_empty()
        || (is_leaving && seen.etcd.has_quorum())
        || is_quorum(voters.len() - unhealthy.len(), voters.len());
    let mut found = Vec::new();
    // A ready pod has served a read that needs a quorum, so then it is the way to etcd that is broken.
    if !has_quorum
        && !voters.iter().any(|ordinal| {
            seen.etcd.errors.contains_key(ordinal) && seen.member_pod(*ordinal).is_some_and(|pod| pod.ready)
        })
    {
        found.push(lost_quorum(&voters, &lost, seen));
    }
    for ordinal in unhealthy {
        let replace = format!("etcd replace {}", ordinal.0);
        let pod = seen.member_pod(ordinal);
        let (message, remedy): (String, Option<&str>) = match pod {
            _ if lost.contains(&ordinal) => (format!("{ordinal} has lost its volume"), Some(&replace)),
            _ if seen.etcd.is_healthy(ordinal) => {
                (format!("{ordinal} holds the data of another etcd cluster"), Some(&replace))
            }
            None => (format!("{ordinal} has no pod"), Some("init")),
            Some(pod) if pod.restarts > 0 && !pod.ready => {
                (format!("{ordinal} keeps crashing; its data may be lost or damaged"), Some(&replace))
            }
            Some(pod) => (
                pod.message()
                    .or(seen.etcd.errors.get(&ordinal).cloned())
                    .unwrap_or_else(|| format!("{ordinal} does not serve")),
                None,
            ),
        };
        found.push(problem(message, remedy.filter(|_| has_quorum), seen));
    }
    found.extend(seen.etcd.alarms().into_iter().map(|alarm| match alarm {
        Alarm::NoSpace => problem("etcd has reached its quota and takes no writes", Some("etcd defrag"), seen),
        Alarm::Corrupt => problem("etcd has found that its members' data differs", Some("restore FILE"), seen),
    }));
    found
}

fn under_another_authority(seen: &Observed) -> Option<&Object> {
    let keys = seen.keys().filter(|_| seen.installer() == Installer::Ctl).map(Keys::from)?;
    let mut issued =
        seen.of(Kind::Secret).filter(|secret| secret.name() == names::certificates_secret(secret.component()));
    issued.find(|secret| Authority::ALL.into_iter().any(|each| Credentials::has_other_authority(secret, &keys, each)))
}

/// Without a quorum of the recorded data, starting etcd would give an empty plane or none.
pub fn require_quorum(record: &Record, seen: &Observed) -> Result<(), Failure> {
    let (lost, voters) = (seen.lost_members(record), record.in_state(MemberState::Voting).count());
    if lost.is_empty() || is_quorum(voters - lost.len(), voters) {
        return Ok(());
    }
    let describe = |ordinal: &Ordinal| match seen
        .claims
        .iter()
        .chain(&seen.foreign_claims)
        .any(|claim| claim.ordinal == Some(*ordinal))
    {
        true => format!("claim {} is not the recorded one", ordinal.claim()),
        false => format!("the data of {ordinal} is missing"),
    };
    let lost_ones: Vec<_> = lost.iter().map(describe).collect();
    let command = |words: &str| seen.scope.command(words);
    let rebuild = record.in_state(MemberState::Voting).find(|ordinal| !lost.contains(ordinal)).map(|survivor| {
        format!("\nor rebuild from what is left: {}", command(&format!("etcd recover --from-member {}", survivor.0)))
    });
    let message = "too little of etcd's data is left for a quorum, and no empty plane is started in its place";
    Err(Failure::refused(format!("{message}: {}", lost_ones.join(", "))).hint(format!(
        "look for released volumes: {}{}\nor use a backup: {}",
        command("volumes recover"),
        rebuild.unwrap_or_default(),
        command("restore FILE")
    )))
}

fn lost_quorum(voters: &[Ordinal], lost: &[Ordinal], seen: &Observed) -> Problem {
    let running = voters
        .iter()
        .filter(|ordinal| !lost.contains(ordinal))
        .filter_map(|ordinal| seen.member_pod(*ordinal))
        .filter(|pod| pod.running);
    let survivor = running.min_by_key(|pod| pod.restarts).and_then(|pod| pod.ordinal).filter(|_| voters.len() > 1);
    let stopped = seen.set().is_none_or(|set| (set.count("/spec/replicas") as usize) < voters.len());
    let on_claims = seen.spec().is_some_and(|spec| spec.storage() == Storage::Claims);
    match survivor {
        _ if stopped && lost.is_empty() => problem("etcd's StatefulSet was deleted or scaled down", Some("init"), seen),
        _ if !on_claims => problem("etcd has no quorum", None, seen),
        Some(survivor) => {
            let message =
                format!("etcd has no quorum; if the others do not come back, {survivor} has data to rebuild from");
            problem(message, Some(&format!("etcd recover --from-member {}", survivor.0)), seen)
        }
        None if !lost.is_empty() => {
            let message = "etcd has no quorum; unless volumes recover finds its released volumes, use a backup";
            problem(message, Some("restore FILE"), seen)
        }
        None => problem("etcd has no quorum; if it does not come back, use a backup", Some("restore FILE"), seen),
    }
}

fn of_clients(record: &Record, spec: &Spec, seen: &Observed) -> Vec<Problem> {
    let of = |component: &Component| -> Option<Problem> {
        let (name, wanted) = (component.name, record.replicas(spec, component));
        let ready = seen.pods_of(name).filter(|pod| pod.ready).count();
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
                    (live.count("/spec/replicas") < wanted).then_some("init"),
                    seen,
                ))
            }
            Some(_) => {
                (leaderless && wanted > 0).then(|| problem(format!("no pod of {name} holds its Lease"), None, seen))
            }
        }
    };
    let mut found: Vec<_> = spec.profile.deployments().filter_map(of).collect();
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
    let should_answer = |pod: &&Pod| pod.ready || (pod.running && pod.restarts == 0 && nth < 3);
    let mut members = seen.pods.iter().filter(should_answer).filter_map(|pod| pod.ordinal);
    let were_asked = !seen.etcd.reports.is_empty() || !seen.etcd.errors.is_empty();
    (were_asked && members.any(|ordinal| !seen.etcd.is_healthy(ordinal))) || matches!(seen.plane_api, Some(Err(_)))
}
