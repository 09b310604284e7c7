//! Which image each component runs.

use crate::spec::{Component, ETCD, Feature, Minor, Release, SNAPSHOT, Spec, Tier, Version};

/// In full, because CRI-O refuses a short name.
const HELPER: &str = "docker.io/library/busybox:1.35.0";
const RESTIC_TAG: &str = ":0.18.1";

/// Every image from here on is etcd's own, and has `etcdutl`.
const FIRST_OWN_ETCD_IMAGE: Version = Version::new(3, 5, 23);

/// Those are tagged `X.Y.Z-0`. The releases between them were only ever tagged `vX.Y.Z`.
fn has_kubernetes_build(etcd: Version) -> bool {
    etcd < Version::new(3, 5, 18) || etcd == Version::new(3, 5, 21)
}

pub fn of(component: &Component, spec: &Spec) -> String {
    let tag = match component.release {
        Release::Etcd if has_kubernetes_build(spec.etcd.version) => format!("{}-0", spec.etcd.version),
        release => format!("v{}", spec.version(release)),
    };
    let kube = spec.images.kube_registry.as_ref().filter(|_| component.release != Release::Karmada);
    spec.components
        .of(component)
        .image
        .clone()
        .unwrap_or_else(|| mirrored(&format!("{}:{tag}", component.repository), kube.or(spec.images.registry.as_ref())))
}

fn of_kubernetes(image: &str, spec: &Spec) -> String {
    mirrored(&format!("registry.k8s.io/{image}"), spec.images.kube_registry.as_ref().or(spec.images.registry.as_ref()))
}

pub fn kube_proxy(spec: &Spec) -> String {
    let own = || of_kubernetes(&format!("kube-proxy:v{}", spec.running_version(Release::Kubernetes)), spec);
    spec.images.kube_proxy.clone().unwrap_or_else(own)
}

/// The one that kubeadm installs.
pub fn core_dns(spec: &Spec) -> String {
    let version = match spec.running_version(Release::Kubernetes).line.1 {
        ..=26 => "1.9.3",
        27 | 28 => "1.10.1",
        29 => "1.11.1",
        30..=32 => "1.11.3",
        33 => "1.12.0",
        34 => "1.12.1",
        35 => "1.13.1",
        36 => "1.14.2",
        37.. => "1.14.6",
    };
    spec.images.core_dns.clone().unwrap_or_else(|| of_kubernetes(&format!("coredns/coredns:v{version}"), spec))
}

pub fn helper(spec: &Spec) -> String {
    spec.images.helper.clone().unwrap_or_else(|| mirrored(HELPER, spec.images.registry.as_ref()))
}

pub fn restic(spec: &Spec) -> String {
    spec.images
        .restic
        .clone()
        .unwrap_or_else(|| mirrored(SNAPSHOT.repository, spec.images.registry.as_ref()) + RESTIC_TAG)
}

/// Not every 3.5 image has `etcdutl`, but its `etcdctl` can restore too.
pub fn restore_tool(spec: &Spec) -> &'static str {
    let upstream = spec.components.of(&ETCD).image.is_none() && spec.etcd.version >= FIRST_OWN_ETCD_IMAGE;
    if upstream || spec.etcd.version.line >= Minor(3, 6) { "etcdutl" } else { "etcdctl" }
}

/// Every image that the plane may need.
pub fn all(spec: &Spec) -> Vec<String> {
    let running = spec.workloads().filter(|component| component.tier != Tier::Etcd || spec.members() > 0);
    let mut all = Vec::from_iter(running.map(|component| of(component, spec)).chain([helper(spec)]));
    // The estimators share one.
    all.dedup();
    all.extend(spec.repository().map(|_| restic(spec)));
    all.extend(spec.features().contains(&Feature::KubeProxy).then(|| kube_proxy(spec)));
    all.extend(spec.features().contains(&Feature::CoreDns).then(|| core_dns(spec)));
    all
}

fn mirrored(image: &str, registry: Option<&String>) -> String {
    match registry {
        Some(registry) => format!("{}/{}", registry.trim_end_matches('/'), image.rsplit('/').next().unwrap_or(image)),
        None => image.to_owned(),
    }
}
