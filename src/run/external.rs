//! Chores in an external etcd, which a helper pod reaches from inside the host.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use tokio::time::{Instant, sleep, timeout};

use super::{Observer, chores::promptly};
use crate::{
    etcd::{Client, Identity},
    failure::Failure,
    host::{Helper, Host, tunnel::Tunnel},
    pki::{Keys, Pair},
    plan::{
        Serving,
        prefix::{self, Expect},
    },
    render::Renderer,
    spec::Spec,
    state::{Manifest, Observed, Record},
};

/// Time for a mirror to pass on the last writes.
const MIRROR_LAG: Duration = Duration::from_secs(5);

/// Runs `work` on the first server of the external etcd that answers.
async fn with_external<T>(
    host: &Host,
    relay: &Manifest,
    spec: &Spec,
    keys: &Keys,
    work: impl AsyncFnOnce(&Client) -> Result<T>,
) -> Result<T> {
    let pair: Pair = Pair {
        certificate: keys.file(Keys::EXTERNAL_CERTIFICATE)?.to_owned(),
        key: keys.file(Keys::EXTERNAL_KEY)?.to_owned(),
    };
    let identity: Identity = Identity::new(keys.file(Keys::EXTERNAL_TRUST)?, &pair)
        .map_err(|error| Failure::invalid(format!("the external etcd's files cannot be used: {error}")))?;
    Helper::with(host, relay, async |helper: &Helper| {
        helper.running().await?;
        let servers: &[String] = spec.etcd.external.as_ref().map_or(&[], |external| &external.servers);
        let mut causes: Vec<String> = Vec::new();
        // Twice, because a tunnel can fail by itself.
        for server in servers.iter().chain(servers) {
            let url: http::Uri = server.parse()?;
            let name: &str = url.host().unwrap_or_default().trim_matches(['[', ']']);
            let tunnel: Tunnel = promptly(
                host,
                helper.exec("relay", vec!["nc".into(), name.into(), url.port_u16().unwrap_or(443).to_string()]),
            )
            .await?;
            let connect = async {
                let client: Client = Client::connect(tunnel, &identity, name).await?;
                client.status().await.map(|_| client)
            };
            match timeout(Duration::from_secs(10), connect).await.unwrap_or_else(|_| Err(anyhow!("it does not answer")))
            {
                Ok(client) => {
                    return timeout(host.api.patience, work(&client))
                        .await
                        .context("the external etcd does not answer")?;
                }
                Err(error) => causes.push(format!(
                    "{server}: {}",
                    error.root_cause().to_string().replace("tls handshake eof", "no connection")
                )),
            }
        }
        causes.truncate(servers.len());
        Err(Failure::refused(format!("the external etcd cannot be reached from the host: {}", causes.join("; ")))
            .hint("check its address, its authority and the client certificate")
            .into())
    })
    .await
}

pub async fn check_prefix(host: &Host, serving: &Serving, record: &Record) -> Result<()> {
    let spec: &Spec = record.spec().context("the plane has no settings")?;
    let relay: Manifest = Renderer { spec, record, site: &serving.site }.relay()?;
    let prefix: &str = &spec.etcd.key_prefix;
    with_external(host, &relay, spec, &serving.keys, async |client: &Client| {
        Ok(prefix::admit(&record.id, prefix, &client.tenants(prefix).await?, Expect::of(serving, record))?)
    })
    .await
}

pub async fn mark_prefix(host: &Host, relay: &Manifest, serving: &Serving, record: &Record) -> Result<()> {
    let spec: &Spec = record.spec().context("the plane has no settings")?;
    let prefix: &str = &spec.etcd.key_prefix;
    let admit = |tenants: &prefix::Tenants| -> Result<()> {
        Ok(prefix::admit(&record.id, prefix, tenants, Expect::of(serving, record))?)
    };
    with_external(host, relay, spec, &serving.keys, async |client: &Client| {
        client.mark(prefix, &record.id, admit).await
    })
    .await
}

pub async fn compare(observer: &Observer, seen: &Observed, relay: &Manifest, serving: &Serving) -> Result<()> {
    let spec: &Spec = seen.spec().context("the plane has no settings")?;
    let own: Client = promptly(&observer.host, observer.best_member(seen)).await?;
    let compare = async |external: &Client| -> Result<()> {
        let started: Instant = Instant::now();
        while let Some(key) = own.first_difference(external, &spec.etcd.key_prefix).await? {
            if started.elapsed() > MIRROR_LAG {
                let failure: Failure =
                    Failure::refused(format!("the external etcd does not hold the same data: they differ at {key}"));
                return Err(failure.hint("keep etcdctl make-mirror running from the plane's etcd to the external one, and run this command again").into());
            }
            sleep(Duration::from_millis(500)).await;
        }
        Ok(())
    };
    with_external(&observer.host, relay, spec, &serving.keys, compare).await
}
