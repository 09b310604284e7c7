//! Snapshots in a restic repository, and the drill.

use std::{fs, path::Path, process::Stdio};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::json;

use crate::{
    binary, on_hosts,
    support::{Host, Plane, Store, eventually, examples, on_lost, on_new, testbed},
};

/// No run is due while a test lasts.
const RARELY: &str = "--snapshot-schedule '0 0 29 2 *'";

fn install(host: &'static Host, store: fn(&Plane) -> Store, flags: &str) -> (Plane, Store) {
    let plane = Plane::in_namespace(host);
    let store = store(&plane);
    plane.ctl(&format!("init {} {flags}", store.flags())).ok();
    plane.mark("marker");
    (plane, store)
}

/// Has the CronJob's own Job run now.
fn start_job(plane: &Plane, name: &str) {
    plane.kubectl(&format!("create job {name} --from cronjob/snapshot"));
}

fn run_job(plane: &Plane, name: &str) {
    start_job(plane, name);
    plane.kubectl(&format!("wait --for=condition=Complete job/{name} --timeout=180s"));
}

fn files_in(folder: &Path) -> Vec<std::path::PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    entries.flat_map(|path| if path.is_dir() { files_in(&path) } else { vec![path] }).collect()
}

#[test]
fn a_scheduled_job_saves_what_a_restore_needs() {
    let plane = Plane::in_namespace(on_new());
    plane.host.kubectl(&format!("label namespace {} pod-security.kubernetes.io/enforce=restricted", plane.namespace));
    let store = Store::of(&plane);
    plane.ctl(&format!("init {} {RARELY} --etcd-pvc-delete-policy Delete", store.flags())).ok();
    plane.mark("marker");
    run_job(&plane, "first");
    assert_eq!(json!([plane.status()["lastSnapshot"]["id"]]), json!(store.ids()));
    plane.mark("later");
    plane.ctl(&format!("{} --yes", examples::restore_snapshot())).ok();
    assert!(plane.has("marker") && !plane.has("later"));

    let objects = files_in(&store.path());
    plane.ctl("deinit --yes").ok().says(&format!("stay in {}", store.url()));
    assert_eq!(plane.uids("cronjobs,jobs,pods,secrets").into_keys().collect::<Vec<_>>(), ["restic"]);
    assert_eq!(files_in(&store.path()), objects);
}

#[test]
#[ignore = "runs with --all"]
fn a_plane_comes_back_on_another_host_from_its_schedule() {
    let old = Plane::in_namespace(on_lost());
    let store = Store::of(&old);
    old.ctl("init --port auto").ok();
    old.mark("marker");
    let schedule = store.in_line(&examples::schedule_snapshots());
    old.ctl(&format!("{schedule} --snapshot-schedule '* * * * *' --snapshot-keep last=1 --yes")).ok();
    let kubeconfig = old.ctl("kubeconfig").ok().stdout;
    eventually("a first snapshot", || !store.ids().is_empty());
    let first = store.ids().remove(0);
    eventually("it to be forgotten", || !store.ids().contains(&first));
    old.kubectl("patch cronjob snapshot -p '{\"spec\": {\"suspend\": true}}'");
    eventually("the job to end", || old.get("cronjob snapshot")["status"]["active"].is_null());
    old.ctl("status").exits(6).says("suspended");

    // The testbed's S3 server goes with its host, so the objects move to the other's.
    let (new, saved) = (Plane::in_namespace(on_new()), store.path());
    drop(store);
    let store = Store::alone(&new);
    store.act("stop");
    assert!(std::process::Command::new("cp").arg("-r").arg(saved).arg(store.path()).status().unwrap().success());
    store.act("start");
    testbed(&["down", &old.host.name]);

    new.ctl(&store.in_line(&examples::install_from_snapshot())).ok().says("unless you add --snapshot-schedule");
    fs::write(new.file("old"), kubeconfig).unwrap();
    let (file, address) = (new.file("old"), new.status()["address"].clone());
    let line = format!("--kubeconfig {} --server {address} get configmap marker", file.display());
    eventually("the old kubeconfig to work", || new.host.try_kubectl(&line, "").is_ok());
    assert!(new.uids("cronjobs").is_empty());
}

on_hosts!(a_snapshot_is_an_ordinary_backup: ; on_new, on_old, on_ancient);
fn a_snapshot_is_an_ordinary_backup(host: &'static Host) {
    let (plane, store) = install(host, Store::of, "--snapshot-schedule '* * * * *'");
    eventually("a scheduled snapshot", || plane.status()["lastSnapshot"]["id"].is_string());
    plane.ctl(&format!("upgrade {RARELY} --yes")).ok();
    let id = plane.ctl(&format!("{} -o json", examples::create_snapshot())).ok().json()["snapshot"].clone();
    let listed = plane.ctl(&format!("{} -o json", examples::list_snapshots())).ok().json();
    assert_eq!(listed["snapshots"].as_array().unwrap().last().unwrap()["id"], id);
    plane.ctl(&examples::export_snapshot()).ok();
    plane.ctl("verify plane.tar --offline").ok().says("It was not served");
    let found = plane.ctl(&format!("{} -o json", examples::verify_snapshot())).ok().json();
    assert_eq!(
        (&found["reason"], &found["snapshot"], &found["objects"]["namespaces"]),
        (&json!("Verified"), &id, &json!(4))
    );

    let tools = plane.host.kubeconfig.with_file_name("../../cache/etcd-forky/usr/bin");
    let by_hand = examples::blocks("docs/snapshots.md", "bash").concat();
    let script = format!("PATH={}:$PATH PLANE={}\n{by_hand}", tools.display(), plane.record()["id"]);
    binary::run(store.shell(&script).current_dir(plane.home.path())).ok();
    assert!(plane.file("etcd/member/snap/db").exists());

    let upgraded = plane.ctl("upgrade --kubernetes-version 1.34.3 --etcd-version 3.5.16 --yes -o json").ok().json();
    assert!(upgraded["backup"].is_null() && upgraded["snapshot"].as_str() == store.ids().last().map(String::as_str));
    plane.ctl("snapshots list").ok().says("before an upgrade");
    plane.ctl("upgrade --no-snapshot-repository --yes").ok().says("stay in");
    assert!(plane.uids("cronjobs,jobs").is_empty() && plane.record()["format"] == 1);
    plane.ctl("restore plane.tar --yes").ok();
    plane.assert_serves(1);
}

#[test]
#[ignore = "runs with --all"]
fn planes_share_a_repository_and_forget_only_their_own() {
    let (one, store) = install(on_new(), Store::of, "--snapshot-keep last=1");
    let other = Plane::in_namespace(on_new());
    store.give_secret(&other, "restic", "password");
    let create = |plane: &Plane| plane.ctl("snapshots create -o json").ok().json()["snapshot"].clone();
    let first = create(&one);
    other.ctl(&format!("init {} --snapshot-keep last=1", store.flags())).ok();
    let (_, last) = (create(&other), create(&other));
    assert_eq!(json!(store.ids()), json!([first, last]));

    let third = Plane::in_namespace(on_new());
    store.give_secret(&third, "restic", "password");
    let init = format!("init --from-snapshot latest {} --dry-run", store.flags());
    third.ctl(&init).exits(3).says("several planes").says(&one.namespace);
    third.ctl(&format!("{init} --plane {}", one.record()["id"])).ok().says(&first.as_str().unwrap()[..8]);
    other.ctl(&format!("restore --snapshot {first} --yes")).exits(3).says("and this is plane");
}

#[test]
#[ignore = "runs with --all"]
fn a_wrong_password_and_a_store_that_is_down_are_found() {
    let (plane, store) = install(on_new(), Store::alone, "");
    let before = plane.record();
    store.give_secret(&plane, "wrong", "guess");
    plane.ctl(&format!("upgrade {RARELY} --snapshot-secret absent --yes")).exits(3).says("Secret absent");
    plane.ctl(&format!("upgrade {RARELY} --snapshot-secret wrong --yes")).exits(3).says("wrong password");
    store.act("cut");
    plane.ctl(&format!("upgrade {RARELY} --yes")).exits(3).says("snapshots cannot be saved");
    store.act("heal");
    assert!(plane.record() == before && plane.uids("cronjobs").is_empty());

    plane.ctl(&format!("upgrade {RARELY} --yes")).ok();
    store.act("stop");
    start_job(&plane, "down");
    eventually("status to say so", || plane.status()["healthy"] == false);
    plane.ctl("status").exits(6).says("the last snapshot failed").says("has not answered");
    plane.ctl("snapshots list").exits(1).says("cannot be read");
    plane.kubectl("delete job down");
    store.act("start");
    store.give_secret(&plane, "restic", "changed");
    start_job(&plane, "wrong");
    eventually("status to say so", || plane.status()["healthy"] == false);
    plane.ctl("status").exits(6).says("wrong password");
    store.give_secret(&plane, "restic", "password");
    plane.ctl("snapshots create").ok();
    plane.ctl("status").ok();

    store.act("cut");
    start_job(&plane, "hanging");
    eventually("its pod to run", || plane.kubectl("get pods -l job-name=hanging").contains("Running"));
    plane.ctl("deinit --yes --timeout 60s").ok();
    assert!(plane.uids("cronjobs,jobs,pods").is_empty());
}

#[test]
#[ignore = "runs with --all"]
fn an_upload_that_is_cut_off_saves_nothing_and_its_lock_ends_no_retention() {
    let (plane, store) = install(on_new(), Store::alone, &format!("{RARELY} --snapshot-keep last=1"));
    run_job(&plane, "first");
    let (first, packs) = (store.ids(), files_in(&store.path().join("data")).len());
    let fill = "for n in $(seq 100); do head -c 700000 /dev/urandom >ballast; kubectl create secret generic s$n --from-file ballast; done";
    plane.ctl(&format!("connect -- sh -ec '{fill}'")).ok();

    start_job(&plane, "cut");
    let deadline = std::time::Instant::now() + std::time::Duration::from_secs(120);
    while files_in(&store.path().join("data")).len() == packs {
        assert!(std::time::Instant::now() < deadline, "the upload never began");
    }
    store.act("cut");
    plane.kubectl("delete job cut --cascade=foreground");
    store.act("heal");
    assert_eq!(store.ids(), first);
    assert!(!store.restic("list locks --no-lock").is_empty(), "the job left no lock");

    // For half an hour the lock counts as a live one.
    plane.ctl("snapshots create").ok();
    assert_eq!(store.ids().len(), 2);
    store.restic("unlock --remove-all");
    // restic also knows a lock for stale by its host's name and a dead process, which spares the test that wait.
    let mut holder = store.shell("exec restic backup --stdin");
    let mut holder = holder.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
    eventually("its lock", || !store.restic("list locks --no-lock").is_empty());
    holder.kill().unwrap();
    holder.wait().unwrap();
    let patch = json!({"spec": {"jobTemplate": {"spec": {"template": {"spec": {"hostname": hostname()}}}}}});
    plane.kubectl(&format!("patch cronjob snapshot -p '{patch}'"));
    run_job(&plane, "last");
    assert_eq!(store.ids().len(), 1);
    assert_eq!(plane.ctl("verify --snapshot latest -o json").ok().json()["objects"]["secrets"], 100);
}

fn hostname() -> String {
    fs::read_to_string("/proc/sys/kernel/hostname").unwrap().trim().to_owned()
}

#[test]
#[ignore = "runs with --all"]
fn a_damaged_pack_fails_the_drill_and_stops_no_plane() {
    let (plane, store) = install(on_new(), Store::of, "");
    plane.ctl("snapshots create").ok();
    let pack =
        files_in(&store.path().join("data")).into_iter().max_by_key(|path| path.metadata().unwrap().len()).unwrap();
    let mut bytes = fs::read(&pack).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    fs::write(&pack, bytes).unwrap();

    let pods = plane.uids("pods -l app.kubernetes.io/component!=helper");
    plane.ctl("verify --snapshot latest").exits(1).says("was not verified");
    plane.ctl("snapshots export latest plane.tar").exits(1).says("cannot be read");
    plane.ctl("restore --snapshot latest --yes").exits(3).says("nothing was stopped");
    assert!(!plane.file("plane.tar").exists());
    eventually("the helpers to go", || plane.uids("pods") == pods);
    plane.assert_serves(1);
}

#[test]
#[ignore = "runs with --all"]
fn a_claim_can_hold_the_repository() {
    let plane = Plane::in_namespace(on_new());
    let _store = Store::of(&plane);
    plane.foreign_claim("vault", json!({}));
    let flags = "--snapshot-repository pvc:vault --snapshot-secret restic";
    plane.ctl(&format!("init {flags} {RARELY} --etcd-pvc-delete-policy Delete")).ok();
    plane.mark("marker");
    run_job(&plane, "first");
    plane.ctl("deinit --yes --purge-namespace").exits(3).says("claim vault");
    plane.ctl("deinit --yes").ok().says("pvc:vault");
    plane.ctl(&format!("init --from-snapshot latest {flags} --etcd-replicas 3")).ok();
    plane.assert_serves(3);

    let external = "--external-etcd-servers https://etcd.invalid:2379";
    plane.without_writes(&format!("upgrade {external} --yes")).exits(3).says("no snapshots of an external etcd");
}

#[test]
#[ignore = "runs with --all"]
fn a_drill_shows_a_missing_key_and_cleans_up_after_a_kill() {
    let plane = Plane::in_namespace(on_new());
    let provider = json!({"secretbox": {"keys": [{"name": "key", "secret": BASE64_STANDARD.encode([7; 32])}]}});
    let config = json!({"apiVersion": "apiserver.config.k8s.io/v1", "kind": "EncryptionConfiguration", "resources": [{"resources": ["secrets"], "providers": [provider]}]});
    plane.create(json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "encryption"}, "stringData": {"config": config.to_string()}}));
    plane.write_config(
        "components: {apiserver: {extraArgs: {encryption-provider-config: /encryption/config},
           extraMounts: [{mountPath: /encryption, secret: encryption}]}}",
    );
    plane.ctl("init --config plane.yaml").ok();
    plane.inside("create secret generic hidden").ok();
    plane.ctl("backup plane.tar").ok();
    let pods = plane.uids("pods");
    assert_eq!(plane.ctl("verify plane.tar -o json").ok().json()["objects"]["secrets"], 1);
    assert_eq!(plane.uids("pods,jobs"), pods);

    let elsewhere = Plane::in_namespace(on_new());
    let line = format!("verify {}", plane.file("plane.tar").display());
    elsewhere.ctl(&line).exits(1).says("secrets: ").says("Secret encryption");

    let mut killed = elsewhere.command(&line).spawn().unwrap();
    eventually("its pod", || !elsewhere.uids("pods").is_empty() && !elsewhere.uids("secrets").is_empty());
    killed.kill().unwrap();
    killed.wait().unwrap();
    eventually("the host to remove it all", || elsewhere.uids("jobs,pods,secrets").is_empty());
}
