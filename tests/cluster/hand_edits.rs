//! What other people change, on the host and inside the plane.

use std::fs;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use crate::{
    binary::{crds, openssl},
    support::{Plane, eventually, kill_after, on_new, on_old},
};

fn retain_by_hand_outlasts(commands: impl Fn(&Plane)) {
    let plane = Plane::install(on_new(), "--etcd-pvc-delete-policy Delete");
    let patch = json!({"spec": {"persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Retain"}}});
    plane.kubectl(&format!("patch sts etcd --type merge -p '{patch}'"));
    commands(&plane);
    plane.ctl("deinit --dry-run").ok().says("keep its data");
    plane.ctl("upgrade --etcd-pvc-delete-policy Delete --yes").ok();
    plane.ctl("deinit --dry-run").ok().says("DESTROY");
}

#[test]
#[ignore = "runs with --all"]
fn retain_by_hand_outlasts_an_amendment() {
    retain_by_hand_outlasts(|plane| {
        plane.kubectl("delete deployment kube-controller-manager");
        plane.ctl("upgrade --helper-image busybox:1.35.0 --yes").ok().says("restart nothing");
    });
}

#[test]
#[ignore = "runs with --all"]
fn retain_by_hand_outlasts_a_rollback() {
    retain_by_hand_outlasts(|plane| {
        plane.ctl("upgrade --kubernetes-version 1.34.99 --skip-backup --yes").exits(1).says("put back");
    });
}

#[test]
#[ignore = "runs with --all"]
fn retain_by_hand_outlasts_deinit_and_init() {
    retain_by_hand_outlasts(|plane| {
        plane.ctl("deinit --yes").ok();
        plane.ctl("init --reuse-data").ok();
    });
}

#[test]
fn what_is_not_wholly_understood_is_refused_and_left() {
    let plane = Plane::install(on_old(), "--storage-class retained");
    let volume = plane.volume("etcd-data-etcd-0");
    plane.ctl("deinit --yes").ok();
    let all_refuse = |why: &str| {
        for line in ["init", "upgrade --protect", "deinit --etcd-pvc-delete-policy Delete", "volumes prune"] {
            plane.without_writes(&format!("{line} --yes")).exits(3).says(why);
        }
    };
    let edited = |stored: &Value, patch: Value| {
        let mut edited = stored.clone();
        json_patch::merge(&mut edited, &patch);
        edited.to_string()
    };
    let patch = |object: &str, patch: Value| {
        fs::write(plane.file("patch"), patch.to_string()).unwrap();
        plane.kubectl(&format!("patch {object} --type merge --patch-file {}", plane.file("patch").display()));
    };
    let record = plane.record();
    let store = |change: Value| patch("cm ctl-record", json!({"data": {"record.json": edited(&record, change)}}));
    for (change, why) in [
        (json!({"future": true}), "future"),
        (json!({"applied": {"future": true}}), "future"),
        (json!({"members": {"0": {"future": 1}}}), "future"),
        (json!({"phase": "future"}), "future"),
    ] {
        store(change);
        all_refuse(why);
    }
    store(json!({}));

    let stamp = plane.get("pvc etcd-data-etcd-0")["metadata"]["annotations"]["ctl.internal/stamp"].take();
    let stamp: Value = serde_json::from_str(stamp.as_str().unwrap()).unwrap();
    let annotated = |change| json!({"metadata": {"annotations": {"ctl.internal/stamp": edited(&stamp, change)}}});
    for object in ["pvc etcd-data-etcd-0".to_owned(), format!("pv {volume}")] {
        patch(&object, annotated(json!({"format": 9})));
        all_refuse("format 9");
        patch(&object, annotated(json!({})));
    }

    // A released volume is not judged while its plane cannot be read.
    store(json!({"future": true}));
    plane.kubectl("delete pvc etcd-data-etcd-0");
    eventually("its release", || plane.host.get(&format!("pv {volume}"))["status"]["phase"] == "Released");
    plane.ctl("volumes prune -A --dry-run").ok().never_says(&volume);
}

#[test]
fn nothing_that_is_deleted_inside_locks_ctl_out() {
    let plane = Plane::install(on_old(), "--port auto");
    plane.ctl("kubeconfig --file admin").ok();
    let as_admin =
        |line: &str| plane.host.try_kubectl(&format!("--kubeconfig {} {line}", plane.file("admin").display()), "");
    let built_in = "delete clusterrolebinding/system:kube-controller-manager clusterrole/cluster-admin";
    for (accident, mend) in [("delete clusterrolebinding ctl:admins", "upgrade"), (built_in, "init")] {
        as_admin(&format!("{accident} --wait=false")).unwrap();
        eventually("the lock-out", || as_admin("get namespaces").is_err());
        plane.ctl("status").exits(6).says("ctl:admins");
        assert!(plane.has("marker"));
        plane.ctl(&format!("{mend} --yes")).ok();
        plane.assert_serves(1);
        eventually("the way in", || as_admin("get clusterrolebinding system:kube-controller-manager").is_ok());
    }
}

fn save(plane: &Plane, secret: &str, file: &str) {
    let encoded = plane.get(&format!("secret {secret}"))["data"][file].take();
    fs::write(plane.file(file), BASE64_STANDARD.decode(encoded.as_str().unwrap()).unwrap()).unwrap();
}

/// Karmada's webhook is the one component that mounts no copy of its authority.
#[test]
#[ignore = "runs with --all"]
fn a_certificate_is_issued_anew_under_a_new_authority() {
    let plane = Plane::new(on_old());
    fs::write(plane.file("crds.tar.gz"), crds::archive(&[])).unwrap();
    let init = "init --profile karmada --crds crds.tar.gz --port auto";
    kill_after(&plane, init, &["PATCH", "deployments/karmada-webhook"]);
    let template = || plane.get("deploy karmada-webhook")["spec"]["template"].take();
    let before = template();
    plane.kubectl("delete secret ctl-keys");
    kill_after(&plane, init, &["PATCH", "statefulsets/etcd"]);
    save(&plane, "ctl-keys", "ca.crt");
    save(&plane, "karmada-webhook-certs", "tls.crt");
    openssl(plane.home.path(), "verify -CAfile ca.crt tls.crt");
    assert_ne!(template(), before);
}

#[test]
#[ignore = "runs with --all"]
fn a_plane_whose_keys_were_replaced_serves_under_them() {
    let (plane, other) = (Plane::install(on_new(), ""), Plane::new(on_new()));
    kill_after(&other, "init", &["POST", "ctl-keys"]);
    let keys = json!({"data": other.get("secret ctl-keys")["data"]});
    plane.kubectl(&format!("patch secret ctl-keys --type merge -p '{keys}'"));
    plane.ctl("status --timeout 5s").exits(6).says("another authority");
    plane.ctl("init --yes --timeout 90s").ok();
    plane.assert_serves(1);
}
