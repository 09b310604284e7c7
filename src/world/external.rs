//! Work in an external etcd, which a helper pod reaches from inside the host.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use tokio::time::{Instant, sleep};

use super::{Observer, retry::with_idle_timeout};
use crate::{
    failure::Failure,
    format::{Keys, Record},
    observed::{Manifest, Observed},
    operation::ExternalCheck,
    pki::Pair,
    reconcile::{
        Serving,
        prefix::{self, Expect},
    },
    spec::Spec,
    world::{
        etcd::{Client, Identity},
        host::{Helper, Host},
    },
};

/// Time for a mirror to pass on the last writes.
const MIRROR_LAG: Duration = Duration::from_secs(5);

fn identity(keys: &Keys) -> Result<Identity> {
    let pair = Pair {
        certificate: keys.file(Keys::EXTERNAL_CERTIFICATE)?.to_owned(),
        key: keys.file(Keys::EXTERNAL_KEY)?.to_owned(),
    };
    let unusable = |error| Failure::invalid(format!("the external etcd's files cannot be used: {error}"));
    Ok(Identity::new(keys.file(Keys::EXTERNAL_TRUST)?, &pair).map_err(unusable)?)
}

/// A connection and its cluster's ID, or why the server gives none.
async fn dial(host: &Host, relay: &Helper, server: &str, identity: &Identity) -> Result<Result<(Client, u64), String>> {
    let url: http::Uri = server.parse()?;
    let name = url.host().unwrap_or_default().trim_matches(['[', ']']);
    let attempt = async || -> Result<Result<(Client, u64)>> {
        let command = vec!["nc".into(), name.into(), url.port_u16().unwrap_or(443).to_string()];
        let tunnel = with_idle_timeout(host, relay.exec("relay", command)).await?;
        let connect = async {
            let client = Client::connect(tunnel, identity, name).await?;
            client.status().await.map(|status| (client, status.header.cluster_id))
        };
        Ok(tokio::time::timeout(Duration::from_secs(10), connect)
            .await
            .unwrap_or_else(|_| Err(anyhow!("it does not answer"))))
    };
    // Twice, because a tunnel can fail by itself.
    let answer = match attempt().await? {
        Err(_) => attempt().await?,
        answer => answer,
    };
    Ok(answer.map_err(|error| {
        format!("{server}: {}", error.root_cause().to_string().replace("tls handshake eof", "no connection"))
    }))
}

fn unreachable(causes: &[String]) -> anyhow::Error {
    Failure::refused(format!("the external etcd cannot be reached from the host: {}", causes.join("; ")))
        .hint("check its address, its authority and the client certificate")
        .into()
}

/// Runs `work` on the first server of the external etcd that answers.
pub async fn with_external<T>(
    host: &Host,
    relay: &Manifest,
    spec: &Spec,
    keys: &Keys,
    work: impl AsyncFnOnce(&Client) -> Result<T>,
) -> Result<T> {
    let identity = identity(keys)?;
    Helper::with(host, relay, async |helper: &Helper| {
        helper.running().await?;
        let mut causes = Vec::new();
        for server in spec.etcd.external.iter().flat_map(|external| &external.servers) {
            match dial(host, helper, server, &identity).await? {
                Ok((client, _)) => {
                    return tokio::time::timeout(host.api.timeout, work(&client))
                        .await
                        .context("the external etcd does not answer")?;
                }
                Err(cause) => causes.push(cause),
            }
        }
        Err(unreachable(&causes))
    })
    .await
}

pub async fn check(host: &Host, check: &ExternalCheck) -> Result<()> {
    let (own, former) = (identity(&check.keys)?, check.former.as_ref());
    Helper::with(host, &check.relay, async |helper: &Helper| {
        helper.running().await?;
        let (mut answers, mut causes) = (Vec::new(), Vec::new());
        for server in &check.servers {
            let is_new = check.expect == Expect::Own && former.is_some_and(|(servers, _)| !servers.contains(server));
            match dial(host, helper, server, &own).await? {
                Ok((client, cluster)) => answers.push((server, client, cluster)),
                // The API servers would use it unchecked as soon as it is up.
                Err(cause) if is_new => return Err(unreachable(&[cause])),
                Err(cause) => causes.push(cause),
            }
        }
        let (first, client, cluster) = answers.first().cloned().ok_or_else(|| unreachable(&causes))?;
        if let Some((servers, keys)) = former {
            for server in servers.iter().filter(|server| !check.servers.contains(server)) {
                answers.extend(
                    dial(host, helper, server, &identity(keys)?).await?.map(|(client, id)| (server, client, id)),
                );
            }
        }
        if let Some((other, ..)) = answers.iter().find(|(_, _, id)| *id != cluster) {
            let failure = Failure::refused(format!("{first} is of another etcd cluster than {other}"));
            return Err(failure.hint("name only servers of the cluster that holds the plane's data").into());
        }
        let prefix_users = with_idle_timeout(host, client.prefix_users(&check.prefix)).await?;
        Ok(prefix::admit(&check.id, &check.prefix, &prefix_users, check.expect)?)
    })
    .await
}

pub async fn mark_prefix(host: &Host, relay: &Manifest, serving: &Serving, record: &Record) -> Result<()> {
    let spec = record.spec().context("the plane has no settings")?;
    let prefix: &str = &spec.etcd.key_prefix;
    let admit = |prefix_users: &prefix::PrefixUsers| -> Result<()> {
        Ok(prefix::admit(&record.id, prefix, prefix_users, serving.expect)?)
    };
    with_external(host, relay, spec, &serving.keys, async |client: &Client| {
        client.mark(prefix, &record.id, admit).await
    })
    .await
}

pub async fn compare(observer: &Observer, seen: &Observed, relay: &Manifest, serving: &Serving) -> Result<()> {
    let spec = seen.spec().context("the plane has no settings")?;
    let own = with_idle_timeout(&observer.host, observer.best_member(seen)).await?;
    let compare = async |external: &Client| -> Result<()> {
        let started = Instant::now();
        while let Some(key) = own.first_difference(external, &spec.etcd.key_prefix).await? {
            if started.elapsed() > MIRROR_LAG {
                let failure =
                    Failure::refused(format!("the external etcd does not hold the same data: they differ at {key}"));
                return Err(failure.hint("keep etcdctl make-mirror running from the plane's etcd to the external one, and run this command again").into());
            }
            sleep(Duration::from_millis(500)).await;
        }
        Ok(())
    };
    with_external(&observer.host, relay, spec, &serving.keys, compare).await
}
