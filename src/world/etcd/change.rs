//! Sends one change to etcd.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::Members;
use crate::{
    format::Ordinal,
    observed::{CompletedStep, EtcdView, Observed},
    reconcile::EtcdChange,
};

/// A healthy cluster refuses too, until its members have been connected for five seconds.
const LASTING_REFUSAL: Duration = Duration::from_secs(15);

/// A refusal that lasts is reported as a step once, so that a restart which does not help is not repeated.
pub async fn send_change(
    members: &Members,
    seen: &Observed,
    via: Ordinal,
    change: EtcdChange,
    namespace: &str,
) -> Result<Option<CompletedStep>> {
    let result = ask_voters(members, seen, via, change, namespace).await;
    let since = is_refused_as_unhealthy(&result).then(|| members.refused_since.get().unwrap_or_else(Instant::now));
    members.refused_since.set(since);
    let is_reported = seen.completed.iter().any(|step| matches!(step, CompletedStep::RefusedAsUnhealthy(_)));
    if !is_reported && since.is_some_and(|since| since.elapsed() > LASTING_REFUSAL) {
        return Ok(Some(CompletedStep::RefusedAsUnhealthy(seen.member_pod_uids())));
    }
    result.map(|()| None)
}

/// etcd checks a change of membership against the connections of the member that is asked. After a dial that
/// times out late, that member takes a connected peer for inactive until one of them restarts. So a refusal is
/// put to the other voters, each of which makes the same check.
async fn ask_voters(
    members: &Members,
    seen: &Observed,
    via: Ordinal,
    change: EtcdChange,
    namespace: &str,
) -> Result<()> {
    let send = async |via| {
        let pod = seen.member_pod(via).context("etcd cannot be reached")?;
        members.client(pod).await?.change(change, namespace).await
    };
    let first = send(via).await;
    if is_refused_as_unhealthy(&first) {
        for other in other_voters(&seen.etcd, via, change) {
            let result = send(other).await;
            // Any other failure may have taken effect, which only the next observation shows.
            if !is_refused_as_unhealthy(&result) {
                return result;
            }
        }
    }
    first
}

/// Its gRPC code is `Unavailable`, as for a timeout, so only the text tells them apart.
fn is_refused_as_unhealthy(result: &Result<()>) -> bool {
    result.as_ref().is_err_and(|error| error.to_string() == "etcdserver: unhealthy cluster")
}

/// The healthy voters beside `via` that are in its cluster, and stay there.
fn other_voters(etcd: &EtcdView, via: Ordinal, change: EtcdChange) -> Vec<Ordinal> {
    let removed = match change {
        EtcdChange::AddLearner(_) => None,
        EtcdChange::Remove(_, member) => Some(member),
        _ => return Vec::new(),
    };
    let cluster_id = etcd.reports.get(&via).map(|report| &report.cluster_id);
    etcd.reports
        .iter()
        .filter(|(_, report)| report.healthy && Some(&report.cluster_id) == cluster_id && Some(report.id) != removed)
        .map(|(ordinal, _)| *ordinal)
        .filter(|ordinal| *ordinal != via)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::observed::{MemberHealth, MemberId};

    #[test]
    fn only_a_healthy_voter_that_stays_in_the_same_cluster_is_asked_next() {
        let members = [("a", true), ("a", true), ("a", true), ("a", false), ("b", true)];
        let reports = (0u32..).zip(members).map(|(ordinal, (cluster_id, healthy))| {
            let report = MemberHealth {
                cluster_id: cluster_id.into(),
                id: MemberId(u64::from(ordinal)),
                leads: ordinal == 1,
                healthy,
                version: None,
                storage_version: None,
                downgrading: false,
                size: 0,
                size_in_use: 0,
                raft_index: 0,
                alarms: [].into(),
                corrupt: [].into(),
                certificate: Vec::new(),
            };
            (Ordinal(ordinal), report)
        });
        let etcd = EtcdView { reports: reports.collect(), ..Default::default() };
        let others = |change| other_voters(&etcd, Ordinal(1), change);
        assert_eq!(others(EtcdChange::AddLearner(Ordinal(5))), [Ordinal(0), Ordinal(2)]);
        assert_eq!(others(EtcdChange::Remove(Some(Ordinal(0)), MemberId(0))), [Ordinal(2)]);
        assert_eq!(others(EtcdChange::Defragment(Ordinal(1))), []);
    }
}
