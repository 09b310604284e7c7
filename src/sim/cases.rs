//! Single cases that no test cluster can show.

use std::time::Duration;

use serde_json::json;

use super::{
    Sim,
    api::body,
    history::{Start, Step},
};
use crate::{
    format::{MemberState, Ordinal, Uid},
    observed::{Kind, Permission},
    reconcile::health,
    spec::Minor,
};

fn problems(sim: &mut Sim) -> String {
    format!("{:?}", health::problems(&sim.status().unwrap()))
}

#[test]
fn an_ipv6_host_gets_an_ipv6_range() {
    let mut sim = Sim { other_facts: Some(|facts| facts.service_address = "fd00:1::1".parse().ok()), ..Sim::default() };
    sim.step(Step::plain("init")).unwrap();
    let command = sim.api.get(Kind::Deployment, "kube-apiserver").unwrap().body.to_string();
    assert!(command.contains("--service-cluster-ip-range=fd00:10:96::/112") && !command.contains("reconciler"));
}

#[test]
fn only_a_host_from_1_35_on_wants_create_for_a_tunnel() {
    let newer = |facts: &mut crate::observed::HostFacts| {
        facts.denied.extend(Permission::on(Kind::Pod, Some("portforward"), &["create"]));
        facts.version = Some(Minor(1, 35));
    };
    let mut sim = Sim { other_facts: Some(newer), ..Sim::default() };
    assert!(sim.step(Step::plain("init")).unwrap_err().message.contains("may not create pods/portforward"));
    sim.other_facts = Some(|facts| facts.denied.extend(Permission::on(Kind::Pod, Some("portforward"), &["create"])));
    sim.step(Step::plain("init")).unwrap();
}

#[test]
fn advice_follows_the_present_cause() {
    let mut sim = Sim::default();
    for what in ["init --etcd-replicas=3", "wipe volume 1", "wipe volume 2"] {
        sim.step(Step::plain(what)).unwrap();
    }
    sim.settle();
    // It restarted long ago, and now only lacks a quorum.
    sim.api.clock += Duration::from_secs(3_600);
    let survivor = sim.api.get(Kind::Pod, "etcd-0").unwrap();
    sim.api.edit(&survivor, |pod| body(pod)["status"]["containerStatuses"][0]["restartCount"] = json!(9));
    let found = problems(&mut sim);
    assert!(found.contains("etcd-1 keeps crashing") && !found.contains("etcd-0 keeps crashing"), "{found}");
    assert!(found.contains("etcd recover --from-member 0"), "{found}");

    sim.api.clock += Duration::from_secs(11 * 365 * 86_400);
    let found = problems(&mut sim);
    assert!(found.contains("the authority") && !found.contains("certs renew"), "{found}");
}

#[test]
fn a_version_that_is_newer_than_ctl_knows_keeps_the_rules_of_skew() {
    let mut sim = Sim::default();
    sim.step(Step::plain("init --kubernetes-version=1.37.1")).unwrap();
    assert!(sim.step(Step::plain("upgrade --kubernetes-version=1.39.0")).unwrap_err().message.contains("1.38.x"));
    sim.step(Step::plain("upgrade --kubernetes-version=1.38.0")).unwrap();
    let seen = sim.status().unwrap();
    assert!(seen.stored_record().unwrap().body["data"]["record.json"].as_str().unwrap().contains(r#""format": 2"#));
    assert_eq!(seen.spec().unwrap().unknown_releases().count(), 1);
}

#[test]
fn etcd_goes_back_by_one_minor() {
    let mut sim = Sim::default();
    sim.step(Step::plain("init --etcd-replicas=3 --etcd-version=3.6.11")).unwrap();
    assert!(sim.step(Step::plain("upgrade --etcd-version=3.5.30")).unwrap_err().message.contains("3.5.32"));
    assert!(sim.step(Step::plain("upgrade --etcd-version=3.5.99")).unwrap_err().message.contains("put back"));
    assert!(!sim.etcd.clusters[0].committed.is_downgrading);
    sim.step(Step::plain("upgrade --etcd-version=3.5.33")).unwrap();
    assert_eq!(
        (sim.etcd.clusters[0].committed.etcd, problems(&mut sim), sim.oracle.violation),
        (Some(Minor(3, 5)), "[]".into(), None)
    );
}

#[test]
fn a_plane_minds_its_workers() {
    let mut sim = Sim::default();
    for what in ["init --workers --kubernetes-version=1.33.4", "join a worker", "rotate start"] {
        sim.step(Step::plain(what)).unwrap();
    }
    sim.commit(|data| data.workers[0].kubelet = Minor(1, 30));
    for (line, reason) in [
        ("upgrade --kubernetes-version=1.34.3", "does not support the kubelets of worker-0"),
        ("upgrade --no-workers", "the plane has worker-0"),
        ("rotate finish", "would be cut off: worker-0"),
    ] {
        let refusal = sim.step(Step::plain(line)).unwrap_err();
        assert!(refusal.message.contains(reason) && !sim.session.has_changed_the_host, "{refusal}");
    }
    sim.commit(|data| data.workers[0].kubelet = Minor(1, 31));
    for what in ["rejoin the workers", "rotate finish", "upgrade --kubernetes-version=1.34.3"] {
        sim.step(Step::plain(what)).unwrap();
    }
    assert_eq!((sim.connected_workers(), sim.oracle.violation), (1, None));
}

#[test]
fn one_volume_is_enough_after_the_namespace_is_gone() {
    let mut sim = Sim::default();
    for what in [
        "init --etcd-replicas=3 --storage-class=retained",
        "delete the namespace",
        "volumes recover",
        "delete claim 0",
        "delete claim 1",
        "etcd recover --from-member 2",
    ] {
        sim.step(Step::plain(what)).unwrap();
    }
    assert_eq!((problems(&mut sim), sim.oracle.violation), ("[]".into(), None));
}

/// The plane after each kill point of `line` at which `ordinal` is to leave, and etcd has yet to remove it.
fn with_a_leaving_voter(line: &'static str, ordinal: u32) -> Vec<Sim> {
    let mut installed = Sim::default();
    installed.step(Step::plain("init --etcd-replicas=3 --storage-class=local")).unwrap();
    let killed = (1..30).filter_map(|at| {
        let mut sim = installed.clone();
        let _ = sim.step(Step { kill_at: Some(at), ..Step::plain(line) });
        sim.settle();
        let seen = sim.status().unwrap();
        let is_leaving = seen.record.as_ref()?.in_state(MemberState::Leaving).any(|at| at == Ordinal(ordinal));
        (is_leaving && seen.etcd.peer(Ordinal(ordinal)).is_some()).then_some(sim)
    });
    let killed = Vec::from_iter(killed);
    assert!(!killed.is_empty());
    killed
}

#[test]
fn a_leaving_member_keeps_the_quorum_when_a_node_is_lost() {
    for mut sim in with_a_leaving_voter("upgrade --etcd-replicas=1", 2) {
        sim.step(Step::plain("stop node 0")).unwrap();
        sim.step(Step::plain("upgrade --etcd-replicas=1 --lost-node=DOWN")).unwrap();
        assert_eq!((problems(&mut sim), sim.oracle.violation), ("[]".into(), None));
    }
}

#[test]
fn the_second_of_two_voters_is_not_offered_for_replacement() {
    for mut sim in with_a_leaving_voter("upgrade --etcd-replicas=1", 1) {
        sim.step(Step::plain("delete claim 1")).unwrap();
        let found = problems(&mut sim);
        assert!(found.contains("is being deleted") && !found.contains("etcd replace 1"), "{found}");
    }
}

#[test]
fn a_restore_that_allows_unreadable_data_names_the_secrets_and_goes_on_later() {
    const RESTORE: &str = "restore FILE --allow-unreadable";
    let mut sim = Sim::default();
    for line in ["init", "backup FILE", "change the encryption key"] {
        sim.step(Step::plain(line)).unwrap();
    }
    let failure = sim.step(Step::plain(RESTORE)).unwrap_err();
    assert!(failure.message.contains("secrets cannot be read") && !failure.message.contains("put back"), "{failure}");
    sim.end_faults();
    sim.step(Step::plain(RESTORE)).unwrap();
    assert_eq!((problems(&mut sim), sim.oracle.violation), ("[]".into(), None));
}

/// Gives the pods of etcd-0 and etcd-1 too.
fn with_inactive_peers(flags: &'static str) -> (Sim, [Uid; 2]) {
    let mut sim = Start { takes_policy: true, flags }.install();
    let pair = ["etcd-0", "etcd-1"].map(|name| sim.api.get(Kind::Pod, name).unwrap().uid());
    sim.etcd.inactive_peers = Some(pair.clone());
    (sim, pair)
}

fn still_running(sim: &Sim, pods: &[Uid]) -> usize {
    sim.pods_of("etcd").filter(|pod| pods.contains(&pod.uid())).count()
}

#[test]
fn a_follower_restarts_when_every_voter_refuses_a_change() {
    let (installed, pair) = with_inactive_peers("--etcd-replicas=3 --etcd-pvc-delete-policy=Delete");
    for line in ["upgrade --etcd-replicas=1", "etcd replace 2"] {
        for (kill_at, seed) in (1..10).map(|at| (Some(at), None)).chain((1..4).map(|seed| (None, Some(seed)))) {
            let mut sim = installed.clone();
            if sim.step(Step { what: line, kill_at, seed }).is_err() {
                assert!(kill_at.is_some(), "{line}, lagging by {seed:?}");
                sim.step(Step::plain(line)).unwrap();
            }
            assert!(still_running(&sim, &pair) < 2);
            assert_eq!((problems(&mut sim), sim.oracle.violation), ("[]".into(), None));
        }
    }
}

#[test]
fn no_follower_restarts_that_the_quorum_needs() {
    let (mut sim, pair) = with_inactive_peers("--etcd-replicas=3 --storage-class=local");
    sim.step(Step::plain("stop node 2")).unwrap();
    let failure = sim.step(Step::plain("etcd replace 2")).unwrap_err();
    assert!(failure.message.contains("unhealthy cluster"), "{failure}");
    assert_eq!((still_running(&sim, &pair), sim.oracle.violation.clone()), (2, None));
}
