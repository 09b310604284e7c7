//! `etcd replace` and `etcd defrag`.

use std::fs;

use crate::{
    on_hosts,
    support::{Host, Plane, eventually, on_new},
};

fn a_lost_member_is_replaced(host: &'static Host) {
    let plane = Plane::install(host, "--etcd-replicas 3");
    plane.wipe(&[0]);
    eventually("status to name the remedy", || plane.ctl("status").stdout.contains("etcd replace 0"));
    plane.without_writes("upgrade --etcd-version 3.5.16 --yes").exits(3).says("etcd is not healthy");
    plane.without_writes("etcd replace 1 --yes").exits(3).says("no quorum");
    plane.without_writes("etcd recover --from-member 1 --yes").exits(3).says("etcd has a quorum");
    plane.ctl("etcd replace 0 --yes").ok();
    plane.assert_serves(3);

    let (volume, disk) = (plane.volume("etcd-data-etcd-1"), plane.disk(1));
    plane.ctl("etcd replace 1 --keep-pvc --yes").ok().says("set aside");
    plane.assert_serves(3);
    let listed = plane.ctl("volumes list -o json").ok().json();
    let aside = listed["volumes"].as_array().unwrap().iter().find(|holding| holding["state"] == "detached").unwrap();
    assert_eq!((aside["volume"].as_str(), aside["reclaimPolicy"].as_str()), (Some(&*volume), Some("Delete")));
    assert!(fs::read_dir(&disk).unwrap().next().is_some() && plane.disk(1) != disk);

    plane.ctl("deinit --etcd-pvc-delete-policy Delete --yes").ok();
    assert!(plane.objects().is_empty() && !disk.exists());
}
on_hosts!(a_lost_member_is_replaced: ; on_old, on_new);

#[test]
#[ignore = "runs with --all"]
fn defrag_reclaims_space_and_clears_the_alarm() {
    let plane = Plane::install(on_new(), "--etcd-replicas 3 --etcd-quota 8Mi");
    fs::write(plane.file("ballast"), "x".repeat(700_000)).unwrap();
    plane.inside("create configmap ballast --from-file ballast").ok();
    let refused = (0..40)
        .map(|round| plane.inside(&format!("label configmap ballast --overwrite round={round}")))
        .find(|ran| ran.code != Some(0));
    refused.unwrap().says("space exceeded");
    eventually("status to show the alarm", || plane.ctl("status").stdout.contains("NOSPACE"));
    plane.ctl("status").exits(6).says("etcd defrag").says("8Mi");
    let members = plane.uids("pods -l app.kubernetes.io/component=etcd");

    let status = plane.ctl("etcd defrag --yes -o json").ok().json()["status"].clone();
    assert!(status["members"].as_array().unwrap().iter().all(|member| member["sizeBytes"].as_u64().unwrap() < 4 << 20));
    plane.mark("after");
    assert_eq!(plane.uids("pods -l app.kubernetes.io/component=etcd"), members);
}
