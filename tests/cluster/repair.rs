//! Changes that meet a plane in trouble.

use crate::support::{Plane, eventually, on_new};

#[test]
#[ignore = "runs with --all"]
fn an_upgrade_of_etcds_own_settings_may_be_its_repair() {
    let plane = Plane::in_namespace(on_new());
    plane.kubectl("create configmap extra");
    plane.write_config("components: {etcd: {extraMounts: [{mountPath: /extra, configMap: extra}]}}");
    plane.ctl("init --etcd-replicas 3 --config plane.yaml").ok();
    plane.mark("marker");
    let claims = plane.claims();
    plane.kubectl("delete configmap extra");
    plane.restart_members(&[0, 2]);
    eventually("the quorum to be lost", || plane.ctl("status").stdout.contains("no quorum"));

    plane.write_config("components: {etcd: {extraMounts: null}}");
    for flags in ["--apiserver-replicas 2", "--config plane.yaml --etcd-version 3.5.16"] {
        plane.without_writes(&format!("upgrade {flags} --yes")).exits(3).says("etcd is not healthy");
    }
    plane.ctl("upgrade --config plane.yaml --yes").ok();
    plane.assert_serves(3);
    assert_eq!(plane.claims(), claims);
}

/// Only that one pod is broken, as one is that backs off after losing its Lease.
#[test]
#[ignore = "runs with --all"]
fn a_controller_that_crashed_before_etcd_came_back_fails_no_upgrade() {
    let plane = Plane::install(on_new(), "");
    let pods = "pods -l app.kubernetes.io/component=kube-controller-manager";
    plane.kubectl(&format!("set image {pods} '*=busybox:1.35.0'"));
    eventually("the controller manager to back off", || {
        plane.get(pods)["items"][0]["status"]["containerStatuses"][0]["restartCount"].as_u64() >= Some(2)
    });
    plane.ctl("upgrade --etcd-version 3.5.16 --skip-backup --yes").ok();
    assert_eq!(plane.status()["members"][0]["version"], "3.5.16");
    plane.assert_serves(1);
}
