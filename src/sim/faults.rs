//! What happens to a plane between two commands: accidents, and other people's edits.

use serde_json::json;

use super::{
    Sim,
    api::{POLICY, body},
    controllers::claim_name,
    kubelet::{API_SERVER, version},
};
use crate::{
    observed::{Kind, MemberId, Object},
    reconcile::DeleteMode,
};

pub const FAULTS: &[&str] = &[
    "set Retain by hand",
    "set a newer image by hand",
    "delete claim 0",
    "delete claim 1",
    "delete the record",
    "delete the keys",
    "delete the admins' binding",
    "delete the namespace",
    "restore the namespace",
    "wipe volume 1",
    "wipe volume 2",
    "fill volume 0",
    "stop node 0",
    "stop node 2",
    "stop and evict node 1",
    "start the nodes",
    "corrupt member 1",
    "rewrite image names",
    "change the encryption key",
    "run the scheduled job",
    "start a job that hangs",
    "join a worker",
    "rejoin the workers",
    "scale to zero by hand",
];

impl Sim {
    pub fn inject(&mut self, fault: &str) {
        let number = fault.rsplit(' ').next().and_then(|word| word.parse::<u32>().ok());
        let disk = number.and_then(|at| self.volume_of(at));
        match fault.trim_end_matches(|c: char| c.is_ascii_digit() || c == ' ') {
            "set Retain by hand" => self.set_retain(),
            "scale to zero by hand" => self.scale_to_zero(),
            "set a newer image by hand" => self.set_image(),
            "delete claim" => self.delete_by_hand(Kind::Claim, &claim_name(number.unwrap())),
            "delete the record" => {
                self.delete_by_hand(Kind::ConfigMap, "ctl-record");
                // In the first moments of an install, nothing else says what the claims hold.
                if self.api.all().all(|object| {
                    object.annotation("ctl.internal/stamp").is_none() || object.plane() != self.oracle.plane
                }) {
                    self.oracle.untraceable = self.oracle.plane.clone();
                }
                self.oracle.record_was_deleted();
            }
            "delete the keys" => self.delete_by_hand(Kind::Secret, "ctl-keys"),
            "delete the admins' binding" => drop(self.commit(|data| data.lacks_admins = true)),
            "delete the namespace" => {
                self.empty_the_namespace();
                self.oracle.record_was_deleted();
                self.oracle.has_lost_the_only_trace = self.oracle.is_upgraded_by_hand;
                self.settle();
            }
            "restore the namespace" => self.restore_the_namespace(),
            "wipe volume" => {
                disk.iter().for_each(|volume| self.etcd.disks.get_mut(volume).unwrap().folders.clear());
                self.etcd.version += 1;
            }
            "fill volume" => disk.iter().for_each(|volume| self.etcd.disks.get_mut(volume).unwrap().is_full = true),
            "stop node" => self.stop_node(number.unwrap(), false),
            "stop and evict node" => self.stop_node(number.unwrap(), true),
            "run the scheduled job" => self.run_scheduled_job(),
            "start a job that hangs" => self.start_hanging_job(),
            "join a worker" => self.join_worker(),
            "rejoin the workers" => self.rejoin_workers(),
            "start the nodes" => self.start_nodes(),
            "corrupt member" => self.corrupt(number.unwrap()),
            "rewrite image names" => self.api.rewrites_images = true,
            // What is in use has been written anew under the new key.
            "change the encryption key" => {
                if self.served().is_some() {
                    self.etcd.clusters.iter_mut().for_each(|cluster| cluster.committed.snapshot = None);
                    self.unreadable.extend(self.files.values().map(|(backup, _)| backup.snapshot.clone()));
                }
            }
            other => panic!("the simulator does not know the fault: {other}"),
        }
    }

    /// It takes a majority to tell which member differs.
    fn corrupt(&mut self, at: u32) {
        let Some(cluster) = self.cluster_at(at).filter(|cluster| self.voters(*cluster).count() > 2) else { return };
        let (id, _) = *self.etcd.read(self.folder_at(at).unwrap()).unwrap();
        self.etcd.clusters[cluster].committed.corrupt = [MemberId(id)].into();
        self.raft();
    }

    /// Those that can pass. In half of the histories, no node comes back.
    pub fn end_faults(&mut self) {
        if self.api.version.is_multiple_of(2) {
            self.start_nodes();
        }
        self.unreadable.clear();
        self.etcd.disks.values_mut().for_each(|disk| disk.is_full = false);
    }

    fn delete_by_hand(&mut self, kind: Kind, name: &str) {
        if let Some(object) = self.api.get(kind, name) {
            self.oracle.deleted_by_hand.insert(object.uid().0);
            self.api.delete(&object.object_ref(), DeleteMode::Cascade).unwrap();
        }
    }

    fn set_retain(&mut self) {
        let set = self.api.get(Kind::StatefulSet, "etcd").filter(|set| !set.is_terminating());
        if let Some(set) = set.filter(|set| set.body["spec"][POLICY]["whenDeleted"] == "Delete") {
            self.api
                .patch(&set.object_ref(), &json!({"spec": {POLICY: {"whenDeleted": "Retain"}}}), "kubectl")
                .unwrap();
            self.oracle.is_retained_by_hand = !self.oracle.is_purging;
        }
    }

    /// Only where that deletes no claim.
    fn scale_to_zero(&mut self) {
        let set =
            self.api.get(Kind::StatefulSet, "etcd").filter(|set| set.body["spec"][POLICY]["whenScaled"] != "Delete");
        let Some(set) = set.filter(|_| self.oracle.is_at_rest) else { return };
        for workload in self.api.list(Kind::Deployment).into_iter().chain([set]) {
            self.api.patch(&workload.object_ref(), &json!({"spec": {"replicas": 0}}), "kubectl").unwrap();
        }
        self.oracle.is_at_rest = false;
    }

    /// One minor up, on a plane that is at rest.
    fn set_image(&mut self) {
        let pods: Vec<_> = self.pods_of(API_SERVER).cloned().collect();
        let ([pod], Some(deployment)) = (&pods[..], self.api.get(Kind::Deployment, API_SERVER)) else { return };
        if self.is_ready(pod) && deployment.is_synced() && self.oracle.is_at_rest && version(pod).line.1 < 35 {
            let image = json!(format!("registry.k8s.io/kube-apiserver:v{}.0", version(pod).line.next()));
            self.api.edit(&deployment, |deployment| {
                body(deployment)["spec"]["template"]["spec"]["containers"][0]["image"] = image;
                deployment.meta.generation = deployment.meta.generation.map(|generation| generation + 1);
            });
            self.oracle.is_upgraded_by_hand = true;
            self.oracle.is_at_rest = false;
        }
    }

    fn empty_the_namespace(&mut self) -> Vec<Object> {
        let objects = self.api.all().filter(|object| object.kind.is_namespaced() && object.plane().is_some());
        let objects: Vec<_> = objects.map(|object| Object::clone(object)).collect();
        for object in &objects {
            self.oracle.deleted_by_hand.insert(object.uid().0);
            self.api.remove(object);
        }
        self.processes.clear();
        objects
    }

    /// From a backup of the host: the same objects with new UIDs. A volume that would go is kept for its claim.
    fn restore_the_namespace(&mut self) {
        if !self.oracle.is_at_rest {
            return;
        }
        for object in self.empty_the_namespace() {
            if matches!(object.kind, Kind::Pod | Kind::ReplicaSet) || object.is_terminating() {
                continue;
            }
            let metadata =
                json!({"name": object.name(), "labels": object.meta.labels, "annotations": object.meta.annotations});
            let mut copy = json!({"kind": object.kind, "metadata": metadata, "spec": object.body["spec"], "data": object.body["data"]});
            copy.as_object_mut().unwrap().retain(|_, value| !value.is_null());
            self.api.create(copy).unwrap();
            let volume = object.text("/spec/volumeName").and_then(|name| self.api.get(Kind::Volume, name));
            if let Some(volume) =
                volume.filter(|volume| volume.body["spec"]["persistentVolumeReclaimPolicy"] == "Delete")
            {
                self.api.edit(&volume, |volume| body(volume)["spec"]["claimRef"] = json!(null));
            }
        }
        // Who set a field is not in such a backup.
        self.oracle.is_retained_by_hand = false;
    }
}
