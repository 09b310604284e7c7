//! The API servers, the controllers, and the proof that they work.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::Plane;
use crate::{
    pki::Authority,
    plan::{
        Action, Manner, Setup, Wait,
        step::{Stage, perform, until, until_gone},
    },
    spec::{Component, ETCD, Milestone, Tier},
    state::{Inside, Kind, Leadership, Manifest, Object, Pod, Trouble, digest, sha256},
};

impl Plane<'_> {
    /// Starts each component that does not run yet and needs no more than `reached`.
    pub fn launch(&self, reached: Milestone) -> Stage {
        let is_due = |component: &&Component| -> bool {
            component.starts_after <= reached && self.seen.find(Kind::Deployment, component.name).is_none()
        };
        self.deploy(&self.deployments().filter(is_due).collect::<Vec<&Component>>())
    }

    pub fn roll_out(&self, tier: Tier) -> Stage {
        let components: Vec<&'static Component> =
            self.deployments().filter(|component| component.tier == tier).collect();
        self.deploy(&components)?;
        components.into_iter().try_for_each(|component| self.rolled_out(component))
    }

    fn deployments(&self) -> impl Iterator<Item = &'static Component> {
        self.spec.profile.deployments()
    }

    fn deployment(&self, component: &'static Component) -> Stage<Manifest> {
        Ok(self.renderer().deployment(component, self.credentials(component).revision())?)
    }

    fn deploy(&self, components: &[&'static Component]) -> Stage {
        let live = components.iter().filter_map(|component| self.seen.find(Kind::Deployment, component.name));
        until_gone("a deleted Deployment to go", live.filter(|live| live.is_terminating()))?;
        perform(components.iter().filter_map(|component| self.issue(component)))?;
        let manifests: Vec<Manifest> =
            components.iter().map(|component| self.deployment(component)).collect::<Stage<_>>()?;
        perform(manifests.into_iter().filter_map(|manifest| self.apply(manifest)))
    }

    fn rolled_out(&self, component: &'static Component) -> Stage {
        let manifest: Manifest = self.deployment(component)?;
        let Some(live) = self.live(&manifest) else { return Ok(()) };
        let (fresh, old): (Vec<&Pod>, Vec<&Pod>) = self
            .seen
            .pods_of(component.name)
            .filter(|pod| !pod.ended)
            .partition(|pod| pod.revision.as_deref() == manifest.pod_revision());
        self.revive(&fresh)?;
        let ready: usize = fresh.iter().filter(|pod| pod.ready).count();
        let wanted: u32 = live.count("/spec/replicas");
        let counted = |field: &str| -> bool { live.count(field) == wanted };
        let complete: bool = live.is_synced() && counted("/status/updatedReplicas") && counted("/status/replicas");
        let refused: Vec<String> = failures(live);
        until(complete && ready == wanted as usize && old.is_empty(), || {
            let wait: Wait = self.wait_for_clients(component.name.to_owned(), fresh);
            let stopping = old.iter().filter(|pod| pod.terminating).map(|pod| pod.handle.clone());
            wait.on(stopping).because(refused)
        })
    }

    /// A controller exits when it cannot renew its Lease, as while a lone etcd member restarts. That is no
    /// fault of the new settings, and a new pod is spared the back-off. If that crashes too, it is.
    fn revive(&self, pods: &[&Pod]) -> Stage {
        let restarted: Option<Timestamp> = self.seen.pods_of(ETCD.name).filter_map(|pod| pod.created).max();
        let is_casualty = |pod: &&&Pod| matches!(pod.trouble, Some(Trouble::Crash { .. })) && pod.created < restarted;
        perform(pods.iter().filter(is_casualty).map(|pod| Action::Delete(pod.handle.clone(), Manner::Promptly)))
    }

    fn wait_for_clients<'p>(&self, what: String, fresh: impl IntoIterator<Item = &'p Pod>) -> Wait {
        Wait { above_etcd: true, ..self.wait_for(what, fresh) }
    }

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
        let digest: String = digest(&json!([objects, crds.as_deref().map(sha256)]));
        perform((self.inside()?.setup.as_ref() != Some(&digest)).then_some(Action::SetUp(Setup {
            objects,
            crds,
            digest,
        })))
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
            Some(Action::FreeLease { name, held: inside.leases.get(name).filter(|held| !holds(held))?.clone() })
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

/// Admission refuses pods and not their Deployment, which reports it in a condition.
fn failures(deployment: &Object) -> Vec<String> {
    let failed = deployment
        .items("/status/conditions")
        .iter()
        .filter(|found| found["type"] == "ReplicaFailure" && found["status"] == "True");
    failed.filter_map(|found| found["message"].as_str()).map(str::to_owned).collect()
}
