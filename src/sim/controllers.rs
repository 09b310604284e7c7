//! The host's controllers, as far as a plane meets them.

use serde_json::{Value, json};

use super::{
    Sim,
    api::{NAMESPACE, POLICY, PROTECTION, body, owner},
    nodes,
};
use crate::{
    observed::{Kind, Object},
    reconcile::DeleteMode,
};

pub fn ordinal(name: &str) -> Option<u32> {
    name.rsplit_once("etcd-")?.1.parse().ok()
}

pub fn claim_name(ordinal: u32) -> String {
    format!("etcd-data-etcd-{ordinal}")
}

fn is_owned_by(object: &Object, by: &Object) -> bool {
    object.owners().iter().any(|owner| Some(&owner.uid) == by.meta.uid.as_ref())
}

fn pod_from(workload: &Object, name: String) -> Value {
    let template = &workload.body["spec"]["template"];
    let mut pod = json!({"kind": "Pod", "metadata": template["metadata"], "spec": template["spec"]});
    (pod["metadata"]["name"], pod["metadata"]["ownerReferences"]) = (json!(name), json!([owner(workload)]));
    pod
}

/// Of the template, and so also of what was set by hand.
fn template_hash(workload: &Object) -> String {
    let template = &workload.body["spec"]["template"];
    let revision = template["metadata"]["annotations"]["ctl.internal/revision"].as_str().unwrap_or_default();
    let image = template["spec"]["containers"][0]["image"].as_str().unwrap_or_default();
    let spread = template["spec"]["topologySpreadConstraints"][0]["topologyKey"].as_str().map_or(0, str::len);
    format!(
        "{}{spread}{}",
        &revision[..6],
        image.rsplit(':').next().unwrap_or_default().replace("build-", "v").replace('_', ".")
    )
}

impl Sim {
    fn collect(&mut self, object: &Object) {
        if !object.is_terminating() {
            self.api.delete(&object.object_ref(), DeleteMode::Cascade).unwrap();
        }
    }

    fn set_status(&mut self, object: &Object, status: Value) {
        if object.body["status"] != status {
            self.api.edit(object, |object| body(object)["status"] = status);
        }
    }

    fn adopt(&mut self, object: &Object, by: &Object) {
        if object.owners().is_empty() && !object.is_terminating() {
            self.api.edit(object, |object| object.meta.owner_references = Some(vec![owner(by)]));
        }
    }

    pub fn stateful_sets(&mut self) {
        let Some(set) = self.api.get(Kind::StatefulSet, "etcd").filter(|set| !set.is_terminating()) else { return };
        let replicas = set.count("/spec/replicas");
        for at in 0..replicas {
            let (pod, claim) =
                (self.api.get(Kind::Pod, &format!("etcd-{at}")), self.api.get(Kind::Claim, &claim_name(at)));
            // Hosts that take the policy are those from 1.27 on, which also make a pending pod's claim.
            let is_pending = pod.as_ref().is_some_and(|pod| pod.body["spec"]["nodeName"].is_null());
            if claim.is_none() && (pod.is_none() || (is_pending && self.api.takes_policy)) {
                let mut claim = set.body["spec"]["volumeClaimTemplates"][0].clone();
                (claim["kind"], claim["metadata"]["name"]) = (json!(Kind::Claim), json!(claim_name(at)));
                self.api.create(claim).unwrap();
            }
            // A claim that names an earlier pod is about to be collected.
            let is_stale =
                |claim: &Object| self.api.takes_policy && claim.owners().iter().any(|owner| owner.kind == "Pod");
            if pod.is_none() && !claim.is_some_and(|claim| claim.is_terminating() || is_stale(&claim)) {
                let mut pod = pod_from(&set, format!("etcd-{at}"));
                pod["metadata"]["labels"]["controller-revision-hash"] = json!(template_hash(&set));
                let volume = json!({"name": "etcd-data", "persistentVolumeClaim": {"claimName": claim_name(at)}});
                pod["spec"]["volumes"].as_array_mut().unwrap().push(volume);
                self.api.create(pod).unwrap();
            }
        }
        for pod in self.api.list(Kind::Pod) {
            let Some(at) = ordinal(pod.name()) else { continue };
            self.adopt(&pod, &set);
            if pod.owners().is_empty() && pod.is_terminating() {
                continue;
            }
            if self.api.takes_policy {
                self.own_claim(&set, &pod, at, at >= replicas);
            }
            if at >= replicas {
                self.collect(&pod);
            }
        }
        self.set_status(
            &set,
            json!({"observedGeneration": set.meta.generation, "updateRevision": template_hash(&set)}),
        );
    }

    /// Only the claims of existing pods are ever revisited.
    fn own_claim(&mut self, set: &Object, pod: &Object, at: u32, is_surplus: bool) {
        let Some(claim) = self.api.get(Kind::Claim, &claim_name(at)) else { return };
        let deletes = |field: &str| set.body["spec"][POLICY][field] == "Delete";
        let wanted = match (is_surplus && deletes("whenScaled"), deletes("whenDeleted")) {
            (true, _) => Some(owner(pod)),
            (false, true) => Some(owner(set)),
            (false, false) => None,
        };
        let others = claim.owners().iter().filter(|other| other.uid != set.uid().0 && other.uid != pod.uid().0);
        let owners: Vec<_> = others.cloned().chain(wanted).collect();
        if owners != claim.owners() {
            self.api.edit(&claim, |claim| claim.meta.owner_references = Some(owners));
        }
    }

    pub fn deployments(&mut self) {
        for deployment in self.api.list(Kind::Deployment).into_iter().filter(|found| !found.is_terminating()) {
            let (name, wanted) =
                (format!("{}-{}", deployment.name(), template_hash(&deployment)), deployment.count("/spec/replicas"));
            if self.api.get(Kind::ReplicaSet, &name).is_none() {
                let metadata = json!({"name": name, "labels": deployment.meta.labels});
                self.api
                    .create(json!({"kind": "ReplicaSet", "metadata": metadata, "spec": deployment.body["spec"]}))
                    .unwrap();
            }
            let is_its = |object: &&std::sync::Arc<Object>| {
                object.component() == deployment.component() && !object.is_terminating()
            };
            let (new, old): (Vec<_>, Vec<_>) =
                self.api.of(Kind::Pod).filter(is_its).partition(|pod| pod.name().starts_with(&name));
            let is_available = new.iter().filter(|pod| self.is_ready(pod)).count() >= wanted as usize;
            let status = json!({"observedGeneration": deployment.meta.generation, "updatedReplicas": new.len(), "replicas": new.len() + old.len()});
            for set in self.api.of(Kind::ReplicaSet).filter(is_its).cloned().collect::<Vec<_>>() {
                self.adopt(&set, &deployment);
                let serves = self.api.of(Kind::Pod).any(|pod| is_owned_by(pod, &set) && self.is_ready(pod));
                let replicas = match set.name() == name {
                    true => wanted,
                    false if is_available || !serves => 0,
                    false => set.count("/spec/replicas"),
                };
                if set.count("/spec/replicas") != replicas {
                    self.api.edit(&set, |set| body(set)["spec"]["replicas"] = json!(replicas));
                }
            }
            self.set_status(&deployment, status);
        }
    }

    pub fn replica_sets(&mut self) {
        for set in self.api.list(Kind::ReplicaSet).into_iter().filter(|set| !set.is_terminating()) {
            let is_its = |pod: &&std::sync::Arc<Object>| pod.name().starts_with(set.name()) && !pod.is_terminating();
            let pods: Vec<_> = self.api.of(Kind::Pod).filter(is_its).cloned().collect();
            let wanted = set.count("/spec/replicas") as usize;
            pods.iter().for_each(|pod| self.adopt(pod, &set));
            pods.iter().skip(wanted).for_each(|pod| self.collect(pod));
            if pods.len() < wanted {
                self.api.create(pod_from(&set, format!("{}-{}", set.name(), self.api.version))).unwrap();
            }
        }
    }

    pub fn garbage_collector(&mut self) {
        let is_orphaning = |object: &&std::sync::Arc<Object>| object.finalizers().iter().any(|name| name == "orphan");
        for gone in self.api.all().filter(is_orphaning).cloned().collect::<Vec<_>>() {
            for dependent in self.api.all().filter(|object| is_owned_by(object, &gone)).cloned().collect::<Vec<_>>() {
                self.api.edit(&dependent, |object| {
                    object
                        .meta
                        .owner_references
                        .iter_mut()
                        .for_each(|owners| owners.retain(|owner| owner.uid != gone.uid().0))
                });
            }
            self.api.edit(&gone, |object| object.meta.finalizers = None);
        }
        let lives = |uid: &String| self.api.all().any(|object| object.meta.uid.as_ref() == Some(uid));
        let is_garbage = |object: &&std::sync::Arc<Object>| {
            !object.owners().is_empty() && !object.owners().iter().any(|owner| lives(&owner.uid))
        };
        for garbage in self.api.all().filter(is_garbage).cloned().collect::<Vec<_>>() {
            self.collect(&garbage);
        }
    }

    pub fn claim_protection(&mut self) {
        for claim in self.api.list(Kind::Claim).into_iter().filter(|claim| claim.is_terminating()) {
            let holds = |pod: &Object| {
                pod.body["spec"]["nodeName"].is_string() && pod.mounted_claims().any(|name| name == claim.name())
            };
            if !self.api.of(Kind::Pod).any(|pod| holds(pod)) {
                self.api.edit(&claim, |claim| {
                    claim.meta.finalizers.iter_mut().for_each(|names| names.retain(|name| name != PROTECTION))
                });
            }
        }
    }

    /// Provisions, binds, releases and reclaims.
    pub fn binder(&mut self) {
        for claim in self
            .api
            .list(Kind::Claim)
            .into_iter()
            .filter(|claim| claim.body["status"]["phase"] != "Bound" && !claim.is_terminating())
        {
            let spec = &claim.body["spec"];
            let name = spec["volumeName"].as_str().map_or_else(|| format!("pvc-{}", claim.uid().0), str::to_owned);
            let reference = json!({"namespace": NAMESPACE, "name": claim.name(), "uid": claim.uid()});
            let node = claim.annotation(nodes::SELECTED_NODE);
            if spec["volumeName"].is_null() {
                if (spec["storageClassName"] == "broken" && !self.api.mends_the_broken_class)
                    || (spec["storageClassName"] == "local" && node.is_none())
                {
                    continue;
                }
                let spec = json!({
                    "nodeAffinity": node.map(nodes::affinity),
                    "persistentVolumeReclaimPolicy": if spec["storageClassName"] == "retained" { "Retain" } else { "Delete" },
                    "storageClassName": spec["storageClassName"],
                    "capacity": spec["resources"]["requests"],
                });
                self.api.create(json!({"kind": Kind::Volume, "metadata": {"name": name}, "spec": spec})).unwrap();
                self.etcd.disks.insert(name.clone(), Default::default());
            }
            let is_free = |volume: &std::sync::Arc<Object>| {
                volume.text("/spec/claimRef/uid").is_none_or(|uid| uid == claim.uid().0)
            };
            if let Some(volume) = self.api.get(Kind::Volume, &name).filter(is_free) {
                self.api.edit(&volume, |volume| {
                    json_patch::merge(
                        body(volume),
                        &json!({"spec": {"claimRef": reference}, "status": {"phase": "Bound"}}),
                    )
                });
                self.api.edit(&claim, |claim| {
                    json_patch::merge(body(claim), &json!({"spec": {"volumeName": name}, "status": {"phase": "Bound"}}))
                });
            }
        }
        for volume in self.api.list(Kind::Volume) {
            let Some(uid) = volume.body["spec"]["claimRef"]["uid"].as_str() else { continue };
            if self.api.of(Kind::Claim).any(|claim| claim.meta.uid.as_deref() == Some(uid)) {
                continue;
            }
            if volume.body["status"]["phase"] == "Released"
                && volume.body["spec"]["persistentVolumeReclaimPolicy"] == "Delete"
            {
                self.check_disk_may_go(&volume);
                self.etcd.disks.remove(volume.name());
                self.api.remove(&volume);
            } else {
                self.set_status(&volume, json!({"phase": "Released"}));
            }
        }
    }
}
