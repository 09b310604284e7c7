//! A simulated host, on which the product's own proposals, loop and guard run with a virtual clock and a seed.
//!
//! It finds faults of order and of omission. It says nothing about watches, tunnels or the lock's timing, and
//! it has no Karmada, no emptyDir and no external etcd.

mod act;
mod api;
mod cases;
mod commands;
mod conformance;
mod controllers;
mod etcd;
mod faults;
mod history;
mod invariants;
mod keys;
mod kubelet;
mod nodes;
mod observer;
mod regressions;
mod snapshots;
mod tests;
mod workers;
mod world;

use std::collections::{BTreeMap, BTreeSet};

use self::{api::Api, etcd::Etcd, invariants::Oracle, kubelet::Process, world::Session};
use crate::format::Backup;

#[derive(Clone, Default)]
struct Sim {
    api: Api,
    etcd: Etcd,
    /// By the pod's UID.
    processes: BTreeMap<String, Process>,
    dead_nodes: BTreeSet<&'static str>,
    /// Those of them that the user has called off for good.
    lost_nodes: BTreeSet<&'static str>,
    /// On the user's machine, by path.
    files: BTreeMap<String, (Backup, etcd::Data)>,
    /// The snapshots whose encryption key is no longer mounted.
    unreadable: BTreeSet<String>,
    /// For a host that differs from the usual one.
    other_facts: Option<fn(&mut crate::observed::HostFacts)>,
    planes_made: usize,
    random: Random,
    session: Session,
    oracle: Oracle,
}

/// SplitMix64, so that a seed means the same on every machine and with every version of every crate.
#[derive(Clone, Default)]
struct Random(u64);

impl Random {
    fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ (mixed >> 31)
    }

    fn below(&mut self, bound: usize) -> usize {
        (self.next() % bound as u64) as usize
    }

    fn one_in(&mut self, chances: usize) -> bool {
        self.below(chances) == 0
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }
}

impl Sim {
    /// Gives each controller one turn, or with lag only some of them. Says whether anything changed.
    fn tick(&mut self, lags: bool) -> bool {
        let before = (self.api.version, self.etcd.version);
        let controllers = [
            Self::stateful_sets,
            Self::deployments,
            Self::replica_sets,
            Self::garbage_collector,
            Self::claim_protection,
            Self::binder,
            Self::scheduler,
            Self::kubelet,
            Self::raft,
        ];
        for controller in controllers {
            if !lags || self.random.one_in(2) {
                controller(self);
            }
        }
        self.check_claims();
        before != (self.api.version, self.etcd.version)
    }

    fn settle(&mut self) {
        assert!((0..100).any(|_| !self.tick(false)), "the model's controllers never come to rest");
    }
}
