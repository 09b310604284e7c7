//! `pause` and `resume`.

use crate::{
    on_hosts,
    support::{Host, Plane, eventually, on_new, on_old},
};

fn a_pause_keeps_all_but_the_pods_under_delete(host: &'static Host) {
    let plane = Plane::install(host, "--etcd-replicas 3 --etcd-pvc-delete-policy Delete --port auto");
    let kept = || {
        (
            plane.claims(),
            plane.uids("services"),
            plane.get("secret ctl-keys")["data"].take(),
            plane.status()["address"].take(),
        )
    };
    let before = kept();
    plane.without_writes("pause").exits(3).says("--yes");
    assert_eq!(plane.ctl("pause --yes -o json").ok().json()["reason"], "Paused");
    assert_eq!(plane.kubectl("get pods,deployments,statefulsets -o name"), "");
    assert_eq!((kept(), &plane.record()["format"]), (before.clone(), &2.into()));
    assert_eq!(plane.ctl("status -o json").ok().json()["phase"], "paused");

    // Nothing that a pipeline runs every day starts it again, or takes its data.
    for line in ["pause --yes", "init", "upgrade --install --yes", "volumes prune --yes"] {
        assert_eq!(plane.without_writes(&format!("{line} -o json")).ok().json()["reason"], "Unchanged");
    }
    for line in
        ["upgrade --etcd-quota 3Gi --yes", "certs renew --yes", "backup plane.tar", "deinit --backup plane.tar --yes"]
    {
        plane.without_writes(line).exits(3).says("ctl resume");
    }
    plane.ctl("connect -- true").exits(125).says("paused");
    plane.ctl("upgrade --label env=dev --yes").ok();
    assert!(plane.uids("pods").is_empty());
    plane.ctl("upgrade --no-label env --yes").ok();

    assert_eq!(plane.ctl("resume -o json").ok().json()["reason"], "Resumed");
    plane.assert_serves(3);
    assert_eq!((kept(), &plane.record()["format"]), (before, &1.into()));
    assert_eq!(plane.without_writes("resume -o json").ok().json()["reason"], "Unchanged");
    plane.ctl("pause --yes").ok();
    plane.ctl("deinit --yes").ok().says("DELETE");
    assert_eq!(plane.objects(), [] as [String; 0]);
}
on_hosts!(a_pause_keeps_all_but_the_pods_under_delete: on_new; on_old);

#[test]
#[ignore = "runs with --all"]
fn a_plane_that_was_scaled_to_zero_by_hand_is_recognised() {
    let plane = Plane::install(on_old(), "");
    let scale_to_zero = || {
        plane.kubectl("scale deployments,statefulsets --all --replicas 0");
        eventually("the pods to go", || plane.uids("pods").is_empty());
    };
    scale_to_zero();
    assert_eq!(plane.ctl("status -o json").exits(6).says("scaled the plane to zero by hand").json()["phase"], "paused");
    plane.ctl("resume").ok();
    plane.assert_serves(1);
    scale_to_zero();
    plane.ctl("pause --yes").ok();
    plane.ctl("status").ok().says("is paused");
}

#[test]
#[ignore = "runs with --all"]
fn resume_renews_what_has_expired_and_empty_dir_is_never_paused() {
    let plane = Plane::install(on_new(), "");
    plane.ctl("certs renew --cert-validity-period 90s --yes").ok();
    plane.ctl("pause --yes").ok();
    eventually("the certificates to end", || plane.ctl("certs list").code == Some(6));
    plane.ctl("resume").ok().says("issue new certificates");
    assert!(plane.has("marker"));

    let fleeting = Plane::install(on_new(), "--etcd-storage-mode emptyDir");
    fleeting.without_writes("pause --yes").exits(3).says("emptyDir");
}
