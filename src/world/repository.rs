//! A restic repository, which only pods on the host ever reach.

use anyhow::{Context, Result, anyhow};
use serde::{Deserialize, de::DeserializeOwned};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};

use super::{
    archive::Writer,
    host::{Helper, Host, job, random_name, tunnel::Tunnel},
    retry::{until_it_works, with_idle_timeout},
};
use crate::{
    event::Event,
    failure::{Failure, Reason},
    format::{Backup, Destination, LastSnapshot, Snapshot, SnapshotId, stored},
    observed::Manifest,
    render::{Renderer, restic_command},
    spec::Repository,
    words::last_lines,
};

const CONTAINER: &str = "idle";
const LARGEST_ANSWER: u64 = 16 << 20;

pub(super) async fn save(host: &Host, pod: &Manifest) -> Result<LastSnapshot> {
    Helper::with(host, pod, async |helper: &Helper| {
        helper.finished().await?;
        Ok(helper
            .pod()
            .await?
            .snapshot()
            .ok_or_else(|| Failure::stuck("the pod did not say which snapshot it saved"))?)
    })
    .await
}

/// A pod in which restic answers questions.
pub struct Reader<'a> {
    host: &'a Host,
    pod: &'a Helper,
    repository: &'a Repository,
}

impl Reader<'_> {
    /// `work` starts over if a stream breaks off.
    pub async fn with<T>(
        host: &Host,
        renderer: Renderer<'_>,
        repository: &Repository,
        work: impl AsyncFn(&Reader<'_>) -> Result<T>,
    ) -> Result<T, Failure> {
        let attempt = async || {
            let job = renderer.repository_reader(&format!("ctl-restic-{}", random_name()?), repository)?;
            job::with(host, &job, None, async |pod: &Helper| {
                pod.running().await?;
                work(&Reader { host, pod, repository }).await
            })
            .await
        };
        until_it_works(host, "reading the repository", attempt).await
    }

    async fn start(&self, function: &str, id: Option<&SnapshotId>) -> Result<Tunnel> {
        let words = [function.to_owned()].into_iter().chain(id.map(|id| id.0.clone()));
        with_idle_timeout(self.host, self.pod.exec(CONTAINER, restic_command("answer", words))).await
    }

    /// Why an answer ended early. If restic has nothing to say, it was the stream.
    async fn error(&self) -> anyhow::Error {
        let read = async {
            let mut tunnel =
                self.pod.exec(CONTAINER, ["tail", "-c", "8192", "/tmp/error"].map(str::to_owned).into()).await?;
            let mut log = Vec::new();
            tunnel.stream.read_to_end(&mut log).await?;
            Ok(last_lines(&String::from_utf8_lossy(&log)))
        };
        match with_idle_timeout(self.host, read).await {
            Ok(lines) if !lines.is_empty() => {
                Failure::new(Reason::Failed, format!("{} cannot be read: {}", self.repository.url, lines.join("\n  ")))
                    .into()
            }
            _ => anyhow!("restic's answer broke off"),
        }
    }

    async fn ask<T: DeserializeOwned>(&self, function: &str, id: Option<&SnapshotId>) -> Result<T> {
        let (mut tunnel, mut line) = (self.start(function, id).await?, Vec::new());
        let mut answer = BufReader::new((&mut tunnel.stream).take(LARGEST_ANSWER));
        let read = tokio::time::timeout(self.host.api.timeout, answer.read_until(b'\n', &mut line)).await;
        if read.is_err() || !line.ends_with(b"\n") {
            return Err(self.error().await);
        }
        // The parser's message could quote a key.
        Ok(serde_json::from_slice(&line)
            .map_err(|_| Failure::new(Reason::Failed, "restic's answer is not understood"))?)
    }

    pub async fn list(&self) -> Result<Vec<Snapshot>> {
        self.ask("list", None).await
    }

    pub async fn open(&self, id: &SnapshotId) -> Result<Backup> {
        #[derive(Deserialize)]
        struct Description {
            size: u64,
            contents: String,
        }

        let Description { size, contents } = self.ask("describe", Some(id)).await?;
        let contents = stored::read(contents.as_bytes(), &format!("snapshot {id}"))?;
        let contents = contents.ok_or_else(|| Failure::invalid(format!("snapshot {id} was not taken by ctl")))?;
        Ok(Backup { contents, snapshot: id.as_source(), size, repository: Some(self.repository.clone()) })
    }

    pub async fn export(&self, id: &SnapshotId, to: &Destination) -> Result<Backup> {
        let backup = self.open(id).await?;
        let (mut tunnel, mut writer) =
            (self.start("dump", Some(id)).await?, Writer::begin(to, &backup.contents, backup.size).await?);
        let (mut buffer, mut done) = (vec![0; 256 << 10], 0);
        while done < backup.size {
            let read = with_idle_timeout(self.host, async {
                tunnel.stream.read(&mut buffer).await.context("reading the snapshot")
            });
            let Ok(count @ 1..) = read.await else { return Err(self.error().await) };
            writer.push(&buffer[..count]).await?;
            done += count as u64;
            (self.host.api.events)(Event::Transfer { what: "receiving the snapshot", done, total: backup.size });
        }
        writer.finish().await.map(|_| backup)
    }
}
