//! Everything the user chose. `Spec` is also the format of `--config` and of the specs in the record.

mod cidrs;
pub mod etcd_args;
mod extras;
mod features;
pub mod file;
mod guided;
mod karmada;
mod keyword;
pub mod layer;
mod policy;
mod profile;
mod route;
pub mod schema;
mod security;
pub mod skew;
mod snapshots;
mod support;
mod tolerance;
mod units;
pub mod validate;
mod version;
mod workers;
mod workload;

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use self::keyword::keywords;
pub use self::{
    cidrs::Cidrs,
    extras::{ArgumentValues, ExtraVolume},
    features::Feature,
    karmada::{Addon, Karmada},
    policy::{Policy, Retention},
    profile::{Component, ETCD, Grant, Milestone, Profile, ReadinessCheck, Release, SNAPSHOT, Test, Tier},
    route::Route,
    security::{Audit, Encryption, Oidc},
    snapshots::{Keep, Repository, RepositoryUrl, Schedule, Snapshots},
    tolerance::FailureTolerance,
    units::{HumanDuration, Port, Size, quantity},
    version::{Minor, Version},
    workers::Workers,
    workload::{Components, Mount, Settings},
};

const EMULATED_VERSION: &str = "emulated-version";

keywords!(StorageMode, "a storage mode": Pvc = "PVC", EmptyDir = "emptyDir";
    "hostPath" => "hostPath is not offered, because an etcd pod that moves to another node would start empty; use PVC with a local storage class");
keywords!(PullPolicy, "a pull policy": IfNotPresent = "IfNotPresent", Always = "Always", Never = "Never");
keywords!(ServiceType, "a Service type": ClusterIp = "ClusterIP", NodePort = "NodePort", LoadBalancer = "LoadBalancer");

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Spec {
    #[serde(default, skip_serializing_if = "Metadata::is_unset")]
    pub metadata: Metadata,
    /// Which plane to run. Fixed at install.
    pub profile: Profile,
    /// While true, nothing destroys the plane's data.
    pub protect: bool,
    pub kubernetes_version: Version,
    /// Requires etcd's members and the API servers to be spread so that the plane outlives one node, or one zone.
    #[serde(default, skip_serializing_if = "FailureTolerance::is_none")]
    pub failure_tolerance: FailureTolerance,
    /// The range of Service addresses inside the plane, or one for each IP family. Fixed at install.
    pub service_cidr: Cidrs,
    /// The issuer of service account tokens. Fixed at install.
    pub token_issuer: String,
    /// For the karmada profile.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub karmada: Option<Karmada>,
    pub etcd: Etcd,
    pub images: Images,
    pub service: Service,
    pub certificates: Certificates,
    pub security: Security,
    #[serde(default, skip_serializing_if = "Snapshots::is_unset")]
    pub snapshots: Snapshots,
    /// Encryption at rest, for what is there already too.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub encryption: Option<Encryption>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub oidc: Option<Oidc>,
    /// An audit log on the API server's stdout.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub audit: Option<Audit>,
    /// Lets only the plane's own pods reach etcd and the controllers.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub network_policy: bool,
    /// Lets machines join with kubeadm: a scheduler, kube-proxy and CoreDNS.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workers: Option<Workers>,
    /// A name under which a Gateway or an Ingress passes TLS through to the plane.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub route: Option<Route>,
    pub components: Components,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Etcd {
    pub version: Version,
    pub pvc_delete_policy: Policy,
    pub storage_mode: StorageMode,
    pub pvc_size: Size,
    /// Unset means the host's default class. Changing it gives each member a new volume.
    pub storage_class: Option<String>,
    /// The size at which etcd stops taking writes.
    pub quota: Size,
    /// Where in etcd the plane keeps its keys. Fixed at install.
    pub key_prefix: String,
    /// An etcd that someone else runs, in place of the plane's own.
    pub external: Option<ExternalEtcd>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct ExternalEtcd {
    pub servers: Vec<String>,
    /// These three files are read when given, and kept with the plane's keys. Their paths are not recorded.
    pub ca_file: Option<String>,
    pub cert_file: Option<String>,
    pub key_file: Option<String>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Images {
    /// Every image becomes REGISTRY/NAME, unless it is named in full.
    pub registry: Option<String>,
    /// Another registry for the images of etcd and Kubernetes.
    pub kube_registry: Option<String>,
    pub pull_policy: PullPolicy,
    pub pull_secrets: Vec<String>,
    /// An image with a shell, for work on etcd's volumes.
    pub helper: Option<String>,
    /// An image with restic, a shell and jq, for snapshots.
    pub restic: Option<String>,
    /// For workers. Unset means the plane's version.
    pub kube_proxy: Option<String>,
    /// For workers. Unset means the one that kubeadm has for the plane's version.
    pub core_dns: Option<String>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Service {
    #[serde(rename = "type")]
    pub kind: ServiceType,
    /// The node port for NodePort, otherwise the Service's own port.
    pub port: Port,
    /// The name or address at which clients outside the host reach the plane.
    pub advertise_address: Option<String>,
    pub annotations: BTreeMap<String, String>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Certificates {
    pub external_dns: Vec<String>,
    #[schemars(with = "Vec<String>")]
    pub external_ips: Vec<IpAddr>,
    pub validity: HumanDuration,
    /// An authority of your own for a new plane. The two files are kept with its keys, and their paths are not recorded.
    pub ca_cert_file: Option<String>,
    pub ca_key_file: Option<String>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Security {
    /// Unset means 65532, or on OpenShift the namespace's own range.
    pub run_as_user: Option<u32>,
    pub fs_group: Option<u32>,
    /// An SELinux level, such as s0:c26,c5, that the pods share. Unset leaves it to the host.
    pub se_linux_level: Option<String>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Metadata {
    /// Where the plane runs. It is not recorded.
    pub namespace: Option<String>,
    /// For -l to select the plane by.
    pub labels: BTreeMap<String, String>,
}

impl Metadata {
    fn is_unset(&self) -> bool {
        self.labels.is_empty()
    }
}

/// Where a plane's data lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Storage {
    Claims,
    EmptyDir,
    External,
}

/// What only some planes have on the host, and is looked for only there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum OptionalKind {
    CronJob,
    NetworkPolicy,
    Ingress,
    TlsRoute,
}

impl OptionalKind {
    pub const ALL: [Self; 4] = [Self::CronJob, Self::NetworkPolicy, Self::Ingress, Self::TlsRoute];
}

impl Spec {
    pub fn defaults(profile: Profile) -> Self {
        let (kind, port) = match profile.default_node_port() {
            Some(number) => (ServiceType::NodePort, Port::Number(number)),
            None => (ServiceType::ClusterIp, Port::Auto),
        };
        Self {
            metadata: Metadata::default(),
            profile,
            karmada: profile.runs(Release::Karmada).then(Karmada::default),
            protect: false,
            kubernetes_version: Version::new(1, 34, 3),
            failure_tolerance: FailureTolerance::None,
            service_cidr: Cidrs::SERVICES_IPV4,
            token_issuer: "https://kubernetes.default.svc.cluster.local".into(),
            etcd: Etcd {
                version: Version::new(3, 5, 33),
                pvc_delete_policy: Policy::RETAIN,
                storage_mode: StorageMode::Pvc,
                pvc_size: Size::gibibytes(5),
                storage_class: None,
                quota: Size::gibibytes(2),
                key_prefix: "/registry".into(),
                external: None,
            },
            images: Images {
                registry: None,
                kube_registry: None,
                pull_policy: PullPolicy::IfNotPresent,
                pull_secrets: Vec::new(),
                helper: None,
                restic: None,
                kube_proxy: None,
                core_dns: None,
            },
            service: Service { kind, port, advertise_address: None, annotations: BTreeMap::new() },
            certificates: Certificates {
                external_dns: Vec::new(),
                external_ips: Vec::new(),
                validity: HumanDuration::days(365),
                ca_cert_file: None,
                ca_key_file: None,
            },
            security: Security::default(),
            snapshots: Snapshots::default(),
            encryption: None,
            oidc: None,
            audit: None,
            network_policy: false,
            workers: None,
            route: None,
            components: Components::defaults(profile),
        }
    }

    /// The oldest stored format whose release can run it.
    pub fn oldest_format(&self) -> u64 {
        let is_newer = !self.failure_tolerance.is_none()
            || self.security.se_linux_level.is_some()
            || !self.snapshots.is_unset()
            || self.images.restic.is_some()
            || self.encryption.is_some()
            || self.oidc.is_some()
            || self.audit.is_some()
            || self.network_policy
            || !self.metadata.is_unset()
            || self.components.0.values().any(Settings::has_newer_extras)
            || self.route.is_some()
            || self.images.kube_proxy.is_some()
            || self.images.core_dns.is_some()
            || !self.features().is_empty()
            || self.estimators().next().is_some()
            || !self.components.0.keys().all(|key| self.profile.components().any(|component| component.key == key))
            || self.version(Release::Karmada).line >= Minor::KARMADA_NEW_PURGE_MODES
            || self.unknown_releases().next().is_some();
        if is_newer { 2 } else { self.service_cidr.oldest_format() }
    }

    pub fn optional_kinds(&self) -> BTreeSet<OptionalKind> {
        let has = |kind: &OptionalKind| match kind {
            OptionalKind::CronJob => self.snapshots.schedule.is_some(),
            OptionalKind::NetworkPolicy => self.network_policy,
            OptionalKind::Ingress => self.route.as_ref().is_some_and(|route| route.ingress_class.is_some()),
            OptionalKind::TlsRoute => self.route.as_ref().is_some_and(|route| route.gateway.is_some()),
        };
        OptionalKind::ALL.into_iter().filter(has).collect()
    }

    pub fn storage(&self) -> Storage {
        match (&self.etcd.external, self.etcd.storage_mode) {
            (Some(_), _) => Storage::External,
            (None, StorageMode::Pvc) => Storage::Claims,
            (None, StorageMode::EmptyDir) => Storage::EmptyDir,
        }
    }

    /// How many etcd members the plane runs itself.
    pub fn members(&self) -> u32 {
        if self.storage() == Storage::External { 0 } else { self.components.of(&ETCD).replicas }
    }

    /// The policy on the StatefulSet. Protection must hold against `kubectl delete` too.
    pub fn enforced_policy(&self) -> Policy {
        if self.protect { Policy::RETAIN } else { self.etcd.pvc_delete_policy }
    }

    pub fn version(&self, release: Release) -> Version {
        match release {
            Release::Etcd => self.etcd.version,
            Release::Kubernetes => self.kubernetes_version,
            Release::Karmada => self.karmada.clone().unwrap_or_default().version,
        }
    }

    pub fn set_version(&mut self, release: Release, version: Version) {
        match release {
            Release::Etcd => self.etcd.version = version.supported_etcd(),
            Release::Kubernetes => self.kubernetes_version = version,
            Release::Karmada => self.karmada.iter_mut().for_each(|karmada| karmada.version = version),
        }
    }

    /// The version that a component runs, however it was named.
    pub fn version_of(&self, component: &Component) -> Version {
        let settings = self.components.of(component);
        let derived = format!(":{}", self.version(component.release));
        let emulated = settings.extra_args.get(EMULATED_VERSION).and_then(|values| values.0.last()).map(String::as_str);
        let named = component.named_version(Some(settings.image.as_ref().unwrap_or(&derived)), emulated);
        named.unwrap_or(self.version(component.release))
    }

    /// The version that the data is written in: that of the release's first component.
    pub fn running_version(&self, release: Release) -> Version {
        let first = self.profile.components().find(|component| component.release == release);
        first.map_or(self.version(release), |component| self.version_of(component))
    }

    /// The components that have settings, whether they run or not.
    fn configured(&self) -> impl Iterator<Item = &'static Component> {
        let is_built_in = |component: &Component| self.profile.components().any(|each| each == component);
        let all = self.profile.possible_components();
        all.filter(move |component| is_built_in(component) || self.components.0.contains_key(component.key))
    }

    /// Goes back to the versions that wrote some data, and to the images that they came in.
    pub fn take_versions(&mut self, of: &Self, last_run: skew::LastRunVersions) {
        for component in Vec::from_iter(self.configured()) {
            self.set_version(component.release, of.version(component.release));
            let (own, other) = (self.components.edit(component), of.components.of(component));
            own.image.clone_from(&other.image);
            own.extra_args.remove(EMULATED_VERSION);
            own.extra_args.extend(other.extra_args.clone().into_iter().filter(|(name, _)| name == EMULATED_VERSION));
        }
        self.follow(last_run, |last_run, own| last_run != own);
    }

    /// Moves on to each minor that has had the data already, as after an upgrade that was cut off.
    pub fn catch_up(&mut self, last_run: skew::LastRunVersions) {
        self.follow(last_run, |last_run, own| last_run.line > own.line);
    }

    fn follow(&mut self, last_run: skew::LastRunVersions, is_due: fn(Version, Version) -> bool) {
        for release in Release::ALL {
            let Some(version) =
                last_run.of(release).filter(|last_run| is_due(*last_run, self.running_version(release)))
            else {
                continue;
            };
            self.set_version(release, version);
            for component in Vec::from_iter(self.configured().filter(|component| component.release == release)) {
                if self.version_of(component).line != version.line {
                    let settings = self.components.edit(component);
                    settings.image = None;
                    settings.extra_args.remove(EMULATED_VERSION);
                }
            }
        }
    }

    /// The user's own Secrets and ConfigMaps that pods mount. No backup holds them.
    pub fn mounts(&self) -> impl Iterator<Item = Mount> {
        self.workloads().flat_map(|component| self.all_mounts_of(component))
    }

    pub fn all_mounts_of(&self, component: &Component) -> impl Iterator<Item = Mount> {
        self.mounts_of(component).into_iter().chain(self.components.of(component).extra_volume_mounts())
    }

    /// A warning that names them.
    pub fn missing_from_backups(&self) -> Option<String> {
        let secrets = self.mounts().filter_map(|mount| Some(format!("Secret {}", mount.secret.as_ref()?)));
        let config_maps = self.mounts().filter_map(|mount| Some(format!("ConfigMap {}", mount.config_map.as_ref()?)));
        let names = Vec::from_iter(std::collections::BTreeSet::from_iter(secrets.chain(config_maps))).join(", ");
        (!names.is_empty()).then(|| {
            format!("the backup does not hold what the plane mounts, and its data may be unreadable without that as it was then: {names}")
        })
    }

    /// The port of the API server's Service.
    pub fn service_port(&self) -> u16 {
        let chosen = self.service.port.number().filter(|_| self.service.kind != ServiceType::NodePort);
        chosen.unwrap_or(self.profile.api_server().port)
    }

    /// Where pods on the host reach the plane.
    pub fn inside_url(&self, namespace: &str) -> String {
        format!("https://{}.{namespace}.svc:{}", self.profile.api_server().name, self.service_port())
    }
}
