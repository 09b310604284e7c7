//! What is wrong with etcd and its members.

use std::cmp::Reverse;

use super::{Problem, problem};
use crate::{
    failure::Failure,
    format::{Authority, Installer, Keys, MemberState, Ordinal, Phase, Record, names},
    observed::{Alarm, Kind, Object, Observed, Pod, PodError, is_quorum},
    pki::{self, Credentials},
    reconcile::LostNodes,
    spec::{ETCD, FailureTolerance, Storage},
    words::listed,
};

pub fn of_etcd(record: &Record, seen: &Observed) -> Vec<Problem> {
    if let Some(found) = of_certificates(seen) {
        return vec![found];
    }
    if let Some(removed) = seen.removed_members(record).first() {
        return vec![problem(format!("{removed} has been removed from etcd's members"), Some("init"), seen)];
    }
    // One that crashes may have come back without its data.
    let may_serve = |ordinal: &Ordinal| {
        !seen.etcd.is_corrupt(*ordinal)
            && seen.member_pod(*ordinal).is_none_or(|pod| pod.restarts < 3 || !seen.is_crashing(*ordinal))
    };
    let (voters, lost) = (Vec::from_iter(record.in_state(MemberState::Voting)), seen.lost_members(record));
    let is_sound = seen.etcd.has_quorum() == seen.etcd.has_sound_quorum();
    // Only a quorum can confirm a claim.
    let able = voters.iter().filter(|ordinal| may_serve(ordinal) && !lost.contains(ordinal)).count();
    let can_confirm = seen.etcd.has_sound_quorum() || (is_sound && is_quorum(able, voters.len()));
    if let Some(returned) = seen.returned_members(record).into_iter().find(may_serve).filter(|_| can_confirm) {
        let message = format!("claim {} has a new UID, as after a restore of the host's objects", returned.claim());
        // Only init brings up members whose node is down.
        let is_down = !seen.etcd.has_quorum() && seen.has_unreachable_member();
        return vec![problem(message, Some(if is_down { "init" } else { "volumes recover" }), seen)];
    }
    let is_ours = |ordinal: &Ordinal| {
        let report = seen.etcd.reports.get(ordinal);
        report.is_some_and(|report| record.cluster_id.as_ref().is_none_or(|id| *id == report.cluster_id))
    };
    let unhealthy: Vec<_> =
        voters.iter().copied().filter(|ordinal| !seen.etcd.is_healthy(*ordinal) || !is_ours(ordinal)).collect();
    // A member that is on its way in or out may vote too.
    let is_changing =
        record.members.values().any(|member| matches!(member.state, MemberState::Leaving | MemberState::Joining));
    let has_quorum = voters.is_empty()
        || (is_changing && seen.etcd.has_sound_quorum())
        || (is_quorum(voters.len() - unhealthy.len(), voters.len()) && is_sound);
    // A ready pod has served a read that needs a quorum, so then it is the way to etcd that is broken.
    let is_out_of_reach = voters.iter().any(|ordinal| {
        seen.etcd.errors.contains_key(ordinal)
            && !seen.etcd.silent.contains(ordinal)
            && seen.member_pod(*ordinal).is_some_and(|pod| pod.ready)
    });
    let mut found = Vec::from_iter((!has_quorum && !is_out_of_reach).then(|| lost_quorum(record, &lost, seen)));
    let mut named = voters.iter().copied().chain(record.in_state(MemberState::Joining));
    let is_named = named.any(|ordinal| seen.etcd.is_corrupt(ordinal));
    // One that fails after it has joined can only start over.
    let has_failed = |ordinal: &Ordinal| {
        seen.etcd.peer(*ordinal).is_some_and(|peer| peer.started)
            && (seen.is_crashing(*ordinal) || seen.etcd.is_corrupt(*ordinal))
    };
    let failed = record.in_state(MemberState::Joining).filter(has_failed);
    let members = unhealthy.into_iter().chain(failed).map(|ordinal| of_member(ordinal, &lost, seen));
    found.extend(members.map(|member| Problem { remedy: member.remedy.filter(|_| has_quorum), ..member }));
    found.extend(seen.etcd.alarms().into_iter().filter_map(|alarm| match alarm {
        Alarm::NoSpace => Some(problem("etcd has reached its quota and takes no writes", Some("etcd defrag"), seen)),
        Alarm::Corrupt if is_named => None,
        Alarm::Corrupt if seen.etcd.corrupt().iter().all(|id| id.0 != 0) => Some(problem(
            "etcd takes no writes, because of a corruption alarm about a former member",
            Some("init"),
            seen,
        )),
        Alarm::Corrupt => Some(problem("etcd has found that its members' data differs", Some(restore(seen)), seen)),
    }));
    found
}

fn of_certificates(seen: &Observed) -> Option<Problem> {
    let mut expired = Vec::from_iter(pki::expiries(seen).into_iter().filter(|entry| entry.expires <= seen.now));
    // No renewal helps under an authority that has ended.
    expired.sort_by_key(|entry| entry.renewable);
    let is_authority = |name: &str| Authority::ALL.into_iter().any(|authority| authority.bundle_file() == name);
    let uses_external = seen.spec().is_some_and(|spec| spec.storage() == Storage::External);
    match expired.into_iter().find(|entry| entry.renewable || is_authority(&entry.name) || uses_external) {
        Some(entry) if entry.renewable => {
            let message = format!("certificates have expired, such as {} of {}", entry.name, entry.secret);
            Some(problem(message, Some("certs renew"), seen))
        }
        Some(entry) if is_authority(&entry.name) => {
            Some(problem(format!("the authority {} has expired", entry.name), Some("rotate start"), seen))
        }
        Some(entry) => Some(problem(
            format!("{} has expired; give upgrade new files for the external etcd", entry.name),
            None,
            seen,
        )),
        None => {
            let secret = under_another_authority(seen)?.name();
            let message = format!("Secret {secret} was issued by another authority than the plane's keys now hold");
            Some(problem(message, Some("init"), seen))
        }
    }
}

fn under_another_authority(seen: &Observed) -> Option<&Object> {
    let keys = seen.keys().filter(|_| seen.installer() == Installer::Ctl).map(Keys::from)?;
    let mut issued =
        seen.of(Kind::Secret).filter(|secret| secret.name() == names::certificates_secret(secret.component()));
    // A plane that is starting issues its clients' only once etcd serves.
    let is_starting = seen.record.as_ref().is_some_and(|record| record.phase == Phase::Installing);
    issued.find(|secret| {
        (secret.component() == ETCD.name || (!is_starting && seen.find(Kind::Deployment, secret.component()).is_some()))
            && Authority::ALL.into_iter().any(|each| Credentials::has_other_authority(secret, &keys, each))
    })
}

/// For a voter that does not serve. Its remedy needs a quorum.
fn of_member(ordinal: Ordinal, lost: &[Ordinal], seen: &Observed) -> Problem {
    let replace = |message: String| problem(message, Some(&format!("etcd replace {}", ordinal.0)), seen);
    let node = |pod: &Pod| pod.node.clone().unwrap_or_default();
    match seen.member_pod(ordinal) {
        _ if lost.contains(&ordinal) => replace(format!("{ordinal} has lost its volume")),
        _ if seen.etcd.is_corrupt(ordinal) => {
            replace(format!("the data of {ordinal} is corrupt, and etcd takes no writes while it is a member"))
        }
        _ if seen.etcd.is_healthy(ordinal) => replace(format!("{ordinal} holds the data of another etcd cluster")),
        None => problem(format!("{ordinal} has no pod"), Some("init"), seen),
        Some(pod) if pod.unreachable => replace(format!("{ordinal} is on node {}, which is not ready", node(pod))),
        Some(pod) if seen.etcd.silent.contains(&ordinal) => {
            replace(format!("{ordinal} is on node {}, which does not answer", node(pod)))
        }
        Some(_) if seen.is_crashing(ordinal) => {
            replace(format!("{ordinal} keeps crashing; its data may be lost or damaged"))
        }
        Some(pod) => match (&pod.error, seen.node_bound_volume(ordinal)) {
            (Some(PodError::Unschedulable(why)), Some(volume)) => {
                let kinds = [FailureTolerance::Node, FailureTolerance::Zone].into_iter();
                let place = kinds
                    .filter_map(|kind| Some(format!("{kind} {}", volume.bound_to(kind.topology_key()?).next()?)))
                    .next();
                let place = place.unwrap_or_else(|| "some nodes".into());
                replace(format!("{ordinal} cannot be scheduled, and its volume is bound to {place}: {why}"))
            }
            _ => {
                let why = pod.message().or(seen.etcd.errors.get(&ordinal).cloned());
                problem(why.unwrap_or_else(|| format!("{ordinal} does not serve")), None, seen)
            }
        },
    }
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
    let survivor =
        best_survivor(record, seen).or(record.in_state(MemberState::Voting).find(|ordinal| !lost.contains(ordinal)));
    let rebuild = survivor.map(|survivor| {
        format!("\nor rebuild from what is left: {}", command(&format!("etcd recover --from-member {}", survivor.0)))
    });
    let message = "too little of etcd's data is left for a quorum, and no empty plane is started in its place";
    Err(Failure::refused(format!("{message}: {}", lost_ones.join(", "))).hint(format!(
        "look for released volumes: {}{}\nor use a backup: {}",
        command("volumes recover"),
        rebuild.unwrap_or_default(),
        command(restore(seen))
    )))
}

/// The voter that knows most, of those whose data is sound and within reach.
pub fn best_survivor(record: &Record, seen: &Observed) -> Option<Ordinal> {
    let lost = seen.lost_members(record);
    let is_usable = |ordinal: &Ordinal| {
        let is_failing = |pod: &Pod| pod.unreachable || pod.error.is_some();
        !lost.contains(ordinal)
            && !seen.etcd.silent.contains(ordinal)
            && !seen.etcd.is_corrupt(*ordinal)
            && !seen.member_pod(*ordinal).is_some_and(is_failing)
    };
    record.in_state(MemberState::Voting).filter(is_usable).max_by_key(|ordinal| {
        let pod = seen.member_pod(*ordinal).filter(|pod| pod.running);
        (seen.etcd.raft_index(*ordinal), pod.map(|pod| Reverse(pod.restarts)), Reverse(*ordinal))
    })
}

fn lost_quorum(record: &Record, lost: &[Ordinal], seen: &Observed) -> Problem {
    let voters = Vec::from_iter(record.in_state(MemberState::Voting));
    let needed = seen.needed_members(record);
    let runs = |ordinal: &Ordinal| record.members.len() > 1 && seen.member_pod(*ordinal).is_some_and(|pod| pod.running);
    let stopped = seen.set().is_none_or(|set| (set.count("/spec/replicas") as usize) < voters.len());
    let on_claims = seen.spec().is_some_and(|spec| spec.storage() == Storage::Claims);
    let down = std::collections::BTreeSet::from_iter(seen.pods.iter().filter_map(Pod::down_node));
    let remedy = |words: &str| format!("{words} {}", LostNodes::flags(down.iter().copied())).trim_end().to_owned();
    let can_start = |ordinal: &&Ordinal| {
        let is_stuck = |pod: &Pod| match pod.unreachable {
            true => seen.volumes.is_none() || seen.node_bound_volume(**ordinal).is_some(),
            false => pod.error.is_some(),
        };
        !lost.contains(ordinal) && !seen.etcd.is_corrupt(**ordinal) && !seen.member_pod(**ordinal).is_some_and(is_stuck)
    };
    let is_unreachable = |ordinal: &Ordinal| seen.member_pod(*ordinal).is_some_and(|pod| pod.unreachable);
    let unless = match down.len() {
        0 => "if the others do not come back".into(),
        1 => format!("if node {} is off for good", listed(&down)),
        _ => format!("if nodes {} are off for good", listed(&down)),
    };
    let (message, words) = match best_survivor(record, seen).filter(runs) {
        _ if stopped && require_quorum(record, seen).is_ok() => {
            ("etcd's StatefulSet was deleted or scaled down".into(), "init".into())
        }
        _ if !on_claims => return problem("etcd has no quorum", None, seen),
        _ if seen.has_unreachable_member() && is_quorum(needed.iter().filter(can_start).count(), needed.len()) => {
            (format!("etcd has no quorum; {unless}, the volumes can move to other nodes"), "init".into())
        }
        Some(survivor) => (
            format!("etcd has no quorum; {unless}, {survivor} has data to rebuild from"),
            format!("etcd recover --from-member {}", survivor.0),
        ),
        None if !lost.is_empty() => {
            let message =
                format!("etcd has no quorum; look for its released volumes, and without any use {}", restore(seen));
            return problem(message, Some("volumes recover"), seen);
        }
        None if let Some(survivor) = voters.iter().filter(can_start).find(|ordinal| is_unreachable(ordinal)) => (
            format!("etcd has no quorum; {unless}, the volume of {survivor} can move, and has data to rebuild from"),
            format!("etcd recover --from-member {}", survivor.0),
        ),
        None if down.is_empty() => {
            ("etcd has no quorum; if it does not come back, use a backup".into(), restore(seen).into())
        }
        None => (format!("etcd has no quorum; {unless}, use a backup"), restore(seen).to_owned()),
    };
    problem(message, Some(&remedy(&words)), seen)
}

/// The way to a restore that the plane is likely to have.
fn restore(seen: &Observed) -> &'static str {
    if seen.spec().is_some_and(|spec| spec.snapshots.schedule.is_some()) {
        "restore --snapshot latest"
    } else {
        "restore FILE"
    }
}
