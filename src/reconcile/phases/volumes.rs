//! Moving members' volumes to new claims, and clearing old data folders from the ones in use.

use super::Plane;
use crate::{
    format::{Member, MemberState, Ordinal, VolumeMove},
    observed::CompletedStep,
    reconcile::{
        Action, moves,
        step::{Stage, perform, save},
    },
};

impl Plane<'_> {
    /// Each move stops a member, so they take turns, and a member that serves waits until all others do.
    pub fn move_volumes(&self) -> Stage {
        let (record, seen) = (self.record, self.seen);
        let old_claim = |moving: &VolumeMove| seen.claims.iter().find(|claim| *claim.uid() == moving.from);
        let serving = |moving: &VolumeMove| old_claim(moving)?.ordinal.filter(|ordinal| seen.etcd.is_healthy(*ordinal));
        let is_sound = |(ordinal, member): (&Ordinal, &Member)| {
            member.state == MemberState::Voting
                && seen.etcd.is_healthy(*ordinal)
                && seen.member_pod(*ordinal).is_some_and(|pod| pod.ready)
        };
        let can_spare = record.members.iter().all(is_sound) && record.members.len() != 2;
        // A corrupt member serves nobody, and still votes.
        let may_stop = |moving: &VolumeMove| match serving(moving) {
            Some(_) => can_spare,
            None => old_claim(moving).and_then(|claim| claim.ordinal).is_none_or(|at| !seen.etcd.quorum_needs(at)),
        };
        if let Some((index, begun)) = record.volume_moves.iter().enumerate().find(|(_, moving)| moving.begun) {
            // Another member may have failed since it was this one's turn.
            save(record, |record| record.volume_moves[index].begun = may_stop(begun))?;
            return moves::finish(record, begun, seen);
        }
        let due = record.volume_moves.iter().enumerate().filter(|(_, moving)| may_stop(moving));
        let Some((index, moving)) =
            due.min_by_key(|(_, moving)| serving(moving).map(|at| Some(at) == seen.etcd.leader()))
        else {
            return Ok(());
        };
        serving(moving).map_or(Ok(()), |ordinal| self.move_leader(ordinal))?;
        save(record, |record| record.volume_moves[index].begun = true)
    }

    /// Comes last, once the plane has been proven on its present data.
    pub fn prune_data_dirs(&self) -> Stage {
        if self.seen.completed.contains(&CompletedStep::KeptDataDirs) {
            return Ok(());
        }
        for claim in self.record.members.keys().filter_map(|ordinal| self.seen.claim(*ordinal)) {
            let metadata = claim.metadata.as_ref().filter(|metadata| {
                metadata.current && metadata.generations != self.record.generations_to_keep(metadata)
            });
            let member =
                claim.ordinal.and_then(|ordinal| self.seen.member_pod(ordinal)).filter(|pod| pod.node.is_some());
            if let Some((metadata, member)) = metadata.zip(member) {
                let keep = self.record.generations_to_keep(metadata);
                let pod = self.renderer().data_dir_pruner(claim.name(), member, &keep)?;
                return perform([Action::PruneDataDirs { pod, claim: claim.uid().clone(), keep }]);
            }
        }
        Ok(())
    }
}
