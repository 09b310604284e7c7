//! A restore or a copy costs no data that could be read before, and does what its flags say.

use std::{fs, process::Command};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use crate::{
    binary::openssl,
    etcd::raise_corrupt_alarm,
    support::{Plane, eventually, examples, kill_after, on_new, on_old, testbed},
};

/// Makes of a backup what it would be of an install of karmadactl: all of those have one ID.
fn as_of_karmadactl(plane: &Plane, name: &str) {
    let script = r#"mkdir "$1.d"; cd "$1.d"; tar xf "../$1"; sed -i 's/^  "id": .*/  "id": "karmadactl",/' plane.json
        sha256sum plane.json snapshot.db >SHA256SUMS; tar cf "../$1" plane.json snapshot.db SHA256SUMS"#;
    assert!(
        Command::new("sh").args(["-ec", script, "sh", name]).current_dir(plane.home.path()).status().unwrap().success()
    );
}

#[test]
#[ignore = "runs with --all"]
fn a_backup_of_another_install_of_karmadactl_is_refused() {
    let plane = Plane::new(on_old());
    for name in ["other.tar", "earlier.tar"] {
        plane.ctl("init").ok();
        plane.ctl(&format!("backup {name}")).ok();
        as_of_karmadactl(&plane, name);
        plane.ctl("deinit --etcd-pvc-delete-policy Delete --backup own.tar --overwrite --yes").ok();
    }
    as_of_karmadactl(&plane, "own.tar");
    plane.ctl("init --from-backup own.tar").ok();
    plane.without_writes("restore other.tar --yes").exits(3).says("another install");
    plane.ctl("restore earlier.tar --dry-run").ok();
}

#[test]
#[ignore = "runs with --all"]
fn a_repeated_restore_keeps_the_data_from_before_the_first() {
    let plane = Plane::install(on_new(), "");
    let folder = |life: u32| plane.disk(0).join(format!("{}/{life}", plane.record()["id"].as_str().unwrap())).exists();
    plane.ctl("backup plane.tar").ok();
    for _ in 0..3 {
        plane.ctl("restore plane.tar --yes").ok();
    }
    assert_eq!([1, 2, 3, 4].map(folder), [true, false, true, true]);
    plane.ctl("backup next.tar").ok();
    plane.ctl("restore next.tar --yes").ok();
    assert_eq!([1, 3, 4, 5].map(folder), [false, false, true, true]);
}

#[test]
#[ignore = "runs with --all"]
fn a_restore_that_has_no_room_stops_nothing() {
    let plane = Plane::in_namespace(on_new());
    let (name, path) = (&plane.namespace, format!("/run/{}", plane.namespace));
    let on_the_node = |script: &str| testbed(&["exec", &plane.host.name, "sh", "-ec", script]);
    on_the_node(&format!("mkdir {path}; mount -t tmpfs -o size=400m,mode=777 tmpfs {path}"));
    let class = json!({"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": name}, "provisioner": "kubernetes.io/no-provisioner"});
    let spec = json!({"storageClassName": name, "capacity": {"storage": "5Gi"}, "accessModes": ["ReadWriteOnce"], "hostPath": {"path": path}});
    plane.create(class);
    plane.create(json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": spec}));
    plane.ctl(&format!("init --storage-class {name}")).ok();
    plane.mark("marker");
    plane.ctl("backup plane.tar").ok();

    on_the_node(&format!("fallocate -l 230m {path}/ballast"));
    let pods = || plane.uids("pods -l app.kubernetes.io/component!=helper");
    let before = pods();
    plane.ctl("restore plane.tar --yes --timeout 40s").exits(3).says("too little room").says("nothing was stopped");
    assert_eq!(pods(), before);

    // No second pod can mount a claim that is being deleted.
    plane.kubectl("delete pvc etcd-data-etcd-0 --wait=false");
    kill_after(&plane, "volumes recover --yes", &["DELETE", "/statefulsets/etcd"]);
    plane.ctl("restore plane.tar --yes").exits(1).says("too little room").says("The plane was put back");
    plane.assert_serves(1);
    on_the_node(&format!("rm {path}/ballast"));
    plane.ctl("restore plane.tar --yes").ok();
    plane.assert_serves(1);
    plane.host.kubectl(&format!("delete storageclass/{name} pv/{name} --wait=false"));
}

fn encrypt_with(plane: &Plane, key: &str) {
    let provider = json!({"secretbox": {"keys": [{"name": "key", "secret": BASE64_STANDARD.encode(key.repeat(32))}]}});
    let config = json!({"apiVersion": "apiserver.config.k8s.io/v1", "kind": "EncryptionConfiguration", "resources": [{"resources": ["secrets"], "providers": [provider]}]});
    plane.kubectl("delete secret encryption --ignore-not-found");
    plane.create(json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "encryption"}, "stringData": {"config": config.to_string()}}));
}

fn with_its_own_encryption(flags: &str) -> Plane {
    let plane = Plane::in_namespace(on_new());
    encrypt_with(&plane, "a");
    plane.write_config(
        "components: {apiserver: {extraArgs: {encryption-provider-config: /encryption/config},
           extraMounts: [{mountPath: /encryption, secret: encryption}]}}",
    );
    plane.ctl(&format!("init --config plane.yaml {flags}")).ok();
    plane.inside("create secret generic old").ok();
    plane
}

#[test]
#[ignore = "runs with --all"]
fn readable_data_is_not_replaced_by_unreadable_data() {
    let plane = with_its_own_encryption("");
    let backup = plane.ctl("backup plane.tar").ok();

    plane.inside("delete secret old").ok();
    encrypt_with(&plane, "b");
    plane.ctl("certs renew --yes").ok();
    plane.inside("create secret generic new").ok();
    let restore = plane.ctl("restore plane.tar --yes --timeout 90s -o json").exits(1).says("cannot be read");
    assert_eq!(restore.json()["reason"], "RolledBack");
    plane.inside("get secrets").ok().says("new");
    plane.ctl("status").ok();
    backup.says("Secret encryption");
    restore.says("Secret encryption");

    plane.ctl("restore plane.tar --yes --allow-unreadable").exits(1).says("until it can read every Secret");
    encrypt_with(&plane, "a");
    plane.ctl("restore plane.tar --yes --allow-unreadable").ok();
    plane.inside("get secrets").ok().says("old");
}

#[test]
#[ignore = "runs with --all"]
fn a_restore_goes_back_to_data_that_had_a_corrupt_member_and_no_keys() {
    let plane = with_its_own_encryption("--etcd-replicas 3");
    plane.ctl("backup plane.tar").ok();
    plane.inside("delete secret old").ok();
    encrypt_with(&plane, "b");
    plane.ctl("upgrade --yes").ok();
    plane.inside("create secret generic new").ok();
    raise_corrupt_alarm(&plane, 1);
    eventually("every member to be unready", || plane.get("statefulset etcd")["status"]["availableReplicas"] == 0);
    plane.kubectl("delete secret ctl-keys");

    let restore = plane.ctl("restore plane.tar --yes -o json").exits(1).says("cannot be read");
    assert_eq!(restore.json()["reason"], "RolledBack");
    plane.inside("get secrets").ok().says("new");
    plane.ctl("status").ok();
}

#[test]
#[ignore = "runs with --all"]
fn a_backup_whose_encryption_key_is_gone_serves_without_its_secrets() {
    let plane = with_its_own_encryption("");
    plane.mark("marker");
    plane.ctl("deinit --yes --etcd-pvc-delete-policy Delete --backup plane.tar").ok();
    encrypt_with(&plane, "b");

    plane.ctl("init --from-backup plane.tar --yes").exits(1).says("cannot be read").says("--allow-unreadable");
    let delete = examples::delete_unreadable_secrets();
    let (_, etcdctl_command) = delete.split_once(" -- ").unwrap();
    plane.ctl("init --from-backup plane.tar --yes --allow-unreadable").exits(1).says(etcdctl_command);
    plane.ctl(&delete.replace("etcdctl", testbed(&["tool", "etcdctl"]).trim())).ok();
    plane.ctl("init --from-backup plane.tar --yes --allow-unreadable").ok();
    plane.inside("get configmap marker").ok();
    plane.inside("get secret old").exits(1).says("NotFound");
    plane.ctl("status").ok();
}

fn authority(plane: &Plane, file: &str) -> String {
    let encoded = plane.get("secret ctl-keys")["data"][file].take();
    String::from_utf8(BASE64_STANDARD.decode(encoded.as_str().unwrap()).unwrap()).unwrap()
}

#[test]
#[ignore = "runs with --all"]
fn data_that_an_unfinished_restore_has_served_stays_through_the_next() {
    let plane = Plane::install(on_new(), "");
    plane.ctl("backup first.tar").ok();
    plane.mark("later");
    plane.ctl("backup second.tar").ok();
    kill_after(&plane, "restore first.tar --yes", &["PATCH", "deployments/kube-apiserver"]);
    plane.kubectl("rollout status deployment kube-apiserver");
    plane.mark("meanwhile");
    let record = plane.record();
    let folder = plane.disk(0).join(record["id"].as_str().unwrap()).join(record["members"]["0"]["life"].to_string());
    for _ in 0..2 {
        plane.ctl("restore second.tar --yes").ok();
    }
    assert!(folder.join("member/snap/db").exists());
}

#[test]
#[ignore = "runs with --all"]
fn a_copy_with_new_keys_trusts_only_those() {
    let plane = Plane::install(on_new(), "");
    plane.ctl("deinit --backup plane.tar --etcd-pvc-delete-policy Delete --yes").ok();
    plane.ctl("init --from-backup plane.tar --new-keys").ok();
    let trust = plane.inside("get -n kube-system cm extension-apiserver-authentication -o json").ok().stdout;
    let trust: Value = serde_json::from_str(&trust).unwrap();
    for (key, file) in [("client-ca-file", "ca.crt"), ("requestheader-client-ca-file", "front-proxy-ca.crt")] {
        assert_eq!(trust["data"][key], authority(&plane, file));
    }
}

#[test]
#[ignore = "runs with --all"]
fn every_flag_of_a_copy_is_used_or_refused() {
    let plane = Plane::install(on_old(), "");
    let options = "-subj /CN=mine -addext basicConstraints=critical,CA:TRUE";
    openssl(plane.home.path(), &format!("req -x509 -newkey rsa:2048 -nodes -keyout mine.key -out mine.crt {options}"));
    let mine = "--ca-cert-file mine.crt --ca-key-file mine.key";
    for line in ["init", "upgrade --protect"] {
        plane.without_writes(&format!("{line} {mine} --yes")).exits(3).says("another authority");
    }
    plane.ctl("deinit --backup plane.tar --yes").ok();
    for (flags, why) in
        [(mine, "--new-keys"), ("--storage-class retained", "class standard"), ("--etcd-pvc-size 9Gi", "5Gi")]
    {
        plane.without_writes(&format!("init --from-backup plane.tar {flags}")).exits(3).says(why);
    }
    kill_after(&plane, &format!("init --from-backup plane.tar --new-keys {mine}"), &["PATCH", "secrets/ctl-keys?"]);
    assert_eq!(authority(&plane, "ca.crt"), fs::read_to_string(plane.file("mine.crt")).unwrap());
}
