//! Asks each running member how it is.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Result, anyhow};
use futures::future::join_all;

use super::{Client, Identity, messages::Status};
use crate::{
    format::{Ordinal, Uid},
    observed::{Alarm, EtcdView, MemberId, Peer, Pod, Report},
    spec::ETCD,
    world::host::{Host, tunnel},
};

const SHORTEST_PATIENCE: Duration = Duration::from_millis(1500);
const LONGEST_PATIENCE: Duration = Duration::from_secs(10);

pub struct Members {
    host: Host,
    identity: Identity,
    /// By pod, and by the last refresh of its certificates, which only a new handshake shows.
    connections: BTreeMap<(Uid, Option<String>), Client>,
    /// Grows while a ready member is too slow, for the sake of distant hosts.
    patience: Duration,
}

fn key(pod: &Pod) -> (Uid, Option<String>) {
    (pod.handle.uid.clone(), pod.refresh.clone())
}

impl Members {
    pub fn new(host: Host, identity: Identity) -> Self {
        Self { host, identity, connections: BTreeMap::new(), patience: SHORTEST_PATIENCE }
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
        let answers = join_all(running.iter().map(|(_, pod)| tokio::time::timeout(self.patience, self.ask(pod)))).await;
        let mut view: EtcdView = EtcdView::default();
        let patience: Duration = self.patience;
        self.connections.clear();
        for ((ordinal, pod), answer) in running.into_iter().zip(answers) {
            if answer.is_err() && pod.ready {
                self.patience = (patience * 2).min(LONGEST_PATIENCE);
            }
            match answer.unwrap_or_else(|_| Err(anyhow!("it does not answer"))) {
                Ok((client, report, roster)) => {
                    self.connections.insert(key(pod), client);
                    if roster.is_some() && (report.leads || view.roster.is_none()) {
                        view.roster = roster;
                    }
                    view.reports.insert(ordinal, report);
                }
                Err(error) => {
                    drop(view.silent.insert(ordinal, format!("{ordinal} cannot be asked: {}", error.root_cause())))
                }
            }
        }
        view
    }

    async fn ask(&self, pod: &Pod) -> Result<(Client, Report, Option<Vec<Peer>>)> {
        let client: Client = self.client(pod).await?;
        let status: Status = client.status().await?;
        let roster: Option<Vec<Peer>> = client.roster().await.ok();
        let raised = |name: &str| -> bool { status.errors.iter().any(|error| error.contains(name)) };
        let report: Report = Report {
            cluster_id: format!("{:x}", status.header.cluster_id),
            id: MemberId(status.header.member_id),
            leads: status.leader == status.header.member_id,
            healthy: roster.is_some(),
            version: status.version.parse().ok(),
            size: status.size,
            size_in_use: status.size_in_use,
            alarms: [(Alarm::NoSpace, "NOSPACE"), (Alarm::Corrupt, "CORRUPT")]
                .into_iter()
                .filter(|(_, name)| raised(name))
                .map(|(alarm, _)| alarm)
                .collect(),
            certificate: client.certificate.clone(),
        };
        Ok((client, report, roster))
    }
}
