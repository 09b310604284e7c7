//! Starting and stopping pods' programs, and reporting on them.

use serde_json::{Value, json};

use super::{
    Sim,
    api::body,
    controllers::{claim_name, ordinal},
    etcd::Folder,
};
use crate::{
    observed::{Kind, Object},
    spec::Version,
};

pub const API_SERVER: &str = "kube-apiserver";
pub const CONTROLLER_MANAGER: &str = "kube-controller-manager";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Process {
    pub state: State,
    pub ready: bool,
    pub was_ready: bool,
    pub restarts: i32,
    pub started: Option<jiff::Timestamp>,
    /// Where a running etcd has its data.
    pub folder: Option<Folder>,
    /// What it read of its Secret when it started.
    pub mounted: Option<std::sync::Arc<super::keys::Mounted>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum State {
    #[default]
    Creating,
    NoImage,
    Running,
    Crashed,
    /// Its node is off, and the host has not been told that it stopped.
    Unreachable,
}

/// What the image really holds, whatever a webhook has made of its name.
pub fn version(pod: &Object) -> Version {
    let image = pod.body["spec"]["containers"][0]["image"].as_str().unwrap();
    image
        .rsplit_once(':')
        .unwrap()
        .1
        .trim_start_matches("build-")
        .trim_end_matches("-0")
        .replace('_', ".")
        .parse()
        .unwrap()
}

impl Sim {
    pub fn process(&self, pod: &Object) -> Option<&Process> {
        self.processes.get(pod.meta.uid.as_ref()?)
    }

    pub fn is_running(&self, pod: &Object) -> bool {
        self.process(pod).is_some_and(|process| process.state == State::Running)
    }

    pub fn is_ready(&self, pod: &Object) -> bool {
        self.process(pod).is_some_and(|process| process.ready) && !pod.is_terminating()
    }

    pub fn pods_of<'a>(&'a self, component: &'a str) -> impl Iterator<Item = &'a std::sync::Arc<Object>> {
        self.api.of(Kind::Pod).filter(move |pod| pod.name().starts_with(component))
    }

    /// One whose program runs, or may yet.
    pub fn has_live_pod(&self, component: &str) -> bool {
        self.pods_of(component).any(|pod| pod.body["status"]["phase"] != "Succeeded")
    }

    pub fn volume_of(&self, ordinal: u32) -> Option<String> {
        let claim =
            self.api.get(Kind::Claim, &claim_name(ordinal)).filter(|claim| claim.body["status"]["phase"] == "Bound")?;
        claim.body["spec"]["volumeName"].as_str().map(str::to_owned)
    }

    pub fn kubelet(&mut self) {
        for pod in self.api.list(Kind::Pod) {
            let is_scheduled = pod.body["spec"]["nodeName"].is_string();
            let is_dead = self.is_on_dead_node(&pod);
            if pod.is_terminating() && !(is_dead && is_scheduled) {
                // From 1.27 on, it says that the containers have stopped before it removes the pod.
                if self.processes.remove(&pod.uid().0).is_some() && self.api.takes_policy {
                    self.api.edit(&pod, |live| body(live)["status"] = json!({"phase": "Succeeded"}));
                    self.etcd.version += 1;
                } else if pod.finalizers().is_empty() {
                    self.api.remove(&pod);
                }
            } else if is_scheduled {
                let before = self.process(&pod).cloned().unwrap_or_default();
                let after = match is_dead {
                    true => Process { state: State::Unreachable, ready: false, folder: None, ..before.clone() },
                    false => self.run(&pod, before.clone()),
                };
                if after != before {
                    self.api.edit(&pod, |live| body(live)["status"] = status(pod.component(), &after));
                    self.processes.insert(pod.uid().0, after);
                    self.etcd.version += 1;
                }
            }
        }
    }

    pub fn can_mount(&self, ordinal: u32) -> bool {
        self.volume_of(ordinal).is_some()
            && self.api.get(Kind::Claim, &claim_name(ordinal)).is_some_and(|claim| !claim.is_terminating())
    }

    fn has_mounts(&self, pod: &Object) -> bool {
        pod.items("/spec/volumes").iter().all(|volume| {
            let exists = |kind: Kind, name: &Value| name.as_str().is_none_or(|name| self.api.get(kind, name).is_some());
            exists(Kind::Secret, &volume["secret"]["secretName"])
                && exists(Kind::ConfigMap, &volume["configMap"]["name"])
        })
    }

    /// One step in a program's life: it starts, becomes ready, or exits.
    fn run(&mut self, pod: &Object, mut process: Process) -> Process {
        let at = ordinal(pod.name());
        process.was_ready |= process.ready && pod.name().starts_with(API_SERVER);
        match process.state {
            State::Creating if !self.has_mounts(pod) || at.is_some_and(|at| !self.can_mount(at)) => {}
            State::Creating | State::NoImage if version(pod).patch == 99 => process.state = State::NoImage,
            State::Running => match (at, &process.folder) {
                (Some(_), Some(folder)) if self.etcd.is_member(folder) => {
                    process.ready = self.has_quorum_at(folder) && self.etcd.read(folder).unwrap().1.corrupt.is_empty()
                }
                (Some(_), _) => process = Process { state: State::Crashed, ready: false, folder: None, ..process },
                (None, _) if pod.name().starts_with(API_SERVER) => process.ready = self.open_data(pod),
                (None, _) => process.ready = true,
            },
            State::Creating | State::NoImage | State::Crashed | State::Unreachable => {
                process.mounted = self.mounted(pod.component());
                process.folder = at.and_then(|at| self.start_member(at, version(pod)));
                let has_run = matches!(process.state, State::Crashed | State::Unreachable);
                // It stops counting, so that the model comes to rest.
                process.restarts = (process.restarts + i32::from(has_run)).min(3);
                process.state = if at.is_none() || process.folder.is_some() { State::Running } else { State::Crashed };
                process.started = (process.state == State::Running).then(|| self.api.now());
            }
        }
        process
    }
}

fn status(container: &str, process: &Process) -> Value {
    let state = match process.state {
        State::Creating => json!({"waiting": {"reason": "ContainerCreating"}}),
        State::NoImage => json!({"waiting": {"reason": "ErrImagePull", "message": "manifest unknown"}}),
        State::Running | State::Unreachable => json!({"running": {"startedAt": process.started}}),
        State::Crashed => json!({"terminated": {"exitCode": 1}}),
    };
    let container = json!({"name": container, "image": "", "imageID": "", "ready": process.ready, "restartCount": process.restarts, "state": state});
    json!({
        "phase": if matches!(process.state, State::Creating | State::NoImage) { "Pending" } else { "Running" },
        "conditions": [{"type": "Ready", "status": if process.ready { "True" } else { "False" }}],
        "containerStatuses": [container],
    })
}
