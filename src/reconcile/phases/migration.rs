//! Giving members new volumes while the plane serves. Each leaves etcd, and joins anew on a new claim.

use super::Plane;
use crate::{
    format::{ClaimToDelete, MemberState, MigrationCause, Ordinal, Surge, VolumeMove},
    observed::Claim,
    reconcile::{
        fate::{self, Fate},
        step::{Stage, save},
    },
    spec::{ETCD, Retention, Spec},
};

impl Plane<'_> {
    fn is_due_to_migrate(&self, ordinal: Ordinal) -> bool {
        self.seen.claim(ordinal).is_some_and(|claim| self.record.migrates(claim).is_some())
    }

    /// The settings with a second member, until the lone one votes from its new volume.
    pub fn with_surge(&self) -> Option<Spec> {
        self.record.migration.as_ref()?.surge.as_ref()?;
        let votes = self.record.in_state(MemberState::Voting).any(|ordinal| ordinal == Ordinal(0));
        let mut spec =
            (self.spec.members() == 1 && (!votes || self.is_due_to_migrate(Ordinal(0)))).then(|| self.spec.clone())?;
        spec.components.edit(&ETCD).replicas = 2;
        Some(spec)
    }

    /// Every member is a healthy voter here. The leader goes last.
    pub fn migrate(&self) -> Stage {
        let due = self.record.in_state(MemberState::Voting).filter(|ordinal| self.is_due_to_migrate(*ordinal));
        let Some(ordinal) = due.max_by_key(|ordinal| (Some(*ordinal) != self.seen.etcd.leader(), *ordinal)) else {
            return Ok(());
        };
        self.members_are_ready()?;
        save(self.record, |record| record.set_state(ordinal, MemberState::Leaving))
    }

    /// For a member that is out of etcd. A restore that is not yet proven may still need the old data folders.
    pub fn retire_old_claim(&self, ordinal: Ordinal) -> Stage {
        let is_proven = !self.record.has_unproven_restore();
        let is_due = |claim: &&Claim| is_proven && self.is_due_to_migrate(ordinal) && !self.record.is_to_delete(claim);
        let Some(claim) = self.seen.claim(ordinal).filter(is_due) else { return Ok(()) };
        if self.may_delete(claim) {
            return save(self.record, |record| record.to_delete.extend([ClaimToDelete::entry(claim)]));
        }
        let moving = VolumeMove::detach(claim, self.seen)?;
        save(self.record, |record| record.volume_moves.push(moving))
    }

    /// Someone may have set Retain since the plan was confirmed.
    fn may_delete(&self, claim: &Claim) -> bool {
        let is_asked =
            self.record.migration.as_ref().is_some_and(|migration| migration.cause == MigrationCause::Replace);
        let retention = if is_asked { Retention::Delete } else { self.spec.enforced_policy().when_scaled };
        self.record.migrates(claim) == Some(Retention::Delete)
            && (!claim.bound || claim.terminating || fate::fate(claim, retention, self.seen) == Fate::Delete)
    }

    pub fn retire_surge_claim(&self) -> Stage {
        let is_spent = |claim: &&Claim| {
            self.record.is_temporary(claim)
                && !self.record.members.contains_key(&Surge::ORDINAL)
                && fate::fate(claim, Retention::Delete, self.seen) == Fate::Delete
        };
        let spent = self.seen.claim(Surge::ORDINAL).filter(is_spent);
        save(self.record, |record| record.to_delete.extend(spent.map(ClaimToDelete::entry)))
    }
}
