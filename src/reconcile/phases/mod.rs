//! The stages that bring a plane to the target in its record. Installing, upgrading and rolling back
//! are all this one path.

mod clients;
mod downgrade;
mod etcd;
mod external;
mod keys;
mod members;
mod migration;
mod objects;
mod plane_api;
mod restore;
mod rotation;
mod set;
mod snapshots;
mod space;
mod volumes;

use super::{
    OnPodError, Serving, Wait, claims, remove,
    step::{Stage, save},
    versions,
};
use crate::{
    failure::Failure,
    format::{Keys, Record, SnapshotCause, names},
    observed::{Observed, Pod},
    render::Renderer,
    spec::{Milestone, Spec, Tier},
};

struct Plane<'a> {
    serving: &'a Serving,
    /// Those of `serving` that are still needed.
    keys: Keys,
    seen: &'a Observed,
    record: &'a Record,
    spec: &'a Spec,
}

type Phase = fn(&Plane<'_>) -> Stage;

/// Each is behind us before the next is asked, and every observation starts from the first.
const KEYS: &[Phase] = &[
    |plane| plane.inherit(),
    |plane| plane.keys(),
    |plane| plane.follow_authorities(),
    |plane| plane.restart_all(),
    |plane| plane.start_encrypted(),
    |plane| plane.update_schedule(),
];

const SERVE: &[Phase] = &[
    // The data, and what has had it.
    |plane| plane.restore(),
    |plane| save(plane.record, |record| record.last_run = versions::last_run(record, plane.seen)),
    |plane| plane.external(),
    |plane| plane.enable_downgrade(),
    |plane| plane.remove_additions(),
    // etcd.
    |plane| plane.services_and_budgets(),
    |plane| plane.launch(Milestone::Keys),
    |plane| claims::annotate(plane.record, plane.seen),
    |plane| plane.move_volumes(),
    |plane| if plane.renderer().runs_etcd() { plane.etcd() } else { Ok(()) },
    // The API servers.
    |plane| plane.address(),
    |plane| plane.launch(Milestone::Etcd),
    |plane| plane.read_restored_data(),
    // A pod takes as long to start as the host takes to put that API server into its Service.
    |plane| if plane.seen.nearly_ready { plane.launch(Milestone::ApiServer) } else { Ok(()) },
    |plane| plane.roll_out(Tier::ApiServer),
    |plane| plane.launch(Milestone::ApiServer),
    |plane| plane.set_up(),
    // Only now does no APIService lead to them.
    |plane| plane.stop_former_components(),
    |plane| plane.roll_out(Tier::Extension),
    |plane| plane.use_new_keys(),
    // Only now does every client know the new members, and none the departing ones.
    |plane| plane.migrate(),
    |plane| plane.shrink(),
    |plane| plane.retire_surge_claim(),
    |plane| remove::delete_claims(plane.record, plane.seen),
    // The controllers.
    |plane| plane.check_readiness(Tier::Extension),
    |plane| plane.launch(Milestone::WholeApi),
    |plane| plane.roll_out(Tier::Controller),
    |plane| plane.leases(),
    |plane| plane.check_readiness(Tier::Controller),
    // Cleaning up.
    |plane| plane.etcd_is_ready(),
    |plane| plane.rewrite_data(),
    |plane| plane.renew_tokens(),
    |plane| plane.start_schedule(),
    |plane| plane.prune(),
    |plane| plane.prune_data_dirs(),
    |plane| save(plane.record, Record::settle),
];

pub fn stages(serving: &Serving, seen: &Observed) -> Stage {
    let plane = Plane::new(serving, seen)?;
    let surged = plane.with_surge();
    let plane = Plane { spec: surged.as_ref().unwrap_or(plane.spec), ..plane };
    KEYS.iter().chain(SERVE).try_for_each(|phase| phase(&plane))
}

/// Starts the recorded members and nothing else. It changes no membership.
pub fn etcd_alone(serving: &Serving, seen: &Observed) -> Stage {
    let plane = Plane::new(serving, seen)?;
    KEYS.iter().try_for_each(|phase| phase(&plane))?;
    plane.services_and_budgets()?;
    let mut begun = plane.record.volume_moves.iter().filter(|moving| moving.begun);
    begun.try_for_each(|moving| super::moves::finish(plane.record, moving, seen))?;
    plane.start_etcd().map(drop)
}

pub fn amend(serving: &Serving, seen: &Observed) -> Stage {
    let plane = Plane::new(serving, seen)?;
    plane.policy()?;
    // Snapshots hold the settings.
    if seen.cron_job().is_some() && seen.keys().is_some() {
        plane.update_schedule()?;
    }
    claims::annotate(plane.record, seen)
}

pub fn pause(serving: &Serving, seen: &Observed) -> Stage {
    let plane = Plane::new(serving, seen)?;
    claims::annotate(plane.record, seen)?;
    plane.stop_all()?;
    save(plane.record, |record| record.phase = crate::format::Phase::Paused)
}

pub fn snapshot(serving: &Serving, cause: SnapshotCause, seen: &Observed) -> Stage {
    Plane::new(serving, seen)?.take_snapshot(cause)
}

pub fn defragment(serving: &Serving, seen: &Observed) -> Stage {
    Plane::new(serving, seen)?.defragment()
}

impl<'a> Plane<'a> {
    fn new(serving: &'a Serving, seen: &'a Observed) -> Stage<Self> {
        let vanished = || Failure::stuck(format!("ConfigMap {} was deleted or damaged during this run", names::RECORD));
        let record = seen.record.as_ref().ok_or_else(vanished)?;
        Ok(Self {
            serving,
            keys: serving.keys.pruned(record.encryption.as_ref()),
            seen,
            record,
            spec: record.spec().ok_or_else(vanished)?,
        })
    }

    fn renderer(&self) -> Renderer<'a> {
        Renderer { spec: self.spec, record: self.record, context: &self.serving.context }
    }

    /// `updated` are the pods that run what this intent asks for, so that their errors are its fault.
    fn wait_for<'p>(&self, what: String, updated: impl IntoIterator<Item = &'p Pod>) -> Wait {
        let updated: Vec<_> = updated.into_iter().filter(|pod| !pod.ready).collect();
        let grace = updated.iter().filter(|pod| !pod.unreachable).filter_map(|pod| pod.error.as_ref()?.grace()).min();
        Wait {
            grace: grace.filter(|_| self.serving.on_pod_error == OnPodError::Stop),
            ..Wait::new(what).on_pods(updated)
        }
    }
}
