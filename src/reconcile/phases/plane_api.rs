//! The objects inside the plane, and the checks that it works.

use std::time::Duration;

use super::Plane;
use crate::{
    failure::Failure,
    observed::{CompletedStep, Leadership, PlaneApiStatus},
    reconcile::{
        Action, PlaneApiChange, Setup, Wait,
        step::{Stage, perform, until},
    },
    render,
    spec::{Component, Tier},
};

/// An API server learns of a new binding through a watch.
const RBAC_LAG: Duration = Duration::from_secs(3);

impl Plane<'_> {
    fn plane_api(&self) -> Stage<&PlaneApiStatus> {
        match &self.seen.plane_api {
            Some(Ok(plane_api)) => Ok(plane_api),
            Some(Err(cause)) => Err(Wait::new("the plane to answer").because([cause.clone()]).into()),
            None => Err(Wait::new("the plane to answer").into()),
        }
    }

    pub fn set_up(&self) -> Stage {
        if self.spec.workers.is_some() && self.record.endpoint().is_none() {
            let failure =
                Failure::stuck("the plane's outside address is a name, and pods on workers need an IP address");
            return Err(failure.hint("give one with --advertise-address, or as workers.endpoint in --config").into());
        }
        let objects = self.renderer().setup(&self.keys)?;
        let crds = self.spec.karmada.as_ref().and_then(|karmada| self.keys.crds(karmada.version));
        let digest = render::setup_digest(&objects, crds.as_deref());
        let (plane_api, has_done) =
            (self.plane_api()?, |completed_step: CompletedStep| self.seen.completed.contains(&completed_step));
        let damage = &plane_api.damage;
        let is_due = plane_api.setup.as_ref() != Some(&digest)
            || !damage.missing.is_empty()
            || (!damage.denied.is_empty() && !has_done(CompletedStep::SetUp));
        let features = self.spec.features();
        let former_features = &plane_api.features - &features;
        if is_due || plane_api.features != features {
            let former_objects = self.renderer().setup_of(&former_features, &self.keys)?;
            let setup = Setup { objects, crds, digest, features, former_features, former_objects };
            return perform([Action::PlaneApi(PlaneApiChange::SetUp(setup))]);
        }
        let foreign = Some(damage.foreign_trust.clone()).filter(|bundles| !bundles.is_empty());
        perform(foreign.map(|bundles| Action::PlaneApi(PlaneApiChange::ResetTrust(bundles))))?;

        let Some(denied) = damage.denied.first() else { return Ok(()) };
        let server = self.seen.pods_of(self.spec.profile.api_server().name).find(|pod| pod.ready);
        let server = server.map(|pod| pod.object_ref.clone());
        Wait::new("the plane's RBAC to take effect").on(server.clone()).for_at_most(RBAC_LAG, self.seen)?;
        perform(server.filter(|_| !has_done(CompletedStep::RestartedApiServer)).map(Action::RestartApiServer))?;
        let failure = Failure::stuck(format!("{denied} still lacks its rights inside the plane"));
        Err(failure.hint(format!("look at its ClusterRole with: {}", self.seen.scope.command("connect"))).into())
    }

    /// A held Lease shows more than a ready pod does: the controller has reached the API server.
    pub fn leases(&self) -> Stage {
        let plane_api = self.plane_api()?;
        let leased = || {
            self.deployments()
                .filter(|component| self.record.replicas(self.spec, component) > 0)
                .filter_map(|component| Some((component, component.lease?)))
        };
        let holds = |held: &Leadership| self.seen.pods.iter().any(|pod| pod.name() == held.holder && !pod.ended);
        let abandoned = |name: &'static str| -> Option<Action> {
            let held = plane_api.leases.get(name).filter(|held| !holds(held))?.clone();
            Some(Action::PlaneApi(PlaneApiChange::FreeLease { name, held }))
        };
        perform(leased().filter_map(|(_, name)| abandoned(name)))?;
        leased().try_for_each(|(component, name)| {
            let pods = || self.seen.pods_of(component.name);
            let leads = plane_api
                .leases
                .get(name)
                .is_some_and(|held| pods().any(|pod| pod.name() == held.holder && !pod.terminating));
            until(leads, || self.wait_for_clients(format!("{} to lead", component.name), pods()))
        })
    }

    pub fn check_readiness(&self, tier: Tier) -> Stage {
        let Some((check, answer)) = self.plane_api()?.missing.iter().find(|(check, _)| check.of == tier) else {
            return Ok(());
        };
        let pods = self
            .seen
            .pods
            .iter()
            .filter(|pod| Component::named(&pod.component).is_some_and(|component| component.tier == tier));
        Err(self.wait_for_clients(check.what.to_owned(), pods).because([answer.clone()]).into())
    }
}
