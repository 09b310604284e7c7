//! Which failures a plane outlives, judged by where its pods really are.

use crate::{
    format::MemberState,
    observed::{Observed, Pod, is_quorum},
    spec::{Component, FailureTolerance, Spec},
};

/// The node or the zone that the pod fails with.
pub fn domain<'a>(pod: &'a Pod, kind: FailureTolerance, seen: &'a Observed) -> Option<&'a str> {
    match kind {
        FailureTolerance::None => None,
        FailureTolerance::Node => pod.node.as_deref(),
        FailureTolerance::Zone => seen.node_of(pod)?.zone(),
    }
}

/// The most of which any one can fail, and leave a quorum and an API server.
pub fn survives(seen: &Observed) -> FailureTolerance {
    let Some((record, spec)) = seen.record.as_ref().zip(seen.spec()) else { return FailureTolerance::None };
    let voters = Vec::from_iter(record.in_state(MemberState::Voting));
    let healthy = voters.iter().filter(|ordinal| seen.etcd.is_healthy(**ordinal));
    let members = Vec::from_iter(healthy.filter_map(|ordinal| seen.member_pod(*ordinal)));
    let servers = Vec::from_iter(seen.pods_of(spec.profile.api_server().name).filter(|pod| pod.ready));
    let outlives = |kind: &FailureTolerance| {
        let outside =
            |pods: &[&Pod], failed: &str| pods.iter().filter(|pod| domain(pod, *kind, seen) != Some(failed)).count();
        let goes_on = |failed: &str| {
            outside(&servers, failed) > 0 && (spec.members() == 0 || is_quorum(outside(&members, failed), voters.len()))
        };
        !servers.is_empty() && members.iter().chain(&servers).all(|pod| domain(pod, *kind, seen).is_some_and(goes_on))
    };
    [FailureTolerance::Zone, FailureTolerance::Node].into_iter().find(outlives).unwrap_or_default()
}

/// Whether the pod's node or zone has more of its kind than the failure tolerance allows, or it is in no zone.
pub fn is_misplaced(pod: &Pod, component: &Component, spec: &Spec, seen: &Observed) -> bool {
    let kind = spec.failure_tolerance;
    let is_known = pod.node.is_some() && (kind == FailureTolerance::Node || seen.node_of(pod).is_some());
    let Some(spread) = spec.spread(component).filter(|_| is_known) else { return false };
    let Some(own) = domain(pod, kind, seen) else { return true };
    let beside = seen
        .pods_of(component.name)
        .filter(|other| !other.terminating && !other.ended && domain(other, kind, seen) == Some(own));
    beside.count() > spread.max_skew as usize
}
