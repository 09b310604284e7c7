//! One test's namespace, and the plane in it.

use std::{collections::BTreeMap, fs, path::PathBuf, process::Command};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Host, eventually};
use crate::binary::{self, Ran, words};

pub struct Plane {
    pub host: &'static Host,
    pub namespace: String,
    pub home: TempDir,
    /// The length of the audit log when the test began.
    pub began: u64,
}

impl Plane {
    /// Nothing exists yet, not even the namespace.
    pub fn new(host: &'static Host) -> Self {
        let home = tempfile::Builder::new().prefix("t").rand_bytes(10).tempdir().unwrap();
        Self {
            host,
            namespace: home.path().file_name().unwrap().to_str().unwrap().to_lowercase(),
            home,
            began: host.audit_length(),
        }
    }

    pub fn in_namespace(host: &'static Host) -> Self {
        let plane = Self::new(host);
        host.kubectl(&format!("create namespace {}", plane.namespace));
        plane
    }

    /// A serving plane that holds the ConfigMap `marker`.
    pub fn install(host: &'static Host, flags: &str) -> Self {
        let plane = Self::new(host);
        plane.ctl(&format!("init {flags}")).ok();
        plane.mark("marker");
        plane
    }

    pub fn command(&self, line: &str) -> Command {
        let mut command = binary::ctl(self.home.path());
        command.env("PATH", &self.host.path).env("KUBECONFIG", &self.host.kubeconfig);
        command.envs(self.host.etcd_version.iter().map(|version| ("CTL_ETCD_VERSION", version)));
        let words = words(line);
        if !words.iter().take_while(|word| *word != "--").any(|word| word == "-A" || word == "-l") {
            command.args(["-n", &self.namespace]);
        }
        command.args(words);
        command
    }

    pub fn ctl(&self, line: &str) -> Ran {
        binary::run(&mut self.command(line))
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    pub fn write_config(&self, settings: &str) {
        fs::write(self.file("plane.yaml"), format!("apiVersion: ctl.internal/v1\nkind: Plane\n{settings}\n")).unwrap();
    }

    #[track_caller]
    pub fn kubectl(&self, line: &str) -> String {
        self.host.kubectl(&format!("-n {} {line}", self.namespace))
    }

    pub fn get(&self, what: &str) -> Value {
        self.host.get(&format!("-n {} {what}", self.namespace))
    }

    pub fn create(&self, object: Value) {
        self.host.try_kubectl(&format!("-n {} create -f -", self.namespace), &object.to_string()).unwrap();
    }

    pub fn inside(&self, line: &str) -> Ran {
        self.ctl(&format!("connect -- kubectl {line}"))
    }

    pub fn mark(&self, name: &str) {
        self.inside(&format!("create configmap {name}")).ok();
    }

    #[track_caller]
    pub fn has(&self, name: &str) -> bool {
        !self.inside(&format!("get configmap {name} --ignore-not-found -o name")).ok().stdout.is_empty()
    }

    pub fn status(&self) -> Value {
        self.ctl("status -o json").json()
    }

    #[track_caller]
    pub fn assert_serves(&self, members: usize) {
        let status = self.ctl("status -o json").ok().json();
        assert_eq!(status["members"].as_array().unwrap().len(), members);
        assert!(self.has("marker"));
    }

    /// UIDs by name.
    pub fn uids(&self, what: &str) -> BTreeMap<String, String> {
        let list = self.get(what);
        let text = |item: &Value, field: &str| item["metadata"][field].as_str().unwrap().to_owned();
        list["items"].as_array().unwrap().iter().map(|item| (text(item, "name"), text(item, "uid"))).collect()
    }

    pub fn claims(&self) -> BTreeMap<String, String> {
        self.uids("pvc -l ctl.internal/plane-id")
    }

    /// All that carries a plane's label, as `kind/name`.
    pub fn objects(&self) -> Vec<String> {
        let kinds = "deploy,rs,sts,controllerrevisions,pods,svc,pdb,cm,secrets,pvc,leases";
        self.kubectl(&format!("get {kinds} -l ctl.internal/plane-id -o name")).lines().map(str::to_owned).collect()
    }

    pub fn record(&self) -> Value {
        serde_json::from_str(self.get("cm ctl-record")["data"]["record.json"].as_str().unwrap()).unwrap()
    }

    pub fn node_of(&self, pod: &str) -> String {
        self.kubectl(&format!("get pod {pod} -o jsonpath={{.spec.nodeName}}"))
    }

    /// The number of etcd's leader.
    pub fn leader(&self) -> usize {
        self.status()["members"].as_array().unwrap().iter().position(|member| member["leader"] == true).unwrap()
    }

    pub fn volume(&self, claim: &str) -> String {
        self.get(&format!("pvc {claim}"))["spec"]["volumeName"].as_str().unwrap().to_owned()
    }

    /// The volume is bound to a claim that no member uses.
    pub fn assert_detached(&self, volume: &str) {
        let kept = self.host.get(&format!("pv {volume}"));
        assert_eq!(kept["status"]["phase"], "Bound");
        assert!(kept["spec"]["claimRef"]["name"].as_str().unwrap().contains("detached"));
    }

    pub fn disk(&self, ordinal: u32) -> PathBuf {
        self.host.disk(&self.volume(&format!("etcd-data-etcd-{ordinal}")))
    }

    /// The data folders on a member's volume that hold a database.
    pub fn data_dirs(&self, ordinal: u32) -> usize {
        let folders = fs::read_dir(self.disk(ordinal).join(self.record()["id"].as_str().unwrap())).unwrap();
        folders.filter(|folder| folder.as_ref().unwrap().path().join("member/snap/db").exists()).count()
    }

    /// Empties members' volumes, and has their pods start on what is left.
    pub fn wipe(&self, ordinals: &[u32]) {
        for ordinal in ordinals {
            let disk = self.disk(*ordinal);
            eventually("the volume to be empty", || {
                fs::read_dir(&disk).unwrap().all(|entry| fs::remove_dir_all(entry.unwrap().path()).is_ok())
            });
        }
        self.restart_members(ordinals);
    }

    /// `kubectl delete` can wait for ever when it is given several pods that come back under their names.
    pub fn restart_members(&self, ordinals: &[u32]) {
        let pods: Vec<String> = ordinals.iter().map(|ordinal| format!("etcd-{ordinal}")).collect();
        let before = self.uids("pods");
        self.kubectl(&format!("delete pod {} --grace-period=1 --wait=false", pods.join(" ")));
        eventually("the pods to go", || {
            let now = self.uids("pods");
            pods.iter().all(|pod| now.get(pod) != before.get(pod))
        });
    }

    /// `verb resource/name` of each write that `ctl` has stored in or about this namespace.
    pub fn writes(&self) -> Vec<String> {
        let is_write = |entry: &&Value| {
            let uri = entry["requestURI"].as_str().unwrap();
            entry["userAgent"].as_str().is_some_and(|agent| agent.starts_with("ctl/"))
                && ["create", "update", "patch", "delete"].contains(&entry["verb"].as_str().unwrap())
                && entry["responseStatus"]["code"].as_u64().is_some_and(|code| (200..300).contains(&code))
                && !uri.contains("dryRun")
                && !uri.contains("authorization.k8s.io")
        };
        let describe = |entry: &Value| {
            let object = &entry["objectRef"];
            format!(
                "{} {}/{}",
                entry["verb"].as_str().unwrap(),
                object["resource"].as_str().unwrap(),
                object["name"].as_str().unwrap_or_default()
            )
        };
        self.host.audit(self.began, &self.namespace).iter().filter(is_write).map(describe).collect()
    }

    /// Runs a command that must store nothing, not even the lock.
    #[track_caller]
    pub fn without_writes(&self, line: &str) -> Ran {
        let before = self.writes().len();
        let ran = self.ctl(line);
        assert_eq!(self.writes()[before..], [] as [String; 0], "ctl {line}");
        ran
    }

    pub fn foreign_claim(&self, name: &str, labels: Value) {
        let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}});
        self.create(json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name, "labels": labels}, "spec": spec}));
    }

    /// Someone else's pod that mounts a claim.
    pub fn borrow(&self, claim: &str) {
        let container = json!({"name": "main", "image": "busybox:1.35.0", "command": ["sleep", "3600"], "volumeMounts": [{"name": "data", "mountPath": "/data"}]});
        let volume = json!({"name": "data", "persistentVolumeClaim": {"claimName": claim}});
        let spec = json!({"terminationGracePeriodSeconds": 1, "containers": [container], "volumes": [volume]});
        self.create(json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "borrower"}, "spec": spec}));
        self.kubectl("wait --for=condition=Ready pod/borrower --timeout=120s");
    }

    /// Quicker than waiting out every pod's grace.
    pub fn delete_namespace(&self) {
        let _ = self.host.try_kubectl(&format!("delete namespace {} --wait=false", self.namespace), "");
        let _ = self
            .host
            .try_kubectl(&format!("-n {} delete pods --all --grace-period=1 --wait=false", self.namespace), "");
    }
}

impl Drop for Plane {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let state = self.host.try_kubectl(&format!("-n {} get pods,pvc,sts,deploy,events", self.namespace), "");
            println!("{}", state.unwrap_or_default());
            let logs = "logs -l app.kubernetes.io/component --all-containers --prefix --ignore-errors --tail 30";
            let logs = self.host.try_kubectl(&format!("-n {} {logs} --request-timeout 10s", self.namespace), "");
            println!("{}", logs.unwrap_or_default());
        }
        self.delete_namespace();
    }
}
