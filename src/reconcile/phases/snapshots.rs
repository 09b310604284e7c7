//! The schedule of snapshots, and a snapshot that is taken now.

use super::Plane;
use crate::{
    format::{LastSnapshot, SnapshotCause, names},
    observed::{CompletedStep, Kind},
    reconcile::{
        Action, Patch, Wait,
        step::{Stage, perform, until, until_gone},
        stop, versions,
    },
    render::Renderer,
    spec::{ETCD, SNAPSHOT},
};

impl Plane<'_> {
    /// Comes before every change to the data's versions or keys, so that no snapshot is described by older ones.
    pub fn update_schedule(&self) -> Stage {
        match self.spec.snapshots.schedule {
            _ if self.record.stops_all() => Ok(()),
            Some(_) if self.seen.cron_job().is_some_and(|live| !live.is_terminating()) => self.apply_schedule(),
            Some(_) => stop::snapshot_jobs(self.seen, None),
            None => {
                self.note_snapshot(self.seen.last_snapshot())?;
                stop::switched_off(
                    self.seen,
                    |object| object.component() == SNAPSHOT.name,
                    "the snapshots' jobs to stop",
                )
            }
        }
    }

    /// Comes last, once the plane has been proven on its data.
    pub fn start_schedule(&self) -> Stage {
        until_gone("a deleted CronJob to go", self.seen.cron_job().filter(|live| live.is_terminating()))?;
        self.apply_schedule()
    }

    fn apply_schedule(&self) -> Stage {
        if self.spec.snapshots.schedule.is_none() {
            return Ok(());
        }
        let Some(wanted) = self.renderer().cron_job(self.credentials(&SNAPSHOT).revision())? else { return Ok(()) };
        perform(self.apply(wanted.clone()))?;
        stop::snapshot_jobs(self.seen, wanted.pod_revision())
    }

    /// For when the pod that tells of it is about to go.
    pub fn note_snapshot(&self, last: Option<LastSnapshot>) -> Stage {
        let service = self.seen.find(Kind::Service, names::ETCD_CLIENT).filter(|_| last > self.seen.noted_snapshot());
        perform(service.zip(last).map(|(service, last)| Action::Patch(service.object_ref(), Patch::LastSnapshot(last))))
    }

    pub fn take_snapshot(&self, cause: SnapshotCause) -> Stage {
        let saved = self.seen.completed.iter().find_map(|completed_step| match completed_step {
            CompletedStep::SavedSnapshot(snapshot) => Some(snapshot.clone()),
            _ => None,
        });
        if saved.is_some() {
            return self.note_snapshot(saved);
        }
        stop::helpers(self.seen)?;
        let service = self.renderer().snapshot_service()?.into_iter().filter(|service| self.live(service).is_none());
        perform(service.map(Action::Apply).chain(self.issue(&SNAPSHOT)).chain(self.issue(&ETCD)))?;
        self.refresh_certificates()?;
        let members = || self.seen.pods_of(ETCD.name);
        until(self.seen.etcd.has_quorum() && members().any(|pod| pod.ready), || {
            Wait::new("a quorum of etcd to take the snapshot from").on_pods(members())
        })?;
        let record = self.record.with(|record| record.last_run = versions::may_have_run(record, self.seen));
        // A newer minor that has yet to start is none of this snapshot's business.
        let mut spec = self.spec.clone();
        spec.take_versions(self.record.present_spec().unwrap_or(self.spec), record.last_run);
        perform([Action::Snapshot(Renderer { spec: &spec, record: &record, ..self.renderer() }.snapshot_pod(cause)?)])
    }
}
