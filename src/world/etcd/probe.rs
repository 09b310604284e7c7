//! Asks each running member how it is.

use std::{
    cell::Cell,
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow};
use futures::future::join_all;

use super::{Client, Identity};
use crate::{
    format::{Ordinal, Uid},
    observed::{Alarm, EtcdView, ListedMember, MemberHealth, MemberId, Pod},
    spec::ETCD,
    world::host::{Host, tunnel},
};

const SHORTEST_TIMEOUT: Duration = Duration::from_millis(1500);
const LONGEST_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Members {
    host: Host,
    identity: Identity,
    /// By pod, and by the last refresh of its certificates, which only a new handshake shows.
    connections: BTreeMap<(Uid, Option<String>), Client>,
    /// Grows while a ready member is too slow, for the sake of distant hosts.
    timeout: Duration,
    /// Since when every voter has refused a change of membership.
    pub(super) refused_since: Cell<Option<Instant>>,
}

fn key(pod: &Pod) -> (Uid, Option<String>) {
    (pod.object_ref.uid.clone(), pod.refresh.clone())
}

impl Members {
    pub fn new(host: Host, identity: Identity) -> Self {
        Self { host, identity, connections: BTreeMap::new(), timeout: SHORTEST_TIMEOUT, refused_since: Cell::default() }
    }

    pub async fn client(&self, pod: &Pod) -> Result<Client> {
        match self.connections.get(&key(pod)) {
            Some(client) => Ok(client.clone()),
            None => self.dial(pod).await,
        }
    }

    pub async fn dial(&self, pod: &Pod) -> Result<Client> {
        Client::connect(tunnel::open(&self.host, pod.name(), ETCD.port).await?, &self.identity, "localhost").await
    }

    pub async fn observe(&mut self, running: Vec<(Ordinal, &Pod)>) -> EtcdView {
        let (started, reached) = (Instant::now(), Vec::from_iter(running.iter().map(|_| Cell::new(None))));
        let asked = running
            .iter()
            .zip(&reached)
            .map(|((_, pod), reached)| tokio::time::timeout(self.timeout, self.ask(pod, reached)));
        let answers = join_all(asked).await;
        let is_quick =
            |reached: &Cell<Option<Instant>>| reached.get().is_some_and(|at| at - started < self.timeout / 3);
        let quick = BTreeSet::from_iter(
            running.iter().zip(&reached).filter(|(_, reached)| is_quick(reached)).map(|((_, pod), _)| &pod.node),
        );
        let mut view = EtcdView::default();
        let timeout = self.timeout;
        self.connections.clear();
        for (((ordinal, pod), answer), reached) in running.iter().copied().zip(answers).zip(&reached) {
            if answer.is_err() && reached.get().is_none() && !quick.is_empty() && !quick.contains(&pod.node) {
                view.silent.insert(ordinal);
            } else if answer.is_err() && pod.ready {
                self.timeout = (timeout * 2).min(LONGEST_TIMEOUT);
            }
            match answer.unwrap_or_else(|_| Err(anyhow!("it does not answer"))) {
                Ok((client, report, member_list)) => {
                    self.connections.insert(key(pod), client);
                    if member_list.is_some() && (report.leads || view.member_list.is_none()) {
                        view.member_list = member_list;
                    }
                    view.reports.insert(ordinal, report);
                }
                Err(error) => {
                    drop(view.errors.insert(ordinal, format!("{ordinal} cannot be asked: {}", error.root_cause())))
                }
            }
        }
        view
    }

    /// `reached` gets the time at which the pod's node first answered.
    async fn ask(
        &self,
        pod: &Pod,
        reached: &Cell<Option<Instant>>,
    ) -> Result<(Client, MemberHealth, Option<Vec<ListedMember>>)> {
        let client = match self.connections.get(&key(pod)) {
            Some(client) => client.clone(),
            None => {
                let tunnel = tunnel::open(&self.host, pod.name(), ETCD.port).await?;
                reached.set(Some(Instant::now()));
                Client::connect(tunnel, &self.identity, "localhost").await?
            }
        };
        let status = client.status().await?;
        reached.set(reached.get().or(Some(Instant::now())));
        let member_list = client.member_list().await.ok();
        let raised = |name: &str| status.errors.iter().any(|error| error.contains(name));
        // Each alarm is a line such as `memberID:12 alarm:CORRUPT`, which leaves out an ID of 0.
        let named =
            |alarm: &String| alarm.split_whitespace().find_map(|field| field.strip_prefix("memberID:")?.parse().ok());
        let corrupt = status.errors.iter().filter(|error| error.contains("CORRUPT"));
        let corrupt = BTreeSet::from_iter(corrupt.map(|alarm| MemberId(named(alarm).unwrap_or_default())));
        let report = MemberHealth {
            cluster_id: format!("{:x}", status.header.cluster_id),
            id: MemberId(status.header.member_id),
            leads: status.leader == status.header.member_id,
            healthy: member_list.is_some() && !corrupt.contains(&MemberId(status.header.member_id)),
            raft_index: status.raft_index,
            corrupt,
            version: status.version.parse().ok(),
            storage_version: status.storage_version.parse().ok(),
            downgrading: status.downgrade.is_some_and(|downgrade| downgrade.enabled),
            size: status.size,
            size_in_use: status.size_in_use,
            alarms: [(Alarm::NoSpace, "NOSPACE"), (Alarm::Corrupt, "CORRUPT")]
                .into_iter()
                .filter(|(_, name)| raised(name))
                .map(|(alarm, _)| alarm)
                .collect(),
            certificate: client.certificate.clone(),
        };
        Ok((client, report, member_list))
    }
}
