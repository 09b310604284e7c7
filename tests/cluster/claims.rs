//! Promises 1 to 4 and 8: what becomes of the claims.

use std::{collections::BTreeMap, process::Stdio};

use serde_json::{Value, json};

use crate::{
    binary::Ran,
    on_hosts,
    support::{Host, Plane, eventually, on_new, on_old},
};

const NOTHING: [String; 0] = [];

/// Runs `stop` under a watch of the pods. Each client must have ended before its server is told to, by the end times that the
/// kubelet puts into a pod's last status. An old kubelet may remove the pod instead.
fn stops_clients_first(plane: &Plane, stop: impl FnOnce() -> Ran) -> Ran {
    let pods = plane.uids("pods").len();
    let mut watch = std::process::Command::new("kubectl");
    watch.env("PATH", &plane.host.path).env("KUBECONFIG", &plane.host.kubeconfig).stdout(Stdio::piped());
    watch.args(["-n", &plane.namespace, "get", "pods", "--watch", "--output-watch-events", "-o", "json"]);
    let mut watch = watch.spawn().unwrap();
    let mut events = serde_json::Deserializer::from_reader(watch.stdout.take().unwrap()).into_iter::<Value>();
    events.next().unwrap().unwrap();
    let events = std::thread::spawn(move || Vec::from_iter(events.map_while(Result::ok)));
    let ran = stop();
    watch.kill().and_then(|()| watch.wait()).unwrap();

    // The first event that shows each: its place among the events, and for an end its time.
    let (mut told, mut ended) = (BTreeMap::new(), BTreeMap::new());
    for (place, event) in events.join().unwrap().iter().enumerate() {
        let pod = &event["object"];
        let name = pod["metadata"]["name"].as_str().unwrap().to_owned();
        if !pod["metadata"]["deletionTimestamp"].is_null() {
            told.entry(name.clone()).or_insert(place);
        }
        let time = pod["status"]["containerStatuses"][0]["state"]["terminated"]["finishedAt"].as_str();
        if time.is_some() || (event["type"] == "DELETED" && !plane.host.native) {
            ended.entry(name).or_insert((place, time.map(str::to_owned)));
        }
    }
    assert_eq!((told.len(), ended.len()), (pods, pods), "{ended:?}");
    for (client, server) in [("kube-controller-manager", "kube-apiserver"), ("kube-apiserver", "etcd")] {
        let of = |start: &'static str| ended.iter().filter(move |(name, _)| name.starts_with(start));
        for ((_, (place, time)), (name, (_, later))) in
            of(client).flat_map(|client| of(server).map(move |server| (client, server)))
        {
            assert!(*place < told[name] && (later.is_none() || time <= later), "{told:?} {ended:?}");
        }
    }
    ran
}

fn assert_safe_order(plane: &Plane) {
    let log = plane.host.audit(plane.began, &plane.namespace);
    let deletes = |resource: &str, name: &str| -> Vec<usize> {
        let is_it = |entry: &Value| {
            entry["verb"] == "delete"
                && entry["responseStatus"]["code"] == 200
                && entry["objectRef"]["resource"] == resource
                && entry["objectRef"]["name"].as_str().is_some_and(|found| found.starts_with(name))
        };
        log.iter().enumerate().filter(|(_, entry)| is_it(entry)).map(|(index, _)| index).collect()
    };
    let (controllers, servers, etcd) =
        (deletes("pods", "kube-controller-manager"), deletes("pods", "kube-apiserver"), deletes("pods", "etcd-0"));
    let (claim, keys, record) = (
        deletes("persistentvolumeclaims", "etcd-data-etcd-0"),
        deletes("secrets", "ctl-keys"),
        deletes("configmaps", "ctl-record"),
    );
    let order = [controllers.first(), servers.first(), etcd.first(), claim.first(), keys.first(), record.first()]
        .map(|at| *at.unwrap());
    assert!(order.is_sorted(), "{order:?}");
}

fn delete_deletes_in_safe_order(host: &'static Host) {
    let plane = Plane::install(host, "--etcd-pvc-delete-policy=delete --apiserver-replicas 2");
    let field = plane.get("sts etcd")["spec"]["persistentVolumeClaimRetentionPolicy"].clone();
    assert_eq!(field, if host.native { json!({"whenDeleted": "Delete", "whenScaled": "Delete"}) } else { json!(null) });
    plane.foreign_claim(
        "etcd-data-etcd-1",
        json!({"app.kubernetes.io/managed-by": "ctl", "app.kubernetes.io/component": "etcd"}),
    );
    plane.foreign_claim("etcd-data-etcd-backup", json!({"app": "etcd"}));
    let (foreign, disk) = (plane.uids("pvc -l !ctl.internal/plane-id"), plane.disk(0));
    assert_eq!(plane.data_dirs(0), 1);

    let plan = plane.without_writes("deinit --dry-run -o json").ok().json();
    assert_eq!(plan["plan"]["claims"][0]["uid"], plane.claims()["etcd-data-etcd-0"]);
    plane.without_writes("deinit").exits(3).says("--yes");
    plane.without_writes("deinit --yes --purge-namespace").exits(3).says("claim etcd-data-etcd-backup");
    let ran = stops_clients_first(&plane, || plane.ctl("deinit --yes").ok());
    assert_eq!(ran.stderr.contains("ctl deletes the claims itself"), !host.native);

    assert_eq!(plane.objects(), NOTHING);
    assert!(!disk.exists());
    assert_eq!(plane.uids("pvc"), foreign);
    assert_safe_order(&plane);
}
on_hosts!(delete_deletes_in_safe_order: on_old, on_new;);

/// Installs three members, shrinks to one, and removes the plane.
fn policy_pair(host: &'static Host, when_deleted: &str, when_scaled: &str) {
    let plane = Plane::install(
        host,
        &format!("--etcd-replicas 3 --etcd-pvc-delete-policy whenDeleted={when_deleted},whenScaled={when_scaled}"),
    );
    let (mut claims, disks) = (plane.claims(), [0, 1, 2].map(|ordinal| plane.disk(ordinal)));
    let holds_data =
        |ordinal: usize| std::fs::read_dir(&disks[ordinal]).is_ok_and(|mut entries| entries.next().is_some());

    plane.ctl("upgrade --etcd-replicas 1 --yes").ok();
    claims.retain(|name, _| when_scaled == "Retain" || name.ends_with('0'));
    assert_eq!(plane.claims(), claims);
    plane.assert_serves(1);

    plane.ctl("deinit --yes").ok();
    if when_deleted == "Delete" {
        assert_eq!(plane.objects(), NOTHING);
        eventually("the disks to go", || disks.iter().all(|disk| !disk.exists()));
    } else {
        assert!(
            plane.get("pvc")["items"]
                .as_array()
                .unwrap()
                .iter()
                .all(|claim| claim["metadata"]["ownerReferences"].is_null())
        );
        plane.ctl("init --reuse-data").ok();
        plane.assert_serves(1);
        assert_eq!(plane.claims(), claims);
        assert_eq!([0, 1, 2].map(holds_data), [true, when_scaled == "Retain", when_scaled == "Retain"]);
    }
}

fn delete_and_delete(host: &'static Host) {
    policy_pair(host, "Delete", "Delete");
}
fn delete_and_retain(host: &'static Host) {
    policy_pair(host, "Delete", "Retain");
}
fn retain_and_delete(host: &'static Host) {
    policy_pair(host, "Retain", "Delete");
}
fn retain_and_retain(host: &'static Host) {
    policy_pair(host, "Retain", "Retain");
}
on_hosts!(delete_and_delete: ; on_ancient, on_old, on_alpha, on_gateoff, on_beta, on_new);
on_hosts!(delete_and_retain: ; on_ancient, on_old, on_alpha, on_gateoff, on_beta, on_new);
on_hosts!(retain_and_delete: on_old; on_ancient, on_alpha, on_gateoff, on_beta, on_new);
on_hosts!(retain_and_retain: ; on_ancient, on_old, on_alpha, on_gateoff, on_beta, on_new);

#[test]
fn retain_keeps_when_in_doubt() {
    let plane = Plane::install(on_new(), "--etcd-pvc-delete-policy=Delete");
    let claims = plane.claims();
    plane.kubectl(r#"patch sts etcd --type merge -p '{"spec":{"persistentVolumeClaimRetentionPolicy":{"whenDeleted":"Retain"}}}'"#);
    plane.ctl("deinit --dry-run").ok().says("set Retain on the StatefulSet by hand").never_says("DELETE");
    plane.kubectl(r#"patch sts etcd --type merge -p '{"spec":{"persistentVolumeClaimRetentionPolicy":{"whenDeleted":"Delete"}}}'"#);
    plane.kubectl("delete configmap ctl-record");
    plane.ctl("deinit --yes").ok().says("record is missing");
    assert_eq!(plane.claims(), claims);
    plane.ctl("init --yes").ok();
    plane.assert_serves(1);

    plane.kubectl("delete configmap/ctl-record secret/ctl-keys");
    plane.ctl("deinit --yes --etcd-pvc-delete-policy=Delete --purge-namespace").ok();
    assert!(
        plane.host.try_kubectl(&format!("get namespace {}", plane.namespace), "").unwrap_err().contains("not found")
    );
}

/// As after the host has passed 1.27: the field reads Retain, and no manager owns it.
fn forget_the_field(plane: &Plane) {
    let mut set = plane.get("sts etcd");
    set["spec"].as_object_mut().unwrap().remove("persistentVolumeClaimRetentionPolicy");
    set["metadata"]["annotations"]["ctl.internal/revision"] = json!("without-the-field");
    let metadata =
        json!({"name": "etcd", "labels": set["metadata"]["labels"], "annotations": set["metadata"]["annotations"]});
    let set = json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": metadata, "spec": set["spec"]});
    plane
        .host
        .try_kubectl(&format!("-n {} apply --server-side --field-manager=ctl -f -", plane.namespace), &set.to_string())
        .unwrap();
    assert_eq!(plane.get("sts etcd")["spec"]["persistentVolumeClaimRetentionPolicy"]["whenDeleted"], "Retain");
    eventually("the reference to go", || plane.get("pvc etcd-data-etcd-0")["metadata"]["ownerReferences"].is_null());
}

#[test]
fn delete_deletes_after_the_host_has_passed_1_27() {
    let plane = Plane::install(on_new(), "--etcd-pvc-delete-policy=Delete");
    forget_the_field(&plane);
    plane.ctl("upgrade --yes").ok().says("The host now takes the retention policy");
    assert_eq!(plane.get("sts etcd")["spec"]["persistentVolumeClaimRetentionPolicy"]["whenDeleted"], "Delete");
    forget_the_field(&plane);
    plane.ctl("deinit --yes").ok().says("by ctl");
    assert_eq!(plane.objects(), NOTHING);
}

#[test]
#[ignore = "runs with --all"]
fn delete_deletes_or_names_the_holder() {
    let (plane, neighbour) =
        (Plane::install(on_old(), "--etcd-pvc-delete-policy=Delete --protect"), Plane::install(on_old(), ""));
    let untouched = neighbour.uids("pvc,pods,secrets");
    plane.without_writes("deinit --yes").exits(3).says("--no-protect");
    plane.ctl("upgrade --no-protect --yes").ok();

    plane.kubectl("create configmap keeper");
    let owner = json!([{"apiVersion": "v1", "kind": "ConfigMap", "name": "keeper", "uid": plane.uids("cm")["keeper"]}]);
    let edit = |metadata| {
        plane.kubectl(&format!("patch pvc etcd-data-etcd-0 --type merge -p '{}'", json!({"metadata": metadata})))
    };
    edit(json!({"ownerReferences": owner}));
    plane.ctl("deinit --yes").exits(1).says("also owned by ConfigMap keeper");
    plane.without_writes("init --yes").exits(3).says("deinit");

    edit(json!({"ownerReferences": null, "finalizers": ["kubernetes.io/pvc-protection", "example.com/hold"]}));
    plane.borrow("etcd-data-etcd-0");
    plane.ctl("deinit --yes --timeout 4s").exits(1).says("pod borrower").says("example.com/hold");
    assert!(plane.objects().contains(&"secret/ctl-keys".into()) && plane.record()["phase"] == "purging");
    plane.kubectl("delete pod borrower");
    edit(json!({"finalizers": null}));

    plane.kubectl(r#"patch configmap keeper --type merge -p '{"metadata":{"finalizers":["example.com/hold"]}}'"#);
    plane.ctl("deinit --yes --purge-namespace --timeout 15s").exits(1).says("NamespaceFinalizersRemaining");
    plane.kubectl(r#"patch configmap keeper --type merge -p '{"metadata":{"finalizers":null}}'"#);
    assert_eq!(neighbour.uids("pvc,pods,secrets"), untouched);
    neighbour.assert_serves(1);
}

#[test]
fn a_lost_volume_never_comes_back_as_an_empty_plane() {
    let plane = Plane::install(on_old(), "");
    plane.ctl("deinit --yes").ok();
    let labels = plane.get("pvc etcd-data-etcd-0")["metadata"]["labels"].clone();
    plane.kubectl("delete pvc etcd-data-etcd-0");
    plane.without_writes("init --yes").exits(3).says("etcd-0 is missing");
    plane.foreign_claim("etcd-data-etcd-0", labels);
    plane.without_writes("init --reuse-data").exits(3).says("is not the recorded one");
    plane.without_writes("init --discard-data").exits(3).says("--yes");
    plane.ctl("init --discard-data --yes").ok();
    assert!(!plane.has("marker"));
}
