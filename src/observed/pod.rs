//! Pods, and what can be wrong with one.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{ContainerStatus, PodStatus};

use super::{Object, ObjectRef};
use crate::{
    format::{LastSnapshot, Ordinal, names},
    spec::{SNAPSHOT, Version},
};

#[derive(Clone, Debug, PartialEq)]
pub struct Pod {
    pub object_ref: ObjectRef,
    pub component: String,
    /// Set for etcd's pods.
    pub ordinal: Option<Ordinal>,
    pub revision: Option<String>,
    /// The StatefulSet's own name for the template that the pod was made from.
    pub template: Option<String>,
    pub refresh: Option<String>,
    pub image: String,
    /// The version that its image or its arguments name.
    pub version: Option<Version>,
    pub node: Option<String>,
    pub created: Option<Timestamp>,
    /// When its own container last started.
    pub started: Option<Timestamp>,
    pub se_linux_level: Option<String>,
    /// Its node is not ready or is gone, so nobody knows whether it runs, and deleting it never ends.
    pub unreachable: bool,
    pub restarts: i32,
    pub pending: bool,
    pub running: bool,
    pub ready: bool,
    /// It will not run again: it has finished, or was evicted.
    pub ended: bool,
    pub evicted: bool,
    /// Its own last container has ended well, whatever those of a webhook do.
    pub succeeded: bool,
    pub terminating: bool,
    pub error: Option<PodError>,
    /// What the last of its own containers to end has left: a result, or the end of its log.
    pub termination_message: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PodError {
    Image {
        image: String,
        detail: String,
        pull: Pull,
    },
    Crash {
        container: String,
        restarts: i32,
        exit_code: i32,
    },
    /// The kubelet cannot make the container.
    Setup(String),
    Unschedulable(String),
}

/// Whether another attempt to pull an image can help.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pull {
    Hopeless,
    Throttled,
    Failed,
}

/// The names of the containers that `ctl` or karmadactl gave a pod, in the order in which they run.
pub fn own_containers(pod: &Object) -> Vec<&str> {
    let all = Vec::from_iter(pod.items("/spec/containers").iter().filter_map(|container| container["name"].as_str()));
    match pod.annotation(names::CONTAINERS) {
        Some(listed) => listed.split(',').collect(),
        None if all.contains(&pod.component()) => vec![pod.component()],
        None => all,
    }
}

impl From<&Object> for Pod {
    fn from(object: &Object) -> Self {
        let status: PodStatus = object.part("/status");
        let conditions = status.conditions.unwrap_or_default();
        let condition =
            |name: &str, state: &str| conditions.iter().find(|found| found.type_ == name && found.status == state);
        let names = own_containers(object);
        let (own, added): (Vec<_>, Vec<_>) =
            (status.init_container_statuses.into_iter().chain(status.container_statuses))
                .flatten()
                .partition(|container| names.contains(&container.name.as_str()));
        let main = object
            .items("/spec/containers")
            .iter()
            .find(|container| container["name"].as_str() == names.last().copied());
        let running = own.iter().find_map(|container| container.state.as_ref()?.running.as_ref());
        let last = own.iter().find(|container| names.last() == Some(&container.name.as_str()));
        let (is_helper, ended) = (
            [names::HELPER, SNAPSHOT.name].contains(&object.component()),
            matches!(status.phase.as_deref(), Some("Succeeded" | "Failed")),
        );
        // An added container can keep a server from becoming ready. A helper does not need it.
        let failing = own.iter().chain(added.iter().filter(|_| !is_helper)).find_map(error);
        let unschedulable = condition("PodScheduled", "False")
            .map(|found| PodError::Unschedulable(found.message.clone().unwrap_or_default()));
        Self {
            object_ref: object.object_ref(),
            component: object.component().to_owned(),
            ordinal: Ordinal::from_name(object.name()),
            revision: object.annotation(names::REVISION).map(str::to_owned),
            template: object.label("controller-revision-hash").map(str::to_owned),
            refresh: object.annotation(names::REFRESH).map(str::to_owned),
            image: main.and_then(|container| container["image"].as_str()).unwrap_or_default().to_owned(),
            version: object.named_version("/spec"),
            node: object.part("/spec/nodeName"),
            created: object.created(),
            started: running.and_then(|running| Some(running.started_at.as_ref()?.0)),
            se_linux_level: object.part("/spec/securityContext/seLinuxOptions/level"),
            // For a user who may not read nodes: only the node controller changes the one condition without the other.
            unreachable: condition("Ready", "False").and(condition("ContainersReady", "True")).is_some()
                && object.items("/spec/readinessGates").is_empty()
                && !(is_helper && ended),
            restarts: own.iter().map(|container| container.restart_count).sum(),
            pending: status.phase.as_deref().is_none_or(|phase| phase == "Pending"),
            running: running.is_some(),
            ready: condition("Ready", "True").is_some() && !object.is_terminating(),
            succeeded: last
                .and_then(|last| last.state.as_ref()?.terminated.as_ref())
                .is_some_and(|end| end.exit_code == 0),
            terminating: object.is_terminating(),
            termination_message: own
                .iter()
                .rev()
                .find_map(|container| container.state.as_ref()?.terminated.as_ref()?.message.clone()),
            ended,
            evicted: condition("DisruptionTarget", "True").is_some() || status.reason.as_deref() == Some("Evicted"),
            // A server's pod ends only when the host takes it away.
            error: failing.or(unschedulable).filter(|_| !object.is_terminating() && (is_helper || !ended)),
        }
    }
}

/// The kubelet has one reason for every failed pull, and only the registry's words tell them apart.
fn pull(reason: &str, detail: &str) -> Pull {
    let says = |signs: &[&str]| signs.iter().any(|sign| detail.to_lowercase().contains(sign));
    match reason {
        "InvalidImageName" | "ErrImageNeverPull" => Pull::Hopeless,
        _ if says(&["toomanyrequests", "too many requests", "qps exceeded", "rate limit"]) => Pull::Throttled,
        _ if says(&["code = notfound", ": not found", "manifest unknown"]) => Pull::Hopeless,
        _ => Pull::Failed,
    }
}

impl PodError {
    /// How long it has to last before it counts as a failure. The kubelet tries again after 10, 20 and 40 seconds.
    pub fn grace(&self) -> Option<Duration> {
        match self {
            Self::Image { pull: Pull::Hopeless, .. } | Self::Crash { restarts: 1.., .. } => Some(Duration::ZERO),
            Self::Image { pull: Pull::Throttled, .. } => Some(Duration::MAX),
            Self::Image { pull: Pull::Failed, .. } | Self::Setup(_) => Some(Duration::from_secs(45)),
            Self::Crash { .. } | Self::Unschedulable(_) => None,
        }
    }
}

fn error(container: &ContainerStatus) -> Option<PodError> {
    let state = container.state.as_ref().filter(|_| !container.ready)?;
    if let Some(waiting) = &state.waiting {
        let reason = waiting.reason.as_deref().unwrap_or_default();
        let detail = waiting.message.clone().unwrap_or_else(|| reason.to_owned());
        if reason.contains("Image") || reason == "RegistryUnavailable" {
            return Some(PodError::Image { image: container.image.clone(), pull: pull(reason, &detail), detail });
        }
        if reason.starts_with("CreateContainer") {
            return Some(PodError::Setup(detail));
        }
    }
    let earlier =
        container.last_state.as_ref().and_then(|last| last.terminated.as_ref()).filter(|_| state.running.is_none());
    let ended =
        state.terminated.as_ref().or(earlier).filter(|ended| ended.exit_code != 0 || container.restart_count > 0)?;
    Some(PodError::Crash {
        container: container.name.clone(),
        restarts: container.restart_count,
        exit_code: ended.exit_code,
    })
}

impl Pod {
    pub fn name(&self) -> &str {
        &self.object_ref.name
    }

    /// A container runs, and nobody has asked it to stop.
    pub fn is_up(&self) -> bool {
        self.running && !self.terminating && !self.unreachable
    }

    /// Between two crashes it runs for a moment. Restarts of long ago say nothing.
    pub fn is_crashing(&self, now: Timestamp) -> bool {
        let is_fresh = self.has_restarted_within(SignedDuration::from_secs(10), now);
        !self.unreachable && !self.ready && (matches!(self.error, Some(PodError::Crash { .. })) || is_fresh)
    }

    pub fn has_restarted_within(&self, period: SignedDuration, now: Timestamp) -> bool {
        self.restarts > 0 && self.started.is_some_and(|started| now.duration_since(started) < period)
    }

    /// The snapshot that it has saved.
    pub fn snapshot(&self) -> Option<LastSnapshot> {
        serde_json::from_str(self.termination_message.as_ref().filter(|_| self.succeeded)?).ok()
    }

    /// Whether its kubelet has said that none of its containers will run again. The object lasts a moment longer.
    pub fn has_stopped(&self) -> bool {
        self.ended && self.terminating && !self.running && !self.unreachable
    }

    /// Its node, if that is down.
    pub fn down_node(&self) -> Option<&str> {
        self.node.as_deref().filter(|_| self.unreachable)
    }

    /// Whether its program has run, for however short a time.
    pub fn has_started(&self) -> bool {
        self.running || self.restarts > 0 || matches!(self.error, Some(PodError::Crash { .. }))
    }

    /// The error as a sentence.
    pub fn message(&self) -> Option<String> {
        let pod = self.name();
        if let Some(node) = self.down_node() {
            return Some(format!("pod {pod} is on node {node}, which is not ready"));
        }
        Some(match self.error.as_ref()? {
            PodError::Image { image, .. } => format!("pod {pod} cannot pull the image {image}"),
            PodError::Crash { exit_code, .. } => format!("pod {pod} crashes with exit code {exit_code}"),
            PodError::Setup(detail) => format!("pod {pod} cannot start: {detail}"),
            PodError::Unschedulable(detail) => format!("pod {pod} cannot be scheduled: {detail}"),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_pull_that_cannot_succeed_is_given_up_at_once() {
        for (reason, detail, wanted) in [
            ("InvalidImageName", "couldn't parse image reference", Pull::Hopeless),
            (
                "ErrImagePull",
                "rpc error: code = NotFound desc = registry.k8s.io/etcd:v3.5.99: not found",
                Pull::Hopeless,
            ),
            ("ErrImagePull", "pull QPS exceeded", Pull::Throttled),
            ("ErrImagePull", "429 Too Many Requests - Server message: toomanyrequests", Pull::Throttled),
            ("ErrImagePull", "dial tcp: i/o timeout", Pull::Failed),
            ("ImagePullBackOff", "Back-off pulling image", Pull::Failed),
        ] {
            assert_eq!(pull(reason, detail), wanted, "{detail}");
        }
    }
}
