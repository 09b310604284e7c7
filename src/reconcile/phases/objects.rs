//! Services and other objects that only have to be there.

use super::Plane;
use crate::{
    format::{Phase, names},
    observed::{CompletedStep, Kind, Manifest, Object},
    reconcile::{
        Action, Addition, Patch, Wait,
        step::{Stage, perform, save, until, until_gone},
        stop,
    },
    render::EVICTION_POLICY,
    spec::{ETCD, SNAPSHOT, ServiceType},
};

impl Plane<'_> {
    pub fn services_and_budgets(&self) -> Stage {
        let wanted = self.renderer().services_and_budgets()?;
        until_gone(
            "a deleted object to go",
            wanted.iter().filter_map(|manifest| self.live(manifest)).filter(|live| live.is_terminating()),
        )?;
        let mut actions: Vec<_> = wanted.into_iter().filter_map(|manifest| self.apply(manifest)).collect();
        if self.renderer().runs_etcd() {
            actions.extend(self.issue(&ETCD));
        }
        actions.extend(self.spec.repository().and_then(|_| self.issue(&SNAPSHOT)));
        perform(actions)
    }

    pub fn remove_additions(&self) -> Stage {
        perform(self.serving.additions.iter().filter_map(|((kind, name), additions)| {
            let live = self.seen.find(*kind, name)?;
            Some(Action::Patch(live.object_ref(), Patch::RemoveAdditions(Addition::removal(additions, live)?)))
        }))
    }

    /// Records what the host assigned, before it goes into the API server's certificate.
    pub fn address(&self) -> Stage {
        let Some(service) = self.seen.find(Kind::Service, self.spec.profile.api_server().name) else { return Ok(()) };
        let ingress =
            |field: &str| -> Option<String> { service.part(&format!("/status/loadBalancer/ingress/0/{field}")) };
        let kind = self.spec.service.kind;
        let was = self.record.applied.as_ref().map(|spec| spec.service.kind);
        let address = match kind {
            ServiceType::ClusterIp => None,
            ServiceType::NodePort => {
                self.record.assigned.address.clone().filter(|_| was.is_none_or(|was| was == kind)).or(self
                    .serving
                    .context
                    .node_address
                    .clone())
            }
            ServiceType::LoadBalancer => ingress("hostname").or(ingress("ip")),
        };
        let awaited =
            kind == ServiceType::LoadBalancer && address.is_none() && self.spec.service.advertise_address.is_none();
        until(!awaited, || {
            let why = "the host has assigned none yet; if it has no load balancers, use --service-type NodePort";
            Wait::new("the load balancer's address").because([why.to_owned()]).on([service.object_ref()])
        })?;
        save(self.record, |record| {
            record.assigned.address = address;
            record.assigned.cluster_ip = service.part("/spec/clusterIP");
            if kind == ServiceType::NodePort {
                record.assigned.node_port = service.part("/spec/ports/0/nodePort");
            }
        })
    }

    /// Removes what an earlier spec needed and this one does not.
    pub fn prune(&self) -> Stage {
        let renderer = self.renderer();
        let mut wanted: Vec<_> =
            renderer.services_and_budgets()?.into_iter().map(|manifest| (manifest.kind, manifest.name)).collect();
        wanted.extend(
            renderer.with_credentials().map(|component| (Kind::Secret, names::certificates_secret(component.name))),
        );
        wanted.extend(renderer.runs_etcd().then(|| (Kind::ConfigMap, names::ETCD_CONFIG.to_owned())));
        let is_stale = |object: &&Object| {
            matches!(
                object.kind,
                Kind::Service
                    | Kind::PodDisruptionBudget
                    | Kind::Secret
                    | Kind::ConfigMap
                    | Kind::NetworkPolicy
                    | Kind::Ingress
                    | Kind::TlsRoute
            ) && object.annotation(names::REVISION).is_some()
                && !names::goes_with_the_data(object.name())
                && !wanted.iter().any(|(kind, name)| object.is(*kind, name))
        };
        stop::delete_all(self.seen.objects.iter().filter(is_stale), "unused objects to go")
    }

    pub fn live(&self, manifest: &Manifest) -> Option<&Object> {
        self.seen.find(manifest.kind, &manifest.name)
    }

    pub fn is_due(&self, manifest: &Manifest) -> bool {
        let (kind, name) = (manifest.kind, manifest.name.clone());
        // A budget from before gets this with the next change. A host with its gate off drops it.
        let lacks_policy = self.record.phase != Phase::Ready
            && self
                .live(manifest)
                .is_some_and(|live| live.body["spec"][EVICTION_POLICY] != manifest.body["spec"][EVICTION_POLICY]);
        let edited = (lacks_policy || self.serving.overwrite.contains(&(kind, name.clone())))
            && !self.seen.completed.contains(&CompletedStep::Applied(kind, name));
        edited || !self.live(manifest).is_some_and(|live| manifest.is_applied_to(live))
    }

    pub fn apply(&self, manifest: Manifest) -> Option<Action> {
        self.is_due(&manifest).then_some(Action::Apply(manifest))
    }
}
