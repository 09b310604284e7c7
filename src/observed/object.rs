//! Kubernetes objects: live ones, and the ones that are wanted.

use std::{fmt, sync::Arc};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::{
    format::{PlaneId, Uid, names},
    spec::{Component, OptionalKind, Version},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Kind {
    Deployment,
    ReplicaSet,
    StatefulSet,
    ControllerRevision,
    Pod,
    Service,
    PodDisruptionBudget,
    ConfigMap,
    Secret,
    #[serde(rename = "PersistentVolumeClaim")]
    Claim,
    #[serde(rename = "PersistentVolume")]
    Volume,
    Namespace,
    Lease,
    Event,
    Node,
    StorageClass,
    DaemonSet,
    Job,
    CronJob,
    ReplicationController,
    NetworkPolicy,
    Ingress,
    #[serde(rename = "TLSRoute")]
    TlsRoute,
}

impl Kind {
    /// The kinds that every plane consists of.
    pub const OF_A_PLANE: [Self; 10] = [
        Self::Deployment,
        Self::ReplicaSet,
        Self::StatefulSet,
        Self::ControllerRevision,
        Self::Pod,
        Self::Service,
        Self::PodDisruptionBudget,
        Self::ConfigMap,
        Self::Secret,
        Self::Claim,
    ];

    pub fn of_optional(kind: OptionalKind) -> &'static [Self] {
        match kind {
            OptionalKind::CronJob => &[Self::CronJob, Self::Job],
            OptionalKind::NetworkPolicy => &[Self::NetworkPolicy],
            OptionalKind::Ingress => &[Self::Ingress],
            OptionalKind::TlsRoute => &[Self::TlsRoute],
        }
    }

    pub fn optional(self) -> Option<OptionalKind> {
        OptionalKind::ALL.into_iter().find(|kind| Self::of_optional(*kind).contains(&self))
    }

    /// The API group, and the resource's name in it. Every one but TLSRoute is served as `v1` from 1.21 on.
    pub fn resource(self) -> (&'static str, &'static str) {
        match self {
            Self::Deployment => ("apps", "deployments"),
            Self::ReplicaSet => ("apps", "replicasets"),
            Self::StatefulSet => ("apps", "statefulsets"),
            Self::ControllerRevision => ("apps", "controllerrevisions"),
            Self::DaemonSet => ("apps", "daemonsets"),
            Self::Pod => ("", "pods"),
            Self::Service => ("", "services"),
            Self::PodDisruptionBudget => ("policy", "poddisruptionbudgets"),
            Self::ConfigMap => ("", "configmaps"),
            Self::Secret => ("", "secrets"),
            Self::Claim => ("", "persistentvolumeclaims"),
            Self::Volume => ("", "persistentvolumes"),
            Self::Namespace => ("", "namespaces"),
            Self::Lease => ("coordination.k8s.io", "leases"),
            Self::Event => ("", "events"),
            Self::Node => ("", "nodes"),
            Self::StorageClass => ("storage.k8s.io", "storageclasses"),
            Self::Job => ("batch", "jobs"),
            Self::NetworkPolicy => ("networking.k8s.io", "networkpolicies"),
            Self::Ingress => ("networking.k8s.io", "ingresses"),
            Self::TlsRoute => ("gateway.networking.k8s.io", "tlsroutes"),
            Self::CronJob => ("batch", "cronjobs"),
            Self::ReplicationController => ("", "replicationcontrollers"),
        }
    }

    pub fn is_namespaced(self) -> bool {
        !matches!(self, Self::Volume | Self::Namespace | Self::Node | Self::StorageClass)
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Claim => out.write_str("claim"),
            Self::Volume => out.write_str("volume"),
            Self::TlsRoute => out.write_str("TLSRoute"),
            other => write!(out, "{other:?}"),
        }
    }
}

/// One object as it was read. Writes through it never reach a later object of the same name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ObjectRef {
    pub kind: Kind,
    pub name: String,
    pub uid: Uid,
    pub version: String,
}

impl fmt::Display for ObjectRef {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} {}", self.kind, self.name)
    }
}

/// A live object. It has no `Debug`, because it may be a Secret.
#[derive(Clone, PartialEq)]
pub struct Object {
    pub kind: Kind,
    pub meta: ObjectMeta,
    /// Everything but the metadata. Several observations are alive at a time, and share it.
    pub body: Arc<Value>,
}

impl Object {
    pub fn new(kind: Kind, mut body: Value) -> serde_json::Result<Self> {
        let meta = body.as_object_mut().and_then(|fields| fields.remove("metadata")).unwrap_or_default();
        Ok(Self { kind, meta: serde_json::from_value(meta)?, body: body.into() })
    }

    pub fn name(&self) -> &str {
        self.meta.name.as_deref().unwrap_or_default()
    }

    pub fn namespace(&self) -> &str {
        self.meta.namespace.as_deref().unwrap_or_default()
    }

    pub fn uid(&self) -> Uid {
        Uid(self.meta.uid.clone().unwrap_or_default())
    }

    pub fn object_ref(&self) -> ObjectRef {
        let version = self.meta.resource_version.clone().unwrap_or_default();
        ObjectRef { kind: self.kind, name: self.name().to_owned(), uid: self.uid(), version }
    }

    pub fn is(&self, kind: Kind, name: &str) -> bool {
        self.kind == kind && self.name() == name
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.meta.labels.as_ref()?.get(key).map(String::as_str)
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.meta.annotations.as_ref()?.get(key).map(String::as_str)
    }

    pub fn plane(&self) -> Option<PlaneId> {
        self.label(names::PLANE_ID).map(|id| PlaneId(id.to_owned()))
    }

    pub fn component(&self) -> &str {
        self.label(names::COMPONENT).unwrap_or_default()
    }

    pub fn owners(&self) -> &[OwnerReference] {
        self.meta.owner_references.as_deref().unwrap_or_default()
    }

    pub fn finalizers(&self) -> &[String] {
        self.meta.finalizers.as_deref().unwrap_or_default()
    }

    pub fn is_terminating(&self) -> bool {
        self.meta.deletion_timestamp.is_some()
    }

    pub fn text(&self, pointer: &str) -> Option<&str> {
        self.body.pointer(pointer)?.as_str()
    }

    /// The API leaves out counts of zero.
    pub fn count(&self, pointer: &str) -> u32 {
        self.part(pointer)
    }

    pub fn items(&self, pointer: &str) -> &[Value] {
        self.body.pointer(pointer).and_then(Value::as_array).map_or(&[], Vec::as_slice)
    }

    pub fn part<T: DeserializeOwned + Default>(&self, pointer: &str) -> T {
        self.body.pointer(pointer).and_then(|part| T::deserialize(part).ok()).unwrap_or_default()
    }

    /// Whether a workload's controller has seen its present spec.
    pub fn is_synced(&self) -> bool {
        self.part::<i64>("/status/observedGeneration") >= self.meta.generation.unwrap_or_default()
    }

    /// What a namespace that will not go says about it.
    pub fn condition_messages(&self) -> Vec<String> {
        let raised = self.items("/status/conditions").iter().filter(|condition| condition["status"] == "True");
        raised
            .filter_map(|condition| {
                Some(format!("{}: {}", condition["type"].as_str()?, condition["message"].as_str()?))
            })
            .collect()
    }

    /// The version that the image or the arguments name, of the pod spec at `pointer`.
    pub fn named_version(&self, pointer: &str) -> Option<Version> {
        let component = Component::named(self.component())?;
        let containers = self.items(&format!("{pointer}/containers"));
        let container = containers.iter().find(|container| container["name"] == component.name)?;
        let words = container["command"].as_array().into_iter().flatten().filter_map(Value::as_str);
        let emulated = words.filter_map(|word| word.strip_prefix("--emulated-version=")).next_back();
        component.named_version(container["image"].as_str(), emulated)
    }

    /// Admission refuses pods and not their Deployment, which reports it in a condition.
    pub fn replica_failures(&self) -> Vec<String> {
        let conditions = self.items("/status/conditions").iter();
        let failed = conditions.filter(|found| found["type"] == "ReplicaFailure" && found["status"] == "True");
        failed.filter_map(|found| found["message"].as_str()).map(str::to_owned).collect()
    }

    /// The claims that a pod uses.
    pub fn mounted_claims(&self) -> impl Iterator<Item = &str> {
        self.items("/spec/volumes").iter().filter_map(|volume| volume["persistentVolumeClaim"]["claimName"].as_str())
    }

    /// When it was last written, by the host's clock.
    pub fn written(&self) -> Option<jiff::Timestamp> {
        self.meta.managed_fields.iter().flatten().filter_map(|entry| Some(entry.time.as_ref()?.0)).max()
    }

    /// When the contents of a Secret or a ConfigMap last were.
    pub fn data_written(&self) -> Option<jiff::Timestamp> {
        let entries = self.meta.managed_fields.iter().flatten();
        let has_data =
            |fields: &Value| ["f:data", "f:stringData", "f:binaryData"].iter().any(|field| fields.get(field).is_some());
        let of_data = entries.filter(|entry| entry.fields_v1.as_ref().is_some_and(|fields| has_data(&fields.0)));
        of_data.filter_map(|entry| Some(entry.time.as_ref()?.0)).max().max(self.created())
    }

    /// When `ctl` last wrote it.
    pub fn applied(&self) -> Option<jiff::Timestamp> {
        let own =
            self.meta.managed_fields.iter().flatten().filter(|entry| entry.manager.as_deref() == Some(names::MANAGER));
        own.filter_map(|entry| Some(entry.time.as_ref()?.0)).max().max(self.created())
    }

    pub fn created(&self) -> Option<jiff::Timestamp> {
        self.meta.creation_timestamp.as_ref().map(|time| time.0)
    }

    /// The condition of this type, if it holds.
    pub fn condition(&self, kind: &str) -> Option<&Value> {
        self.items("/status/conditions").iter().find(|found| found["type"] == kind && found["status"] == "True")
    }

    pub fn to_json(&self) -> Value {
        let mut whole = Value::clone(&self.body);
        whole["metadata"] = json!(self.meta);
        whole
    }
}

/// An object as `ctl` wants it, annotated with its own digest.
#[derive(Clone, PartialEq)]
pub struct Manifest {
    pub kind: Kind,
    pub name: String,
    pub body: Value,
}

impl Manifest {
    pub fn new(mut body: Value) -> serde_json::Result<Self> {
        if body["metadata"]["annotations"].get(names::REVISION).is_none() {
            body["metadata"]["annotations"][names::REVISION] = json!(digest(&body));
        }
        Ok(Self {
            kind: Kind::deserialize(&body["kind"])?,
            name: String::deserialize(&body["metadata"]["name"])?,
            body,
        })
    }

    /// It is no part of the digest, so that it restarts nothing.
    pub fn with_version(mut self, version: Version) -> Self {
        self.body["metadata"]["annotations"][names::VERSION] = json!(version);
        self
    }

    pub fn is_applied_to(&self, live: &Object) -> bool {
        self.body["metadata"]["annotations"][names::REVISION].as_str() == live.annotation(names::REVISION)
    }

    /// What a workload's pods carry once they run this manifest.
    pub fn pod_revision(&self) -> Option<&str> {
        let workload = self.body["spec"].get("jobTemplate").unwrap_or(&self.body);
        workload["spec"]["template"]["metadata"]["annotations"][names::REVISION].as_str()
    }
}

impl fmt::Display for Manifest {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} {}", self.kind, self.name)
    }
}

impl fmt::Debug for Manifest {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}

pub fn sha256(bytes: &[u8]) -> String {
    hex::encode(ring::digest::digest(&ring::digest::SHA256, bytes))
}

/// Short enough for an annotation that people read.
pub fn digest(value: &Value) -> String {
    sha256(value.to_string().as_bytes()).chars().take(16).collect()
}
