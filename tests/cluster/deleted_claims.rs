//! Claims that someone deleted by mistake, and claims that came back from a backup of the host.

use serde_json::{Value, json};

use crate::{
    on_hosts,
    support::{Host, Plane, Writer, eventually, kill_after, on_new},
};

fn reclaim_policy(plane: &Plane, volume: &str) -> Value {
    plane.host.get(&format!("pv {volume}"))["spec"]["persistentVolumeReclaimPolicy"].take()
}

fn a_terminating_claim_stops_every_restart_and_is_rescued(host: &'static Host) {
    let plane = Plane::install(host, "--protect");
    let (volume, pods) = (plane.volume("etcd-data-etcd-0"), plane.uids("pods"));
    plane.kubectl("delete pvc etcd-data-etcd-0 --wait=false");
    plane.ctl("status").exits(6).says("volumes recover");
    for line in ["upgrade --etcd-quota 3Gi", "deinit", "init", "etcd recover --from-member 0"] {
        plane.without_writes(&format!("{line} --yes")).exits(3).says("volumes recover");
    }
    assert_eq!(plane.uids("pods"), pods);

    kill_after(&plane, "volumes recover --yes", &["DELETE", "/pods/etcd-0"]);
    assert_eq!((reclaim_policy(&plane, &volume), &plane.record()["format"]), (json!("Retain"), &json!(2)));
    plane.ctl("volumes recover --yes").ok();
    plane.assert_serves(1);
    assert_eq!((&plane.volume("etcd-data-etcd-0"), &plane.record()["format"]), (&volume, &json!(1)));
    assert_eq!(reclaim_policy(&plane, &volume), "Delete");
}
on_hosts!(a_terminating_claim_stops_every_restart_and_is_rescued: on_new; on_old);

#[test]
#[ignore = "runs with --all"]
fn three_terminating_claims_are_rescued_while_the_plane_serves() {
    let plane = Plane::install(on_new(), "--etcd-replicas 3 --port auto --etcd-pvc-delete-policy Delete");
    plane.kubectl("delete pvc etcd-data-etcd-1 --wait=false");
    plane.ctl("status").exits(6).says("volumes recover").says("etcd replace 1");
    plane.ctl("etcd replace 1 --yes").ok();

    let volumes = || [0, 1, 2].map(|ordinal| plane.volume(&format!("etcd-data-etcd-{ordinal}")));
    let (before, writer) = (volumes(), Writer::start(&plane, "rescue"));
    plane.kubectl("delete pvc --all --wait=false");
    plane.ctl("volumes recover --yes").ok();
    assert!(writer.finish(&plane).most_failures_in_a_row <= 1);
    plane.assert_serves(3);
    assert_eq!(volumes(), before);
}

/// As a cluster backup does it: the same objects without their UIDs, owners and status.
fn bring_back(plane: &Plane, free_the_volume: bool) {
    let mut objects = plane.get("cm,secrets,svc,pvc,sts,deploy -l ctl.internal/plane-id");
    let volume = plane.volume("etcd-data-etcd-0");
    plane.delete_namespace();
    eventually("the namespace to go", || plane.host.try_kubectl(&format!("get ns {}", plane.namespace), "").is_err());
    for object in objects["items"].as_array_mut().unwrap() {
        let metadata = json!({"uid": null, "resourceVersion": null, "ownerReferences": null, "managedFields": null});
        let annotations =
            json!({"pv.kubernetes.io/bind-completed": null, "pv.kubernetes.io/bound-by-controller": null});
        json_patch::merge(object, &json!({"metadata": metadata, "status": null}));
        json_patch::merge(object, &json!({"metadata": {"annotations": annotations}}));
        if object["kind"] == "Service" && object["spec"]["clusterIP"] != "None" {
            json_patch::merge(object, &json!({"spec": {"clusterIP": null, "clusterIPs": null}}));
        }
    }
    if free_the_volume {
        plane.host.kubectl(&format!(r#"patch pv {volume} --type merge -p '{{"spec":{{"claimRef":null}}}}'"#));
    }
    plane.host.kubectl(&format!("create namespace {}", plane.namespace));
    plane.create(objects);
}

fn a_namespace_that_came_back_is_adopted(free_the_volume: bool) {
    let plane = Plane::install(on_new(), "--storage-class retained");
    bring_back(&plane, free_the_volume);
    plane.ctl("status").exits(6).says("volumes recover").never_says("Delete").never_says("discard");
    plane.ctl("volumes recover --yes").ok();
    plane.assert_serves(1);
    assert_eq!(plane.record()["members"]["0"]["store"], plane.claims()["etcd-data-etcd-0"]);
}

#[test]
#[ignore = "runs with --all"]
fn a_namespace_that_came_back_with_its_volume_is_adopted() {
    a_namespace_that_came_back_is_adopted(true);
}

#[test]
#[ignore = "runs with --all"]
fn a_namespace_that_came_back_beside_its_released_volume_is_adopted() {
    a_namespace_that_came_back_is_adopted(false);
}

#[test]
#[ignore = "runs with --all"]
fn a_claim_that_came_back_empty_is_not_adopted() {
    let plane = Plane::install(on_new(), "--storage-class retained");
    let (recorded, disk) = (plane.record()["members"].clone(), plane.disk(0));
    plane.ctl("deinit --yes").ok();
    std::fs::remove_dir_all(disk.join(plane.record()["id"].as_str().unwrap())).unwrap();
    bring_back(&plane, true);
    plane.ctl("init --reuse-data --timeout 20s").exits(1);
    assert_eq!(plane.record()["members"], recorded);
}
