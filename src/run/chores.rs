//! Work of many requests: snapshots out and in, and anything through a helper pod. An error that is not
//! a `Failure` may pass, and the work then starts over.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    time::{Instant, sleep, timeout},
};

use super::Observer;
use crate::{
    archive::{self, Archive, Sink, Writer},
    etcd::{Client, Identity, Snapshot},
    event::Event,
    failure::{Failure, Reason},
    host::{Helper, Host, tunnel::Tunnel},
    pki::{Keys, Pair},
    plan::{
        Intent, Serving, data,
        prefix::{self, Expect},
    },
    render::{Renderer, Upload},
    spec::Spec,
    state::{Contents, Manifest, Observed, Record},
};

/// A stream that is silent for this long is taken for cut.
const SILENCE: Duration = Duration::from_secs(30);
/// Time for a mirror to pass on the last writes.
const MIRROR_LAG: Duration = Duration::from_secs(5);

async fn promptly<T>(host: &Host, work: impl Future<Output = Result<T>>) -> Result<T> {
    timeout(SILENCE.min(host.api.patience), work).await.context("there was no answer in time")?
}

/// For a chore outside the loop, which would otherwise do the repeating.
pub async fn persist<T>(host: &Host, what: &str, mut chore: impl AsyncFnMut() -> Result<T>) -> Result<T, Failure> {
    const ATTEMPTS: u32 = 12;
    (host.api.events)(Event::Doing(what.to_owned()));
    let (mut attempts, mut since): (u32, Option<Instant>) = (0, None);
    loop {
        attempts += 1;
        match chore().await.map_err(anyhow::Error::downcast::<Failure>) {
            Ok(done) => return Ok(done),
            Err(Ok(failure)) => return Err(failure),
            Err(Err(error))
                if attempts == ATTEMPTS || since.get_or_insert_with(Instant::now).elapsed() > host.api.patience / 2 =>
            {
                return Err(Failure::new(Reason::Failed, format!("{what}: {error:#}")));
            }
            Err(Err(error)) => (host.api.events)(Event::Detail(format!("{what} starts over: {error:#}"))),
        }
        sleep(Duration::from_millis(50) * attempts).await;
    }
}

/// Gives the snapshot's size.
pub async fn back_up(observer: &Observer, seen: &Observed, sink: &Sink) -> Result<u64> {
    let host: &Host = &observer.host;
    let record: &Record = seen.record.as_ref().context("the plane has no record")?;
    let client: Client = promptly(&observer.host, observer.best_member(seen)).await?;
    let contents: Contents = Contents {
        format: Contents::FORMAT,
        id: record.id.clone(),
        namespace: host.namespace.clone(),
        taken: seen.now,
        revision: promptly(host, client.status()).await?.header.revision.unsigned_abs(),
        ran: data::ran(record, seen),
        spec: record.applied.as_ref().or(record.spec()).context("the plane has no settings")?.clone(),
        joined: observer.joined(seen).await?,
        keys: seen.keys().map(Keys::from).context("the plane's keys are missing")?,
    };
    let mut snapshot: Snapshot = promptly(host, client.snapshot()).await?;
    let (mut done, total): (u64, u64) = (0, snapshot.size + archive::TRAILER);
    let mut writer: Writer = Writer::begin(sink, &contents, total).await?;
    while let Some(bytes) = promptly(host, snapshot.next()).await? {
        writer.push(&bytes).await?;
        done += bytes.len() as u64;
        (host.api.events)(Event::Transfer { what: "receiving the snapshot", done, total });
    }
    writer.finish().await.map(|()| total)
}

pub async fn plant(host: &Host, pod: &Manifest, intent: &Intent, archive: Option<&Archive>) -> Result<()> {
    Helper::with(host, pod, async |helper: &Helper| {
        if let Some(archive) = archive {
            helper.running().await?;
            let command: Vec<String> = Upload::command(intent.id(), archive.backup.size);
            upload(host, promptly(host, helper.exec(Upload::CONTAINER, command)).await?, archive).await?;
        }
        (host.api.events)(Event::Waiting("etcd's tool to restore the snapshot".into()));
        helper.finished().await
    })
    .await
}

async fn upload(host: &Host, mut tunnel: Tunnel, archive: &Archive) -> Result<()> {
    let unreadable =
        |error: std::io::Error| Failure::new(Reason::Failed, format!("the backup cannot be read any more: {error}"));
    let mut snapshot = archive.snapshot().await.map_err(unreadable)?;
    let (mut buffer, mut done): (Vec<u8>, u64) = (vec![0; 1 << 20], 0);
    while let count @ 1.. = snapshot.read(&mut buffer).await.map_err(unreadable)? {
        promptly(host, async { Ok(tunnel.stream.write_all(&buffer[..count]).await?) })
            .await
            .context("the upload broke off; the volume may be full")?;
        done += count as u64;
        (host.api.events)(Event::Transfer { what: "sending the snapshot", done, total: archive.backup.size });
    }
    let answer: usize =
        timeout(host.api.patience, tunnel.stream.read(&mut buffer)).await.context("the upload was not confirmed")??;
    ensure!(answer > 0, "the upload did not arrive whole; the volume may be full");
    Ok(())
}

pub async fn run_to_its_end(host: &Host, pod: &Manifest) -> Result<()> {
    Helper::with(host, pod, async |helper: &Helper| helper.finished().await).await
}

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

fn expectation(serving: &Serving, record: &Record) -> Expect {
    match (serving.take_over, record.members.is_empty()) {
        (true, _) => Expect::Anything,
        (false, true) => Expect::Nothing,
        (false, false) => Expect::Copy,
    }
}

pub async fn check_prefix(host: &Host, serving: &Serving, record: &Record) -> Result<()> {
    let spec: &Spec = record.spec().context("the plane has no settings")?;
    let relay: Manifest = Renderer { spec, record, site: &serving.site }.relay()?;
    let prefix: &str = &spec.etcd.key_prefix;
    with_external(host, &relay, spec, &serving.keys, async |client: &Client| {
        Ok(prefix::admit(&record.id, prefix, &client.tenants(prefix).await?, expectation(serving, record))?)
    })
    .await
}

pub async fn mark_prefix(host: &Host, relay: &Manifest, serving: &Serving, record: &Record) -> Result<()> {
    let spec: &Spec = record.spec().context("the plane has no settings")?;
    let prefix: &str = &spec.etcd.key_prefix;
    let admit = |tenants: &prefix::Tenants| -> Result<()> {
        Ok(prefix::admit(&record.id, prefix, tenants, expectation(serving, record))?)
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
