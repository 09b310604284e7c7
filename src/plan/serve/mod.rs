//! The stages that bring a plane to the target in its record. Installing, upgrading and rolling back
//! are all this one path.

mod clients;
mod external;
mod members;
mod objects;
mod seed;
mod set;
mod space;
mod store;
mod volumes;

use super::{
    OnTrouble, Serving, Wait, claims, remove,
    step::{Stage, save},
};
use crate::{
    failure::Failure,
    render::Renderer,
    spec::{Milestone, Spec, Tier},
    state::{Observed, Pod, Record, Trouble, names},
};

#[derive(Clone, Copy)]
struct Plane<'a> {
    serving: &'a Serving,
    seen: &'a Observed,
    record: &'a Record,
    spec: &'a Spec,
}

pub fn stages(serving: &Serving, seen: &Observed) -> Stage {
    let plane: Plane<'_> = Plane::new(serving, seen)?;
    let record: &Record = plane.record;
    plane.inherit()?;
    plane.keys()?;
    plane.seed()?;
    save(record, |changed| changed.ran = super::data::ran(record, seen))?;
    plane.external()?;
    plane.surroundings()?;
    plane.launch(Milestone::Keys)?;
    claims::stamp(record, seen)?;
    if plane.renderer().runs_etcd() {
        plane.store()?;
    }
    plane.address()?;
    plane.launch(Milestone::Store)?;
    // A pod takes as long to start as the host takes to put that API server into its Service.
    if seen.nearly_ready {
        plane.launch(Milestone::ApiServer)?;
    }
    plane.roll_out(Tier::ApiServer)?;
    plane.launch(Milestone::ApiServer)?;
    plane.set_up()?;
    plane.roll_out(Tier::Extension)?;
    // Only now has no client the departing members among its servers.
    plane.shrink()?;
    remove::doomed_claims(record, seen)?;
    plane.prove(Tier::Extension)?;
    plane.launch(Milestone::WholeApi)?;
    plane.roll_out(Tier::Controller)?;
    plane.leases()?;
    plane.prove(Tier::Controller)?;
    plane.etcd_is_ready()?;
    plane.prune()?;
    plane.tidy()?;
    save(record, Record::settle)
}

pub fn amend(serving: &Serving, seen: &Observed) -> Stage {
    let plane: Plane<'_> = Plane::new(serving, seen)?;
    plane.policy()?;
    claims::stamp(plane.record, seen)
}

pub fn defragment(serving: &Serving, seen: &Observed) -> Stage {
    Plane::new(serving, seen)?.defragment()
}

impl<'a> Plane<'a> {
    fn new(serving: &'a Serving, seen: &'a Observed) -> Stage<Self> {
        let vanished = || Failure::stuck(format!("ConfigMap {} was deleted or damaged during this run", names::RECORD));
        let record: &Record = seen.record.as_ref().ok_or_else(vanished)?;
        Ok(Self { serving, seen, record, spec: record.spec().ok_or_else(vanished)? })
    }

    fn renderer(&self) -> Renderer<'a> {
        Renderer { spec: self.spec, record: self.record, site: &self.serving.site }
    }

    /// `fresh` are the pods that run what this intent asks for, so that their trouble is its fault.
    fn wait_for<'p>(&self, what: String, fresh: impl IntoIterator<Item = &'p Pod>) -> Wait {
        let fresh: Vec<&Pod> = fresh.into_iter().filter(|pod| !pod.ready).collect();
        let failing = |pod: &&Pod| -> bool {
            matches!(
                pod.trouble,
                Some(Trouble::Image { .. } | Trouble::Setup(_) | Trouble::Crash { restarts: 1.., .. })
            )
        };
        let hopeless: bool = self.serving.on_trouble == OnTrouble::Stop && fresh.iter().any(failing);
        Wait { hopeless, ..Wait::new(what).on_pods(fresh) }
    }
}
