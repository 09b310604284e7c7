//! Names, labels and identities. Users and later releases depend on all of them.

use std::fmt;

use serde::{Deserialize, Serialize};

pub const MANAGER: &str = "ctl";
pub const MANAGED_BY: &str = "app.kubernetes.io/managed-by";
pub const COMPONENT: &str = "app.kubernetes.io/component";
pub const PLANE_ID: &str = "ctl.internal/plane-id";

/// On an object: the digest of what was applied. On a pod: of what it runs with.
pub const REVISION: &str = "ctl.internal/revision";
/// On a workload: the version that it runs, whatever the host makes of its image's name.
pub const VERSION: &str = "ctl.internal/version";
pub const VOLUME_METADATA: &str = "ctl.internal/stamp";
pub const UNUSED_SINCE: &str = "ctl.internal/unused-since";
/// Changing an annotation makes the kubelet refresh a pod's Secrets at once.
pub const REFRESH: &str = "ctl.internal/refresh";

/// On a pod: when a file that it mounts had last changed, if it was started for that.
pub const RESTART: &str = "ctl.internal/restart";
/// On a claim that was set aside: the member that it belonged to.
pub const DETACHED: &str = "ctl.internal/detached";

/// On a helper pod: its own containers, as opposed to those that a webhook adds.
pub const CONTAINERS: &str = "ctl.internal/containers";

/// On a pod that takes a snapshot: what goes into its `plane.json`.
pub const BACKUP_CONTENTS: &str = "ctl.internal/backup-contents";
/// On Service `etcd-client`: the last snapshot that no pod tells of.
pub const LAST_SNAPSHOT: &str = "ctl.internal/last-snapshot";

/// On an object inside the plane: the fields that others have set stay as they are.
pub const KEEPS_EDITS: &str = "ctl.internal/keeps-edits";
/// On a worker's Node: the ID of an authority that its owner has moved it to by hand.
pub const AUTHORITY: &str = "ctl.internal/authority";

pub const RECORD: &str = "ctl-record";
pub const KEYS: &str = "ctl-keys";
pub const KARMADACTL_KEYS: &str = "karmada-cert";
/// Marks, in memory only, an object whose labels are not on the host yet.
pub const UNLABELLED: &str = "ctl.internal/unlabelled";
pub const LOCK: &str = "ctl-lock";
/// The component label of short-lived pods.
pub const HELPER: &str = "helper";
pub const ETCD_SET: &str = "etcd";
pub const ETCD_CLIENT: &str = "etcd-client";
pub const ETCD_CONFIG: &str = "etcd-config";
/// The group that the plane's RBAC makes administrators.
pub const ADMINS: &str = "ctl:admins";
pub const ADMIN: &str = "ctl:admin";

/// The record and the keys are kept for as long as any of the data is.
pub fn goes_with_the_data(name: &str) -> bool {
    name == RECORD || name.starts_with(KEYS) || name == KARMADACTL_KEYS
}

pub fn certificates_secret(component: &str) -> String {
    format!("{component}-certs")
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PlaneId(pub String);

impl PlaneId {
    /// Every install of karmadactl has this one.
    pub fn karmadactl() -> Self {
        Self("karmadactl".into())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Uid(pub String);

/// A member's place in the StatefulSet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Ordinal(pub u32);

impl Ordinal {
    pub const MOST: u32 = 7;

    pub fn first(count: u32) -> impl Iterator<Item = Self> {
        (0..count).map(Self)
    }

    /// The name of the member, its pod and its Service.
    pub fn name(self) -> String {
        format!("etcd-{}", self.0)
    }

    pub fn claim(self) -> String {
        format!("etcd-data-etcd-{}", self.0)
    }

    pub fn from_name(name: &str) -> Option<Self> {
        name.strip_prefix("etcd-")?.parse().ok().map(Self)
    }

    pub fn from_claim(name: &str) -> Option<Self> {
        Self::from_name(name.strip_prefix("etcd-data-")?)
    }

    /// Each member has a Service of its own, so its name resolves before its pod exists and its
    /// address outlives the pod. No start or restart then waits for a DNS cache.
    pub fn host(self, namespace: &str) -> String {
        format!("{}.{namespace}.svc", self.name())
    }

    pub fn peer_url(self, namespace: &str) -> String {
        format!("https://{}:2380", self.host(namespace))
    }

    pub fn client_url(self, namespace: &str) -> String {
        format!("https://{}:2379", self.host(namespace))
    }

    pub fn from_peer_url(url: &str) -> Option<Self> {
        Self::from_name(url.split_once("://")?.1.split('.').next()?)
    }
}

/// Where a command works, and how to say so on a command line.
#[derive(Clone, Debug, Default)]
pub struct Scope {
    /// `ctl`, or `kubectl ctl`.
    pub program: &'static str,
    pub namespace: String,
    /// `--kubeconfig` and `--context` as given: a suggested command must not reach another cluster.
    pub host_flags: String,
}

impl Scope {
    pub fn command(&self, words: &str) -> String {
        let namespace: &str = &self.namespace;
        let reach = if namespace.is_empty() { "-A".into() } else { format!("-n {namespace}") };
        format!("{} {words} {reach}{}", self.program, self.host_flags)
    }

    /// Another namespace of the same host, or with an empty name all of them.
    pub fn within(&self, namespace: &str) -> Self {
        Self { namespace: namespace.to_owned(), ..self.clone() }
    }

    /// The hint where there is no better one.
    pub fn see_status(&self) -> String {
        format!("see: {}", self.command("status"))
    }

    pub fn purge_command(&self) -> String {
        self.command("deinit --etcd-pvc-delete-policy=Delete")
    }
}

impl fmt::Display for PlaneId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(out)
    }
}

impl fmt::Display for Ordinal {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.name())
    }
}
