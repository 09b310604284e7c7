//! A plane stays with its data in an external etcd, and so do its keys.

use crate::{
    external::lease,
    support::{Plane, on_new},
};

fn tenant_of(landlord: &Plane) -> (Plane, String) {
    let plane = Plane::new(on_new());
    let flags = format!("{} --external-etcd-key-prefix /tenant", lease(landlord, &plane));
    plane.ctl(&format!("init {flags}")).ok();
    plane.mark("marker");
    (plane, flags)
}

#[test]
#[ignore = "runs with --all"]
fn its_keys_stay_without_a_record() {
    let landlord = Plane::install(on_new(), "");
    let (plane, flags) = tenant_of(&landlord);
    let keys = plane.get("secret ctl-keys")["data"].take();
    plane.kubectl("delete configmap ctl-record");
    for line in ["deinit", "deinit", "volumes prune"] {
        plane.ctl(&format!("{line} --yes")).ok();
        assert_eq!(plane.get("secret ctl-keys")["data"], keys);
    }
    plane.without_writes("init --yes").exits(3).says("--external-etcd-servers");
    plane.ctl(&format!("init {} --yes", flags.replace("/tenant", "/empty"))).exits(3).says("does not hold");
    plane.ctl(&format!("init {flags} --yes")).ok();
    plane.assert_serves(0);
    assert_eq!(plane.get("secret ctl-keys")["data"], keys);
}

#[test]
#[ignore = "runs with --all"]
fn other_servers_must_be_the_same_cluster() {
    let (landlord, other) = (Plane::install(on_new(), ""), Plane::new(on_new()));
    let (plane, _) = tenant_of(&landlord);
    // A copy has the same authority, the same marker and the same keys, and is another cluster.
    landlord.ctl("backup plane.tar").ok();
    other.ctl(&format!("init --from-backup {}", landlord.file("plane.tar").display())).ok();
    let (own, copy) = (
        format!("https://etcd-0.{}.svc:2379", landlord.namespace),
        format!("https://etcd-0.{}.svc:2379", other.namespace),
    );
    let record = plane.record();
    for servers in [copy.clone(), format!("{own},{copy}")] {
        plane.ctl(&format!("upgrade --external-etcd-servers {servers} --yes")).exits(3).says("another etcd cluster");
        assert_eq!(plane.record(), record);
    }
    landlord.ctl("upgrade --etcd-replicas 3 --yes").ok();
    plane.ctl(&format!("upgrade --external-etcd-servers {} --yes", own.replace("etcd-0", "etcd-1"))).ok();
    plane.assert_serves(0);
}

#[test]
fn data_is_discarded_only_after_every_check() {
    let plane = Plane::install(on_new(), "");
    let unreachable = lease(&plane, &plane).replace("etcd-0.", "nowhere.");
    plane.ctl("deinit --yes").ok();
    let kept = plane.uids("pvc,cm,secrets");
    plane.ctl(&format!("init --discard-data {unreachable} --yes")).exits(3).says("cannot be reached");
    assert_eq!(plane.uids("pvc,cm,secrets"), kept);
}
