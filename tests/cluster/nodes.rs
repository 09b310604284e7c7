//! Nodes that die, are cut off, are drained and come back. These tests have a host to themselves.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::{
    on_hosts,
    support::{Host, Nodes, Plane, Writer, eventually, examples},
};

fn places(status: &Value, field: &str) -> BTreeSet<String> {
    status["members"].as_array().unwrap().iter().map(|member| member[field].as_str().unwrap().to_owned()).collect()
}

fn the_leaders_node_loses_power(host: &'static Host) {
    let nodes = Nodes::of(host);
    host.kubectl("cordon c");
    let refused = Plane::new(host);
    refused.without_writes("init --failure-tolerance zone").exits(3).says("needs 3 zones").says("node c is cordoned");
    host.kubectl("uncordon c");
    let plane = nodes.install("--failure-tolerance zone --storage-class local --etcd-pvc-delete-policy Delete");
    let status = plane.ctl("status -o json").ok().json();
    assert_eq!((&status["survives"], places(&status, "zone").len()), (&json!("zone"), 3));
    assert_eq!(plane.record()["format"], 2);
    plane.ctl("backup plane.tar").ok();

    let (writer, leader) = (Writer::start(&plane, "power"), plane.leader());
    let node = plane.node_of(&format!("etcd-{leader}"));
    plane.without_writes(&format!("deinit --lost-node {node} --yes")).exits(3).says("is Ready");
    nodes.act("stop", &node);
    // The host has not noticed yet.
    let flag = format!("--lost-node {node}");
    plane.without_writes("deinit --yes").exits(3).says(&flag);
    let replace = format!("etcd replace {leader}");
    plane.ctl("status").exits(6).says(&format!("node {node}")).says(&replace);
    assert_eq!(plane.status()["survives"], "nothing");
    for line in ["upgrade --etcd-quota 3Gi", "certs renew", "restore plane.tar", "init"] {
        plane.without_writes(&format!("{line} --yes")).exits(3).says(&flag);
    }
    plane.without_writes("etcd defrag --yes").exits(3).says(&format!("node {node}"));
    plane.ctl("backup second.tar").ok();

    // The other zones have their members, so it takes another node, or a weaker promise.
    plane.without_writes(&format!("{replace} --yes")).exits(3).says("upgrade --failure-tolerance node");
    host.kubectl("uncordon node");
    plane.ctl("upgrade --failure-tolerance node --yes").ok();
    plane.ctl(&format!("{replace} --yes")).ok();
    writer.finish(&plane);
    let status = plane.ctl("status -o json").ok().json();
    assert!(status["survives"] == "node" && !places(&status, "node").contains(&node));

    plane.ctl(&format!("deinit {flag} --yes")).ok();
    assert_eq!(plane.objects(), [] as [String; 0]);
}
on_hosts!(the_leaders_node_loses_power: ; on_zoned, on_aged);

fn a_member_that_was_cut_off_does_no_harm_when_it_is_back(host: &'static Host) {
    let nodes = Nodes::of(host);
    let plane = nodes.install("--etcd-replicas 3 --apiserver-replicas 2");
    let (writer, leader) = (Writer::start(&plane, "cut"), plane.leader());
    let node = plane.node_of(&format!("etcd-{leader}"));
    let old = plane.get(&format!("pod etcd-{leader}"))["metadata"]["uid"].as_str().unwrap().to_owned();
    nodes.act("cut", &node);
    nodes.until_ready(&node, false);
    plane.ctl(&format!("etcd replace {leader} --yes")).ok().says("force-deleting");
    plane.assert_serves(3);

    nodes.act("heal", &node);
    nodes.until_ready(&node, true);
    let on_the_node = host.kubeconfig.with_file_name("nodes").join(&node).join("kubelet/pods").join(old);
    eventually("the kubelet to stop the old member", || !on_the_node.exists());
    writer.finish(&plane);
    plane.assert_serves(3);
}
on_hosts!(a_member_that_was_cut_off_does_no_harm_when_it_is_back: ; on_zoned, on_aged);

fn two_nodes_are_lost(host: &'static Host) {
    let nodes = Nodes::of(host);
    let plane = nodes.install("--etcd-replicas 3 --storage-class local");
    let lost = [plane.node_of("etcd-0"), plane.node_of("etcd-2")];
    let old = plane.volume("etcd-data-etcd-0");
    nodes.power_off(&[&lost[0], &lost[1]]);
    let flags = format!("--lost-node {} --lost-node {}", lost[0], lost[1]);
    plane.ctl("status").exits(6).says("etcd recover --from-member 1 --lost-node");
    plane.without_writes("etcd replace 0 --yes").exits(3).says(&format!("node {}", lost[0]));
    plane.without_writes("etcd recover --yes").exits(3).says("--lost-node");
    plane.without_writes(&format!("init {flags} --yes")).exits(3).says("etcd recover --from-member 1");

    plane.ctl(&format!("etcd recover {flags} --yes")).ok().says("the data of etcd-1").says("cannot be asked");
    plane.assert_serves(3);
    let listed = plane.ctl("volumes list -o json").ok().json();
    assert!(
        listed["volumes"]
            .as_array()
            .unwrap()
            .iter()
            .any(|found| found["state"] == "detached" && found["volume"] == *old)
    );
}
on_hosts!(two_nodes_are_lost: ; on_zoned, on_aged);

fn a_plane_shrinks_past_a_member_on_a_lost_node(host: &'static Host) {
    let nodes = Nodes::of(host);
    let plane = nodes.install("--etcd-replicas 3 --storage-class local");
    let (node, old) = (plane.node_of("etcd-2"), plane.volume("etcd-data-etcd-2"));
    nodes.power_off(&[&node]);
    plane.ctl(&format!("upgrade --etcd-replicas 1 --lost-node {node} --yes")).ok();
    plane.assert_serves(1);
    plane.assert_detached(&old);
}
on_hosts!(a_plane_shrinks_past_a_member_on_a_lost_node: ; on_zoned, on_aged);

fn a_lone_member_and_the_address_leave_a_lost_node(host: &'static Host) {
    let nodes = Nodes::of(host);
    host.kubectl("cordon b c");
    let plane = Plane::install(host, "--port auto");
    host.kubectl("uncordon b c");
    let (claims, address) = (plane.claims(), plane.status()["address"].clone());
    nodes.power_off(&["a"]);
    plane.ctl("status").exits(6).says("init --lost-node a").says("is that of node a");
    plane.without_writes("upgrade --yes").exits(3).says("--lost-node a");

    plane
        .ctl(&format!("{} --yes", examples::leave_a_lost_node().replace("worker-3", "a")))
        .ok()
        .says("the address changes");
    plane.assert_serves(1);
    assert!(plane.claims() == claims && plane.status()["address"] != address);
    plane.ctl("kubeconfig --file new.yaml").ok();
    host.kubectl(&format!("--kubeconfig {} get configmap marker", plane.file("new.yaml").display()));
}
on_hosts!(a_lone_member_and_the_address_leave_a_lost_node: ; on_zoned, on_aged);

fn a_plane_is_spread_afterwards_and_its_nodes_are_drained(host: &'static Host) {
    let nodes = Nodes::of(host);
    let drain = |node: &str| {
        host.kubectl(&format!("drain {node} --timeout 120s"));
        host.kubectl(&format!("uncordon {node}"));
    };
    let plane = nodes.install("");
    drain(&plane.node_of("etcd-0"));
    eventually("the lone member to be back", || plane.ctl("status").code == Some(0));

    host.kubectl("cordon b c");
    plane.ctl("upgrade --etcd-replicas 3 --apiserver-replicas 2 --yes").ok();
    host.kubectl("uncordon b c");
    assert_eq!(plane.status()["survives"], "nothing");
    let writer = Writer::start(&plane, "spread");
    plane.ctl(&format!("{} --yes", examples::survive_a_zone())).ok();
    assert_eq!(plane.ctl("status -o json").ok().json()["survives"], "zone");
    drain("a");
    eventually("the member to be back", || plane.ctl("status").code == Some(0));
    writer.finish(&plane);

    host.kubectl("label node b --overwrite topology.kubernetes.io/zone=east");
    assert_eq!(plane.ctl("status -o json").exits(6).says("survive the loss of a zone").json()["survives"], "node");
    // With two zones, only one of two restarted members would be scheduled, and it could be either.
    host.kubectl("label node b --overwrite topology.kubernetes.io/zone=west");
    // From 1.27 on, a drain also takes a pod that is not ready while the budget is not met.
    plane.wipe(if host.native { &[0, 1] } else { &[0] });
    eventually("it to crash", || plane.ctl("status").stdout.contains("etcd-0 keeps crashing"));
    let evict = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "etcd-0"}});
    let path = format!("create --raw /api/v1/namespaces/{}/pods/etcd-0/eviction -f -", plane.namespace);
    eventually("the eviction to be allowed", || host.try_kubectl(&path, &evict.to_string()).is_ok());
}
on_hosts!(a_plane_is_spread_afterwards_and_its_nodes_are_drained: ; on_zoned, on_aged);

fn local_volumes_move_to_another_class(host: &'static Host) {
    let nodes = Nodes::of(host);
    let plane = nodes.install("--failure-tolerance zone --etcd-pvc-delete-policy Delete");
    let writer = Writer::start(&plane, "class");
    plane.ctl("upgrade --storage-class local --yes").ok();
    writer.finish(&plane);
    assert_eq!(plane.kubectl("get pvc -o jsonpath={.items[*].spec.storageClassName}"), "local local local");
    assert_eq!(plane.ctl("status -o json").ok().json()["survives"], "zone");
    let node = plane.node_of("etcd-1");
    host.kubectl(&format!("cordon {node}"));
    plane.without_writes("upgrade --etcd-quota 3Gi --yes").exits(3).says(&format!("node {node} is cordoned"));
}
on_hosts!(local_volumes_move_to_another_class: ; on_zoned, on_aged);

/// No namespace of the host goes meanwhile.
fn a_namespace_that_does_not_go_says_why(host: &'static Host) {
    let nodes = Nodes::of(host);
    let plane = nodes.install("--etcd-pvc-delete-policy Delete");
    let spec = json!({"group": "gone.example.com", "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1, "service": {"namespace": "default", "name": "gone"}, "insecureSkipTLSVerify": true});
    plane.create(json!({"apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "metadata": {"name": "v1.gone.example.com"}, "spec": spec}));
    let purge = "deinit --purge-namespace --yes --timeout 20s";
    let runs = [plane.ctl(purge), plane.ctl(purge), plane.ctl("init")];
    host.kubectl("delete apiservice v1.gone.example.com");
    for (ran, code) in runs.into_iter().zip([1, 4, 3]) {
        ran.exits(code).says("gone.example.com");
    }
}
on_hosts!(a_namespace_that_does_not_go_says_why: ; on_zoned);
