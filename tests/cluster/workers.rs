//! Machines that join a plane, and what its later life does to them.

use std::fs;

use serde_json::json;

use crate::{
    security,
    support::{Machine, Plane, eventually, examples, on_new},
};

/// The one that the testbed has.
const DNS: &str = "--coredns-image registry.k8s.io/coredns/coredns:v1.8.4";

fn run(plane: &Plane, name: &str, replicas: u32, script: &str) {
    let container = json!({"name": name, "image": "docker.io/library/busybox:1.35.0", "command": ["sh", "-c", script]});
    let spread = json!({"topologyKey": "kubernetes.io/hostname", "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": {"matchLabels": {"app": name}}});
    let pod =
        json!({"terminationGracePeriodSeconds": 1, "topologySpreadConstraints": [spread], "containers": [container]});
    let spec = json!({"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": {"metadata": {"labels": {"app": name}}, "spec": pod}});
    let deployment = json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec});
    fs::write(plane.file("deployment.json"), deployment.to_string()).unwrap();
    plane.inside("create -f deployment.json").ok();
    plane.inside(&format!("rollout status deployment/{name} --timeout=180s")).ok();
}

fn wait_for_add_ons(plane: &Plane) {
    for workload in ["daemonset/kube-proxy", "deployment/coredns"] {
        plane.inside(&format!("-n kube-system rollout status {workload} --timeout=240s")).ok();
    }
}

#[test]
#[ignore = "runs with --all"]
fn a_service_on_two_machines_serves_through_an_upgrade_a_rotation_and_a_restore() {
    let plane = Plane::new(on_new());
    plane
        .ctl(&format!("{} {DNS} --kubernetes-version 1.33.4", examples::install_for_workers()))
        .ok()
        .says("token create");
    let line = plane.ctl(&examples::create_token()).ok().stdout;
    assert!(line.starts_with("kubeadm join ") && line.lines().count() == 1);
    let machines = ['a', 'b'].map(|letter| Machine::new(&plane, letter, "1.33.4"));
    machines.iter().for_each(|machine| machine.join(&line));
    Machine::connect(&plane, &machines);
    wait_for_add_ons(&plane);

    run(&plane, "web", 2, "mkdir /www; hostname >/www/index.html; exec httpd -f -p 8080 -h /www");
    plane.inside("expose deployment web --port 80 --target-port 8080").ok();
    run(
        &plane,
        "client",
        1,
        "until wget -qO- http://web; do sleep 1; done 2>/dev/null; while sleep 0.3; do timeout 12 wget -qO- http://web || echo FAILED; done",
    );
    let goes_on = || {
        let answers = || plane.inside("logs deployment/client --tail 20").stdout;
        let count = || plane.inside("logs deployment/client").stdout.lines().count();
        let before = count();
        eventually("both pods to answer", || {
            count() > before + 20 && std::collections::BTreeSet::from_iter(answers().lines()).len() > 1
        });
        plane.inside("logs deployment/client").ok().never_says("FAILED");
    };
    goes_on();
    // The API server answers a request in plain HTTP too.
    plane.inside("exec deployment/client -- wget -qO- http://kubernetes.default:443").exits(1).says("400 Bad Request");

    let corefile = plane
        .inside("-n kube-system get configmap coredns -o jsonpath={.data.Corefile}")
        .ok()
        .stdout
        .replace("cache 30", "cache 45");
    fs::write(plane.file("patch.json"), json!({"data": {"Corefile": corefile}}).to_string()).unwrap();
    plane.inside("-n kube-system patch configmap coredns --patch-file patch.json").ok();
    plane.inside("-n kube-system scale deployment coredns --replicas 3").ok();
    plane.without_writes("upgrade --pod-cidr 10.200.0.0/16 --yes").exits(3).says("fixed once a node has joined");
    plane.without_writes("upgrade --no-workers --yes").exits(3).says(&machines[0].name);
    plane.ctl("upgrade --kubernetes-version 1.34.3 --yes").ok();
    wait_for_add_ons(&plane);
    plane.inside("-n kube-system get daemonset kube-proxy -o wide").ok().says("kube-proxy:v1.34.3");
    plane.inside("-n kube-system get configmaps kubeadm-config coredns -o yaml").ok().says("v1.34.3").says("cache 45");
    plane.inside("-n kube-system get deployment coredns").ok().says("3/3");
    goes_on();

    plane.ctl("rotate start --yes").ok().says(&machines[1].name).says("token create --rejoin");
    wait_for_add_ons(&plane);
    let script = plane.ctl(&examples::rejoin_workers()).ok().stdout;
    machines[0].run(&script).ok();
    plane.without_writes("rotate finish --yes").exits(3).says(&machines[1].name).never_says(&machines[0].name);
    machines[1].run(&script).ok();
    plane.ctl("rotate finish --yes").ok();
    wait_for_add_ons(&plane);
    plane.ctl("token list").ok().never_says(&line.split(' ').nth(4).unwrap()[..6]);
    goes_on();

    plane.ctl("backup plane.tar").ok();
    plane.mark("later");
    plane.ctl("restore plane.tar --yes").ok();
    assert!(!plane.has("later"));
    run(&plane, "after", 2, "sleep 3600");
    goes_on();
    plane.ctl("deinit --dry-run").ok().says("lose their control plane").says(&machines[0].name).says(&machines[1].name);
}

#[test]
#[ignore = "runs with --all"]
fn workers_are_switched_on_and_off_and_tokens_end() {
    let plane = Plane::install(on_new(), "--kubernetes-version 1.33.4");
    plane.without_writes("token create").exits(3).says("upgrade --workers --port auto");
    plane.without_writes("upgrade --workers --yes").exits(2).says("outside address");
    plane.ctl("upgrade --workers --port auto --pod-cidr 10.200.0.0/16 --yes").ok();
    assert_eq!(plane.record()["format"], 2);
    plane.without_writes("upgrade --yes").ok();

    let made = plane.ctl("token create --ttl 1h --description laptop -o json -v").ok();
    let (token, id) =
        (made.json()["token"].as_str().unwrap().to_owned(), made.json()["id"].as_str().unwrap().to_owned());
    assert!(!made.stderr.contains(&token[7..]));
    plane.ctl(&examples::list_tokens()).ok().says(&id).says("laptop").never_says(&token[7..]);
    plane.ctl("access grant nobody --file joining").ok();
    let whoami = || security::with(&plane, "joining", &format!("--token {token} auth whoami"));
    assert!(whoami().unwrap().contains("system:bootstrappers:kubeadm"));
    plane.ctl(&format!("{} --yes", examples::delete_token().replace("abc123", &token))).ok().never_says(&token[7..]);
    eventually("a 401", || whoami().is_err());
    plane.ctl(&format!("token delete {id} --yes")).exits(4);

    let node = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "aged"}, "status": {"nodeInfo": {"kubeletVersion": "v1.30.2-eks-1"}}});
    fs::write(plane.file("node.json"), node.to_string()).unwrap();
    plane.inside("create -f node.json").ok();
    plane.without_writes("upgrade --kubernetes-version 1.34.3 --yes").exits(3).says("the kubelets of aged");
    plane.inside("delete node aged").ok();
    plane.ctl("upgrade --no-workers --yes").ok();
    plane
        .inside("-n kube-system get daemonsets,deployments,configmaps")
        .ok()
        .never_says("kube-proxy")
        .never_says("coredns");
    assert!(plane.record()["format"] == 1 && !plane.objects().concat().contains("scheduler"));
    plane.assert_serves(1);
}
