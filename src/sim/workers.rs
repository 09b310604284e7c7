//! The machines that have joined a plane, and the guarantee that no command cuts one off unasked.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::{Sim, commands::Line, keys::key_ids, kubelet::API_SERVER};
use crate::{
    observed::{Kind, Worker, secret_files},
    spec::{Feature, Minor},
};

pub const SCHEDULER: &str = "kube-scheduler";

#[derive(Clone, Debug, PartialEq)]
pub struct Machine {
    pub kubelet: Minor,
    joined: Timestamp,
    /// The key IDs of its authorities.
    trusts: BTreeSet<Vec<u8>>,
}

impl Sim {
    fn authorities(&self, secret: &str, file: &str) -> BTreeSet<Vec<u8>> {
        let text = self.api.get(Kind::Secret, secret).and_then(|secret| secret_files(&secret).remove(file));
        key_ids(&text.unwrap_or_default(), secret == "ctl-keys")
    }

    pub fn join_worker(&mut self) {
        let (joined, trusts) = (self.api.now(), self.authorities("ctl-keys", "ca.crt"));
        if self.oracle.is_at_rest && !trusts.is_empty() {
            self.commit(|data| {
                let kubelet = data.kubernetes.filter(|_| data.features.contains(&Feature::Workers));
                data.workers.extend(kubelet.map(|kubelet| Machine { kubelet, joined, trusts }));
            });
        }
    }

    pub fn rejoin_workers(&mut self) {
        let trusts = self.authorities("ctl-keys", "ca.crt");
        self.commit(|data| data.workers.iter_mut().for_each(|machine| machine.trusts.clone_from(&trusts)));
    }

    fn machines(&self) -> Option<&[Machine]> {
        Some(&self.etcd.clusters[self.served()?].committed.workers)
    }

    pub fn workers(&self) -> Option<Vec<Worker>> {
        let next = self.authorities("ctl-keys", "ca-next.crt");
        let worker = |(number, machine): (usize, &Machine)| Worker {
            name: format!("worker-{number}"),
            kubelet: Some(machine.kubelet),
            joined: Some(machine.joined),
            has_next_authority: next.is_subset(&machine.trusts),
        };
        Some(self.machines()?.iter().enumerate().map(worker).collect())
    }

    /// How many accept the API server's certificate.
    pub fn connected_workers(&self) -> usize {
        let machines = self.machines().unwrap_or_default().iter();
        let signer = || self.authorities(&format!("{API_SERVER}-certs"), "tls.crt");
        machines.filter(|machine| signer().is_subset(&machine.trusts)).count()
    }

    /// For a command that has succeeded.
    pub fn check_workers_are_as_asked(&mut self, line: Line<'_>, connected_before: usize, is_paused: bool) {
        let Some(data) = self.served().map(|cluster| self.etcd.clusters[cluster].committed.clone()) else { return };
        let parts = [self.pods_of(SCHEDULER).next().is_some(), !data.features.is_empty()];
        // An API server outlasts the scheduler in a pause that was cut off.
        let is_ready = parts == [true; 2] || (is_paused && parts[1]);
        self.check(!line.has("--workers") || is_ready, || "the plane is not ready for workers".into());
        self.check(!line.has("--no-workers") || parts == [false; 2], || "parts for workers are left".into());
        self.check(!line.has("rotate") || self.connected_workers() >= connected_before, || {
            "a rotation has cut off a worker".into()
        });
        let has_route = self.api.get(Kind::Ingress, API_SERVER).is_some();
        self.check(!line.has(if has_route { "--no-hostname" } else { "--hostname" }), || {
            "the route is not as asked".into()
        });
    }
}
