//! Asks each running member how it is.

use std::{collections::BTreeMap, time::Duration};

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
}

fn key(pod: &Pod) -> (Uid, Option<String>) {
    (pod.object_ref.uid.clone(), pod.refresh.clone())
}

impl Members {
    pub fn new(host: Host, identity: Identity) -> Self {
        Self { host, identity, connections: BTreeMap::new(), timeout: SHORTEST_TIMEOUT }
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
        let answers = join_all(running.iter().map(|(_, pod)| tokio::time::timeout(self.timeout, self.ask(pod)))).await;
        let mut view = EtcdView::default();
        let timeout = self.timeout;
        self.connections.clear();
        for ((ordinal, pod), answer) in running.into_iter().zip(answers) {
            if answer.is_err() && pod.ready {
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

    async fn ask(&self, pod: &Pod) -> Result<(Client, MemberHealth, Option<Vec<ListedMember>>)> {
        let client = self.client(pod).await?;
        let status = client.status().await?;
        let member_list = client.member_list().await.ok();
        let raised = |name: &str| status.errors.iter().any(|error| error.contains(name));
        let report: MemberHealth = MemberHealth {
            cluster_id: format!("{:x}", status.header.cluster_id),
            id: MemberId(status.header.member_id),
            leads: status.leader == status.header.member_id,
            healthy: member_list.is_some(),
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
        Ok((client, report, member_list))
    }
}
