//! The objects inside the plane, and the proof that it works.

use std::time::Duration;

use serde_json::Value;

use super::Plane;
use crate::{
    failure::Failure,
    format::Authority,
    observed::{Deed, Inside, Leadership},
    reconcile::{
        Action, InsideChange, Setup, Wait,
        step::{Stage, perform, until},
    },
    render,
    spec::Tier,
};

/// An API server learns of a new binding through a watch.
const RBAC_LAG: Duration = Duration::from_secs(3);

impl Plane<'_> {
    fn inside(&self) -> Stage<&Inside> {
        match &self.seen.inside {
            Some(Ok(inside)) => Ok(inside),
            Some(Err(cause)) => Err(Wait::new("the plane to answer").because([cause.clone()]).into()),
            None => Err(Wait::new("the plane to answer").into()),
        }
    }

    pub fn set_up(&self) -> Stage {
        let objects: Vec<Value> = self.renderer().setup(self.serving.keys.trust(Authority::Plane)?)?;
        let crds: Option<Vec<u8>> =
            self.spec.karmada.as_ref().and_then(|karmada| self.serving.keys.crds(karmada.version));
        let digest = render::setup_digest(&objects, crds.as_deref());
        let (inside, has_done) = (self.inside()?, |deed: Deed| self.seen.deeds.contains(&deed));
        let damage = &inside.damage;
        let is_due = inside.setup.as_ref() != Some(&digest)
            || !damage.missing.is_empty()
            || (!damage.denied.is_empty() && !has_done(Deed::SetUp));
        perform(is_due.then_some(Action::Inside(InsideChange::SetUp(Setup { objects, crds, digest }))))?;
        let foreign = Some(damage.foreign_trust.clone()).filter(|bundles| !bundles.is_empty());
        perform(foreign.map(|bundles| Action::Inside(InsideChange::ResetTrust(bundles))))?;

        let Some(denied) = damage.denied.first() else { return Ok(()) };
        let server = self.seen.pods_of(self.spec.profile.api_server().name).find(|pod| pod.ready);
        let server = server.map(|pod| pod.handle.clone());
        Wait::new("the plane's RBAC to take effect").on(server.clone()).for_at_most(RBAC_LAG, self.seen)?;
        perform(server.filter(|_| !has_done(Deed::RestartedApiServer)).map(Action::RestartApiServer))?;
        let failure = Failure::stuck(format!("{denied} still lacks its rights inside the plane"));
        Err(failure.hint(format!("look at its ClusterRole with: {}", self.seen.scope.command("connect"))).into())
    }

    /// A held Lease shows more than a ready pod does: the controller has reached the API server.
    pub fn leases(&self) -> Stage {
        let inside: &Inside = self.inside()?;
        let leased = || {
            self.deployments()
                .filter(|component| self.record.replicas(self.spec, component) > 0)
                .filter_map(|component| Some((component, component.lease?)))
        };
        let holds = |held: &Leadership| -> bool { self.seen.pods.iter().any(|pod| pod.name() == held.holder) };
        let abandoned = |name: &'static str| -> Option<Action> {
            let held = inside.leases.get(name).filter(|held| !holds(held))?.clone();
            Some(Action::Inside(InsideChange::FreeLease { name, held }))
        };
        perform(leased().filter_map(|(_, name)| abandoned(name)))?;
        leased().try_for_each(|(component, name)| {
            let pods = || self.seen.pods_of(component.name);
            let leads: bool = inside
                .leases
                .get(name)
                .is_some_and(|held| pods().any(|pod| pod.name() == held.holder && !pod.terminating));
            until(leads, || self.wait_for_clients(format!("{} to lead", component.name), pods()))
        })
    }

    pub fn prove(&self, tier: Tier) -> Stage {
        let Some((proof, answer)) = self.inside()?.lacking.iter().find(|(proof, _)| proof.of == tier) else {
            return Ok(());
        };
        let pods = self.seen.pods.iter().filter(|pod| Tier::of(&pod.component) == tier);
        Err(self.wait_for_clients(proof.what.to_owned(), pods).because([answer.clone()]).into())
    }
}
