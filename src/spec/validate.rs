//! Rules that a spec must meet, beyond the types of its values.

use std::{net::IpAddr, time::Duration};

use super::{
    Component, ETCD, Feature, HumanDuration, Minor, Release, Route, Settings, Spec, Storage, etcd_args, quantity,
};

/// Arguments that `ctl` relies on, or that have a setting of their own.
const RESERVED_ARGS: [&str; 12] = [
    "etcd-servers",
    "etcd-prefix",
    "etcd-cafile",
    "etcd-certfile",
    "etcd-keyfile",
    "secure-port",
    "tls-cert-file",
    "tls-private-key-file",
    "client-ca-file",
    "service-cluster-ip-range",
    "service-account-issuer",
    "kubeconfig",
];

pub fn is_dns_label(text: &str) -> bool {
    let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    (1..=63).contains(&text.len()) && text.chars().all(allowed) && !text.starts_with('-') && !text.ends_with('-')
}

pub fn is_dns_name(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(is_dns_label)
}

fn is_image(text: &str) -> bool {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "._-/:@[]".contains(c);
    !text.is_empty() && text.chars().all(allowed) && !text.contains("//")
}

fn is_label_part(text: &str) -> bool {
    let edge = |c: char| c.is_ascii_alphanumeric();
    text.len() <= 63
        && text.starts_with(edge)
        && text.ends_with(edge)
        && text.chars().all(|c| edge(c) || "-_.".contains(c))
}

fn is_label_key(text: &str) -> bool {
    match text.split_once('/') {
        Some((prefix, name)) => is_dns_name(prefix) && is_label_part(name),
        None => is_label_part(text),
    }
}

fn host_bits(range: ipnet::IpNet) -> u8 {
    range.max_prefix_len() - range.prefix_len()
}

struct Problems(Vec<String>);

impl Problems {
    fn require(&mut self, holds: bool, problem: String) {
        if !holds {
            self.0.push(problem);
        }
    }

    fn each<'a>(
        &mut self,
        values: impl IntoIterator<Item = &'a String>,
        valid: impl Fn(&str) -> bool,
        what: &str,
        fix: &str,
    ) {
        for value in values {
            self.require(valid(value), format!("{value:?} is not {what}; {fix}"));
        }
    }

    fn names<'a>(&mut self, values: impl IntoIterator<Item = &'a String>, what: &str) {
        self.each(values, is_dns_name, what, "use lower-case letters, digits, dashes and dots");
    }

    fn labels(&mut self, labels: &std::collections::BTreeMap<String, String>) {
        self.keys(labels.keys());
        let is_free = |key: &str| !["app.kubernetes.io/managed-by", "app.kubernetes.io/component"].contains(&key);
        self.each(
            labels.keys(),
            is_free,
            "a label that can be changed",
            "ctl finds its objects by it, so leave it out",
        );
        self.label_values(labels.values());
    }

    fn label_values<'a>(&mut self, values: impl IntoIterator<Item = &'a String>) {
        let valid = |value: &str| value.is_empty() || is_label_part(value);
        self.each(values, valid, "a label value", "use up to 63 letters, digits, dashes, dots and underscores");
    }

    fn keys<'a>(&mut self, keys: impl IntoIterator<Item = &'a String>) {
        let valid = |key: &str| is_label_key(key) && !key.starts_with("ctl.internal/");
        self.each(
            keys,
            valid,
            "a usable label or annotation key",
            "write one like example.com/team, outside ctl.internal/",
        );
    }
}

/// Everything that is wrong with a complete spec.
pub fn problems(spec: &Spec) -> Vec<String> {
    let mut found = Problems([values(spec), spec.security_problems(), spec.worker_problems()].concat());
    found.0.extend(spec.route.iter().filter_map(Route::problem));
    for key in spec.components.0.keys() {
        let known = spec.profile.possible_components().any(|component| component.key == key);
        found.require(known, format!("the {} profile has no component {key}; leave its settings out", spec.profile));
    }
    found.require(
        spec.karmada.is_none() || spec.profile.runs(Release::Karmada),
        format!("the {} profile runs no Karmada; add --profile karmada, or leave its settings out", spec.profile),
    );
    for range in spec.service_cidr.ranges() {
        found.require(
            host_bits(range) <= 20 || spec.running_version(Release::Kubernetes).line >= Minor::LARGE_SERVICE_RANGE,
            format!(
                "the Service range {range} needs Kubernetes {}; before that, use at most /12, or /108 for IPv6",
                Minor::LARGE_SERVICE_RANGE
            ),
        );
    }
    found.require(
        spec.snapshots.is_unset() || spec.repository().is_some(),
        "snapshots need both --snapshot-repository and --snapshot-secret".into(),
    );
    if let Some(external) = &spec.etcd.external {
        found.require(
            !external.servers.is_empty(),
            "an external etcd needs its servers; give --external-etcd-servers".into(),
        );
    }
    found.0
}

/// What is wrong with single values, whatever the other settings are.
pub fn values(spec: &Spec) -> Vec<String> {
    let mut found = Problems([spec.security_values(), spec.estimator_problems()].concat());
    if let Some(route) = &spec.route {
        found.0.extend(route.value_problems());
        found.names(&route.ingress_class, "the name of an ingress class");
        found.keys(route.annotations.keys());
    }
    let for_workers = spec.images.kube_proxy.iter().chain(&spec.images.core_dns);
    found.each(for_workers, is_image, "an image", "write one like registry.example.com/name:tag");
    let (kubernetes, etcd) = (spec.kubernetes_version, spec.etcd.version);
    found.require(
        (Minor(1, 26)..Minor(2, 0)).contains(&kubernetes.line),
        format!("Kubernetes {kubernetes} is not supported; use 1.26 or a later 1.x"),
    );
    found.require(
        (Minor(3, 5)..Minor(4, 0)).contains(&etcd.line) && etcd == etcd.supported_etcd(),
        format!("etcd {etcd} is not supported; use 3.5.13 or a later 3.5, or 3.6.5 or a later 3.x"),
    );
    let karmada = spec.version(Release::Karmada);
    found.require(
        (Minor::OLDEST_KARMADA..=Minor(1, 19)).contains(&karmada.line),
        format!("Karmada {karmada} is not supported; use a release of 1.16 to 1.19"),
    );
    let members = spec.components.of(&ETCD).replicas;
    found.require(
        [1, 3, 5, 7].contains(&members),
        format!("{members} is not a number of etcd replicas that makes a sound quorum; use 1, 3, 5 or 7"),
    );
    let validity = spec.certificates.validity;
    found.require(
        (Duration::from_secs(10)..=HumanDuration::days(3650).0).contains(&validity.0),
        format!("certificates cannot be valid for {validity}; use between 10s and 3650d, which is how long the authorities last"),
    );
    for range in spec.service_cidr.ranges() {
        let most = if range.addr().is_ipv4() { 24 } else { 64 };
        found.require(
            (3..=most).contains(&host_bits(range)),
            format!(
                "the API server takes no Service range of the size of {range}; use /8 to /29, or /64 to /125 for IPv6"
            ),
        );
    }
    let is_level =
        |level: &str| level.starts_with('s') && level.chars().all(|c| c.is_ascii_alphanumeric() || ":,.-".contains(c));
    found.each(&spec.security.se_linux_level, is_level, "an SELinux level", "write one like s0:c26,c5");
    found.require(
        spec.security.run_as_user != Some(0),
        "runAsUser 0 is root, which the pods never run as; use another ID".into(),
    );
    found.names(&spec.etcd.storage_class, "the name of a storage class");
    found.names(&spec.images.pull_secrets, "the name of a Secret");
    found.names(&spec.snapshots.secret, "the name of a Secret");
    let is_the_users = |name: &str| {
        !name.starts_with("ctl-keys")
            && !["etcd-certs", "snapshot-certs"].contains(&name)
            && !spec.profile.possible_components().any(|own| name.strip_suffix("-certs") == Some(own.name))
    };
    found.each(&spec.snapshots.secret, is_the_users, "a Secret of your own", "ctl uses that name, so choose another");
    found.each(&spec.images.restic, is_image, "an image", "write one like restic/restic:0.18.1");
    found.keys(spec.service.annotations.keys());
    found.labels(&spec.metadata.labels);
    let is_name = |name: &str| is_dns_name(&name.to_ascii_lowercase());
    let is_address = |text: &str| text.parse::<IpAddr>().is_ok() || is_name(text);
    let is_pattern = |name: &str| is_name(name.strip_prefix("*.").unwrap_or(name));
    found.each(&spec.certificates.external_dns, is_pattern, "a DNS name", "write one like api.example.com");
    found.each(
        &spec.service.advertise_address,
        is_address,
        "an address",
        "give an IP address or a DNS name, without a port",
    );
    found.each(
        spec.images.registry.iter().chain(&spec.images.kube_registry),
        is_image,
        "a registry",
        "write one like registry.example.com/mirror, without a scheme",
    );
    found.each(&spec.images.helper, is_image, "an image", "write one like busybox:1.35.0");
    let is_prefix = |prefix: &str| prefix.chars().all(|c| c.is_ascii_graphic()) && !prefix.trim_matches('/').is_empty();
    found.each([&spec.etcd.key_prefix], is_prefix, "a key prefix", "write one like /registry");
    found.each([&spec.token_issuer], |issuer| !issuer.is_empty(), "a token issuer", "give a URL");
    let is_url = |url: &str| {
        url.parse::<http::Uri>().is_ok_and(|url| url.scheme_str() == Some("https") && url.host().is_some())
            && !url.contains([',', '@'])
    };
    let servers = spec.etcd.external.iter().flat_map(|external| &external.servers);
    found.each(servers, is_url, "the URL of an etcd server with TLS", "write one like https://etcd.example.com:2379");
    for component in spec.profile.possible_components() {
        component_values(component, spec.components.of(component), &mut found);
    }
    found.0
}

fn component_values(component: &Component, settings: &Settings, found: &mut Problems) {
    let name = component.name;
    found.each(&settings.image, is_image, "an image", "write one like registry.example.com/name:tag");
    found.names(&settings.priority_class_name, "the name of a priority class");
    found.keys(settings.annotations.keys().chain(settings.node_selector.keys()));
    found.labels(&settings.labels);
    found.label_values(settings.node_selector.values());
    found.0.extend(settings.extra_problems(component));
    let amounts =
        settings.resources.iter().flat_map(|resources| resources.requests.iter().chain(&resources.limits)).flatten();
    found.each(
        amounts.map(|(_, amount)| &amount.0),
        |amount| quantity(amount).is_some(),
        "a quantity",
        "write one like 500m or 1Gi",
    );
    for mount in &settings.extra_mounts {
        found.require(
            mount.secret.is_some() != mount.config_map.is_some() && mount.mount_path.starts_with('/'),
            format!(
                "the mount at {:?} of {name} needs an absolute path, and either a secret or a configMap",
                mount.mount_path
            ),
        );
        found.names(mount.secret.iter().chain(&mount.config_map), "the name of a Secret or ConfigMap");
    }
    if *component == ETCD {
        found.0.extend(settings.extra_args.iter().filter_map(|(key, value)| etcd_args::to_config(key, value).err()));
        return;
    }
    found.require(
        (1..=100).contains(&settings.replicas),
        format!("{name} cannot run {} replicas; use 1 to 100", settings.replicas),
    );
    found.each(
        settings.extra_args.keys(),
        is_label_part,
        "the name of an argument",
        "write it without leading dashes or a value",
    );
    let free = |key: &str| !RESERVED_ARGS.contains(&key);
    found.each(
        settings.extra_args.keys(),
        free,
        &format!("an argument of {name} that can be changed"),
        "ctl sets it, so leave it out",
    );
}

pub fn takes_argument(component: &Component, name: &str, value: &str) -> bool {
    if *component == ETCD {
        etcd_args::to_config(name, &value.into()).is_ok()
    } else {
        is_label_part(name) && !RESERVED_ARGS.contains(&name)
    }
}

/// What the user should know about settings that are allowed.
pub fn warnings(spec: &Spec) -> Vec<String> {
    use super::Retention::Delete;
    let mut found = Vec::from_iter(spec.unknown_releases());
    if spec.features().contains(&Feature::Descheduler) && spec.estimators().next().is_none() {
        found.push(
            "the descheduler does nothing without scheduler estimators; list them under karmada.estimators".into(),
        );
    }
    match spec.storage() {
        Storage::EmptyDir => {
            found.push("emptyDir storage loses the plane's data when its etcd pods are deleted or moved".into())
        }
        Storage::External => {}
        Storage::Claims => {
            let policy = spec.enforced_policy();
            let verbs = match (policy.when_deleted == Delete, policy.when_scaled == Delete) {
                (true, true) => "kubectl delete and kubectl scale",
                (true, false) => "kubectl delete",
                (false, true) => "kubectl scale",
                (false, false) => "",
            };
            if !verbs.is_empty() {
                found.push(format!("with Delete, {verbs} on etcd can destroy data too"));
            }
            if policy != spec.etcd.pvc_delete_policy {
                found.push("while the plane is protected, its StatefulSet says Retain whatever the policy".into());
            }
            if spec.etcd.quota > spec.etcd.pvc_size {
                found.push(format!(
                    "etcd's quota of {} is more than its volumes of {} hold; lower --etcd-quota",
                    spec.etcd.quota, spec.etcd.pvc_size
                ));
            }
        }
    }
    found
}
