use std::path::PathBuf;

use clap::Args;

use super::{Session, change::Change, options::Confirmation};
use crate::{
    failure::{Failure, Reason},
    operation::{
        Operation,
        restore::{Restore, Unreadable},
    },
    report::SuccessReason,
    ui::Outcome,
    words::quoted_path,
    world::archive::Archive,
};

/// Put a backup back into the plane it came from
///
/// It works without a quorum, and with every volume lost. The data that it replaces stays on the volumes.
#[derive(Args)]
#[command(after_help = "Examples:\n  ctl restore plane.tar")]
pub struct Arguments {
    /// The backup; `-` is stdin
    file: PathBuf,
    /// Let Karmada act on its member clusters at once
    #[arg(long)]
    resume_controllers: bool,
    /// Go on although the API server cannot read all of the restored objects
    #[arg(long, hide_short_help = true)]
    allow_unreadable: bool,
    #[command(flatten)]
    confirmation: Confirmation,
}

impl Arguments {
    pub async fn run(self, session: &Session) -> Result<Outcome, Failure> {
        let archive = Archive::open(&self.file, &session.ui.events()).await?;
        let namespace = session.namespace().unwrap_or_else(|| archive.backup.contents.namespace.clone());
        let bring_up = session.scope(&namespace).command(&format!("init --from-backup {}", quoted_path(&self.file)));
        let elsewhere = |failure: Failure| match failure.reason {
            Reason::NotFound => failure.hint(format!("bring the backup up as a new plane: {bring_up}")),
            _ => failure,
        };
        let mut change = Change::of_plane(session, "restore", self.confirmation).await.map_err(elsewhere)?;
        let unreadable = if self.allow_unreadable { Unreadable::Allow } else { Unreadable::Fail };
        let asked = Restore { backup: archive.backup.clone(), resume_controllers: self.resume_controllers, unreadable };
        let done = format!(
            "The plane in {} serves the data of {:.0}.",
            change.host().namespace,
            archive.backup.contents.taken
        );
        change.world.archive = Some(archive);
        change.serve(&Operation::Restore(asked), SuccessReason::Restored, &done).await
    }
}
