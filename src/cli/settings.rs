//! The flags for the settings of `init`, `upgrade`, `render` and `images`.

use std::{collections::BTreeMap, net::IpAddr, path::PathBuf};

use clap::Args;
use serde_json::{Value, json};

use super::karmadactl;
use crate::spec::{
    Addon, Cidrs, FailureTolerance, HumanDuration, Keep, Policy, Port, Profile, PullPolicy, Schedule, ServiceType,
    Size, StorageMode, Version, layer::Layer,
};

const DATA: &str = "Data";
const PLANE: &str = "Plane";
const EXTERNAL: &str = "External etcd";
const KARMADA: &str = "Karmada";
const IMAGES: &str = "Images";
const SNAPSHOTS: &str = "Snapshots";
const SECURITY: &str = "Security";
const ACCESS: &str = "Access";
const WORKERS: &str = "Workers";

#[derive(Args)]
pub struct Settings {
    /// Delete or Retain [default: Retain]
    ///
    /// What becomes of etcd's claims when the plane is removed or etcd shrinks. To set each, write
    /// whenDeleted=Delete,whenScaled=Retain. On a host that drops the StatefulSet's field, ctl deletes
    /// the claims itself.
    #[arg(long, alias = "etcd-sts-pvc-delete-policy", value_name = "POLICY", help_heading = DATA)]
    etcd_pvc_delete_policy: Option<Policy>,
    /// Let nothing destroy the data
    #[arg(long, help_heading = DATA)]
    protect: bool,
    /// Lift the protection
    #[arg(long, conflicts_with = "protect", help_heading = DATA, hide_short_help = true)]
    no_protect: bool,
    /// 1, 3, 5 or 7 [default: 1]
    #[arg(long, value_name = "N", help_heading = DATA)]
    etcd_replicas: Option<u32>,
    /// Of each volume [default: 5Gi]
    #[arg(long, value_name = "SIZE", help_heading = DATA)]
    etcd_pvc_size: Option<Size>,
    /// Of the volumes [default: the host's]
    #[arg(long, alias = "storage-classes-name", value_name = "NAME", help_heading = DATA)]
    storage_class: Option<String>,
    /// PVC or emptyDir [default: PVC]
    #[arg(long, value_name = "MODE", help_heading = DATA, hide_short_help = true)]
    etcd_storage_mode: Option<StorageMode>,
    /// The size at which etcd stops taking writes [default: 2Gi]
    #[arg(long, value_name = "SIZE", help_heading = DATA, hide_short_help = true)]
    etcd_quota: Option<Size>,

    /// kubernetes or karmada
    #[arg(long, value_name = "NAME", help_heading = PLANE)]
    profile: Option<Profile>,
    /// From 1.26 on [default: 1.34.3]
    #[arg(long, alias = "kube-image-tag", value_name = "X.Y.Z", help_heading = PLANE)]
    kubernetes_version: Option<Version>,
    /// A 3.5 from 3.5.13 on, or any from 3.6.5 on [default: 3.5.33]
    #[arg(long, value_name = "X.Y.Z", help_heading = PLANE, hide_short_help = true)]
    etcd_version: Option<Version>,
    /// API server pods [default: 1]
    #[arg(long, alias = "karmada-apiserver-replicas", value_name = "N", help_heading = PLANE)]
    apiserver_replicas: Option<u32>,
    /// none, node or zone [default: none]
    ///
    /// With node or zone, the pods must be spread so that the plane outlives the loss of one. The defaults are
    /// then 3 members and 2 API servers.
    #[arg(long, value_name = "KIND", help_heading = PLANE, hide_short_help = true)]
    failure_tolerance: Option<FailureTolerance>,
    /// Only prefer to spread the pods
    #[arg(long, conflicts_with = "failure_tolerance", help_heading = PLANE, hide_short_help = true)]
    no_failure_tolerance: bool,
    /// The range of Service addresses inside the plane [default: 10.96.0.0/12]
    ///
    /// For dual-stack, give an IPv4 and an IPv6 range with a comma between them. On an IPv6 host the default is
    /// fd00:10:96::/112.
    #[arg(long, value_name = "CIDR", help_heading = PLANE, hide_short_help = true)]
    service_cidr: Option<Cidrs>,
    /// Any setting, from a file
    ///
    /// Flags win over it. `ctl config schema` describes it, and `-` is stdin.
    #[arg(short = 'f', long, value_name = "FILE", help_heading = PLANE)]
    pub(super) config: Option<PathBuf>,
    /// A label for -l to select the plane by; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_delimiter = ',', value_parser = label, help_heading = PLANE, hide_short_help = true)]
    label: Vec<(String, String)>,
    /// Take that label off
    #[arg(long, value_name = "KEY", value_delimiter = ',', help_heading = PLANE, hide_short_help = true)]
    no_label: Vec<String>,

    /// A node port, or auto
    ///
    /// It implies NodePort unless a type is given. With another type it is the Service's own port.
    #[arg(short, long, value_name = "PORT", help_heading = PLANE)]
    port: Option<Port>,
    /// ClusterIP, NodePort or LoadBalancer [default: ClusterIP]
    #[arg(long, value_name = "TYPE", help_heading = ACCESS, hide_short_help = true)]
    service_type: Option<ServiceType>,
    /// The name or address at which clients outside the host reach the plane
    #[arg(long, alias = "karmada-apiserver-advertise-address", value_name = "ADDRESS", help_heading = ACCESS, hide_short_help = true)]
    advertise_address: Option<String>,
    /// A name under which a Gateway or an Ingress passes TLS through to the plane
    #[arg(long, value_name = "NAME", help_heading = ACCESS, hide_short_help = true)]
    hostname: Option<String>,
    /// Make a TLSRoute to this Gateway
    #[arg(long, value_name = "NAMESPACE/NAME", help_heading = ACCESS, hide_short_help = true)]
    gateway: Option<String>,
    /// Make an Ingress of this class
    #[arg(long, value_name = "CLASS", conflicts_with = "gateway", help_heading = ACCESS, hide_short_help = true)]
    ingress_class: Option<String>,
    /// Remove that route
    #[arg(long, conflicts_with_all = ["hostname", "gateway", "ingress_class"], help_heading = ACCESS, hide_short_help = true)]
    no_hostname: bool,
    /// More names for the API server's certificate
    #[arg(long, value_name = "NAME", value_delimiter = ',', help_heading = ACCESS, hide_short_help = true)]
    cert_external_dns: Option<Vec<String>>,
    /// More addresses for the API server's certificate
    #[arg(long, value_name = "IP", value_delimiter = ',', value_parser = address, help_heading = ACCESS, hide_short_help = true)]
    cert_external_ip: Option<Vec<String>>,
    /// How long certificates last, such as 8760h or 90d [default: 365d]
    #[arg(long, value_name = "DURATION", help_heading = ACCESS, hide_short_help = true)]
    cert_validity_period: Option<HumanDuration>,

    /// Let machines join with kubeadm: a scheduler, kube-proxy and CoreDNS
    #[arg(long, help_heading = WORKERS, hide_short_help = true)]
    workers: bool,
    /// The range of their pods' addresses [default: 10.244.0.0/16]
    #[arg(long, value_name = "CIDR", help_heading = WORKERS, hide_short_help = true)]
    pod_cidr: Option<Cidrs>,
    /// Remove all of that, once no node is left
    #[arg(long, conflicts_with_all = ["workers", "pod_cidr"], help_heading = WORKERS, hide_short_help = true)]
    no_workers: bool,

    /// Encrypt Secrets at rest, those that are there already too
    #[arg(long, help_heading = SECURITY, hide_short_help = true)]
    encrypt_secrets: bool,
    /// Store them in the clear again
    #[arg(long, conflicts_with = "encrypt_secrets", help_heading = SECURITY, hide_short_help = true)]
    no_encrypt_secrets: bool,
    /// Accept the ID tokens of this issuer
    #[arg(long, value_name = "URL", help_heading = SECURITY, hide_short_help = true)]
    oidc_issuer_url: Option<String>,
    /// The client that they are issued for
    #[arg(long, value_name = "ID", help_heading = SECURITY, hide_short_help = true)]
    oidc_client_id: Option<String>,
    /// The claim with the user's name [default: sub]
    #[arg(long, value_name = "CLAIM", help_heading = SECURITY, hide_short_help = true)]
    oidc_username_claim: Option<String>,
    /// The claim with the groups, each of which gets the prefix oidc:
    #[arg(long, value_name = "CLAIM", help_heading = SECURITY, hide_short_help = true)]
    oidc_groups_claim: Option<String>,
    /// The issuer's authority
    #[arg(long, value_name = "FILE", help_heading = SECURITY, hide_short_help = true)]
    oidc_ca_file: Option<String>,
    /// Accept no ID tokens
    #[arg(long, conflicts_with_all = ["oidc_issuer_url", "oidc_client_id", "oidc_username_claim", "oidc_groups_claim", "oidc_ca_file"], help_heading = SECURITY, hide_short_help = true)]
    no_oidc: bool,
    /// Write an audit log to the API server's stdout
    #[arg(long, help_heading = SECURITY, hide_short_help = true)]
    audit: bool,
    /// The same with this policy [default: every request at the level Metadata]
    #[arg(long, value_name = "FILE", help_heading = SECURITY, hide_short_help = true)]
    audit_policy: Option<String>,
    /// Write none
    #[arg(long, conflicts_with_all = ["audit", "audit_policy"], help_heading = SECURITY, hide_short_help = true)]
    no_audit: bool,
    /// Let only the plane's own pods reach etcd and the controllers
    #[arg(long, help_heading = SECURITY, hide_short_help = true)]
    network_policy: bool,
    /// Remove those NetworkPolicies
    #[arg(long, conflicts_with = "network_policy", help_heading = SECURITY, hide_short_help = true)]
    no_network_policy: bool,
    /// Every image becomes REGISTRY/NAME, unless it is named in full
    #[arg(long, alias = "private-image-registry", value_name = "REGISTRY", help_heading = IMAGES, hide_short_help = true)]
    image_registry: Option<String>,
    /// IfNotPresent, Always or Never [default: IfNotPresent]
    #[arg(long, value_name = "POLICY", help_heading = IMAGES, hide_short_help = true)]
    image_pull_policy: Option<PullPolicy>,
    /// Secrets in the namespace to pull with
    #[arg(long, value_name = "NAME", value_delimiter = ',', help_heading = IMAGES, hide_short_help = true)]
    image_pull_secrets: Option<Vec<String>>,
    /// For work on etcd's volumes [default: docker.io/library/busybox:1.35.0]
    #[arg(long, value_name = "IMAGE", help_heading = IMAGES, hide_short_help = true)]
    helper_image: Option<String>,

    /// For workers [default: registry.k8s.io/kube-proxy, at the plane's version]
    #[arg(long, value_name = "IMAGE", help_heading = IMAGES, hide_short_help = true)]
    kube_proxy_image: Option<String>,
    /// For workers [default: the one that kubeadm has for the plane's version]
    #[arg(long, value_name = "IMAGE", help_heading = IMAGES, hide_short_help = true)]
    coredns_image: Option<String>,
    /// For snapshots [default: docker.io/restic/restic:0.18.1]
    #[arg(long, value_name = "IMAGE", help_heading = IMAGES, hide_short_help = true)]
    restic_image: Option<String>,
    /// When to save one: five fields as in cron, or a word such as @hourly, in UTC
    #[arg(long, value_name = "CRON", help_heading = SNAPSHOTS, hide_short_help = true)]
    snapshot_schedule: Option<Schedule>,
    /// Save none unasked
    #[arg(long, conflicts_with = "snapshot_schedule", help_heading = SNAPSHOTS, hide_short_help = true)]
    no_snapshot_schedule: bool,
    /// A restic repository, such as s3:HOST/BUCKET, or pvc:NAME for a claim of your own
    #[arg(long, value_name = "URL", help_heading = SNAPSHOTS, hide_short_help = true)]
    snapshot_repository: Option<String>,
    /// Your own Secret in the namespace, with RESTIC_PASSWORD and the store's variables
    #[arg(long, value_name = "NAME", help_heading = SNAPSHOTS, hide_short_help = true)]
    snapshot_secret: Option<String>,
    /// Which to keep, in restic's words [default: last=24,daily=7,weekly=4]
    #[arg(long, value_name = "RULES", help_heading = SNAPSHOTS, hide_short_help = true)]
    snapshot_keep: Option<Keep>,
    /// Forget all settings of snapshots, and leave the repository as it is
    #[arg(long, conflicts_with_all = ["snapshot_schedule", "snapshot_repository", "snapshot_secret", "snapshot_keep"], help_heading = SNAPSHOTS, hide_short_help = true)]
    no_snapshot_repository: bool,
    /// Use this etcd, and run none
    #[arg(long, value_name = "URL", value_delimiter = ',', help_heading = EXTERNAL, hide_short_help = true)]
    external_etcd_servers: Option<Vec<String>>,
    /// Its authority
    #[arg(long, value_name = "FILE", help_heading = EXTERNAL, hide_short_help = true)]
    external_etcd_ca_cert_path: Option<String>,
    /// A client certificate for it
    #[arg(long, value_name = "FILE", help_heading = EXTERNAL, hide_short_help = true)]
    external_etcd_client_cert_path: Option<String>,
    /// That certificate's key
    #[arg(long, value_name = "FILE", help_heading = EXTERNAL, hide_short_help = true)]
    external_etcd_client_key_path: Option<String>,
    /// Where in etcd the plane keeps its keys [default: /registry]
    #[arg(long, value_name = "PREFIX", help_heading = EXTERNAL, hide_short_help = true)]
    external_etcd_key_prefix: Option<String>,
    /// Serve what a plane that is gone left under the prefix
    #[arg(long, help_heading = EXTERNAL, hide_short_help = true)]
    pub(super) external_etcd_take_over: bool,

    /// 1.16 to 1.19 [default: 1.18.2]
    #[arg(long, value_name = "X.Y.Z", help_heading = KARMADA, hide_short_help = true)]
    karmada_version: Option<Version>,
    /// The release's crds.tar.gz [default: from Karmada's releases]
    #[arg(long, value_name = "PATH_OR_URL", help_heading = KARMADA, hide_short_help = true)]
    crds: Option<String>,
    /// The checksum that it must have
    #[arg(long, value_name = "HEX", help_heading = KARMADA, hide_short_help = true)]
    crds_sha256: Option<String>,
    /// All that are to run, of descheduler, search and metrics-adapter
    #[arg(long, value_name = "NAME", value_delimiter = ',', help_heading = KARMADA, hide_short_help = true)]
    addons: Option<Vec<Addon>>,
    /// Run none
    #[arg(long, conflicts_with = "addons", help_heading = KARMADA, hide_short_help = true)]
    no_addons: bool,
    /// Let a restored or copied plane act on its member clusters
    #[arg(long, help_heading = KARMADA, hide_short_help = true)]
    pub(super) resume_controllers: bool,
    #[command(flatten)]
    pub(super) karmadactl: karmadactl::Flags,
}

/// An empty value empties the list.
fn address(text: &str) -> Result<String, String> {
    let valid = text.is_empty() || text.parse::<IpAddr>().is_ok();
    valid
        .then(|| text.to_owned())
        .ok_or_else(|| "that is not an IP address; give names to --cert-external-dns".to_owned())
}

fn label(text: &str) -> Result<(String, String), String> {
    let (key, value) = text.split_once('=').ok_or("write it like team=shop")?;
    Ok((key.trim().to_owned(), value.trim().to_owned()))
}

impl Settings {
    pub(super) fn flags(&self) -> Layer {
        let list = |values: &Option<Vec<String>>| -> Option<Vec<String>> {
            values.as_ref().map(|values| values.iter().filter(|value| !value.is_empty()).cloned().collect())
        };
        // An empty value resets the setting.
        let text = |value: &Option<String>| -> Option<Value> {
            value.as_ref().map(|value| if value.is_empty() { Value::Null } else { value.as_str().into() })
        };
        let off = |is_given: bool| is_given.then_some(Value::Null);
        let mut layer = Layer::default();
        let removed = self.no_label.iter().map(|key| (key, Value::Null));
        let labels = BTreeMap::from_iter(removed.chain(self.label.iter().map(|(key, value)| (key, json!(value)))));
        layer.set("metadata.labels", (!labels.is_empty()).then_some(labels));
        layer.set("profile", self.profile);
        layer.set("protect", (self.protect || self.no_protect).then_some(self.protect));
        layer.set("kubernetesVersion", self.kubernetes_version);
        layer.set("serviceCidr", self.service_cidr.map(Cidrs::trunc));
        layer.set(
            "failureTolerance",
            self.failure_tolerance.or(self.no_failure_tolerance.then_some(FailureTolerance::None)),
        );
        layer.set("karmada.version", self.karmada_version);
        layer.set("karmada.crds", self.crds.as_ref());
        layer.set("karmada.crdsSha256", self.crds_sha256.as_ref());
        layer.set("etcd.version", self.etcd_version);
        layer.set("etcd.pvcDeletePolicy", self.etcd_pvc_delete_policy);
        layer.set("etcd.storageMode", self.etcd_storage_mode);
        layer.set("etcd.pvcSize", self.etcd_pvc_size);
        layer.set("etcd.storageClass", text(&self.storage_class));
        layer.set("etcd.quota", self.etcd_quota);
        layer.set("etcd.keyPrefix", text(&self.external_etcd_key_prefix));
        layer.set("etcd.external.servers", list(&self.external_etcd_servers));
        layer.set("etcd.external.caFile", self.external_etcd_ca_cert_path.as_ref());
        layer.set("etcd.external.certFile", self.external_etcd_client_cert_path.as_ref());
        layer.set("etcd.external.keyFile", self.external_etcd_client_key_path.as_ref());
        layer.set("components.etcd.replicas", self.etcd_replicas);
        layer.set("components.apiserver.replicas", self.apiserver_replicas);
        layer.set("images.registry", text(&self.image_registry));
        layer.set("images.pullPolicy", self.image_pull_policy);
        layer.set("images.pullSecrets", list(&self.image_pull_secrets));
        layer.set("images.helper", text(&self.helper_image));
        layer.set("images.restic", text(&self.restic_image));
        layer.set(
            "snapshots.schedule",
            self.snapshot_schedule.as_ref().map(|schedule| json!(schedule)).or(off(self.no_snapshot_schedule)),
        );
        // clap would repeat a URL that it refuses, with its password.
        layer.set("snapshots.repository", text(&self.snapshot_repository));
        layer.set("snapshots.secret", text(&self.snapshot_secret));
        layer.set("snapshots.keep", self.snapshot_keep.as_ref());
        layer.set("snapshots", off(self.no_snapshot_repository));
        let switch = |on: bool, is_off: bool| on.then(|| json!({})).or(off(is_off));
        layer.set("encryption", switch(self.encrypt_secrets, self.no_encrypt_secrets));
        layer.set("oidc.issuerUrl", self.oidc_issuer_url.as_ref());
        layer.set("oidc.clientId", text(&self.oidc_client_id));
        layer.set("oidc.usernameClaim", text(&self.oidc_username_claim));
        layer.set("oidc.groupsClaim", text(&self.oidc_groups_claim));
        layer.set("oidc", off(self.no_oidc));
        layer.set("audit", switch(self.audit, self.no_audit));
        for (setting, path) in [("oidc.ca", &self.oidc_ca_file), ("audit.policy", &self.audit_policy)] {
            layer.set(setting, off(path.as_deref() == Some("")));
            layer.set(&format!("{setting}File"), path.as_ref());
        }
        layer.set("networkPolicy", (self.network_policy || self.no_network_policy).then_some(self.network_policy));
        layer.set("workers", switch(self.workers, self.no_workers));
        layer.set("workers.podCidr", self.pod_cidr.map(Cidrs::trunc));
        layer.set("images.kubeProxy", text(&self.kube_proxy_image));
        layer.set("images.coreDns", text(&self.coredns_image));
        layer.set("karmada.addons", self.addons.clone().or(self.no_addons.then(Vec::new)));
        layer.set("route.hostname", self.hostname.as_ref().map(|name| name.trim_end_matches('.').to_ascii_lowercase()));
        layer.set("route.gateway", text(&self.gateway).or(off(self.ingress_class.is_some())));
        layer.set("route.ingressClass", text(&self.ingress_class).or(off(self.gateway.is_some())));
        layer.set("route", off(self.no_hostname));
        layer.set("service.type", self.service_type);
        layer.set("service.port", self.port);
        layer.set("service.advertiseAddress", text(&self.advertise_address));
        layer.set("certificates.externalDns", list(&self.cert_external_dns));
        layer.set("certificates.externalIps", list(&self.cert_external_ip));
        layer.set("certificates.validity", self.cert_validity_period);
        layer
    }
}
