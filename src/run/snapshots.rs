//! Chores that move a snapshot: out into a backup, and in onto a claim.

use anyhow::{Context, Result, ensure};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    time::timeout,
};

use super::{
    Observer,
    chores::{persist, promptly},
};
use crate::{
    archive::{self, Archive, Sink, Writer},
    etcd::{Client, Snapshot},
    event::Event,
    failure::{Failure, Reason},
    host::{Helper, Host, tunnel::Tunnel},
    pki::Keys,
    plan::{Intent, data},
    render::Upload,
    state::{Contents, Manifest, Observed, Record},
};

/// Gives the snapshot's size.
pub async fn back_up(observer: &Observer, seen: &Observed, sink: &Sink) -> Result<u64, Failure> {
    persist(&observer.host, "taking the backup", async || try_to_back_up(observer, seen, sink).await).await
}

pub(super) async fn try_to_back_up(observer: &Observer, seen: &Observed, sink: &Sink) -> Result<u64> {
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
        spec: record.present_spec().context("the plane has no settings")?.clone(),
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
