//! Taking etcd back by one minor. Its data goes first, while the newer members still run.

use super::Plane;
use crate::{
    failure::Failure,
    format::MemberState,
    observed::MemberHealth,
    reconcile::{
        EtcdChange, Wait,
        step::{Stage, save, until},
    },
    spec::{
        Release,
        skew::{self, LastRunVersions},
    },
};

impl Plane<'_> {
    /// Comes before the StatefulSet names the older image, on which a member that restarts could not start yet.
    pub fn enable_downgrade(&self) -> Stage {
        let to = self.spec.running_version(Release::Etcd);
        if self.spec.members() == 0 || self.record.last_run.etcd.is_none_or(|data| data.line <= to.line) {
            return Ok(());
        }
        // The last member may have restarted on the newer image since the plan was made.
        let data = LastRunVersions { etcd: self.record.last_run.etcd, ..LastRunVersions::default() };
        if !skew::can_downgrade_etcd(data, self.spec) || self.record.applied.is_none() {
            return Err(Failure::stuck(skew::version_problems(data, self.spec).join("\n")).into());
        }
        save(self.record, |record| record.applied.iter_mut().for_each(|applied| applied.catch_up(data)))?;
        self.until_healthy("etcd", &Vec::from_iter(self.record.in_state(MemberState::Voting)))?;
        let reports = || self.seen.etcd.reports.values();
        if !reports().any(|report| report.downgrading) {
            return self.ask(EtcdChange::EnableDowngrade(to.line));
        }
        let has_gone_back = |report: &MemberHealth| report.storage_version.is_some_and(|format| format.line == to.line);
        until(reports().all(has_gone_back), || Wait::new(format!("etcd's data to have the format of {}", to.line)))?;
        save(self.record, |record| record.last_run.etcd = Some(to))
    }

    /// One that was given up would keep the cluster on the older minor for ever.
    pub fn cancel_downgrade(&self) -> Stage {
        let is_enabled = self.seen.etcd.reports.values().any(|report| report.downgrading);
        if is_enabled && !self.record.is_downgrading_etcd() { self.ask(EtcdChange::CancelDowngrade) } else { Ok(()) }
    }
}
