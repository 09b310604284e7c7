//! etcd's quota, and its alarms.

use super::Plane;
use crate::{
    failure::Failure,
    format::MemberState,
    observed::{Alarm, CompletedStep, MemberId},
    reconcile::{
        Action, EtcdChange,
        step::{Stage, perform},
    },
};

impl Plane<'_> {
    fn is_alarmed(&self) -> bool {
        self.seen.etcd.alarms().contains(&Alarm::NoSpace)
    }

    /// The alarm outlives its cause, such as a quota that has been raised since.
    pub fn clear_alarm(&self) -> Stage {
        let has_room = self.seen.etcd.reports.values().all(|report| report.size < self.spec.etcd.quota.0 / 100 * 95);
        if has_room && self.is_alarmed() { self.ask(EtcdChange::ClearSpaceAlarm) } else { Ok(()) }
    }

    /// CORRUPT outlives the member that it names, and comes back with a snapshot. ID 0 means that no majority
    /// agreed, which only a new start from one copy cures.
    pub fn clear_corrupt_alarm(&self) -> Stage {
        let is_cured = |id: &MemberId| match id {
            MemberId(0) => self.record.restore().is_some(),
            id => self.seen.etcd.member_list.iter().flatten().all(|peer| peer.id != *id),
        };
        self.seen
            .etcd
            .corrupt()
            .into_iter()
            .find(is_cured)
            .map_or(Ok(()), |id| self.ask(EtcdChange::ClearCorruptAlarm(id)))
    }

    /// A member serves nothing meanwhile, so they take turns, and none does it as the leader.
    pub fn defragment(&self) -> Stage {
        self.all_healthy()?;
        // The API server compacts by writing, which the alarm forbids.
        if self.is_alarmed() && !self.seen.completed.contains(&CompletedStep::Compacted) {
            return self.ask(EtcdChange::Compact);
        }
        let due = self
            .record
            .in_state(MemberState::Voting)
            .filter(|ordinal| !self.seen.completed.contains(&CompletedStep::Defragmented(*ordinal)));
        let leader = self.seen.etcd.leader();
        if let Some(ordinal) = due.min_by_key(|ordinal| Some(*ordinal) == leader) {
            self.move_leader(ordinal)?;
            return perform([Action::Etcd { via: ordinal, change: EtcdChange::Defragment(ordinal) }]);
        }
        self.clear_alarm()?;
        if self.is_alarmed() {
            let failure = Failure::stuck(format!(
                "etcd's data still fills its quota of {}, so the alarm stays",
                self.spec.etcd.quota
            ));
            return Err(failure
                .hint(format!("raise it: {}", self.seen.scope.command("upgrade --etcd-quota SIZE")))
                .into());
        }
        Ok(())
    }
}
