//! Promise 5: `ctl` is killed just after its Nth write has reached the host, and the same command is run again.
//! A plain run tries one N that `CTL_TEST_SEED` chooses, and `--all` tries every fifth. The simulator tries every N
//! of every command.

use std::collections::BTreeMap;

use serde_json::json;

use crate::{
    support::{Host, Plane, kill_at, on_new, on_old, seed},
    volumes::lose_the_namespace,
};

struct Round<'a> {
    plane: &'a Plane,
    nth: usize,
    kills: &'a mut BTreeMap<String, usize>,
    killed: bool,
}

impl Round<'_> {
    fn cut_short(&mut self, line: &str) -> bool {
        let killed = kill_at(self.plane, line, self.nth);
        // An upgrade's version alternates.
        *self.kills.entry(line.split(" 3.5.").next().unwrap().to_owned()).or_default() += usize::from(killed);
        self.killed |= killed;
        killed
    }

    fn survive(&mut self, line: &str) {
        if self.cut_short(line) {
            self.plane.ctl(line).ok();
        }
    }
}

#[derive(Clone, Copy)]
enum Reach {
    /// This N. The number of writes varies with the host's timing, so past the last one a lower N is tried.
    Sample(usize),
    /// From this N on.
    EveryFifth(usize),
}

/// Someone else's claim stands by throughout, with the name of a member that the plane never has.
fn rounds(plane: &Plane, reach: Reach, mut round: impl FnMut(&mut Round)) {
    let (mut kills, mut bystander) = (BTreeMap::new(), None);
    let (Reach::Sample(first) | Reach::EveryFifth(first)) = reach;
    let mut next = Some(first);
    while let Some(nth) = next {
        let mut this = Round { plane, nth, kills: &mut kills, killed: false };
        round(&mut this);
        let foreign = plane.uids("pvc -l !ctl.internal/plane-id");
        assert_eq!(&foreign, bystander.get_or_insert(foreign.clone()));
        next = match reach {
            Reach::Sample(_) => (!this.killed && nth > 1).then_some(nth * 3 / 4),
            Reach::EveryFifth(_) => this.killed.then_some(nth + 5),
        };
    }
    assert!(kills.values().sum::<usize>() > 0);
    // Written past the capture of output, so that a run that passes shows its counts too.
    std::io::Write::write_all(&mut std::io::stderr(), format!("kill points: {kills:?}\n").as_bytes()).unwrap();
}

fn beside_a_stranger(plane: Plane) -> Plane {
    plane.foreign_claim("etcd-data-etcd-4", json!({"app.kubernetes.io/managed-by": "ctl"}));
    plane
}

fn assert_gone(plane: &Plane) {
    assert_eq!(plane.objects(), [] as [String; 0]);
    assert_eq!(plane.uids("pvc").into_keys().collect::<Vec<_>>(), ["etcd-data-etcd-4"]);
}

const PURGE: &str = "deinit --yes --ignore-not-found --etcd-pvc-delete-policy Delete";

fn init_and_deleting_deinit(host: &'static Host, reach: Reach) {
    let plane = beside_a_stranger(Plane::in_namespace(host));
    rounds(&plane, reach, |round| {
        round.survive("init --etcd-pvc-delete-policy Delete");
        plane.ctl("status").ok();
        let disk = plane.disk(0);
        round.survive("deinit --yes --ignore-not-found");
        assert_gone(&plane);
        crate::support::eventually("the disk to go", || !disk.exists());
    });
}

/// The recorded policy is Delete, so the claim starts each round tied to the StatefulSet.
fn retaining_deinit_and_init(host: &'static Host, reach: Reach) {
    let plane = beside_a_stranger(Plane::install(host, "--etcd-pvc-delete-policy Delete"));
    let (claims, keys) = (plane.claims(), plane.get("secret ctl-keys")["data"].clone());
    rounds(&plane, reach, |round| {
        round.survive("deinit --yes --etcd-pvc-delete-policy Retain");
        assert_eq!(
            plane.objects(),
            ["configmap/ctl-record", "secret/ctl-keys", "persistentvolumeclaim/etcd-data-etcd-0"]
        );
        round.survive("init --reuse-data");
        plane.assert_serves(1);
        assert_eq!((&plane.claims(), &plane.get("secret ctl-keys")["data"]), (&claims, &keys));
    });
}

fn init_then_deinit(host: &'static Host, reach: Reach) {
    let plane = beside_a_stranger(Plane::in_namespace(host));
    rounds(&plane, reach, |round| {
        round.cut_short("init");
        plane.ctl(PURGE).ok();
        assert_gone(&plane);
    });
}

fn version_upgrade(host: &'static Host, reach: Reach) {
    let plane = beside_a_stranger(Plane::install(host, ""));
    let (claims, mut versions) = (plane.claims(), ["3.5.16", host.etcd_version.as_ref().unwrap()].into_iter().cycle());
    rounds(&plane, reach, |round| {
        let version = versions.next().unwrap();
        round.survive(&format!("upgrade --etcd-version {version} --yes"));
        assert_eq!((plane.status()["members"][0]["version"].as_str(), &plane.claims()), (Some(version), &claims));
        assert!(plane.has("marker"));
    });
}

fn upgrade_then_deinit(host: &'static Host, reach: Reach) {
    let plane = beside_a_stranger(Plane::install(host, ""));
    let (claims, mut versions) = (plane.claims(), ["3.5.16", host.etcd_version.as_ref().unwrap()].into_iter().cycle());
    rounds(&plane, reach, |round| {
        round.cut_short(&format!("upgrade --etcd-version {} --skip-backup --yes", versions.next().unwrap()));
        plane.ctl("deinit --yes").ok();
        assert!(plane.objects().len() == 3 && plane.claims() == claims);
        let version = versions.clone().nth(1).unwrap();
        plane.ctl(&format!("init --reuse-data --etcd-version {version}")).ok();
        assert!(plane.has("marker"));
    });
}

fn scaling_both_ways(host: &'static Host, reach: Reach) {
    let plane = beside_a_stranger(Plane::install(host, "--etcd-pvc-delete-policy whenScaled=Delete"));
    let first = plane.claims();
    rounds(&plane, reach, |round| {
        round.survive("upgrade --etcd-replicas 3 --yes");
        plane.assert_serves(3);
        round.survive("upgrade --etcd-replicas 1 --yes");
        plane.assert_serves(1);
        assert_eq!(plane.claims(), first);
    });
}

fn replacing_a_member(host: &'static Host, reach: Reach) {
    let plane = beside_a_stranger(Plane::install(host, "--etcd-replicas 3"));
    rounds(&plane, reach, |round| {
        let (mut before, disk) = (plane.claims(), plane.disk(0));
        round.survive("etcd replace 0 --keep-pvc --yes");
        plane.assert_serves(3);
        let after = plane.claims();
        assert_ne!(before.remove("etcd-data-etcd-0").as_ref(), after.get("etcd-data-etcd-0"));
        assert!(before.iter().all(|(name, uid)| after.get(name) == Some(uid)));
        assert!(
            after
                .keys()
                .filter(|name| !before.contains_key(*name))
                .any(|name| name.contains("detached") && host.disk(&plane.volume(name)) == disk)
        );
        assert!(std::fs::read_dir(disk).unwrap().next().is_some());
    });
}

fn restoring(host: &'static Host, reach: Reach) {
    let plane = beside_a_stranger(Plane::install(host, "--etcd-pvc-delete-policy Delete"));
    let claims = plane.claims();
    let data_dirs = plane.disk(0).join(plane.record()["id"].as_str().unwrap());
    let original = std::fs::read_dir(data_dirs).unwrap().next().unwrap().unwrap().path().join("member/snap/db");
    plane.ctl("backup plane.tar").ok();
    rounds(&plane, reach, |round| {
        plane.mark("later");
        round.survive("restore plane.tar --yes");
        plane.assert_serves(1);
        assert!(!plane.has("later") && plane.claims() == claims);
        // The data from before the first restore, and at most the last two folders.
        assert!(original.exists() && (2..=3).contains(&plane.data_dirs(0)));
    });
}

fn pausing_and_resuming(host: &'static Host, reach: Reach) {
    let plane = beside_a_stranger(Plane::install(host, "--etcd-pvc-delete-policy Delete"));
    let claims = plane.claims();
    rounds(&plane, reach, |round| {
        round.survive("pause --yes");
        assert!(plane.uids("pods").is_empty());
        round.survive("resume");
        plane.assert_serves(1);
        assert_eq!(plane.claims(), claims);
    });
}

fn recovering_volumes(host: &'static Host, reach: Reach) {
    let plane = Plane::install(host, "--storage-class retained");
    let volume = plane.volume("etcd-data-etcd-0");
    rounds(&plane, reach, |round| {
        lose_the_namespace(&plane);
        round.survive("volumes recover --yes");
        assert_eq!(plane.get("pvc etcd-data-etcd-0")["status"]["phase"], "Bound");
        assert_eq!(plane.volume("etcd-data-etcd-0"), volume);
    });
    plane.ctl("init --yes").ok();
    plane.assert_serves(1);
}

macro_rules! at_every_fifth_write {
    ($($scenario:ident $host:ident),*) => {
        mod at_every_fifth_write {
            use super::*;
            $(#[test] #[ignore = "runs with --all"] fn $scenario() {
                super::$scenario($host(), Reach::EveryFifth(seed() as usize % 5 + 1))
            })*
        }
    };
}
at_every_fifth_write!(
    init_and_deleting_deinit on_new, retaining_deinit_and_init on_old, scaling_both_ways on_old, restoring on_new,
    replacing_a_member on_new, version_upgrade on_old, pausing_and_resuming on_new, recovering_volumes on_new,
    init_then_deinit on_new, upgrade_then_deinit on_old
);

#[test]
fn at_one_write_of_init_and_deinit() {
    init_and_deleting_deinit(on_old(), Reach::Sample(seed() as usize % 24 + 1));
}

#[test]
fn at_one_write_of_another_command() {
    // Each with about as many writes as its longest command makes.
    let scenarios = [
        (retaining_deinit_and_init as fn(&'static Host, Reach), 22),
        (version_upgrade, 9),
        (scaling_both_ways, 32),
        (replacing_a_member, 25),
        (restoring, 31),
    ];
    let seed = seed() as usize;
    let (scenario, writes) = scenarios[seed % scenarios.len()];
    scenario(on_new(), Reach::Sample(seed / scenarios.len() % writes + 1));
}
