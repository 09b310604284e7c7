//! Turns a spec into Kubernetes objects, through `templates/`.

pub mod crds;

mod drill;
mod engine;
mod etcd;
mod helper;
pub mod images;
pub mod join;
mod overlay;
mod pod;
mod setup;
mod snapshots;
#[cfg(test)]
mod tests;
mod yaml;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use serde_json::{Value, json};

pub use self::{
    drill::Drill,
    etcd::{claim, sweeper},
    helper::{NO_SPACE, SELINUX, Upload},
    setup::{setup_digest, without_edited_fields},
    snapshots::{JOB_DEADLINE, restic_command},
    yaml::yaml,
};
use crate::{
    format::{Ordinal, Record, names},
    observed::{Manifest, digest},
    spec::{Component, ETCD, Grant, Minor, Route, SNAPSHOT, Settings, Spec, Storage},
};

pub const EVICTION_POLICY: &str = "unhealthyPodEvictionPolicy";

/// What the manifests depend on besides the spec.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RenderContext {
    pub namespace: String,
    pub host_version: Option<Minor>,
    /// Whether the host takes `persistentVolumeClaimRetentionPolicy`.
    pub native_retention: bool,
    /// The pods' user and `fsGroup`, unless the spec names them. `None` leaves them to OpenShift.
    pub ids: Option<(u32, u32)>,
    /// One node's address, for a NodePort Service.
    pub node_address: Option<String>,
    pub placement: Placement,
    /// Unset means the one that a host of that version would have today.
    pub tls_route_version: Option<&'static str>,
}

/// The nodes or zones that members' new volumes have to be made in, where the scheduler cannot know.
pub type Placement = BTreeMap<Ordinal, BTreeSet<String>>;

impl RenderContext {
    /// The `nonroot` user of distroless images.
    pub const DEFAULT_IDS: (u32, u32) = (65532, 65532);
}

#[derive(Clone, Copy)]
pub struct Renderer<'a> {
    pub spec: &'a Spec,
    pub record: &'a Record,
    pub context: &'a RenderContext,
}

impl Renderer<'_> {
    /// Services, and disruption budgets for what is replicated: everything that no pod has to wait for.
    pub fn services_and_budgets(&self) -> Result<Vec<Manifest>> {
        let values = json!({"service_port": self.spec.service_port(), "node_port": self.record.node_port()});
        let mut all = self.manifests("kubernetes/service.yaml", self.spec.profile.api_server(), values)?;
        if self.runs_etcd() {
            all.extend(self.etcd_services()?);
        }
        if self.spec.repository().is_some() {
            all.extend(self.snapshot_service()?);
        }
        if self.spec.network_policy {
            let clients =
                self.running().chain([&SNAPSHOT]).filter(|component| component.grants.contains(&Grant::EtcdClient));
            let clients = Vec::from_iter(clients.map(|component| component.name).chain([names::HELPER]));
            let values = json!({"etcd_clients": clients, "api_server": self.spec.profile.api_server().name});
            all.extend(self.manifests("common/network-policy.yaml", &ETCD, values)?);
        }
        if let Some(route) = &self.spec.route {
            all.extend(self.route(route)?);
        }
        for (component, port) in self.running().filter_map(|component| Some((component, component.service_port?))) {
            all.extend(self.manifests("common/service.yaml", component, json!({"service_port": port}))?);
        }
        for component in self.running().filter(|component| self.spec.components.of(component).replicas > 1) {
            for mut budget in self.manifests("common/budget.yaml", component, json!({}))? {
                // Without it, pods that are not ready can block a drain. It is no part of the digest, so that a
                // plane from before is no more out of date than it was.
                if self.context.host_version >= Some(Minor::UNHEALTHY_POD_EVICTION) {
                    budget.body["spec"][EVICTION_POLICY] = json!("AlwaysAllow");
                }
                all.push(budget);
            }
        }
        Ok(all)
    }

    fn route(&self, route: &Route) -> Result<Vec<Manifest>> {
        let usual = if self.context.host_version >= Some(Minor::STANDARD_TLS_ROUTE) { "v1" } else { "v1alpha2" };
        let version = self.context.tls_route_version.unwrap_or(usual);
        let values = json!({"service_port": self.spec.service_port(), "gateway": route.gateway(), "version": version, "annotations": route.annotations});
        self.manifests("common/route.yaml", self.spec.profile.api_server(), values)
    }

    /// `credentials` is the revision of its Secret: the pods restart when that changes.
    pub fn deployment(&self, component: &Component, credentials: &str) -> Result<Manifest> {
        let servers: Vec<String> = match &self.spec.etcd.external {
            Some(external) => external.servers.clone(),
            None => {
                Ordinal::first(self.spec.members()).map(|ordinal| ordinal.client_url(&self.context.namespace)).collect()
            }
        };
        let mut deployment = self.workload(component, json!({"etcd_servers": servers.join(","), "encrypts": self.record.encryption.is_some(), "audits": self.spec.audit.is_some(), "keeps_signing_requests": self.spec.workers.is_some() && self.record.rotation_of_authorities().is_some(), "cluster": self.spec.estimator_of(component).map(|estimator| &estimator.cluster)}))?;
        overlay::arguments(&mut deployment, &self.spec.components.of(component).extra_args);
        self.spread(&mut deployment, component);
        Self::mark_pods(&mut deployment, json!(credentials));
        // The pods that a rollout replaces must not count, or the new ones could end up side by side.
        let template = &mut deployment["spec"]["template"];
        let revision = template["metadata"]["annotations"][names::REVISION].clone();
        if self.spec.spread(component).is_some() {
            template["metadata"]["labels"][names::REVISION] = revision.clone();
            template["spec"]["topologySpreadConstraints"][0]["labelSelector"]["matchLabels"][names::REVISION] =
                revision;
        }
        Ok(Manifest::new(deployment)?)
    }

    /// Every object on the host but the keys and the record.
    pub fn everything(&self, credentials: impl Fn(&'static Component) -> String) -> Result<Vec<Manifest>> {
        let mut all = self.services_and_budgets()?;
        if self.runs_etcd() {
            all.extend([self.etcd_config()?, self.etcd_set(self.record.set_size(), self.set_policy())?]);
        }
        for component in self.spec.deployments() {
            all.push(self.deployment(component, &credentials(component))?);
        }
        all.extend(self.cron_job(&credentials(&SNAPSHOT))?);
        Ok(all)
    }

    pub fn runs_etcd(&self) -> bool {
        self.spec.storage() != Storage::External
    }

    pub fn running(&self) -> impl Iterator<Item = &'static Component> {
        self.spec.workloads().filter(|component| **component != ETCD || self.runs_etcd())
    }

    /// The components that have a Secret of certificates.
    pub fn with_credentials(&self) -> impl Iterator<Item = &'static Component> {
        self.running().chain(self.spec.repository().map(|_| &SNAPSHOT))
    }

    fn values(&self, component: &Component, extra: Value) -> Value {
        let mut values = json!({
                   "spec": self.spec,
                   "id": self.record.id,
                   "namespace": self.context.namespace,
                   "name": component.name,
                   "port": component.port,
                   "labels": self.record.id.labels(component.name),
                   "image": images::of(component, self.spec),
                   "replicas": self.record.replicas(self.spec, component),
                   "certificates": names::certificates_secret(component.name),
                   "level": self.spec.security.se_linux_level,
        "user": self.spec.security.run_as_user.or(self.context.ids.map(|ids| ids.0)),
                   "group": self.spec.security.fs_group.or(self.context.ids.map(|ids| ids.1)),
               });
        for (key, value) in extra.as_object().into_iter().flatten() {
            values[key] = value.clone();
        }
        values
    }

    fn manifests(&self, template: &str, component: &Component, extra: Value) -> Result<Vec<Manifest>> {
        let documents = engine::documents(template, &self.values(component, extra))?;
        documents
            .into_iter()
            .map(|document| Manifest::new(document).with_context(|| format!("reading {template}")))
            .collect()
    }

    fn workload(&self, component: &Component, extra: Value) -> Result<Value> {
        let mut workload = engine::document(component.template, &self.values(component, extra))?;
        let settings =
            Settings { extra_mounts: self.spec.mounts_of(component), ..self.spec.components.of(component).clone() };
        overlay::apply(&mut workload, &settings);
        Ok(workload)
    }

    /// Makes the failure tolerance the first of the pods' constraints.
    fn spread(&self, workload: &mut Value, component: &Component) {
        let Some(spread) = self.spec.spread(component) else { return };
        let mut own = json!({
            "topologyKey": spread.topology_key,
            "maxSkew": spread.max_skew,
            "whenUnsatisfiable": "DoNotSchedule",
            "labelSelector": {"matchLabels": self.record.id.labels(component.name)},
        });
        if self.context.host_version >= Some(Minor::MIN_DOMAINS) {
            // The skew then counts from an empty domain, however many the host has.
            own["minDomains"] = json!(self.spec.components.of(component).replicas);
        }
        // The host refuses two with the same key and the same strictness.
        let others = self.spec.components.of(component).topology_spread_constraints.iter();
        let others = others
            .filter(|other| other.topology_key != spread.topology_key || other.when_unsatisfiable != "DoNotSchedule");
        workload["spec"]["template"]["spec"]["topologySpreadConstraints"] =
            [own].into_iter().chain(others.map(|other| json!(other))).collect();
    }

    /// Marks the pod template with a digest of itself and of whatever else the pods read at start.
    fn mark_pods(workload: &mut Value, also: Value) {
        let template = &mut workload["spec"]["template"];
        template["metadata"]["annotations"][names::REVISION] = json!(digest(&json!([template, also])));
    }
}
