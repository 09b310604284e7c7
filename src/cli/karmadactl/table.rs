//! What each of karmadactl's flags and config fields does here.

use std::sync::LazyLock;

pub enum Effect {
    /// Each of these four names the setting that it fills.
    Set(String),
    Count(String),
    Pairs(String),
    Arguments(String),
    Domain,
    Country,
    Timeout,
    Namespace,
    Context,
    Kubeconfig,
    Nothing(&'static str),
}

pub struct Row {
    /// Empty where `ctl` has the flag itself, or karmadactl has none.
    pub flag: String,
    /// Under `spec` in a `KarmadaInitConfig`, or empty.
    pub field: String,
    pub effect: Effect,
}

impl Effect {
    pub fn help(&self) -> String {
        match self {
            Self::Set(path) | Self::Count(path) | Self::Pairs(path) | Self::Arguments(path) => format!("Sets {path}"),
            Self::Domain => "Sets the domain of tokenIssuer".into(),
            Self::Country => "cn or global; sets images.kubeRegistry".into(),
            Self::Timeout => "Sets --timeout, in seconds".into(),
            Self::Namespace | Self::Context | Self::Kubeconfig => "Chooses where the plane runs".into(),
            Self::Nothing(why) => format!("No meaning here: {why}"),
        }
    }
}

/// Each component's name in the flags, its place in the file, and its key in the spec.
pub const COMPONENTS: [(&str, &str, &str); 7] = [
    ("etcd", "etcd.local", "etcd"),
    ("karmada-apiserver", "components.karmadaAPIServer", "apiserver"),
    ("karmada-kube-controller-manager", "components.kubeControllerManager", "kube-controller-manager"),
    ("karmada-aggregated-apiserver", "components.karmadaAggregatedAPIServer", "karmada-aggregated-apiserver"),
    ("karmada-controller-manager", "components.karmadaControllerManager", "karmada-controller-manager"),
    ("karmada-scheduler", "components.karmadaScheduler", "karmada-scheduler"),
    ("karmada-webhook", "components.karmadaWebhook", "karmada-webhook"),
];

const NO_FILES: &str = "ctl keeps no files on this machine; write a kubeconfig with ctl kubeconfig --file";
const UNUSED: &str = "karmadactl does not use it either";

/// Of two rows for one setting, the later wins.
pub static TABLE: LazyLock<Vec<Row>> = LazyLock::new(|| {
    let set = |path: &str| Effect::Set(path.to_owned());
    let row =
        |(flag, field, effect): (&str, &str, Effect)| Row { flag: flag.to_owned(), field: field.to_owned(), effect };
    let mut rows = Vec::from(
        [
            ("kube-image-mirror-country", "images.kubeImageMirrorCountry", Effect::Country),
            ("kube-image-registry", "images.kubeImageRegistry", set("images.kubeRegistry")),
            ("host-cluster-domain", "hostCluster.domain", Effect::Domain),
            ("wait-component-ready-timeout", "waitComponentReadyTimeout", Effect::Timeout),
            ("ca-cert-file", "certificates.caCertFile", set("certificates.caCertFile")),
            ("ca-key-file", "certificates.caKeyFile", set("certificates.caKeyFile")),
            (
                "etcd-node-selector-labels",
                "etcd.local.nodeSelectorLabels",
                Effect::Pairs("components.etcd.nodeSelector".into()),
            ),
            (
                "etcd-data",
                "etcd.local.dataPath",
                Effect::Nothing("it is for hostPath storage, and the data is on claims"),
            ),
            (
                "etcd-init-image",
                "etcd.local.initImage.repository",
                Effect::Nothing("etcd runs without an init container"),
            ),
            ("", "etcd.local.initImage.tag", Effect::Nothing("etcd runs without an init container")),
            ("karmada-data", "karmadaDataPath", Effect::Nothing(NO_FILES)),
            ("karmada-pki", "karmadaPKIPath", Effect::Nothing("the keys are kept on the host, in Secret ctl-keys")),
            ("", "karmadaCRDs", set("karmada.crds")),
            ("", "certificates.externalDNS", set("certificates.externalDns")),
            ("", "certificates.externalIP", set("certificates.externalIps")),
            ("", "certificates.validityPeriod", set("certificates.validity")),
            ("", "etcd.local.pvcSize", set("etcd.pvcSize")),
            ("", "etcd.local.storageMode", set("etcd.storageMode")),
            ("", "etcd.local.storageClassesName", set("etcd.storageClass")),
            ("", "etcd.external.endpoints", set("etcd.external.servers")),
            ("", "etcd.external.caFile", set("etcd.external.caFile")),
            ("", "etcd.external.certFile", set("etcd.external.certFile")),
            ("", "etcd.external.keyFile", set("etcd.external.keyFile")),
            ("", "etcd.external.keyPrefix", set("etcd.keyPrefix")),
            ("", "hostCluster.kubeconfig", Effect::Kubeconfig),
            ("", "hostCluster.context", Effect::Context),
            ("", "hostCluster.apiEndpoint", Effect::Nothing(UNUSED)),
            ("", "hostCluster.secretRef.name", Effect::Nothing(UNUSED)),
            ("", "images.imagePullPolicy", set("images.pullPolicy")),
            ("", "images.imagePullSecrets", set("images.pullSecrets")),
            ("", "images.kubeImageTag", set("kubernetesVersion")),
            ("", "images.privateRegistry.registry", set("images.registry")),
            ("", "components.karmadaAPIServer.advertiseAddress", set("service.advertiseAddress")),
            ("", "components.karmadaAPIServer.networking.namespace", Effect::Namespace),
            ("", "components.karmadaAPIServer.networking.port", set("service.port")),
            ("", "components.karmadaAPIServer.serviceAnnotations", set("service.annotations")),
        ]
        .map(row),
    );
    for (name, place, key) in COMPONENTS {
        let setting = |part: &str| format!("components.{key}.{part}");
        let replicas = if ["etcd", "apiserver"].contains(&key) { String::new() } else { format!("{name}-replicas") };
        rows.extend([
            row((&format!("{name}-image"), "", set(&setting("image")))),
            row((&replicas, &format!("{place}.replicas"), Effect::Count(setting("replicas")))),
            row((&format!("{name}-priority-class"), "", set(&setting("priorityClassName")))),
            row((
                &format!("{name}-extra-args"),
                &format!("{place}.extraArgs"),
                Effect::Arguments(setting("extraArgs")),
            )),
        ]);
        rows.extend(
            ["resources", "nodeSelector", "tolerations", "affinity"]
                .map(|part| row(("", &format!("{place}.{part}"), set(&setting(part))))),
        );
    }
    rows
});
