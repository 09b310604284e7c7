//! Moving members' volumes to new claims, and clearing old data folders from the ones in use.

use super::Plane;
use crate::{
    format::{Member, MemberState, Ordinal, Stamp, VolumeMove},
    observed::Deed,
    reconcile::{
        Action, moves,
        step::{Stage, perform, save},
    },
};

impl Plane<'_> {
    /// Each move stops a member, so they take turns, and a member that serves waits until all others do.
    pub fn move_volumes(&self) -> Stage {
        let (record, seen) = (self.record, self.seen);
        if let Some(begun) = record.volume_moves.iter().find(|moving| moving.begun) {
            return moves::finish(record, begun, seen);
        }
        let serving = |moving: &VolumeMove| moving.member().filter(|ordinal| seen.etcd.is_healthy(*ordinal));
        let is_sound = |(ordinal, member): (&Ordinal, &Member)| {
            member.state == MemberState::Voting
                && seen.etcd.is_healthy(*ordinal)
                && seen.member_pod(*ordinal).is_some_and(|pod| pod.ready)
        };
        let can_spare = record.members.iter().all(is_sound) && record.members.len() != 2;
        let due = record.volume_moves.iter().enumerate().filter(|(_, moving)| serving(moving).is_none() || can_spare);
        let Some((index, moving)) =
            due.min_by_key(|(_, moving)| serving(moving).map(|at| Some(at) == seen.etcd.leader()))
        else {
            return Ok(());
        };
        serving(moving).map_or(Ok(()), |ordinal| self.hand_over(ordinal))?;
        save(record, |record| record.volume_moves[index].begun = true)
    }

    /// Comes last, once the plane has been proven on its present data.
    pub fn tidy(&self) -> Stage {
        if self.seen.deeds.contains(&Deed::LeftUntidy) {
            return Ok(());
        }
        for claim in self.record.members.keys().filter_map(|ordinal| self.seen.claim(*ordinal)) {
            let stamp: Option<&Stamp> =
                claim.stamp.as_ref().filter(|stamp| stamp.current && stamp.lives != self.record.lives_to_keep(stamp));
            let node: Option<&str> = claim.ordinal.and_then(|ordinal| self.seen.member_pod(ordinal)?.node.as_deref());
            if let Some((stamp, node)) = stamp.zip(node) {
                let keep = self.record.lives_to_keep(stamp);
                let pod = self.renderer().tidier(claim.name(), node, &keep)?;
                return perform([Action::PruneDataDirs { pod, claim: claim.uid().clone(), keep }]);
            }
        }
        Ok(())
    }
}
