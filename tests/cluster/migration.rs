//! Members get new volumes while the plane serves.

use serde_json::json;

use crate::{
    on_hosts,
    support::{Host, Plane, Writer, examples, on_new},
};

fn claims(plane: &Plane) -> String {
    let columns = "{.metadata.name} {.spec.storageClassName} {.spec.resources.requests.storage}";
    plane.kubectl(&format!("get pvc -o 'jsonpath={{range .items[*]}}{columns};{{end}}'"))
}

fn a_lone_member_moves_to_a_smaller_volume(host: &'static Host) {
    let plane = Plane::install(host, "--port auto --etcd-pvc-delete-policy Delete");
    let disk = plane.disk(0);
    plane.without_writes("upgrade --etcd-pvc-size 64Mi --yes").exits(3).says("do not hold");
    plane.without_writes("upgrade --etcd-pvc-size 3Gi").exits(3).says("add --yes");
    let writer = Writer::start(&plane, "lone");
    plane.ctl("upgrade --etcd-pvc-size 3Gi --storage-class late-binding --yes").ok().says("temporary");
    writer.finish(&plane);
    plane.assert_serves(1);
    assert_eq!(claims(&plane), "etcd-data-etcd-0 late-binding 3Gi;");
    assert!(!disk.exists() && plane.record()["format"] == 1);
    plane.without_writes("upgrade --etcd-pvc-size 3Gi --storage-class late-binding").ok().says("nothing to do");
}
on_hosts!(a_lone_member_moves_to_a_smaller_volume: ; on_new, on_old);

fn three_members_move_to_another_class_and_their_old_volumes_stay(host: &'static Host) {
    let plane = Plane::install(host, "--port auto --etcd-replicas 3 --apiserver-replicas 2");
    let disks = [0, 1, 2].map(|ordinal| plane.disk(ordinal));
    let writer = Writer::start(&plane, "three");
    plane.ctl(&format!("{} --yes", examples::change_class().replace("fast", "retained"))).ok().says("set aside");
    writer.finish(&plane);
    plane.assert_serves(3);
    let claims = claims(&plane);
    assert_eq!((claims.matches(" retained ").count(), claims.matches("-detached-").count()), (3, 3), "{claims}");
    assert!(disks.iter().all(|disk| disk.exists()));
}
on_hosts!(three_members_move_to_another_class_and_their_old_volumes_stay: ; on_old, on_new);

#[test]
#[ignore = "runs with --all"]
fn a_lone_member_is_replaced_through_a_second_one() {
    let plane = Plane::install(on_new(), "--protect");
    let (old, disk) = (plane.claims(), plane.disk(0));
    plane.without_writes("etcd replace 0 --yes").exits(3).says("--keep-pvc");
    plane.ctl("upgrade --no-protect --yes").ok();
    plane.ctl("etcd replace 0 --keep-pvc --yes").ok();
    plane.assert_serves(1);
    let new = plane.claims();
    assert!(new.len() == 2 && new["etcd-data-etcd-0"] != old["etcd-data-etcd-0"] && disk.exists(), "{new:?}");
}

#[test]
#[ignore = "runs with --all"]
fn a_class_that_provisions_nothing_is_rolled_back() {
    let plane = Plane::install(on_new(), "--etcd-replicas 3 --etcd-pvc-delete-policy Delete");
    let class = &plane.namespace;
    plane.create(json!({"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": class}, "provisioner": "example.com/none"}));
    let ran = plane.ctl(&format!("upgrade --storage-class {class} --timeout 45s --yes"));
    plane.kubectl(&format!("delete storageclass {class}"));
    ran.exits(1).says("is not bound").says("put back");
    plane.assert_serves(3);
    assert_eq!(claims(&plane).matches(" standard ").count(), 3);
}
