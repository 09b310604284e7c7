//! Keys, Services and other objects that only have to be there.

use serde_json::json;

use super::Plane;
use crate::{
    pki::{Credentials, Keys},
    plan::{
        Action, Wait,
        step::{Stage, perform, save, until, until_gone},
        stop,
    },
    spec::{Component, ETCD, ServiceType},
    state::{Deed, Kind, Manifest, Object, names},
};

impl Plane<'_> {
    pub fn keys(&self) -> Stage {
        let wanted: Manifest = self.serving.keys.to_manifest(&self.record.id)?;
        perform(match self.seen.keys() {
            None => Some(Action::Create(wanted)),
            Some(live) if Keys::from(live) == self.serving.keys => None,
            Some(live) => Some(Action::Patch {
                target: live.handle(),
                patch: json!({"data": super::seed::replacing(&live.body["data"], &wanted.body["data"])}),
                purpose: "updating",
            }),
        })
    }

    pub fn surroundings(&self) -> Stage {
        let wanted: Vec<Manifest> = self.renderer().surroundings()?;
        until_gone(
            "a deleted object to go",
            wanted.iter().filter_map(|manifest| self.live(manifest)).filter(|live| live.is_terminating()),
        )?;
        let mut actions: Vec<Action> = wanted.into_iter().filter_map(|manifest| self.apply(manifest)).collect();
        if self.renderer().runs_etcd() {
            actions.extend(self.issue(&ETCD));
        }
        perform(actions)
    }

    /// Records what the host assigned, before it goes into the API server's certificate.
    pub fn address(&self) -> Stage {
        let Some(service) = self.seen.find(Kind::Service, self.spec.profile.api_server().name) else { return Ok(()) };
        let ingress =
            |field: &str| -> Option<String> { service.part(&format!("/status/loadBalancer/ingress/0/{field}")) };
        let kind: ServiceType = self.spec.service.kind;
        let was: Option<ServiceType> = self.record.applied.as_ref().map(|spec| spec.service.kind);
        let address: Option<String> = match kind {
            ServiceType::ClusterIp => None,
            ServiceType::NodePort => {
                self.record.assigned.address.clone().filter(|_| was.is_none_or(|was| was == kind)).or(self
                    .serving
                    .site
                    .node_address
                    .clone())
            }
            ServiceType::LoadBalancer => ingress("hostname").or(ingress("ip")),
        };
        let awaited: bool =
            kind == ServiceType::LoadBalancer && address.is_none() && self.spec.service.advertise_address.is_none();
        until(!awaited, || {
            let why: &str = "the host has assigned none yet; if it has no load balancers, use --service-type NodePort";
            Wait::new("the load balancer's address").because([why.to_owned()]).on([service.handle()])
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
        let mut wanted: Vec<(Kind, String)> =
            renderer.surroundings()?.into_iter().map(|manifest| (manifest.kind, manifest.name)).collect();
        wanted.extend(renderer.running().map(|component| (Kind::Secret, names::certificates_secret(component.name))));
        wanted.extend(renderer.runs_etcd().then(|| (Kind::ConfigMap, names::ETCD_CONFIG.to_owned())));
        let is_stale = |object: &&Object| -> bool {
            matches!(object.kind, Kind::Service | Kind::PodDisruptionBudget | Kind::Secret | Kind::ConfigMap)
                && object.annotation(names::REVISION).is_some()
                && !names::goes_with_the_data(object.name())
                && !wanted.iter().any(|(kind, name)| object.is(*kind, name))
        };
        stop::delete_all(self.seen.objects.iter().filter(is_stale), "unused objects to go")
    }

    pub fn live(&self, manifest: &Manifest) -> Option<&Object> {
        self.seen.find(manifest.kind, &manifest.name)
    }

    pub fn apply(&self, manifest: Manifest) -> Option<Action> {
        let key: (Kind, String) = (manifest.kind, manifest.name.clone());
        let edited: bool =
            self.serving.overwrite.contains(&key) && !self.seen.deeds.contains(&Deed::Applied(key.0, key.1));
        let current: bool = self.live(&manifest).is_some_and(|live| manifest.is_applied_to(live));
        (edited || !current).then_some(Action::Apply(manifest))
    }

    pub fn credentials(&self, component: &'static Component) -> Credentials {
        Credentials::new(component, self.spec, self.record, &self.seen.scope.namespace, &self.serving.keys)
    }

    pub fn issue(&self, component: &'static Component) -> Option<Action> {
        let credentials: Credentials = self.credentials(component);
        let issued: bool =
            self.seen.find(Kind::Secret, &credentials.secret_name()).is_some_and(|secret| credentials.are_in(secret));
        (!issued).then_some(Action::Issue(credentials))
    }
}
