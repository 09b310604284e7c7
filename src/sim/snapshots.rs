//! The repository, and the jobs that fill it. A snapshot is one of the model's files, under its source's name.

use serde_json::{Value, json};

use super::{Sim, api::owner, etcd::Data};
use crate::{
    format::{Backup, Contents, Keys, LastSnapshot, Snapshot, SnapshotId, names},
    observed::Kind,
    spec::{Repository, Version},
};

impl Sim {
    /// What this pod would save now. It goes by its annotation and the Secret that it mounts, as the real one does.
    fn snapshot_by(&self, pod: &Value) -> Option<(Contents, &Data)> {
        let data = &self.etcd.clusters[(0..7).find_map(|at| self.cluster_at(at))?].committed;
        let mut contents: Value =
            serde_json::from_str(pod["metadata"]["annotations"][names::BACKUP_CONTENTS].as_str()?).unwrap();
        contents["keys"] = json!(Keys::from(&*self.api.get(Kind::Secret, "ctl-keys")?));
        contents["taken"] = json!(self.api.now());
        Some((serde_json::from_value(contents).unwrap(), data))
    }

    pub fn save_snapshot(&mut self, pod: &Value) -> Option<LastSnapshot> {
        self.check_snapshot(pod);
        let (contents, data) = self.snapshot_by(pod)?;
        let id = SnapshotId(format!("{:08x}", self.files.len()));
        let repository = Some(Repository { url: "s3:store/bucket".parse().unwrap(), secret: "restic".into() });
        let saved = (Backup { contents, snapshot: id.as_source(), size: 1 << 20, repository }, data.clone());
        self.files.insert(id.as_source(), saved);
        Some(LastSnapshot { time: self.api.now(), id: Some(id) })
    }

    pub fn snapshots(&self) -> Vec<Snapshot> {
        let listed = |backup: &Backup| {
            Some(Snapshot {
                id: SnapshotId::from_source(&backup.snapshot)?,
                time: backup.contents.taken,
                plane: backup.contents.id.clone(),
                namespace: None,
                before_upgrade: false,
                size_bytes: None,
            })
        };
        self.files.values().filter_map(|(backup, _)| listed(backup)).collect()
    }

    fn scheduled_pod(&self) -> Option<Value> {
        let cron_job = self.api.get(Kind::CronJob, "snapshot").filter(|found| !found.is_terminating())?;
        Some(cron_job.body["spec"]["jobTemplate"]["spec"]["template"].clone())
    }

    pub fn run_scheduled_job(&mut self) {
        self.scheduled_pod().and_then(|pod| self.save_snapshot(&pod));
    }

    /// Its pod never ends, and could reach etcd at any moment.
    pub fn start_hanging_job(&mut self) {
        let (Some(mut pod), None) = (self.scheduled_pod(), self.api.get(Kind::Job, "snapshot-1")) else { return };
        let owners = json!([owner(&self.api.get(Kind::CronJob, "snapshot").unwrap())]);
        let metadata = json!({"name": "snapshot-1", "labels": pod["metadata"]["labels"], "ownerReferences": owners});
        self.api.create(json!({"kind": "Job", "metadata": metadata, "spec": {"template": pod}})).unwrap();
        let owners = json!([owner(&self.api.get(Kind::Job, "snapshot-1").unwrap())]);
        let name = format!("snapshot-1-{}", self.api.version);
        json_patch::merge(&mut pod, &json!({"kind": "Pod", "metadata": {"name": name, "ownerReferences": owners}}));
        self.api.create(pod).unwrap();
    }

    /// A job can run between any two writes, and what it saves has to restore.
    pub fn check_schedule(&mut self) {
        let running = self.pods_of("snapshot").filter(|pod| !pod.is_terminating() && !self.is_on_dead_node(pod));
        for pod in Vec::from_iter(running.map(|pod| pod.to_json()).chain(self.scheduled_pod())) {
            self.check_snapshot(&pod);
        }
    }

    fn check_snapshot(&mut self, pod: &Value) {
        let Some((contents, data)) = self.snapshot_by(pod) else { return };
        let line = |version: Option<Version>| version.map(|version| version.line);
        let is_true = line(contents.last_run.etcd) >= data.etcd
            && (line(contents.last_run.kubernetes) >= data.kubernetes || self.oracle.is_upgraded_by_hand);
        self.check_keys_open(&contents.keys.0, &data.encrypted.clone(), "a snapshot");
        self.check(is_true, || "a snapshot names older versions than its data has".into());
    }
}
