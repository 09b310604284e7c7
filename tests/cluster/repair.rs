//! Changes that meet a plane in trouble.

use serde_json::json;

use crate::{
    binary::Ran,
    support::{Plane, eventually, on_new, testbed},
};

#[test]
#[ignore = "runs with --all"]
fn an_upgrade_of_etcds_own_settings_may_be_its_repair() {
    let plane = Plane::in_namespace(on_new());
    plane.kubectl("create configmap extra");
    plane.write_config("components: {etcd: {extraMounts: [{mountPath: /extra, configMap: extra}]}}");
    plane.ctl("init --etcd-replicas 3 --config plane.yaml").ok();
    plane.mark("marker");
    let claims = plane.claims();
    plane.kubectl("delete configmap extra");
    plane.restart_members(&[0, 2]);
    eventually("the quorum to be lost", || plane.ctl("status").stdout.contains("no quorum"));

    plane.write_config("components: {etcd: {extraMounts: null}}");
    for flags in ["--apiserver-replicas 2", "--config plane.yaml --etcd-version 3.5.16"] {
        plane.without_writes(&format!("upgrade {flags} --yes")).exits(3).says("etcd is not healthy");
    }
    plane.ctl("upgrade --config plane.yaml --yes").ok();
    plane.assert_serves(3);
    assert_eq!(plane.claims(), claims);
}

#[test]
#[ignore = "runs with --all"]
fn a_member_that_was_removed_by_hand_joins_again_on_its_claim() {
    let plane = Plane::install(on_new(), "--etcd-replicas 3");
    let claims = plane.claims();
    let etcdctl = format!("etcd connect --member 0 -- {}", testbed(&["tool", "etcdctl"]).trim());
    let members = plane.ctl(&format!("{etcdctl} member list")).ok().stdout;
    let id = members.lines().find(|line| line.contains(" etcd-2,")).unwrap().split(',').next().unwrap();
    eventually("etcd to remove it", || plane.ctl(&format!("{etcdctl} member remove {id}")).stdout.contains("removed"));
    eventually("status to say so", || plane.ctl("status").stdout.contains("etcd-2 has been removed"));
    plane.ctl("init --yes").ok();
    plane.assert_serves(3);
    assert_eq!(plane.claims(), claims);
}

#[test]
#[ignore = "runs with --all"]
fn protection_can_be_lifted_without_the_record_and_the_quorum() {
    let plane = Plane::install(on_new(), "--etcd-replicas 3 --protect");
    plane.ctl("backup plane.tar").ok();
    plane.wipe(&[0, 1]);
    eventually("every member to be unready", || plane.get("statefulset etcd")["status"]["availableReplicas"] == 0);
    plane.kubectl("delete configmap ctl-record");
    plane.without_writes("restore plane.tar --yes").exits(3).says("upgrade --no-protect");
    plane.ctl("upgrade --no-protect --yes").ok();
    plane.ctl("restore plane.tar --yes").ok();
    plane.assert_serves(3);
}

/// Only that one pod is broken, as one is that backs off after losing its Lease.
#[test]
#[ignore = "runs with --all"]
fn a_controller_that_crashed_before_etcd_came_back_fails_no_upgrade() {
    let plane = Plane::install(on_new(), "");
    let pods = "pods -l app.kubernetes.io/component=kube-controller-manager";
    plane.kubectl(&format!("set image {pods} '*=busybox:1.35.0'"));
    eventually("the controller manager to back off", || {
        plane.get(pods)["items"][0]["status"]["containerStatuses"][0]["restartCount"].as_u64() >= Some(2)
    });
    plane.ctl("upgrade --etcd-version 3.5.16 --skip-backup --yes").ok();
    assert_eq!(plane.status()["members"][0]["version"], "3.5.16");
    plane.assert_serves(1);
}

/// The Lease names only the pod, and its long duration keeps the second container from taking it over.
#[test]
#[ignore = "runs with --all"]
fn a_controller_that_restarted_before_etcd_came_back_leads_when_the_upgrade_ends() {
    let plane = Plane::in_namespace(on_new());
    plane.write_config("components: {kube-controller-manager: {extraArgs: {leader-elect-lease-duration: 10m}}}");
    plane.ctl("init --config plane.yaml").ok();
    let lease = "get lease -n kube-system kube-controller-manager -o jsonpath={.spec.holderIdentity}";
    let holder = || plane.inside(lease).ok().stdout;
    let (killed, pattern) = (holder(), "^kube-controller-manager .*--leader-elect-lease-duration=10m");
    let process = testbed(&["exec", &plane.host.name, "pgrep", "--full", pattern]);
    testbed(&["exec", &plane.host.name, "kill", "-KILL", process.trim()]);
    eventually("the container to run again", || {
        let pods = plane.get("pods -l app.kubernetes.io/component=kube-controller-manager");
        let container = &pods["items"][0]["status"]["containerStatuses"][0];
        container["restartCount"] == 1 && container["ready"] == true
    });

    plane.ctl("upgrade --etcd-quota 3Gi --yes").ok();
    assert_ne!(holder(), killed);
    plane.ctl("status").ok();
}

/// While it drains, an API server still serves and fails `/readyz`, as it can for a while after a restart of etcd.
#[test]
#[ignore = "runs with --all"]
fn a_change_waits_for_an_api_server_that_fails_readyz_in_a_ready_pod() {
    let plane = Plane::in_namespace(on_new());
    plane.write_config("components: {apiserver: {extraArgs: {shutdown-delay-duration: 15s}}}");
    plane.ctl("init --config plane.yaml").ok();
    let pattern = format!("^kube-apiserver .*{}", plane.namespace);
    let process = testbed(&["exec", &plane.host.name, "pgrep", "--full", &pattern]);
    testbed(&["exec", &plane.host.name, "kill", process.trim()]);

    plane.ctl("upgrade --network-policy --yes").ok();
    plane.inside("get --raw /readyz").ok();
}

/// Its member works, and only the probes do not reach it.
#[test]
#[ignore = "runs with --all"]
fn a_corrected_upgrade_replaces_the_pod_that_the_failed_one_left_unready() {
    let plane = Plane::install(on_new(), "--etcd-replicas 3");
    plane.write_config("components: {etcd: {extraArgs: {enable-pprof: 'true'}}}");
    let before = plane.uids("pods");
    // As a container that a webhook adds would, a readiness gate keeps each new pod from being ready.
    let gate = |gates: serde_json::Value| {
        plane.kubectl(&format!(
            "patch sts etcd --type merge -p '{}'",
            json!({"spec": {"template": {"spec": {"readinessGates": gates}}}})
        ));
    };
    gate(json!([{"conditionType": "example.com/never"}]));
    let mut failing = plane.command("upgrade --config plane.yaml --yes").spawn().unwrap();
    eventually("a member to be back, and not ready", || {
        let is_new = plane.uids("pods").iter().any(|(name, uid)| before.get(name) != Some(uid));
        is_new && plane.status()["members"].as_array().unwrap().iter().all(|member| member["healthy"] == true)
    });
    failing.kill().and_then(|()| failing.wait()).unwrap();
    gate(json!(null));
    plane.write_config("components: {etcd: {extraArgs: null}}");
    plane.ctl("upgrade --config plane.yaml --yes --timeout 90s").ok();
    plane.assert_serves(3);
}

#[test]
#[ignore = "runs with --all"]
fn a_pull_that_fails_at_first_and_an_evicted_pod_roll_nothing_back() {
    let plane = Plane::install(on_new(), "");
    let image = format!("example.com/{}:v1.34.3", plane.namespace);
    plane.write_config(&format!("components: {{kube-controller-manager: {{image: '{image}'}}}}"));
    let pods = "pods -l app.kubernetes.io/component=kube-controller-manager";
    // The kubelet leaves a pod that it evicts behind, with a container that seems to have crashed.
    let evicted = plane.uids(pods).into_keys().next().unwrap();
    plane.kubectl(&format!("patch pod {evicted} -p '{}'", json!({"spec": {"activeDeadlineSeconds": 1}})));
    eventually("the pod to end", || plane.get(&format!("pod {evicted}"))["status"]["phase"] == "Failed");

    let upgrade = plane.command("upgrade --config plane.yaml --yes").spawn().unwrap();
    eventually("the pull to fail", || plane.get(pods).to_string().contains("ImagePull"));
    let program = plane.host.kubeconfig.with_file_name("bin").join("kube-controller-manager");
    testbed(&[
        "load",
        &plane.host.name,
        &image,
        &format!("/usr/local/bin/kube-controller-manager={}", program.display()),
    ]);
    Ran::from(upgrade.wait_with_output().unwrap()).ok();
    plane.ctl("status").ok().says(&image);
}
