use std::path::PathBuf;

use clap::Args;
use jiff::Timestamp;
use serde_json::json;

use super::{
    Session,
    repository::{ImageFlags, JobRunner, RepositoryFlags},
};
use crate::{
    failure::{Failure, Reason},
    format::{Backup, Record, SnapshotName},
    observed::{HostQuery, Kind, Permission},
    operation::{self, checks},
    render::Renderer,
    report::{DrillContents, SuccessReason, Verification},
    ui::{Outcome, pages},
    world::{archive::Archive, drill},
};

/// Prove that a backup or a snapshot serves
///
/// A throwaway etcd and API server read every kind of object, and are then removed. No plane is touched.
#[derive(Args)]
#[command(after_help = "Examples:\n  ctl verify plane.tar\n  ctl verify --snapshot latest")]
pub struct Arguments {
    /// The backup; `-` is stdin
    #[arg(required_unless_present = "snapshot", conflicts_with_all = ["snapshot", "RepositoryFlags"])]
    file: Option<PathBuf>,
    /// An ID, or latest
    #[arg(long, value_name = "ID")]
    snapshot: Option<SnapshotName>,
    /// Check only the file's checksums, without a cluster
    #[arg(long, conflicts_with = "snapshot")]
    offline: bool,
    #[command(flatten)]
    repository: RepositoryFlags,
    #[command(flatten)]
    images: ImageFlags,
}

impl Arguments {
    pub async fn run(self, session: &Session) -> Result<Outcome, Failure> {
        let asked = self.repository.request(&self.images)?;
        let runner = async || JobRunner::observe(session, session.locate(None).await?, asked).await;
        let (backup, read) = match &self.file {
            Some(path) => {
                // Here a damaged file is the answer, and no mistake of the user's.
                let archive =
                    Archive::open(path, &session.ui.events()).await.map_err(|failure| match failure.reason {
                        Reason::InvalidInput if path == "-" || path.is_file() => {
                            Failure { reason: Reason::Failed, ..failure }
                        }
                        _ => failure,
                    })?;
                let read = if self.offline {
                    None
                } else {
                    Some(serve(session, runner().await?, &archive.backup, Some(&archive)).await?)
                };
                (archive.backup, read)
            }
            None => {
                let mut runner = runner().await?;
                let backup = runner.open(&self.snapshot.unwrap_or(SnapshotName::Latest)).await?;
                let read = serve(session, runner, &backup, None).await?;
                (backup, Some(read))
            }
        };
        let found = Verification::of(&backup, read, Timestamp::now());
        Ok(Outcome::report(SuccessReason::Verified, json!(found), pages::verification(&found)))
    }
}

async fn serve(
    session: &Session,
    mut runner: JobRunner,
    backup: &Backup,
    archive: Option<&Archive>,
) -> Result<DrillContents, Failure> {
    let mut spec = runner.request.merge(Some(&operation::drill::spec(&backup.contents, runner.seen.spec())))?;
    let permissions = [
        Permission::on(Kind::Secret, None, &["create"]),
        Permission::on(Kind::Pod, Some("portforward"), &["get", "create"]),
    ]
    .concat();
    let (mut facts, context) = runner
        .facts(HostQuery { permissions, required: operation::drill::mounts(&spec), ..HostQuery::default() })
        .await?;
    let missing = std::mem::take(&mut facts.missing);
    checks::the_host_allows_a_job(&facts)?;
    missing
        .iter()
        .for_each(|(kind, name)| session.warn(format!("the plane mounts {kind} {name}, which this namespace lacks")));
    operation::drill::leave_out(&missing, &mut spec);
    if runner.seen.namespace_is_absent {
        runner.host().create_namespace().await?;
    }
    let renderer = Renderer { spec: &spec, record: &Record::new(backup.contents.id.clone()), context: &context };
    drill::run(runner.host(), renderer, backup, archive).await.map_err(|failure| Failure {
        message: format!("{} of {:.0} was not verified: {}", backup.name(), backup.contents.taken, failure.message),
        ..failure
    })
}
