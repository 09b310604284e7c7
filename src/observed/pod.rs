//! Pods, and what can be wrong with one.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ContainerStatus, PodStatus};

use super::{Object, ObjectRef};
use crate::{
    format::{Ordinal, names},
    spec::Version,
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
    pub restarts: i32,
    pub pending: bool,
    pub running: bool,
    pub ready: bool,
    /// It will not run again: it has finished, or was evicted.
    pub ended: bool,
    pub succeeded: bool,
    pub terminating: bool,
    pub error: Option<PodError>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PodError {
    Image {
        image: String,
        detail: String,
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

impl From<&Object> for Pod {
    fn from(object: &Object) -> Self {
        let status: PodStatus = object.part("/status");
        let conditions = status.conditions.unwrap_or_default();
        let condition =
            |name: &str, state: &str| conditions.iter().find(|found| found.type_ == name && found.status == state);
        let containers: Vec<_> =
            status.init_container_statuses.into_iter().chain(status.container_statuses).flatten().collect();
        let unschedulable = condition("PodScheduled", "False")
            .map(|found| PodError::Unschedulable(found.message.clone().unwrap_or_default()));
        Self {
            object_ref: object.object_ref(),
            component: object.component().to_owned(),
            ordinal: Ordinal::from_name(object.name()),
            revision: object.annotation(names::REVISION).map(str::to_owned),
            template: object.label("controller-revision-hash").map(str::to_owned),
            refresh: object.annotation(names::REFRESH).map(str::to_owned),
            image: object.part("/spec/containers/0/image"),
            version: object.named_version("/spec"),
            node: object.part("/spec/nodeName"),
            created: object.meta.creation_timestamp.as_ref().map(|time| time.0),
            restarts: containers.iter().map(|container| container.restart_count).sum(),
            pending: status.phase.as_deref().is_none_or(|phase| phase == "Pending"),
            running: containers
                .iter()
                .any(|container| container.state.as_ref().is_some_and(|state| state.running.is_some())),
            ready: condition("Ready", "True").is_some() && !object.is_terminating(),
            succeeded: status.phase.as_deref() == Some("Succeeded"),
            terminating: object.is_terminating(),
            ended: matches!(status.phase.as_deref(), Some("Succeeded" | "Failed")),
            error: containers.iter().find_map(error).or(unschedulable).filter(|_| !object.is_terminating()),
        }
    }
}

fn error(container: &ContainerStatus) -> Option<PodError> {
    let state = container.state.as_ref().filter(|_| !container.ready)?;
    if let Some(waiting) = &state.waiting {
        let reason = waiting.reason.as_deref().unwrap_or_default();
        let detail = waiting.message.clone().unwrap_or_else(|| reason.to_owned());
        if reason.contains("Image") || reason == "RegistryUnavailable" {
            return Some(PodError::Image { image: container.image.clone(), detail });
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
        self.running && !self.terminating
    }

    /// Whether its program has run, for however short a time.
    pub fn has_started(&self) -> bool {
        self.running || self.restarts > 0 || matches!(self.error, Some(PodError::Crash { .. }))
    }

    /// The error as a sentence.
    pub fn message(&self) -> Option<String> {
        let pod = self.name();
        Some(match self.error.as_ref()? {
            PodError::Image { image, .. } => format!("pod {pod} cannot pull the image {image}"),
            PodError::Crash { exit_code, .. } => format!("pod {pod} crashes with exit code {exit_code}"),
            PodError::Setup(detail) => format!("pod {pod} cannot start: {detail}"),
            PodError::Unschedulable(detail) => format!("pod {pod} cannot be scheduled: {detail}"),
        })
    }
}
