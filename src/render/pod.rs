//! The pods that do a piece of work and end: helpers, and the pods of Jobs.

use anyhow::Result;
use serde::Serialize;
use serde_json::{Value, json};

use super::{Renderer, SELINUX, engine, etcd::MOUNT, images};
use crate::{
    format::{Ordinal, names},
    observed::{Manifest, Pod},
    spec::ETCD,
};

/// One container.
#[derive(Clone, Default, Serialize)]
pub struct Step {
    pub name: &'static str,
    pub image: String,
    pub command: Vec<String>,
    #[serde(skip)]
    pub volumes: Vec<Volume>,
    /// Merged into the container.
    #[serde(skip)]
    pub more: Option<Value>,
}

#[derive(Clone)]
pub struct Volume {
    pub name: String,
    pub path: String,
    /// Such as `{"emptyDir": {}}`.
    pub source: Value,
}

impl Volume {
    pub fn new(name: &str, path: &str, source: Value) -> Self {
        Self { name: name.to_owned(), path: path.to_owned(), source }
    }

    pub fn empty(name: &str, path: &str) -> Self {
        Self::new(name, path, json!({"emptyDir": {}}))
    }

    pub fn secret(name: &str, path: &str, secret: &str) -> Self {
        Self::new(name, path, json!({"secret": {"secretName": secret}}))
    }

    pub fn claim(name: &str, path: &str, claim: &str) -> Self {
        Self::new(name, path, json!({"persistentVolumeClaim": {"claimName": claim}}))
    }
}

impl Step {
    pub fn mounting(mut self, volumes: impl IntoIterator<Item = Volume>) -> Self {
        self.volumes.splice(0..0, volumes);
        self
    }
}

pub fn shell(script: &str, arguments: impl IntoIterator<Item = String>) -> Vec<String> {
    ["sh", "-ec", script, "sh"].into_iter().map(str::to_owned).chain(arguments).collect()
}

impl Renderer<'_> {
    pub(super) fn in_helper(&self, name: &'static str, command: Vec<String>) -> Step {
        Step { name, image: images::helper(self.spec), command, ..Step::default() }
    }

    pub(super) fn in_etcd(&self, name: &'static str, command: Vec<String>) -> Step {
        Step { name, image: images::of(&ETCD, self.spec), command, ..Step::default() }
    }

    /// Its steps run in turn, each with `claim` mounted. A volume that `member` uses can be mounted again only on that
    /// pod's node.
    pub(super) fn helper(&self, steps: Vec<Step>, claim: Option<&str>, member: Option<&Pod>) -> Result<Manifest> {
        let data = claim.map(|claim| Volume::claim("etcd-data", MOUNT, claim));
        let mut steps = Vec::from_iter(steps.into_iter().map(|step| step.mounting(data.clone())));
        // A pod without a level gets one at random, and a container that mounts a volume relabels all of it.
        if member.is_some_and(|pod| pod.node.is_some() && pod.se_linux_level.is_none()) {
            let check = shell(r#"if grep -qs :s0 /proc/self/attr/current; then exit "$1"; fi"#, [SELINUX.to_string()]);
            steps.insert(0, self.in_helper("selinux", check));
        }
        let (first, last) = steps.split_at(steps.len().saturating_sub(1));
        Ok(Manifest::new(self.pod(first, last, claim, member)?)?)
    }

    /// The `first` steps run in turn, and then the `last` together. It is placed, labelled and sized like etcd, so
    /// whatever admits a member admits it, and a new volume is made where a member can use it.
    pub(super) fn pod(
        &self,
        first: &[Step],
        last: &[Step],
        claim: Option<&str>,
        member: Option<&Pod>,
    ) -> Result<Value> {
        let etcd = self.spec.components.of(&ETCD);
        let (mut labels, mut annotations) = (json!(etcd.labels), json!(etcd.annotations));
        json_patch::merge(&mut labels, &self.record.id.labels(names::HELPER));
        annotations[names::CONTAINERS] =
            json!(Vec::from_iter(first.iter().chain(last).map(|step| step.name)).join(","));
        let set = self.workload(&ETCD, json!({"policy": null}))?;
        let values = json!({
            "labels": labels,
            "annotations": annotations,
            "first_steps": first,
            "last_steps": last,
            "node": member.and_then(|pod| pod.node.as_ref()),
            "level": member.and_then(|pod| pod.se_linux_level.as_ref()).or(self.spec.security.se_linux_level.as_ref()),
            "node_selector": etcd.node_selector,
            "tolerations": etcd.tolerations,
            "priority_class": etcd.priority_class_name,
            "node_affinity": self.node_affinity(claim),
            "resources": set["spec"]["template"]["spec"]["containers"][0]["resources"],
        });
        // Merging leaves out what is null.
        let (mut pod, mut volumes) = (json!({}), Vec::new());
        json_patch::merge(&mut pod, &engine::document("etcd/helper.yaml", &self.values(&ETCD, values))?);
        for (list, steps) in [("initContainers", first), ("containers", last)] {
            for (index, step) in steps.iter().enumerate() {
                let container = &mut pod["spec"][list][index];
                container["volumeMounts"] =
                    step.volumes.iter().map(|volume| json!({"name": volume.name, "mountPath": volume.path})).collect();
                step.more.iter().for_each(|more| json_patch::merge(container, more));
                for volume in &step.volumes {
                    let mut entry = volume.source.clone();
                    entry["name"] = json!(volume.name);
                    volumes.extend((!volumes.contains(&entry)).then_some(entry));
                }
            }
        }
        pod["spec"]["volumes"] = json!(volumes);
        Ok(pod)
    }

    /// etcd's own, narrowed to the places that are meant for the volume of `claim`.
    fn node_affinity(&self, claim: Option<&str>) -> Value {
        const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
        let mut affinity = json!(self.spec.components.of(&ETCD).affinity)["nodeAffinity"].take();
        let places = claim.and_then(Ordinal::from_claim).and_then(|ordinal| self.context.placement.get(&ordinal));
        let Some(key) = self.spec.failure_tolerance.topology_key() else { return affinity };
        let own = places.map_or(
            json!({"key": key, "operator": "Exists"}),
            |places| json!({"key": key, "operator": "In", "values": places}),
        );
        let mut terms = affinity[REQUIRED]["nodeSelectorTerms"].as_array().cloned().unwrap_or(vec![json!({})]);
        for term in &mut terms {
            let others = term["matchExpressions"].as_array().cloned().unwrap_or_default();
            term["matchExpressions"] = [own.clone()].into_iter().chain(others).collect();
        }
        affinity[REQUIRED] = json!({"nodeSelectorTerms": terms});
        affinity
    }
}
