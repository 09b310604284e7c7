use std::path::PathBuf;

use clap::Args;

use super::{
    Session,
    change::Change,
    options::Confirmation,
    repository::{ImageFlags, JobRunner, RepositoryFlags},
};
use crate::{
    failure::{Failure, Reason},
    format::{SnapshotId, SnapshotName},
    operation::{
        Operation,
        restore::{Restore, Unreadable},
    },
    report::SuccessReason,
    spec::Repository,
    ui::Outcome,
    words::{quoted, quoted_path},
    world::archive::Archive,
};

/// Put a backup back into the plane it came from
///
/// It works without a quorum, and with every volume lost. The data that it replaces stays on the volumes.
#[derive(Args)]
#[command(after_help = "Examples:\n  ctl restore plane.tar\n  ctl restore --snapshot latest")]
pub struct Arguments {
    /// The backup; `-` is stdin
    #[arg(required_unless_present = "snapshot", conflicts_with_all = ["snapshot", "RepositoryFlags"])]
    file: Option<PathBuf>,
    /// A snapshot instead: an ID, or latest
    #[arg(long, value_name = "ID")]
    snapshot: Option<SnapshotName>,
    /// Let Karmada act on its member clusters at once
    #[arg(long)]
    resume_controllers: bool,
    /// Keep the restored data although the API server cannot read all of it
    #[arg(long, hide_short_help = true)]
    allow_unreadable: bool,
    #[command(flatten)]
    confirmation: Confirmation,
    #[command(flatten)]
    repository: RepositoryFlags,
}

impl Arguments {
    pub async fn run(self, session: &Session) -> Result<Outcome, Failure> {
        let (backup, archive, source) = match &self.file {
            Some(path) => {
                let archive = Archive::open(path, &session.ui.events()).await?;
                (archive.backup.clone(), Some(archive), format!("--from-backup {}", quoted_path(path)))
            }
            None => {
                let asked = self.repository.request(&ImageFlags::default())?;
                let mut runner = JobRunner::observe(session, session.locate(None).await?, asked).await?;
                let backup = runner.open(&self.snapshot.unwrap_or(SnapshotName::Latest)).await?;
                let source = SnapshotId::from_source(&backup.snapshot).zip(backup.repository.as_ref()).map(
                    |(id, Repository { url, secret })| {
                        format!(
                            "--from-snapshot {id} --snapshot-repository {} --snapshot-secret {secret}",
                            quoted(&url.to_string())
                        )
                    },
                );
                (backup, None, source.unwrap_or_default())
            }
        };
        let namespace = session.namespace().unwrap_or_else(|| backup.contents.namespace.clone());
        let bring_up = session.scope(&namespace).command(&format!("init {source}"));
        let elsewhere = |failure: Failure| match failure.reason {
            Reason::NotFound => failure.hint(format!("bring the backup up as a new plane: {bring_up}")),
            _ => failure,
        };
        let mut change = Change::of_plane(session, "restore", self.confirmation).await.map_err(elsewhere)?;
        let unreadable = if self.allow_unreadable { Unreadable::Allow } else { Unreadable::Fail };
        let done = format!("The plane in {} serves the data of {:.0}.", change.host().namespace, backup.contents.taken);
        let asked = Restore { backup, resume_controllers: self.resume_controllers, unreadable };
        change.world.archive = archive;
        change.serve(&Operation::Restore(asked), SuccessReason::Restored, &done).await
    }
}
