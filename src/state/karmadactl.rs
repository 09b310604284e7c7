//! Installs that `karmadactl init` made. They are known by its labels, and are shown to the rest of
//! `ctl` as a plane: with its labels, and a record of what the workloads say.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{Kind, Maker, Member, MemberState, Object, Observed, Ordinal, Phase, PlaneId, Record, names};
use crate::{
    pki,
    render::images,
    spec::{Component, ETCD, ExternalEtcd, Port, Profile, Release, Spec, StorageMode, Version, skew::Ran, validate},
};

pub const LABEL: &str = "karmada.io/bootstrapping";
pub const KEYS: &str = "karmada-cert";
pub const KINDS: [Kind; 5] = [Kind::Deployment, Kind::StatefulSet, Kind::Service, Kind::Secret, Kind::Claim];
/// These lack the label, and are known by their owners.
pub const OWNED_KINDS: [Kind; 3] = [Kind::ReplicaSet, Kind::ControllerRevision, Kind::Pod];
/// Marks, in memory only, an object whose labels are not on the host yet.
pub const UNLABELLED: &str = "ctl.internal/unlabelled";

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

pub fn id() -> PlaneId {
    PlaneId("karmadactl".into())
}

/// Helm's chart and the operator use the same names, and not this label.
fn is_marked(object: &Object) -> bool {
    let value: &str = match object.kind {
        Kind::Deployment | Kind::StatefulSet => "app-defaults",
        Kind::Service => "service-defaults",
        Kind::Secret => "secret-defaults",
        Kind::Claim => "pvc-defaults",
        _ => return false,
    };
    object.label(LABEL) == Some(value)
}

/// Those of `found` that are an install's and no plane's yet, with a plane's labels. Owners come before what they own.
pub fn adopt(found: Vec<Object>) -> Vec<Object> {
    let mut components: BTreeMap<String, String> = BTreeMap::new();
    let mut adopted: Vec<Object> = Vec::new();
    for mut object in found {
        let own: Option<String> =
            is_marked(&object).then(|| if object.kind == Kind::Claim { ETCD.name } else { object.name() }.to_owned());
        let Some(component) =
            own.or_else(|| object.owners().iter().find_map(|owner| components.get(&owner.uid).cloned()))
        else {
            continue;
        };
        components.insert(object.uid().0, component.clone());
        if object.plane().is_none() {
            let labels = [(names::PLANE_ID, id().0), (names::COMPONENT, component), (UNLABELLED, String::new())];
            object.meta.labels.get_or_insert_default().extend(labels.map(|(key, value)| (key.to_owned(), value)));
            adopted.push(object);
        }
    }
    adopted
}

pub fn record(seen: &Observed) -> Record {
    let spec: Option<Spec> =
        seen.find(Kind::Deployment, Profile::Karmada.api_server().name).map(|server| spec(server, seen));
    let member = |ordinal: Ordinal| {
        (
            ordinal,
            Member {
                state: MemberState::Voting,
                life: Default::default(),
                store: seen.claim(ordinal).map(|claim| claim.uid().clone()),
            },
        )
    };
    Record {
        maker: Maker::Karmadactl,
        phase: if seen.is_running() { Phase::Ready } else { Phase::Retained },
        ran: spec.as_ref().map_or_else(Ran::default, |spec| Ran {
            etcd: None,
            kubernetes: Some(spec.kubernetes_version),
            karmada: Some(spec.version(Release::Karmada)),
        }),
        applied: spec,
        members: Ordinal::first(seen.set().map_or(0, |set| set.count("/spec/replicas"))).map(member).collect(),
        ..Record::new(id())
    }
}

/// The folder on a node that holds etcd's data, if that is where it is.
pub fn host_path(seen: &Observed) -> Option<&str> {
    seen.set()?.items("/spec/template/spec/volumes").iter().find_map(|volume| volume["hostPath"]["path"].as_str())
}

fn arguments(workload: &Object) -> BTreeMap<&str, &str> {
    let flags = workload
        .items("/spec/template/spec/containers/0/command")
        .iter()
        .filter_map(Value::as_str)
        .filter_map(|word| word.strip_prefix("--"));
    flags.map(|flag| flag.split_once('=').unwrap_or((flag, ""))).collect()
}

fn spec(server: &Object, seen: &Observed) -> Spec {
    let mut spec: Spec = Spec::defaults(Profile::Karmada);
    let given: BTreeMap<&str, &str> = arguments(server);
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
    let serving: Option<String> =
        seen.find(Kind::Secret, KEYS).and_then(|secret| pki::secret_files(secret).remove("apiserver.crt"));
    (spec.certificates.external_dns, spec.certificates.external_ips) = pki::hosts(&serving.unwrap_or_default());
    let own_etcd: String = format!(".etcd.{}.svc", seen.scope.namespace);
    let servers: Option<&&str> = given.get("etcd-servers").filter(|servers| !servers.contains(&own_etcd));
    spec.etcd.external = servers.map(|servers| ExternalEtcd {
        servers: servers.split(',').map(str::to_owned).collect(),
        ..ExternalEtcd::default()
    });
    if let Some(set) = seen.set() {
        let claim: &str = "/spec/volumeClaimTemplates/0/spec";
        spec.etcd.storage_class = set.part(&format!("{claim}/storageClassName"));
        spec.etcd.pvc_size =
            set.part::<Option<_>>(&format!("{claim}/resources/requests/storage")).unwrap_or(spec.etcd.pvc_size);
        if set.body.pointer(claim).is_none() && host_path(seen).is_none() {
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

fn image_of(workload: &Object) -> &str {
    workload.text("/spec/template/spec/containers/0/image").unwrap_or_default()
}

fn take_release(spec: &mut Spec, component: &Component, image: &str) {
    let upstream: Option<&str> = component.repository.rsplit_once('/').map(|(registry, _)| registry);
    let mirror: Option<String> = image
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
    let image: &str = image_of(workload);
    // Upstream's etcd is known under another tag too, and in a patch that ctl supports.
    let is_derived: bool = image == images::of(component, spec)
        || (*component == ETCD
            && image.starts_with(&format!("{}:", ETCD.repository))
            && spec.images.registry.is_none());
    let settings = spec.components.edit(component);
    settings.image = (!is_derived).then(|| image.to_owned());
    settings.replicas =
        if *component == ETCD { workload.count("/spec/replicas") | 1 } else { workload.count("/spec/replicas").max(1) };
    let is_extra = |name: &str, value: &str| -> bool {
        let is_own: bool =
            name == "v" || value.starts_with("/etc/karmada/") || OWN_ARGUMENTS.iter().any(|own| name.starts_with(own));
        !is_own && validate::takes_argument(component, name, value)
    };
    settings.extra_args = arguments(workload)
        .into_iter()
        .filter(|(name, value)| is_extra(name, value))
        .map(|(name, value)| (name.to_owned(), value.to_owned()))
        .collect();
    settings.extra_args.remove("cipher-suites");
}
