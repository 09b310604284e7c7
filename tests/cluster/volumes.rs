//! `volumes list`, `prune` and `recover`.

use serde_json::json;

use crate::{
    on_hosts,
    support::{Host, Plane, answer, eventually, examples, on_new},
};

fn states(plane: &Plane) -> Vec<String> {
    let listed = plane.ctl("volumes list -o json").ok().json();
    listed["volumes"].as_array().unwrap().iter().map(|holding| holding["state"].as_str().unwrap().to_owned()).collect()
}

pub fn lose_the_namespace(plane: &Plane) {
    plane.delete_namespace();
    eventually("the namespace to go", || {
        plane.host.try_kubectl(&format!("get namespace {}", plane.namespace), "").is_err()
    });
    eventually("the volumes to be released", || {
        plane.ctl("volumes list -o json").json()["volumes"].as_array().is_some_and(|all| !all.is_empty())
    });
}

fn a_deleted_namespace_is_recovered(host: &'static Host) {
    let plane = Plane::install(host, "--storage-class retained --etcd-replicas 3");
    plane.ctl("backup plane.tar").ok();
    plane.ctl("upgrade --etcd-replicas 1 --yes").ok();
    plane.ctl("restore plane.tar --yes").ok();
    plane.mark("later");
    let (volume, disks) = (plane.volume("etcd-data-etcd-0"), [0, 1, 2].map(|ordinal| plane.disk(ordinal)));
    let surplus = plane.volume("etcd-data-etcd-2");
    lose_the_namespace(&plane);
    eventually("all to be released", || states(&plane) == ["released"; 3]);

    plane.ctl(&format!("{} --yes", examples::recover_volumes())).ok().says("new keys");
    assert_eq!((plane.claims().len(), plane.volume("etcd-data-etcd-0")), (1, volume));
    plane.ctl(&format!("{} --yes", examples::serve_recovered_volumes())).ok().says("no longer work");
    plane.assert_serves(1);
    assert!(plane.has("later"));

    plane.ctl("volumes prune -A --dry-run").ok().says(&surplus);
    plane.ctl("volumes prune --yes").ok();
    assert_eq!(disks.each_ref().map(|disk| disk.exists()), [true, false, false]);
    plane.ctl("deinit --etcd-pvc-delete-policy Delete --yes").ok().says("outlives its claim");
    plane.ctl("volumes prune --yes").ok();
    assert!(!disks[0].exists());
}
on_hosts!(a_deleted_namespace_is_recovered: ; on_old, on_new);

#[test]
#[ignore = "runs with --all"]
fn recover_asks_which_of_several_planes() {
    let plane = Plane::install(on_new(), "--storage-class retained");
    let first = plane.record()["id"].as_str().unwrap().to_owned();
    plane.ctl("deinit --etcd-pvc-delete-policy Delete --yes").ok();
    plane.ctl("init --storage-class retained").ok();
    lose_the_namespace(&plane);
    eventually("both to be released", || states(&plane).len() == 2);
    plane.without_writes("volumes recover --yes").exits(3).says(&first);
    Plane::new(on_new()).without_writes("volumes recover --yes").exits(4);
    assert!(answer(&plane, "volumes recover", &[("Stop", "\n"), ("[y/N]", "\n")], 3).contains("Bind the released"));
    plane.ctl(&format!("volumes recover --plane {first} --yes")).ok();
    plane.ctl("init --reuse-data").ok();
    plane.assert_serves(1);
}

#[test]
#[ignore = "runs with --all"]
fn prune_takes_only_what_nothing_uses() {
    let plane = Plane::install(on_new(), "--etcd-replicas 3 --protect");
    plane.foreign_claim("etcd-data-etcd-5", json!({}));
    plane.ctl("upgrade --etcd-replicas 1 --yes").ok();
    assert_eq!(states(&plane), ["inUse", "scaledDown", "scaledDown"]);
    plane.ctl("volumes list -A").ok().says(&format!("{}/etcd-data-etcd-2", plane.namespace));
    let nothing = |flags: &str| {
        assert_eq!(
            plane.without_writes(&format!("volumes prune {flags} --yes -o json")).ok().json()["reason"],
            "Unchanged"
        )
    };
    nothing("");
    plane.ctl("upgrade --no-protect --yes").ok();
    nothing("--older-than 30d");
    plane.kubectl("annotate pvc etcd-data-etcd-1 ctl.internal/unused-since-");
    plane.kubectl("annotate pvc etcd-data-etcd-2 --overwrite ctl.internal/unused-since=2020-01-01T00:00:00Z");
    plane.without_writes("volumes prune --older-than 30d").exits(3).says("--yes");
    // No other test's volume is as old as this.
    answer(&plane, "volumes prune -A --older-than 30d", &[("number of volumes", "2\n")], 3);
    answer(&plane, "volumes prune -A --older-than 30d", &[("number of volumes", "1\n")], 0);
    assert_eq!(plane.claims().into_keys().collect::<Vec<_>>(), ["etcd-data-etcd-0", "etcd-data-etcd-1"]);

    plane.borrow("etcd-data-etcd-1");
    nothing("");
    plane.assert_serves(1);
    plane.ctl("deinit --yes").ok();
    nothing("");
    plane.kubectl("delete pod borrower");
    plane.ctl("volumes prune --yes").ok();
    assert_eq!(plane.objects(), [] as [String; 0]);
    assert_eq!(plane.uids("pvc").len(), 1);
}
