//! One command after another that was cut off.

use std::fs;

use crate::support::{Plane, eventually, kill_after, on_new, on_old};

#[test]
#[ignore = "runs with --all"]
fn deinit_finishes_setting_a_volume_aside() {
    let plane = Plane::install(on_new(), "--etcd-replicas 3");
    let (volume, disk) = (plane.volume("etcd-data-etcd-1"), plane.disk(1));
    kill_after(&plane, "etcd replace 1 --keep-pvc --yes", &["DELETE", "persistentvolumeclaims/etcd-data-etcd-1"]);
    plane.ctl("deinit --yes").ok();
    plane.assert_detached(&volume);
    assert_eq!(plane.host.get(&format!("pv {volume}"))["spec"]["persistentVolumeReclaimPolicy"], "Delete");
    plane.ctl("init --reuse-data").ok();
    plane.assert_serves(3);
    assert!(fs::read_dir(disk).unwrap().next().is_some());
}

#[test]
#[ignore = "runs with --all"]
fn a_rollback_lifts_no_protection() {
    let plane = Plane::install(on_new(), "");
    kill_after(&plane, "upgrade --protect --yes", &["PUT", "ctl-record"]);
    let failed = plane.ctl("upgrade --kubernetes-version 1.34.99 --skip-backup --yes -o json").exits(1);
    assert_eq!(failed.json()["reason"], "RolledBack");
    plane.without_writes("deinit --etcd-pvc-delete-policy Delete --yes").exits(3).says("protected");
}

#[test]
#[ignore = "runs with --all"]
fn a_volume_speaks_for_a_claim_whose_annotation_was_lost() {
    let plane = Plane::install(on_new(), "");
    plane.kubectl("annotate pvc etcd-data-etcd-0 ctl.internal/stamp-");
    plane.kubectl("delete configmap ctl-record");
    plane.ctl("init --yes").ok();
    plane.assert_serves(1);
}

#[test]
#[ignore = "runs with --all"]
fn protection_reaches_a_replacement_that_has_begun() {
    let plane = Plane::install(on_old(), "--etcd-replicas 3");
    let disk = plane.disk(1);
    kill_after(&plane, "etcd replace 1 --yes", &["PUT", "ctl-record"]);
    plane.ctl("upgrade --protect --yes").ok();
    plane.without_writes("etcd replace 1 --yes").exits(3).says("--keep-pvc");
    plane.ctl("status").exits(6).says("etcd replace 1 --keep-pvc");
    plane.ctl("etcd replace 1 --keep-pvc --yes").ok();
    plane.assert_serves(3);
    assert!(fs::read_dir(disk).unwrap().next().is_some());
}

#[test]
#[ignore = "runs with --all"]
fn a_resumed_replacement_sets_aside_a_claim_that_someone_deleted() {
    let plane = Plane::install(on_new(), "--etcd-replicas 3");
    let volume = plane.volume("etcd-data-etcd-1");
    kill_after(&plane, "etcd replace 1 --yes", &["PUT", "ctl-record"]);
    plane.ctl("upgrade --protect --yes").ok();
    plane.kubectl("delete pvc etcd-data-etcd-1 --wait=false");
    plane.ctl("etcd replace 1 --keep-pvc --yes").ok();
    plane.assert_serves(3);
    plane.assert_detached(&volume);
}

#[test]
#[ignore = "runs with --all"]
fn a_rescue_that_finishes_a_replacement_sets_aside_its_deleted_claim() {
    let plane = Plane::install(on_new(), "--etcd-replicas 3");
    let (rescued, replaced) = (plane.volume("etcd-data-etcd-0"), plane.volume("etcd-data-etcd-1"));
    kill_after(&plane, "etcd replace 1 --yes", &["PUT", "ctl-record", "vacant"]);
    plane.ctl("upgrade --protect --yes").ok();
    plane.kubectl("delete pvc etcd-data-etcd-0 etcd-data-etcd-1 --wait=false");
    plane.ctl("volumes recover --yes").ok();
    plane.assert_serves(3);
    assert_eq!(plane.volume("etcd-data-etcd-0"), rescued);
    plane.assert_detached(&replaced);
}

#[test]
#[ignore = "runs with --all"]
fn the_plan_names_the_temporary_claim_that_follows_a_deleted_one() {
    let plane = Plane::install(on_old(), "--etcd-replicas 3");
    plane.ctl("upgrade --etcd-replicas 1 --yes").ok();
    kill_after(&plane, "etcd replace 0 --yes", &["PATCH", "statefulsets/etcd", r#""replicas":2"#]);
    eventually("the second member has a node", || {
        !plane.kubectl("get pod etcd-1 --ignore-not-found -o jsonpath={.spec.nodeName}").is_empty()
    });
    plane.kubectl("delete pvc etcd-data-etcd-1 --wait=false");
    plane.ctl("upgrade --etcd-quota 3Gi --dry-run").ok().says("temporary");
}

#[test]
#[ignore = "runs with --all"]
fn a_growth_that_is_taken_back_leaves_no_claim() {
    let plane = Plane::install(on_old(), "--etcd-pvc-delete-policy Delete");
    let claims = plane.claims();
    kill_after(&plane, "upgrade --etcd-replicas 3 --yes", &["PUT", "ctl-record", "joining"]);
    plane.ctl("upgrade --etcd-replicas 1 --yes").ok();
    assert_eq!(plane.claims(), claims);
    plane.assert_serves(1);
}

#[test]
#[ignore = "runs with --all"]
fn an_install_that_is_corrected_to_fewer_members_leaves_no_claim() {
    let plane = Plane::new(on_new());
    kill_after(&plane, "init --etcd-replicas 3 --etcd-pvc-delete-policy Delete", &["PATCH", "statefulsets/etcd"]);
    plane.ctl("init --etcd-replicas 1").ok();
    assert_eq!(plane.claims().into_keys().collect::<Vec<_>>(), ["etcd-data-etcd-0"]);
}
