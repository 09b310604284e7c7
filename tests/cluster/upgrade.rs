//! Promise 7: no acknowledged write is lost, and a change that fails is taken back.

use std::{collections::BTreeSet, fs};

use serde_json::json;

use crate::support::{Plane, Writer, eventually, on_new, testbed};

#[test]
#[ignore = "runs with --all"]
fn no_acknowledged_write_is_lost() {
    let host = on_new();
    let plane = Plane::install(
        host,
        "--etcd-replicas 3 --apiserver-replicas 2 --port auto --etcd-version 3.5.16 --kubernetes-version 1.33.4",
    );
    let newest = host.etcd_version.as_ref().unwrap();
    let status = plane.status();
    let leader = status["members"].as_array().unwrap().iter().find(|member| member["leader"] == true).unwrap()["name"]
        .as_str()
        .unwrap();

    let (writer, before) = (Writer::start(&plane, "versions"), plane.writes().len());
    let upgraded =
        plane.ctl(&format!("upgrade --etcd-version {newest} --kubernetes-version 1.34.3 --yes -o json")).ok().json();
    assert!(writer.finish(&plane).most_failures_in_a_row <= 1);
    assert_eq!(
        (&upgraded["status"]["etcdVersion"], &upgraded["status"]["kubernetesVersion"]),
        (&json!(newest), &json!("1.34.3"))
    );
    let backup = upgraded["backup"].as_str().unwrap();
    assert!(
        backup.starts_with(plane.file(".local/state/ctl/backups").to_str().unwrap()) && fs::exists(backup).unwrap()
    );
    let rolled: Vec<String> = plane
        .writes()
        .split_off(before)
        .into_iter()
        .filter(|write| write.starts_with("delete pods") || write.starts_with("patch deployments"))
        .collect();
    assert_eq!(
        rolled[2..],
        [
            &format!("delete pods/{leader}"),
            "patch deployments/kube-apiserver",
            "patch deployments/kube-controller-manager"
        ]
    );

    let (writer, claims) = (Writer::start(&plane, "sizes"), plane.claims());
    plane.ctl("upgrade --etcd-replicas 1 --yes").ok();
    plane.assert_serves(1);
    plane.ctl("upgrade --etcd-replicas 3 --yes").ok();
    assert_eq!((plane.claims(), plane.data_dirs(2)), (claims.clone(), 2));
    plane.ctl("etcd replace 0 --yes").ok();
    writer.finish(&plane);
    assert_ne!(plane.claims()["etcd-data-etcd-0"], claims["etcd-data-etcd-0"]);
    plane.assert_serves(3);
}

#[test]
#[ignore = "runs with --all"]
fn what_the_data_cannot_take_is_refused_and_a_failure_is_rolled_back() {
    let plane = Plane::install(on_new(), "--kubernetes-version 1.33.4");
    for (flags, why) in [
        ("--kubernetes-version 1.35.0", "1.34.x, then 1.35.0"),
        ("--kubernetes-version 1.32.3", "cannot go back"),
        ("--etcd-version 3.7.1", "3.6.11"),
        ("--etcd-pvc-size 100Mi", "do not hold"),
        ("--etcd-pvc-size 9Gi", "does not allow volume expansion"),
        ("--storage-class nonesuch", "no storage class nonesuch"),
        ("--failure-tolerance node", "needs 3 nodes"),
        ("--service-cidr 10.0.0.0/16", "fixed at install"),
        ("--etcd-storage-mode emptyDir", "fixed at install"),
    ] {
        plane.without_writes(&format!("upgrade {flags} --yes")).exits(3).says(why);
    }
    let applied = plane.record()["applied"].clone();
    let rolls_back = |flags: &str, why: &str| {
        // It would run into the test's own limit if it waited for this timeout.
        let ran = plane.ctl(&format!("upgrade {flags} --yes --timeout 1h -o json")).exits(1).says(why);
        assert_eq!((&ran.json()["reason"], &plane.record()["applied"]), (&json!("RolledBack"), &applied));
        plane.assert_serves(1);
        ran
    };
    rolls_back("--kubernetes-version 1.34.99", "cannot pull the image").says("before-upgrade");
    rolls_back("--etcd-version 3.5.99 --skip-backup", "cannot pull the image");
    plane.write_config("components: {apiserver: {extraArgs: {nonesuch: x}}}");
    rolls_back("--config plane.yaml", "unknown flag: --nonesuch");

    plane.write_config("components: {kube-controller-manager: {image: example.com/missing:1}}");
    let stuck =
        plane.ctl("upgrade --config plane.yaml --kubernetes-version 1.34.3 --yes").exits(1).says("not rolled back");
    stuck.says("kube-apiserver serves from registry.k8s.io/kube-apiserver:v1.34.3").says("restore");
    plane.write_config("components: {kube-controller-manager: {image: null}}");
    plane.ctl("upgrade --config plane.yaml --yes").ok();
    plane.assert_serves(1);
}

#[test]
#[ignore = "runs with --all"]
fn a_file_is_the_whole_truth_and_certificates_follow_it() {
    let plane = Plane::in_namespace(on_new());
    plane.kubectl("create configmap extra");
    plane.write_config(
        "service: {port: auto, annotations: {example.com/note: 'yes'}}
security: {runAsUser: 4242, fsGroup: 4343}
components:
  etcd: {extraArgs: {max-txn-ops: 256}, labels: {team: store}}
  apiserver:
    extraArgs: {event-ttl: 2h, oidc-client-secret-not: null}
    extraMounts: [{mountPath: /extra, configMap: extra}]
    resources: {requests: {cpu: 0.05}}
    tolerations: [{key: spot, operator: Exists}]
    nodeSelector: {kubernetes.io/os: linux}",
    );
    let converge = "upgrade --install --reset --config plane.yaml --yes";
    plane.ctl(converge).ok();
    assert_eq!(plane.without_writes(&format!("{converge} -o json")).ok().json()["reason"], "Unchanged");
    fs::write(plane.file("shown.yaml"), plane.ctl("config show").ok().stdout).unwrap();
    assert_eq!(plane.ctl("upgrade --reset --config shown.yaml -o json").ok().json()["reason"], "Unchanged");

    fs::write(
        plane.file("secret.yaml"),
        "{apiVersion: ctl.internal/v1, kind: Plane, components: {apiserver: {extraArgs: {some-token: hunter2}}}}",
    )
    .unwrap();
    for format in ["text", "json"] {
        plane
            .ctl(&format!("upgrade --config secret.yaml --dry-run -o {format}"))
            .ok()
            .says("--some-token=(hidden)")
            .never_says("hunter2");
    }

    plane.kubectl("scale deployment kube-controller-manager --replicas 2");
    plane
        .ctl("upgrade --cert-external-dns new.example.com --yes")
        .ok()
        .says("kube-controller-manager was edited by hand");
    assert_eq!(plane.get("deployment kube-controller-manager")["spec"]["replicas"], 1);
    plane.ctl("kubeconfig --file k").ok();
    plane.host.kubectl(&format!(
        "--kubeconfig {} --tls-server-name new.example.com get namespaces",
        plane.file("k").display()
    ));
    let settings = [
        "--event-ttl=2h",
        "/extra",
        "50m",
        "spot",
        "kubernetes.io/os",
        "4242",
        "4343",
        "example.com/note",
        "max-txn-ops: 256",
        "store\"",
    ];
    let live = || plane.get("deploy/kube-apiserver svc/kube-apiserver cm/etcd-config pod/etcd-0").to_string();
    settings.iter().for_each(|setting| assert!(live().contains(setting), "{setting}"));

    plane.write_config("security: {runAsUser: 4242, fsGroup: 4343}");
    plane.ctl(converge).ok();
    let live = live();
    assert_eq!(settings.into_iter().filter(|setting| live.contains(setting)).collect::<Vec<_>>(), ["4242", "4343"]);
    assert_eq!(plane.get("svc kube-apiserver")["spec"]["type"], "ClusterIP");
}

#[test]
#[ignore = "runs with --all"]
fn certificates_are_renewed_without_downtime_and_after_they_expired() {
    let plane =
        Plane::install(on_new(), "--etcd-replicas 3 --apiserver-replicas 2 --port auto --cert-validity-period 20d");
    plane.ctl("certs list --expires-within 10d").ok();
    plane.ctl("certs list --expires-within 30d").exits(6).says("certs renew");
    let (keys, etcd) =
        (plane.get("secret ctl-keys")["data"].clone(), plane.uids("pods -l app.kubernetes.io/component=etcd"));
    let (writer, first) = (Writer::start(&plane, "renewal"), plane.status()["certificatesExpire"].clone());
    plane.ctl("certs renew --yes").ok();
    assert!(writer.finish(&plane).most_failures_in_a_row <= 1);
    assert!(plane.status()["certificatesExpire"].as_str() > first.as_str());
    assert_eq!(plane.uids("pods -l app.kubernetes.io/component=etcd"), etcd);

    plane.ctl("upgrade --cert-validity-period 100s --apiserver-replicas 1 --yes").ok();
    let last = plane.ctl("certs list -o json").json()["certificates"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|entry| entry["renewable"] == true)
        .map(|entry| entry["expires"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap())
        .max()
        .unwrap();
    eventually("the certificates to expire", || jiff::Timestamp::now() > last);
    plane.kubectl("delete pod etcd-1");
    plane.ctl("status").exits(6).says("certs renew");
    plane.ctl("certs renew --cert-validity-period 20d --yes").ok();
    plane.assert_serves(3);
    assert_eq!(plane.get("secret ctl-keys")["data"], keys);
}

#[test]
#[ignore = "runs with --all"]
fn a_change_of_policy_reaches_the_claims_of_earlier_scale_downs() {
    let plane = Plane::install(on_new(), "--etcd-replicas 3 --etcd-pvc-delete-policy whenDeleted=Delete");
    let claims = plane.claims();
    let owned = || {
        plane.get("pvc")["items"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|claim| !claim["metadata"]["ownerReferences"].is_null())
            .count()
    };
    plane.ctl("upgrade --etcd-replicas 1 --yes").ok();
    assert_eq!(owned(), 3);
    plane.ctl("upgrade --etcd-pvc-delete-policy Retain --yes").ok();
    assert_eq!(owned(), 0);
    plane.ctl("upgrade --etcd-pvc-delete-policy Delete --yes").ok();
    assert_eq!(owned(), 3);

    plane.ctl("deinit --etcd-pvc-delete-policy Retain --yes").ok();
    plane.ctl("init --reuse-data --etcd-replicas 3 --etcd-pvc-delete-policy Retain").ok();
    plane.assert_serves(3);
    plane.ctl("deinit --yes").ok();
    plane.ctl("init --reuse-data --etcd-replicas 1").ok();
    plane.assert_serves(1);
    plane.ctl("upgrade --etcd-replicas 3 --yes").ok();
    assert_eq!((plane.claims(), plane.data_dirs(1)), (claims, 2));
}

/// The testbed cannot grow a disk, but with a class that allows it the host takes the request.
#[test]
#[ignore = "runs with --all"]
fn claims_grow_in_place() {
    let plane = Plane::new(on_new());
    let class = json!({"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": plane.namespace}, "provisioner": "kubernetes.io/host-path", "allowVolumeExpansion": true});
    plane.host.try_kubectl("create -f -", &class.to_string()).unwrap();
    plane.ctl(&format!("init --storage-class {} --etcd-pvc-delete-policy Delete", plane.namespace)).ok();
    plane.mark("marker");
    let before = plane.uids("pvc,pods");
    plane.ctl("upgrade --etcd-pvc-size 8Gi --yes").ok().says("grow");
    assert_eq!(plane.uids("pvc,pods"), before);
    assert_eq!(plane.get("pvc etcd-data-etcd-0")["spec"]["resources"]["requests"]["storage"], "8Gi");
    assert_eq!(
        plane.get("sts etcd")["spec"]["volumeClaimTemplates"][0]["spec"]["resources"]["requests"]["storage"],
        "8Gi"
    );
    plane.assert_serves(1);
    testbed(&["kubectl", &plane.host.name, "delete", "storageclass", &plane.namespace]);
}

#[test]
#[ignore = "runs with --all"]
fn the_last_three_backups_are_kept() {
    let plane = Plane::install(on_new(), "");
    let newest = plane.host.etcd_version.as_deref().unwrap();
    fs::create_dir(plane.file("shelf")).unwrap();
    fs::write(plane.file("shelf/mine.tar"), "").unwrap();
    let files = || {
        let entries = fs::read_dir(plane.file("shelf")).unwrap();
        entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect::<BTreeSet<_>>()
    };
    let [_, second, third, fourth] = ["3.5.16", newest, "3.5.16", newest].map(|version| {
        let before = files();
        let ran = plane.ctl(&format!("upgrade --etcd-version {version} --backup-dir shelf --yes")).ok();
        let mut added = &files() - &before;
        assert_eq!(added.len(), 1, "{added:?}");
        let name = added.pop_first().unwrap();
        ran.says("write a backup to").says(&name);
        name
    });
    assert_eq!(files(), BTreeSet::from(["mine.tar".to_owned(), second, third, fourth]));
}
