//! The Deployments of the API servers and the controllers.

use jiff::SignedDuration;

use super::Plane;
use crate::{
    format::names,
    observed::{Kind, Manifest, Object, Pod, PodError},
    reconcile::{
        Action, DeleteMode, Patch, Wait, health,
        step::{Stage, perform, save, until, until_gone},
        stop,
    },
    spec::{Component, Milestone, Tier},
};

/// How long a lone server may have been away. A controller that restarted before that has settled.
const OUTAGE: SignedDuration = SignedDuration::from_mins(5);

impl Plane<'_> {
    /// Starts each component that does not run yet and needs no more than `reached`.
    pub fn launch(&self, reached: Milestone) -> Stage {
        let is_due = |component: &&Component| {
            component.starts_after <= reached && self.seen.find(Kind::Deployment, component.name).is_none()
        };
        self.deploy(&self.deployments().filter(is_due).collect::<Vec<&Component>>())
    }

    pub fn roll_out(&self, tier: Tier) -> Stage {
        let components: Vec<_> = self.deployments().filter(|component| component.tier == tier).collect();
        self.deploy(&components)?;
        components.into_iter().try_for_each(|component| self.rolled_out(component))
    }

    pub fn deployments(&self) -> impl Iterator<Item = &'static Component> {
        self.spec.deployments()
    }

    pub fn stop_former_components(&self) -> Stage {
        let wanted = Vec::from_iter(self.spec.workloads().map(|component| component.name));
        let is_former =
            |object: &Object| !wanted.contains(&object.component()) && Component::named(object.component()).is_some();
        stop::switched_off(self.seen, is_former, "the components that were switched off to stop")
    }

    fn deployment(&self, component: &'static Component) -> Stage<Manifest> {
        let manifest = self.renderer().deployment(component, self.credentials(component).revision())?;
        Ok(manifest.with_version(self.spec.version_of(component)))
    }

    fn deploy(&self, components: &[&'static Component]) -> Stage {
        let live = components.iter().filter_map(|component| self.seen.find(Kind::Deployment, component.name));
        until_gone("a deleted Deployment to go", live.filter(|live| live.is_terminating()))?;
        let manifests: Vec<Manifest> =
            components.iter().map(|component| self.deployment(component)).collect::<Stage<_>>()?;
        let is_due = components.iter().zip(&manifests).any(|(each, wanted)| self.has_read_other_secret(each, wanted));
        save(self.record, |record| record.certificate_generation += u32::from(is_due))?;
        perform(components.iter().filter_map(|component| self.issue(component)))?;
        perform(manifests.iter().filter_map(|manifest| self.apply(manifest.clone())))?;
        perform(manifests.iter().filter_map(|manifest| self.restart_for_mounts(manifest)))
    }

    /// After a change that is taken back, a pod of the wanted revision may have started on that change's Secret.
    /// Only a new revision replaces it, also if this run is cut off.
    fn has_read_other_secret(&self, component: &'static Component, wanted: &Manifest) -> bool {
        let secret = self.seen.find(Kind::Secret, &names::certificates_secret(component.name));
        secret.filter(|_| self.issue(component).is_some()).is_some_and(|secret| {
            let mut pods = self.seen.pods_of(component.name).filter(|pod| !pod.terminating && !pod.ended);
            pods.any(|pod| {
                pod.revision.as_deref() == wanted.pod_revision()
                    && pod.started.is_none_or(|started| Some(started) >= secret.written())
            })
        })
    }

    /// Pods of another revision are being replaced anyway.
    fn restart_for_mounts(&self, manifest: &Manifest) -> Option<Action> {
        let (live, written) = (self.live(manifest)?, *self.serving.restart_before.get(manifest.name.as_str())?);
        let is_begun = live.body["spec"]["template"]["metadata"]["annotations"][names::RESTART] == written.to_string();
        let is_old = |pod: &Pod| pod.revision.as_deref() == manifest.pod_revision() && pod.created < Some(written);
        (!is_begun && self.seen.pods_of(&manifest.name).any(is_old))
            .then(|| Action::Patch(live.object_ref(), Patch::Restart(written)))
    }

    fn rolled_out(&self, component: &'static Component) -> Stage {
        let manifest = self.deployment(component)?;
        let Some(live) = self.live(&manifest) else { return Ok(()) };
        let (updated, old): (Vec<&Pod>, Vec<&Pod>) = self
            .seen
            .pods_of(component.name)
            .filter(|pod| !pod.ended && !pod.unreachable)
            .partition(|pod| pod.revision.as_deref() == manifest.pod_revision() && !self.has_old_mounts(pod));
        self.restart_crashed(component, &updated)?;
        let ready = updated.iter().filter(|pod| pod.ready).count();
        let wanted = live.count("/spec/replicas");
        // A deinit that was cut off leaves pods without an owner, and no ReplicaSet adopts those of other settings.
        let is_orphan = |pod: &&&Pod| {
            !pod.terminating && self.seen.find(Kind::Pod, pod.name()).is_some_and(|pod| pod.owners().is_empty())
        };
        let orphans = old.iter().filter(is_orphan).filter(|_| ready >= wanted as usize);
        perform(orphans.map(|pod| Action::Delete(pod.object_ref.clone(), DeleteMode::Cascade)))?;
        let counted = |field: &str| live.count(field) == wanted;
        let complete = live.is_synced() && counted("/status/updatedReplicas") && counted("/status/replicas");
        if live.part("/spec/paused") && live.is_synced() && !(complete && old.is_empty()) {
            return Err(health::paused_deployment(live.name(), self.seen).into());
        }
        let refused = live.replica_failures();
        until(complete && ready == wanted as usize && old.is_empty(), || {
            let wait = self.wait_for_clients(component.name.to_owned(), updated);
            let stopping = old.iter().filter(|pod| pod.terminating).map(|pod| pod.object_ref.clone());
            wait.on(stopping).because(refused)
        })
    }

    /// A controller exits when it cannot renew its Lease, as while a lone etcd or API server restarts. That is no
    /// fault of the new settings, and a new pod is spared the back-off. If that crashes too, it is.
    ///
    /// One that runs again is replaced too. The Lease names its pod before it leads, and it exits once more if it
    /// starts its controllers before the API server is back in its Service.
    fn restart_crashed(&self, component: &Component, pods: &[&Pod]) -> Stage {
        let servers =
            self.seen.pods.iter().filter(|pod| Tier::of(&pod.component) < component.tier.min(Tier::Extension));
        let restarted = servers.filter_map(|pod| pod.created).max();
        let runs_again = |pod: &Pod| component.lease.is_some() && pod.has_restarted_within(OUTAGE, self.seen.now);
        let crashed_earlier = |pod: &&&Pod| {
            (matches!(pod.error, Some(PodError::Crash { .. })) || runs_again(pod)) && pod.created < restarted
        };
        perform(
            pods.iter()
                .filter(crashed_earlier)
                .map(|pod| Action::Delete(pod.object_ref.clone(), DeleteMode::ShortGrace)),
        )
    }

    pub fn has_old_mounts(&self, pod: &Pod) -> bool {
        self.serving.restart_before.get(pod.component.as_str()).is_some_and(|written| pod.created < Some(*written))
    }

    pub fn wait_for_clients<'p>(&self, what: String, updated: impl IntoIterator<Item = &'p Pod>) -> Wait {
        Wait { above_etcd: true, ..self.wait_for(what, updated) }
    }
}
