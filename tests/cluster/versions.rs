//! No data is opened by an older minor, and no minor is skipped, however the version is named.

use crate::{
    binary,
    support::{
        Plane, eventually, kill_after, on_new,
        proxy::{Proxy, Treatment},
        testbed,
    },
};

const BACK: &str = "--kubernetes-version 1.33.4 --yes";

#[test]
#[ignore = "runs with --all"]
fn a_killed_upgrade_is_not_taken_back_across_a_minor() {
    let plane = Plane::install(on_new(), "--kubernetes-version 1.33.4");
    let upgrade = "upgrade --kubernetes-version 1.34.3 --skip-backup --yes";
    kill_after(&plane, upgrade, &["PATCH", "deployments/kube-apiserver"]);
    plane.without_writes(&format!("upgrade {BACK}")).exits(3).says("cannot go back");
    plane.without_writes("upgrade --kubernetes-version 1.35.0 --yes").exits(3).says("1.34");
    plane.ctl("deinit --yes").ok();
    plane.without_writes(&format!("init {BACK}")).exits(3).says("cannot go back");
}

/// The proxy does what a mirror's webhook does, and leaves no version in the name.
#[test]
#[ignore = "runs with --all"]
fn versions_are_known_although_the_host_rewrites_image_names() {
    const MIRRORED: &str = "mirror.example/pinned/apiserver:abcdef";
    let plane = Plane::install(on_new(), "--kubernetes-version 1.33.4");
    let program = plane.host.kubeconfig.with_file_name("bin").join("kube-apiserver");
    testbed(&["load", &plane.host.name, MIRRORED, &format!("/usr/local/bin/kube-apiserver={}", program.display())]);
    let proxy = Proxy::start(&plane, |_| Treatment::Replace("registry.k8s.io/kube-apiserver:v1.34.3", MIRRORED));
    binary::run(&mut proxy.command(&plane, "upgrade --kubernetes-version 1.34.3 --yes")).ok();
    assert!(plane.get("pods").to_string().contains(MIRRORED));
    plane.without_writes(&format!("upgrade {BACK}")).exits(3).says("cannot go back");
    assert_eq!(plane.status()["kubernetesVersion"], "1.34.3");
}

#[test]
#[ignore = "runs with --all"]
fn a_recovery_after_a_killed_restore_goes_on_from_the_datas_versions() {
    let plane = Plane::install(on_new(), "--kubernetes-version 1.33.4");
    plane.ctl("backup old.tar").ok();
    plane.ctl("upgrade --kubernetes-version 1.34.3 --skip-backup --yes").ok();
    plane.mark("later");
    kill_after(&plane, "restore old.tar --yes", &["DELETE", "/pods/etcd-0"]);
    eventually("etcd to stop", || plane.uids("pods").is_empty());
    plane.ctl("etcd recover --from-member 0 --yes").ok();
    assert_eq!(plane.status()["components"][0]["image"], "registry.k8s.io/kube-apiserver:v1.34.3");
    assert!(plane.has("later"));
}

#[test]
#[ignore = "runs with --all"]
fn the_rules_hold_however_a_version_is_named() {
    let plane = Plane::install(on_new(), "--kubernetes-version 1.33.4");
    let versions = "kubernetesVersion: 1.33.4\netcd: {version: 3.5.16}";
    for (components, why) in [
        ("apiserver: {image: 'registry.k8s.io/kube-apiserver:v1.32.3'}", "cannot go back"),
        ("apiserver: {image: 'example.com/kube-apiserver:v1.35.0-eks-1'}", "1.34.x"),
        ("apiserver: {extraArgs: {emulated-version: '1.32'}}", "cannot go back"),
        ("kube-controller-manager: {image: 'registry.k8s.io/kube-controller-manager:v1.34.3'}", "newer than"),
        ("etcd: {image: 'registry.k8s.io/etcd:v3.7.1'}", "3.6.11"),
    ] {
        plane.write_config(&format!("{versions}\ncomponents: {{{components}}}"));
        plane.without_writes("upgrade --config plane.yaml --dry-run").exits(3).says(why);
    }
    plane.write_config("kubernetesVersion: 1.33.4\ncomponents: {apiserver: {image: 'example.com/apiserver:v1.34.3'}}");
    plane.ctl("upgrade --config plane.yaml --dry-run").ok().says("write a backup to");

    plane.kubectl("set image deploy/kube-apiserver '*=registry.k8s.io/kube-apiserver:v1.34.3'");
    plane.without_writes(&format!("upgrade {BACK}")).exits(3).says("cannot go back");
    plane.ctl("upgrade --yes").ok();
    assert_eq!(plane.status()["components"][1]["image"], "registry.k8s.io/kube-controller-manager:v1.34.3");
}
