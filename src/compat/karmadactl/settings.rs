//! The settings of karmadactl's install, as far as its workloads tell them.

use std::{collections::BTreeMap, net::IpAddr};

use serde_json::Value;

use crate::{
    format::Assigned,
    observed::{Kind, Object, Observed},
    pki,
    render::images,
    spec::{Component, ETCD, ExternalEtcd, Port, Profile, Release, Spec, StorageMode, Version, validate},
};

/// The arguments that karmadactl gives by itself, by the start of their names. Any other was the user's.
const OWN_ARGUMENTS: [&str; 27] = [
    "allocate-node-cidrs",
    "allow-privileged",
    "apiserver-count",
    "audit-log-",
    "authentication-kubeconfig",
    "authorization-",
    "bind-address",
    "cert-dir",
    "client-ca-file",
    "cluster-",
    "controllers",
    "disable-admission-plugins",
    "enable-bootstrap-token-auth",
    "enable-scheduler-estimator",
    "etcd-",
    "health-probe-bind-address",
    "kubeconfig",
    "leader-elect",
    "metrics-bind-address",
    "node-cidr-mask-size",
    "requestheader-",
    "runtime-config",
    "secure-port",
    "service-account-",
    "service-cluster-ip-range",
    "tls-min-version",
    "use-service-account-credentials",
];

fn arguments(workload: &Object) -> BTreeMap<&str, &str> {
    let flags = workload
        .items("/spec/template/spec/containers/0/command")
        .iter()
        .filter_map(Value::as_str)
        .filter_map(|word| word.strip_prefix("--"));
    flags.map(|flag| flag.split_once('=').unwrap_or((flag, ""))).collect()
}

pub fn spec(server: &Object, seen: &Observed) -> Spec {
    let mut spec = Spec::defaults(Profile::Karmada);
    let given = arguments(server);
    spec.token_issuer = given.get("service-account-issuer").map_or(spec.token_issuer, |issuer| (*issuer).to_owned());
    spec.service_cidr =
        given.get("service-cluster-ip-range").and_then(|range| range.parse().ok()).unwrap_or(spec.service_cidr);
    spec.etcd.key_prefix = given.get("etcd-prefix").map_or(spec.etcd.key_prefix, |prefix| (*prefix).to_owned());
    spec.images.pull_secrets = server
        .items("/spec/template/spec/imagePullSecrets")
        .iter()
        .filter_map(|secret| secret["name"].as_str())
        .map(str::to_owned)
        .collect();
    let node_port: Option<u16> =
        seen.find(Kind::Service, server.name()).and_then(|service| service.part("/spec/ports/0/nodePort"));
    spec.service.port = node_port.map_or(spec.service.port, Port::Number);
    let serving = seen
        .find(Kind::Secret, crate::format::names::KARMADACTL_KEYS)
        .and_then(|secret| crate::observed::secret_files(secret).remove("apiserver.crt"));
    (spec.certificates.external_dns, spec.certificates.external_ips) = pki::hosts(&serving.unwrap_or_default());
    let own_etcd = format!(".etcd.{}.svc", seen.scope.namespace);
    let servers = given.get("etcd-servers").filter(|servers| !servers.contains(&own_etcd));
    spec.etcd.external = servers.map(|servers| ExternalEtcd {
        servers: servers.split(',').map(str::to_owned).collect(),
        ..ExternalEtcd::default()
    });
    if let Some(set) = seen.set() {
        let claim = "/spec/volumeClaimTemplates/0/spec";
        spec.etcd.storage_class = set.part(&format!("{claim}/storageClassName"));
        spec.etcd.pvc_size =
            set.part::<Option<_>>(&format!("{claim}/resources/requests/storage")).unwrap_or(spec.etcd.pvc_size);
        if set.body.pointer(claim).is_none() && seen.host_path().is_none() {
            spec.etcd.storage_mode = StorageMode::EmptyDir;
        }
    }
    let workloads = || {
        Profile::Karmada.components().filter_map(|component| {
            Some((
                component,
                seen.find(Kind::Deployment, component.name).or(seen.set().filter(|_| *component == ETCD))?,
            ))
        })
    };
    workloads().for_each(|(component, workload)| take_release(&mut spec, component, image_of(workload)));
    workloads().for_each(|(component, workload)| take_settings(&mut spec, component, workload));
    spec
}

/// Its certificate lists the user's addresses, then loopback, then the node that its kubeconfig names.
pub fn assigned(spec: &Spec) -> Assigned {
    let addresses: &[IpAddr] = &spec.certificates.external_ips;
    let node = addresses.iter().skip_while(|address| !address.is_loopback()).nth(1);
    let any = addresses.iter().find(|address| !address.is_loopback());
    Assigned { address: node.or(any).map(IpAddr::to_string), node_port: spec.service.port.number(), cluster_ip: None }
}

fn image_of(workload: &Object) -> &str {
    workload.text("/spec/template/spec/containers/0/image").unwrap_or_default()
}

fn take_release(spec: &mut Spec, component: &Component, image: &str) {
    let upstream = component.repository.rsplit_once('/').map(|(registry, _)| registry);
    let mirror = image
        .rsplit_once('/')
        .map(|(registry, _)| registry)
        .filter(|registry| Some(*registry) != upstream)
        .map(str::to_owned);
    match component.release {
        Release::Karmada => spec.images.registry = mirror,
        Release::Kubernetes | Release::Etcd => spec.images.kube_registry = mirror,
    }
    if let Some(version) = Version::of_image(image) {
        spec.set_version(component.release, version);
    }
}

fn take_settings(spec: &mut Spec, component: &Component, workload: &Object) {
    let image = image_of(workload);
    // Upstream's etcd is known under another tag too, and in a patch that ctl supports.
    let is_derived = image == images::of(component, spec)
        || (*component == ETCD
            && image.starts_with(&format!("{}:", ETCD.repository))
            && spec.images.registry.is_none());
    let settings = spec.components.edit(component);
    settings.image = (!is_derived).then(|| image.to_owned());
    settings.replicas =
        if *component == ETCD { workload.count("/spec/replicas") | 1 } else { workload.count("/spec/replicas").max(1) };
    let is_extra = |name: &str, value: &str| {
        let is_own =
            name == "v" || value.starts_with("/etc/karmada/") || OWN_ARGUMENTS.iter().any(|own| name.starts_with(own));
        !is_own && validate::takes_argument(component, name, value)
    };
    settings.extra_args = arguments(workload)
        .into_iter()
        .filter(|(name, value)| is_extra(name, value))
        .map(|(name, value)| (name.to_owned(), value.into()))
        .collect();
    settings.extra_args.remove("cipher-suites");
}
