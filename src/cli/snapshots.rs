use std::path::PathBuf;

use clap::Subcommand;
use indicatif::HumanBytes;
use serde_json::json;

use super::{
    Session, backup,
    fleet::{Request, Rollout},
    options::Confirmation,
    repository::{ImageFlags, JobRunner, RepositoryFlags},
};
use crate::{
    failure::Failure,
    format::{SnapshotId, SnapshotName},
    operation::Operation,
    report::SuccessReason,
    ui::{Outcome, Page, pages},
    world::archive,
};

/// Save, list or export backups in a restic repository
#[derive(Subcommand)]
#[command(after_help = "Examples:\n  ctl snapshots list")]
pub enum Command {
    /// Save one now, and forget old ones
    #[command(after_help = "Examples:\n  ctl snapshots create")]
    Create {
        #[command(flatten)]
        rollout: Rollout,
        #[command(flatten)]
        confirmation: Confirmation,
    },
    /// Show those of the plane, or without one all
    #[command(
        after_help = "Examples:\n  ctl snapshots list\n  ctl snapshots list --snapshot-repository pvc:old --snapshot-secret restic"
    )]
    List {
        #[command(flatten)]
        repository: RepositoryFlags,
        #[command(flatten)]
        images: ImageFlags,
    },
    /// Write one to an ordinary backup file
    #[command(after_help = "Examples:\n  ctl snapshots export latest plane.tar")]
    Export {
        /// An ID, or latest
        #[arg(value_name = "ID")]
        snapshot: SnapshotName,
        /// It holds the plane's keys, and gets mode 0600; `-` is stdout
        file: PathBuf,
        /// Replace the file if it exists
        #[arg(long)]
        overwrite: bool,
        #[command(flatten)]
        repository: RepositoryFlags,
        #[command(flatten)]
        images: ImageFlags,
    },
}

impl Command {
    pub async fn run(self, session: &Session) -> Result<Outcome, Failure> {
        let runner = async |asked| JobRunner::observe(session, session.locate(None).await?, asked).await;
        match self {
            Self::Create { rollout, confirmation } => {
                let request =
                    Request::new("snapshots create", Operation::Snapshot, SuccessReason::BackedUp, confirmation);
                rollout.run(session, request, "The snapshot is saved.").await
            }
            Self::List { repository, images } => {
                let mut runner = runner(repository.request(&images)?).await?;
                let snapshots = runner.read(async |reader, owner| Ok(owner.select(reader.list().await?))).await?;
                if snapshots.is_empty() {
                    session.ui.show(&Page::new("There are no snapshots yet."));
                }
                Ok(Outcome::report(
                    SuccessReason::Listed,
                    json!({"snapshots": snapshots}),
                    pages::snapshots(&snapshots, runner.seen.now),
                ))
            }
            Self::Export { snapshot, file, overwrite, repository, images } => {
                let to = backup::destination(session, &file, overwrite)?;
                archive::check(&to)?;
                let mut runner = runner(repository.request(&images)?).await?;
                let saved = runner
                    .read(async |reader, owner| {
                        reader.export(&owner.choose(reader.list().await?, &snapshot)?.id, &to).await
                    })
                    .await?;
                let page = Page::new(format!(
                    "Wrote {} of {:.0} to {} ({}, verified).",
                    saved.name(),
                    saved.contents.taken,
                    to.name(),
                    HumanBytes(saved.size)
                ));
                let fields = json!({"snapshot": SnapshotId::from_source(&saved.snapshot), "backup": to.name(), "snapshotBytes": saved.size});
                Ok(Outcome::report(SuccessReason::BackedUp, fields, page))
            }
        }
    }
}
