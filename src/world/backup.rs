//! Moving a snapshot: out into a backup, and in onto a claim.

use anyhow::{Context, Result, ensure};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{
    Observer,
    retry::{until_it_works, with_idle_timeout},
};
use crate::{
    event::Event,
    failure::{Failure, Reason},
    format::{Destination, Keys, PlaneId},
    observed::{Manifest, Observed},
    reconcile::{self, Intent},
    render::Upload,
    world::{
        archive::{self, Archive, Writer},
        host::{Helper, Host},
    },
};

/// Whose data a backup may hold.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Source {
    Quorum,
    AnyMember,
}

/// Gives the snapshot's size.
pub async fn back_up(observer: &Observer, seen: &Observed, to: &Destination) -> Result<u64, Failure> {
    let attempt = async || try_to_back_up(observer, seen, to, Source::AnyMember).await;
    until_it_works(&observer.host, "taking the backup", attempt).await.map(|(_, size)| size)
}

/// Gives the snapshot's SHA-256 and its size.
pub(super) async fn try_to_back_up(
    observer: &Observer,
    seen: &Observed,
    to: &Destination,
    source: Source,
) -> Result<(String, u64)> {
    let host = &observer.host;
    let client = with_idle_timeout(host, observer.best_member(seen)).await?;
    if source == Source::Quorum {
        // A linearizable read returns only once this member has applied every acknowledged write.
        with_idle_timeout(host, client.member_list()).await?;
    }
    let revision = with_idle_timeout(host, client.status()).await?.header.revision.unsigned_abs();
    let contents = reconcile::backup_contents(seen, revision, observer.joined(seen).await?)?;
    let mut snapshot = with_idle_timeout(host, client.snapshot()).await?;
    // A backup takes no lock, so a rotation may have gone on since the keys were read.
    if let Some(read) = seen.keys()
        && host
            .get(read.kind, read.name())
            .await?
            .is_some_and(|now| Keys::from(&now).keyring() != contents.keys.keyring())
    {
        return Err(Failure::new(Reason::Locked, "the plane's encryption keys changed meanwhile")
            .hint("run this command again")
            .into());
    }
    let (mut done, total) = (0, snapshot.size + archive::TRAILER);
    let mut writer = Writer::begin(to, &contents, total).await?;
    while let Some(bytes) = with_idle_timeout(host, snapshot.next()).await? {
        writer.push(&bytes).await?;
        done += bytes.len() as u64;
        (host.api.events)(Event::Transfer { what: "receiving the snapshot", done, total });
    }
    let snapshot = writer.finish().await?;
    if let Destination::BeforeUpgrade(_, folder) = to
        && let Err(error) = archive::keep_the_last_few(folder)
    {
        (host.api.events)(Event::Warning(format!("older backups could not be removed: {error}")));
    }
    Ok((snapshot, total))
}

pub async fn load_data(host: &Host, pod: &Manifest, intent: &Intent, archive: Option<&Archive>) -> Result<()> {
    Helper::with(host, pod, async |helper: &Helper| {
        if let Some(archive) = archive {
            upload(host, helper, intent.id(), archive).await?;
        }
        (host.api.events)(Event::Waiting("etcd's tool to restore the snapshot".into()));
        helper.finished().await
    })
    .await
}

pub(super) async fn upload(host: &Host, helper: &Helper, id: &PlaneId, archive: &Archive) -> Result<()> {
    helper.running().await?;
    let mut tunnel =
        with_idle_timeout(host, helper.exec(Upload::CONTAINER, Upload::command(id, archive.backup.size))).await?;
    let unreadable =
        |error: std::io::Error| Failure::new(Reason::Failed, format!("the backup cannot be read any more: {error}"));
    let mut snapshot = archive.snapshot().await.map_err(unreadable)?;
    let (mut buffer, mut done) = (vec![0; 1 << 20], 0);
    while let count @ 1.. = snapshot.read(&mut buffer).await.map_err(unreadable)? {
        with_idle_timeout(host, async { Ok(tunnel.stream.write_all(&buffer[..count]).await?) })
            .await
            .context("the upload broke off; the volume may be full")?;
        done += count as u64;
        (host.api.events)(Event::Transfer { what: "sending the snapshot", done, total: archive.backup.size });
    }
    let answer = tokio::time::timeout(host.api.timeout, tunnel.stream.read(&mut buffer))
        .await
        .context("the upload was not confirmed")??;
    ensure!(answer > 0, "the upload did not arrive whole; the volume may be full");
    Ok(())
}
