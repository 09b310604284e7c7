//! `etcd replace`, `etcd recover` and `etcd defrag`.

use std::{fs, process::Command};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use crate::{
    on_hosts,
    support::{Host, Plane, Store, eventually, on_new, testbed},
};

fn a_lost_member_is_replaced(host: &'static Host) {
    let plane = Plane::install(host, "--etcd-replicas 3");
    plane.wipe(&[0]);
    eventually("status to name the remedy", || plane.ctl("status").stdout.contains("etcd replace 0"));
    plane.without_writes("upgrade --etcd-version 3.5.16 --yes").exits(3).says("etcd is not healthy");
    plane.without_writes("etcd replace 1 --yes").exits(3).says("no quorum");
    plane.without_writes("etcd recover --from-member 1 --yes").exits(3).says("etcd has a quorum");
    plane.ctl("etcd replace 0 --yes").ok();
    plane.assert_serves(3);

    let (volume, disk) = (plane.volume("etcd-data-etcd-1"), plane.disk(1));
    plane.ctl("etcd replace 1 --keep-pvc --yes").ok().says("set aside");
    plane.assert_serves(3);
    let listed = plane.ctl("volumes list -o json").ok().json();
    let aside = listed["volumes"].as_array().unwrap().iter().find(|holding| holding["state"] == "detached").unwrap();
    assert_eq!((aside["volume"].as_str(), aside["reclaimPolicy"].as_str()), (Some(&*volume), Some("Delete")));
    assert!(fs::read_dir(&disk).unwrap().next().is_some() && plane.disk(1) != disk);

    plane.ctl("deinit --etcd-pvc-delete-policy Delete --yes").ok();
    assert!(plane.objects().is_empty() && !disk.exists());
}
on_hosts!(a_lost_member_is_replaced: ; on_old, on_new);

/// A dial that times out late leaves etcd in this state by chance. Here the leader's dials to one peer keep
/// failing, while raft goes on over the connections that the peer makes.
#[test]
#[ignore = "runs with --all"]
fn a_member_is_replaced_while_the_leader_takes_a_healthy_peer_for_inactive() {
    let plane = Plane::install(on_new(), "--etcd-replicas 3");
    let leader = plane.leader() as u32;
    let (peer, replaced) = ((leader + 1) % 3, (leader + 2) % 3);
    let from = plane.kubectl(&format!("get pod etcd-{leader} -o jsonpath={{.status.podIP}}"));
    let to = plane.kubectl(&format!("get service etcd-{peer} -o jsonpath={{.spec.clusterIP}}"));
    let iptables = |verb: &str| {
        let rule =
            format!("FORWARD --source {from} --protocol tcp --syn --match conntrack --ctorigdst {to} --jump DROP");
        let command = format!("exec {} iptables --wait {verb} {rule}", plane.host.name);
        testbed(&Vec::from_iter(command.split(' ')));
    };
    iptables("--insert");
    plane.restart_members(&[peer]);
    eventually("the peer to be back", || plane.ctl("status").code == Some(0));

    let replace = plane.ctl(&format!("etcd replace {replaced} --yes --timeout 2m"));
    iptables("--delete");
    replace.ok();
    plane.assert_serves(3);
    let log = plane.kubectl(&format!("logs etcd-{leader}"));
    assert!(log.contains("rejecting member remove request") && log.contains("rejecting member add request"));
}

fn on_node(host: &Host, line: &str) -> String {
    testbed(&["exec", &host.name, "sh", "-c", line])
}

/// An iptables rule that rejects all of a member's connections to a peer but the busiest. Between the leader and
/// a follower that is the stream with raft's heartbeats.
fn all_but_one_stream(plane: &Plane, from: u32, to: u32) -> String {
    let from = plane.kubectl(&format!("get pod etcd-{from} -o jsonpath={{.status.podIP}}"));
    let to = plane.kubectl(&format!("get service etcd-{to} -o jsonpath={{.spec.clusterIP}}"));
    let count = format!("conntrack --dump --zero >/dev/null && sleep 3 && conntrack --dump --src {from} --dst {to}");
    let connections = on_node(plane.host, &count);
    let number = |line: &str, key: &str| line.split(' ').find_map(|word| word.strip_prefix(key)?.parse::<u64>().ok());
    let busiest = connections.lines().max_by_key(|line| number(line, "packets=")).unwrap();
    let port = number(busiest, "sport=").unwrap();
    format!("FORWARD -s {from} -p tcp ! --sport {port} -m conntrack --ctorigdst {to} -j REJECT --reject-with tcp-reset")
}

/// Whether the last that the member has logged about a peer is that it became inactive.
fn has_an_inactive_peer(plane: &Plane, ordinal: u32) -> bool {
    let log = plane.kubectl(&format!("logs etcd-{ordinal}"));
    log.lines().rfind(|line| line.contains("peer became")).is_some_and(|line| line.contains("inactive"))
}

/// Votes that time out late can leave a new cluster in this state. Then nobody who stays accepts the change.
#[test]
#[ignore = "runs with --all"]
fn a_member_is_replaced_while_the_other_two_take_each_other_for_inactive() {
    on_node(on_new(), "sysctl -qw net.netfilter.nf_conntrack_acct=1");
    let plane = Plane::install(on_new(), "--etcd-replicas 3");
    let leader = plane.leader() as u32;
    let (peer, replaced) = ((leader + 1) % 3, (leader + 2) % 3);
    let rules = [all_but_one_stream(&plane, leader, peer), all_but_one_stream(&plane, peer, leader)];
    let iptables = |verb: &str| {
        for rule in &rules {
            on_node(plane.host, &format!("iptables --wait {verb} {rule}"));
        }
    };
    let uid = |ordinal: u32| plane.kubectl(&format!("get pod etcd-{ordinal} -o jsonpath={{.metadata.uid}}"));
    let before = [leader, peer].map(uid);
    iptables("--insert");
    eventually("both to be inactive", || has_an_inactive_peer(&plane, leader) && has_an_inactive_peer(&plane, peer));

    let replace = plane.ctl(&format!("etcd replace {replaced} --yes --timeout 90s"));
    iptables("--delete");
    replace.ok();
    plane.assert_serves(3);
    assert!(uid(leader) == before[0] && uid(peer) != before[1]);
}

#[test]
#[ignore = "runs with --all"]
fn defrag_reclaims_space_and_clears_the_alarm() {
    let plane = Plane::install(on_new(), "--etcd-replicas 3 --etcd-quota 8Mi");
    fs::write(plane.file("ballast"), "x".repeat(700_000)).unwrap();
    plane.inside("create configmap ballast --from-file ballast").ok();
    let refused = (0..40)
        .map(|round| plane.inside(&format!("label configmap ballast --overwrite round={round}")))
        .find(|ran| ran.code != Some(0));
    refused.unwrap().says("space exceeded");
    eventually("status to show the alarm", || plane.ctl("status").stdout.contains("NOSPACE"));
    plane.ctl("status").exits(6).says("etcd defrag").says("8Mi");
    let members = plane.uids("pods -l app.kubernetes.io/component=etcd");

    let status = plane.ctl("etcd defrag --yes -o json").ok().json()["status"].clone();
    assert!(status["members"].as_array().unwrap().iter().all(|member| member["sizeBytes"].as_u64().unwrap() < 4 << 20));
    plane.mark("after");
    assert_eq!(plane.uids("pods -l app.kubernetes.io/component=etcd"), members);
}

/// Through etcd's JSON gateway, from the node, with the API server's certificate.
fn call(plane: &Plane, ordinal: u32, path: &str, request: &Value) -> Value {
    let secret = plane.get("secret kube-apiserver-certs");
    let [certificate, key] = ["etcd-client.crt", "etcd-client.key"].map(|name| {
        fs::write(plane.file(name), BASE64_STANDARD.decode(secret["data"][name].as_str().unwrap()).unwrap()).unwrap();
        plane.file(name).display().to_string()
    });
    let url = format!(
        "https://{}:2379/v3/{path}",
        plane.kubectl(&format!("get pod etcd-{ordinal} -o jsonpath={{.status.podIP}}"))
    );
    let curl = [
        "exec",
        &plane.host.name,
        "curl",
        "-ksSf",
        "--noproxy",
        "*",
        "--cert",
        &certificate,
        "--key",
        &key,
        "-d",
        &request.to_string(),
        &url,
    ];
    serde_json::from_str(&testbed(&curl)).unwrap()
}

pub fn raise_corrupt_alarm(plane: &Plane, ordinal: u32) {
    let id = call(plane, ordinal, "maintenance/status", &json!({}))["header"]["member_id"].take();
    call(plane, ordinal, "maintenance/alarm", &json!({"action": "ACTIVATE", "memberID": id, "alarm": "CORRUPT"}));
}

#[test]
#[ignore = "runs with --all"]
fn a_corrupt_or_damaged_member_is_replaced() {
    let plane = Plane::in_namespace(on_new());
    let store = Store::of(&plane);
    plane.ctl(&format!("init --etcd-replicas 3 {}", store.flags())).ok();
    plane.mark("marker");
    let leader = plane.leader();
    raise_corrupt_alarm(&plane, leader as u32);
    plane.ctl("status").exits(6).says(&format!("etcd replace {leader}")).never_says("restore");
    plane.without_writes(&format!("etcd replace {} --yes", (leader + 1) % 3)).exits(3).says("is corrupt");
    eventually("every member to be unready", || plane.get("statefulset etcd")["status"]["availableReplicas"] == 0);
    plane.without_writes("snapshots create").exits(3).says("CORRUPT alarm").says(&format!("etcd replace {leader}"));
    plane.ctl("backup alarmed.tar").ok();
    plane.ctl(&format!("etcd replace {leader} --yes")).ok();
    plane.mark("later");
    plane.ctl("restore alarmed.tar --yes").ok();
    plane.mark("later");
    plane.assert_serves(3);

    let record = plane.record();
    let folder = plane.disk(1).join(record["id"].as_str().unwrap()).join(record["members"]["1"]["life"].to_string());
    fs::write(folder.join("damaged"), vec![0x55; 1 << 20]).unwrap();
    fs::rename(folder.join("damaged"), folder.join("member/snap/db")).unwrap();
    plane.restart_members(&[1]);
    eventually("status to name the remedy", || plane.ctl("status").stdout.contains("etcd replace 1"));
    plane.ctl("etcd replace 1 --yes").ok();
    plane.assert_serves(3);
}

#[test]
#[ignore = "runs with --all"]
fn recover_proposes_the_member_that_knows_most() {
    let plane = Plane::install(on_new(), "--etcd-replicas 3");
    let (live, old) = (plane.disk(0).join(plane.record()["id"].as_str().unwrap()), plane.disk(0).join("old"));
    let copy = r#"cp -a "$1" "$2"; for file in $(cd "$1"; find . -name '*.wal'); do cp "$1/$file" "$2/$file"; done"#;
    assert!(Command::new("sh").args(["-ec", copy, "sh"]).args([&live, &old]).status().unwrap().success());
    plane.mark("later");
    // Without their Services the members cannot find each other again.
    plane.kubectl("delete service etcd-0 etcd-1 etcd-2");
    plane.wipe(&[2]);
    fs::rename(&live, plane.disk(0).join("new")).unwrap();
    fs::rename(&old, &live).unwrap();
    plane.restart_members(&[0, 1]);
    eventually("both to say how far they are", || {
        plane.ctl("etcd recover --from-member 0 --dry-run").stdout.contains("etcd-1 is ahead of etcd-0")
    });
    plane.ctl("etcd recover --yes").ok().says("the data of etcd-1").says("raft index");
    plane.assert_serves(3);
    assert!(plane.has("later"));
}
