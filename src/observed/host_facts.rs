//! What was found out about the host before a change.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    path::PathBuf,
};

use serde_json::Value;

use super::{Kind, ObjectRef, Worker};
use crate::{
    format::{Backup, Destination, Grant, Token},
    observed::Node,
    spec::{Minor, Route, Version},
};

#[derive(Clone, Debug, Default)]
pub struct HostFacts {
    pub version: Option<Minor>,
    /// Whether the host takes `persistentVolumeClaimRetentionPolicy`.
    pub native_retention: bool,
    /// The pods' user and `fsGroup`. `None` leaves them to OpenShift.
    pub ids: Option<(u32, u32)>,
    pub node_address: Option<String>,
    /// Of Service `kubernetes`, which tells the host's IP family and lies in its Service range.
    pub service_address: Option<IpAddr>,
    /// Both are `None` if the user may not list them.
    pub nodes: Option<Vec<Node>>,
    pub classes: Option<Vec<StorageClass>>,
    /// Why the host would not give the plane its node port.
    pub port_refusal: Option<String>,
    pub denied: BTreeSet<Permission>,
    /// Objects that have a name the plane needs, and are not the plane's.
    pub foreign: Vec<ObjectRef>,
    /// What the settings name, and the namespace lacks.
    pub missing: Vec<(Kind, String)>,
    /// When the contents of those that it has were last written.
    pub written: BTreeMap<(Kind, String), jiff::Timestamp>,
    /// Who has been granted access, if the plane was asked and answered.
    pub grants: Option<Vec<Grant>>,
    /// The bootstrap tokens and the workers, on the same terms.
    pub tokens: Option<Vec<Token>>,
    pub workers: Option<Vec<Worker>>,
    /// Karmada's objects with a `purgeMode` that 1.19 refuses, on the same terms.
    pub old_purge_modes: Option<Vec<String>>,
    /// The newest version of TLSRoute that the host serves.
    pub tls_route_version: Option<&'static str>,
    /// The route's Gateway or IngressClass. The outer `None` is one that the user may not read.
    pub route_parent: Option<Option<Value>>,
    /// What a grant names, and the plane lacks.
    pub missing_inside: Vec<String>,
    /// The checks that could not be made, each with the reason.
    pub skipped: Vec<String>,
    /// Karmada's archive, if it was asked for.
    pub crds: Option<Vec<u8>>,
    /// Other people's objects in the namespace, of the kinds that were asked for.
    pub foreign_objects: Vec<String>,
    /// The Deployments of Karmada's add-ons.
    pub add_ons: Vec<String>,
    /// Karmada's member clusters, if etcd was asked and answered.
    pub joined: Option<Vec<String>>,
    /// The claims that any pod of the namespace uses.
    pub mounted_claims: BTreeSet<String>,
    /// The backups from before upgrades that are on the user's machine.
    pub local_backups: Vec<PathBuf>,
    pub backup_file: BackupFile,
}

/// What is at the path that `deinit --backup` names.
#[derive(Clone, Debug, Default)]
pub enum BackupFile {
    #[default]
    Absent,
    /// It was not read, or is no backup.
    Other,
    Backup(Box<Backup>),
}

#[derive(Clone, Debug)]
pub struct StorageClass {
    pub name: String,
    pub default: bool,
    pub grows: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Permission {
    pub kind: Kind,
    pub subresource: Option<&'static str>,
    pub verb: &'static str,
}

impl Permission {
    pub fn on(kind: Kind, subresource: Option<&'static str>, verbs: &[&'static str]) -> Vec<Self> {
        verbs.iter().map(|verb| Self { kind, subresource, verb }).collect()
    }

    /// `rule` is one that the host lists for the user in a namespace.
    pub fn is_granted_by(&self, rule: &Value) -> bool {
        let names = |list: &str, word: &str| {
            rule[list].as_array().into_iter().flatten().any(|entry| entry == word || entry == "*")
        };
        self.kind.is_namespaced()
            && rule["resourceNames"].is_null()
            && names("verbs", self.verb)
            && names("apiGroups", self.kind.resource().0)
            && names("resources", &self.resource())
    }

    /// As RBAC writes it.
    pub fn resource(&self) -> String {
        let resource = self.kind.resource().1;
        self.subresource.map_or_else(|| resource.to_owned(), |part| format!("{resource}/{part}"))
    }
}

/// What to find out.
#[derive(Clone, Debug, Default)]
pub struct HostQuery {
    pub permissions: Vec<Permission>,
    /// Names that the plane needs and does not have yet.
    pub unused: Vec<(Kind, String)>,
    pub required: Vec<(Kind, String)>,
    pub node_port: Option<u16>,
    pub node_address: bool,
    pub service_address: bool,
    pub nodes: bool,
    pub classes: bool,
    /// Whether the host takes the retention policy, and which user the pods run as.
    pub context: bool,
    pub crds: Option<Version>,
    pub foreign_objects: &'static [Kind],
    /// Its add-ons and member clusters.
    pub karmada: bool,
    pub mounted_claims: bool,
    pub grants: bool,
    pub tokens: bool,
    pub workers: bool,
    pub old_purge_modes: bool,
    pub tls_route_version: bool,
    pub route: Option<Route>,
    pub new_grant: Option<Grant>,
    pub local_backups: bool,
    pub backup_file: Option<Destination>,
    /// Whether that file is to be read and verified.
    pub reads_backup_file: bool,
}
