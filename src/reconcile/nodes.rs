//! Pods on nodes that are down. No kubelet confirms that they have stopped, so deleting one never ends.

use super::{
    Action, DeleteMode, Goal, Intent, LostNodes, Wait,
    step::{Stage, perform},
};
use crate::{
    format::{MemberState, Record},
    observed::{Claim, Observed, Pod},
};

/// Whether a quorum has removed the pod's member. Its peers then refuse it, so it can neither vote nor commit.
pub fn is_fenced(pod: &Pod, record: &Record, seen: &Observed) -> bool {
    pod.ordinal.is_some_and(|ordinal| {
        seen.etcd.has_quorum()
            && seen.etcd.peer(ordinal).is_none_or(|peer| !peer.started)
            && record.members.get(&ordinal).is_none_or(|member| member.state == MemberState::Vacant)
    })
}

/// Whether the pod's end would cost a claim that is to stay, or have the StatefulSet make an empty one in its place.
fn keeps_a_claim(pod: &Pod, record: &Record, seen: &Observed) -> bool {
    let is_kept_by = |claim: &Claim| {
        let is_own = pod.ordinal.is_some() && claim.ordinal == pod.ordinal;
        // The member that is to join there has never used it, and waits for it to go.
        let is_unused = record.in_state(MemberState::Vacant).any(|ordinal| Some(ordinal) == claim.ordinal)
            && !record.is_left_by_its_member(claim)
            && record.move_from(claim).is_none();
        claim.is_owned_by(&pod.object_ref.uid) || (is_own && claim.terminating && !is_unused && seen.set().is_some())
    };
    seen.claims.iter().chain(&seen.foreign_claims).filter(|claim| !record.is_to_delete(claim)).any(is_kept_by)
}

/// Ends the deletions that the stages or the host have begun.
pub fn force_delete(intent: &Intent, seen: &Observed) -> Stage {
    let record = seen.record.as_ref().unwrap_or(&intent.initial_record);
    // In a removal, the StatefulSet would only make the pod again, and perhaps a claim with it.
    let comes_back = |pod: &Pod| {
        pod.ordinal.is_some() && seen.set().is_some() && matches!(intent.goal, Goal::Remove(_) | Goal::Pause(_))
    };
    let is_due = |pod: &&Pod| {
        pod.terminating
            && !comes_back(pod)
            && pod.unreachable
            && (intent.lost_nodes.hold(pod) || is_fenced(pod, record, seen))
            && !keeps_a_claim(pod, record, seen)
    };
    perform(seen.pods.iter().filter(is_due).map(|pod| Action::Delete(pod.object_ref.clone(), DeleteMode::Force)))
}

/// Has their successors made now. The host would wait five minutes for a server, and for ever for a member.
pub fn evict(intent: &Intent, seen: &Observed) -> Stage {
    let starts = matches!(intent.goal, Goal::Serve(_) | Goal::Backup { .. } | Goal::Snapshot { .. });
    let Some(record) = seen.record.as_ref().filter(|record| starts && !record.stops_all()) else { return Ok(()) };
    let is_due = |pod: &&Pod| match pod.ordinal.and_then(|ordinal| record.members.get(&ordinal)) {
        _ if !pod.unreachable || pod.terminating || keeps_a_claim(pod, record, seen) => false,
        _ if pod.ordinal.is_none() || is_fenced(pod, record, seen) => true,
        // One that is about to be removed need not start anywhere else.
        member => {
            intent.lost_nodes.hold(pod)
                && member.is_some_and(|member| member.state != MemberState::Leaving || !seen.etcd.has_quorum())
        }
    };
    perform(seen.pods.iter().filter(is_due).map(|pod| Action::Delete(pod.object_ref.clone(), DeleteMode::Cascade)))
}

/// For a node that goes down during a run. It may come back, so the wait goes on.
pub fn explain(mut wait: Wait, seen: &Observed) -> Wait {
    let is_awaited = |pod: &&Pod| {
        let claim = pod.ordinal.and_then(|ordinal| seen.claim(ordinal));
        wait.objects
            .iter()
            .any(|object| object.uid == pod.object_ref.uid || claim.is_some_and(|claim| *claim.uid() == object.uid))
    };
    let down = Vec::from_iter(seen.pods.iter().filter(|pod| pod.unreachable).filter(is_awaited));
    wait.causes.retain(|cause| down.iter().all(|pod| pod.message().as_ref() != Some(cause)));
    wait.because(down.into_iter().filter_map(|pod| {
        Some(format!(
            "{}; if it is off for good, run this again with {}",
            pod.message()?,
            LostNodes::flags(pod.down_node())
        ))
    }))
}
