use std::path::PathBuf;

use clap::Args;

use super::{
    Session,
    change::Change,
    gather::Gathered,
    options::{BackupFirst, Confirmation},
    repository::JobRunner,
    settings::Settings,
};
use crate::{
    failure::Failure,
    format::{PlaneId, SnapshotName},
    observed::Depth,
    operation::{
        Operation,
        init::{self, Init, Retained},
        restore::{Authorities, FromBackup, Unreadable},
        snapshots,
    },
    report::SuccessReason,
    spec::Profile,
    ui::{Outcome, pages},
    world::archive::Archive,
};

const EXISTING: &str = "Existing data";

/// Install a plane, or start one again from its data
///
/// It returns once the plane serves and its controllers work. Run again, it finishes an install that
/// was cut off, and changes nothing on a healthy plane.
#[derive(Args)]
#[command(after_help = "Examples:
  ctl init --etcd-pvc-delete-policy=Delete --etcd-replicas 3
  ctl init -n drill --from-backup plane.tar")]
pub struct Arguments {
    #[command(flatten)]
    settings: Settings,
    /// Serve the retained data that is found
    #[arg(long, help_heading = EXISTING, hide_short_help = true)]
    reuse_data: bool,
    /// Destroy the retained data that is found, and start empty
    #[arg(long, conflicts_with_all = ["reuse_data", "source"], help_heading = EXISTING, hide_short_help = true)]
    discard_data: bool,
    /// Bring a backup up as a new plane; `-` is stdin
    #[arg(long, value_name = "FILE", group = "source", conflicts_with = "reuse_data", help_heading = EXISTING, hide_short_help = true)]
    from_backup: Option<PathBuf>,
    /// The same for a snapshot in --snapshot-repository: an ID, or latest
    #[arg(long, value_name = "ID", group = "source", conflicts_with = "reuse_data", help_heading = EXISTING, hide_short_help = true)]
    from_snapshot: Option<SnapshotName>,
    /// Whose snapshots, where several planes share the repository
    #[arg(long, value_name = "ID", requires = "from_snapshot", help_heading = EXISTING, hide_short_help = true)]
    plane: Option<String>,
    /// Take only the keys from a backup, for data whose keys are gone
    #[arg(long, value_name = "BACKUP", conflicts_with_all = ["discard_data", "source"], help_heading = EXISTING, hide_short_help = true)]
    keys_from: Option<PathBuf>,
    /// Give that plane authorities of its own, so that it shares no credentials with the original
    #[arg(long, requires = "source", help_heading = EXISTING, hide_short_help = true)]
    new_keys: bool,
    /// Go on although the API server may not read all of the objects, for lack of an encryption key
    #[arg(long, conflicts_with = "discard_data", help_heading = EXISTING, hide_short_help = true)]
    allow_unreadable: bool,
    #[command(flatten)]
    backup: BackupFirst,
    #[command(flatten)]
    confirmation: Confirmation,
}

impl Arguments {
    pub async fn run(self, session: &Session) -> Result<Outcome, Failure> {
        let Gathered { mut settings, crds } = self.settings.gather(session)?;
        let archive = match &self.from_backup {
            Some(path) => Some(Archive::open(path, &session.ui.events()).await?),
            None => None,
        };
        let keys_from = match &self.keys_from {
            Some(path) => Some(Archive::open(path, &session.ui.events()).await?.backup.contents),
            None => None,
        };
        let contents = archive.as_ref().map(|archive| &archive.backup.contents).or(keys_from.as_ref());
        let profile = settings.request.profile().or(contents.map(|contents| contents.spec.profile));
        let host = session.named_or(profile.unwrap_or(Profile::Kubernetes).default_namespace()).await?;
        let namespace = host.namespace.clone();
        (settings.backups, settings.as_upgrade) = ((&self.backup).into(), as_upgrade(session, &namespace));
        let backup = match &self.from_snapshot {
            Some(name) => {
                let mut runner =
                    JobRunner::observe(session, host.clone(), (settings.request.clone(), self.plane.map(PlaneId)))
                        .await?;
                Some(runner.open(&snapshots::as_begun(name, runner.seen.record.as_ref())).await?)
            }
            None => archive.as_ref().map(|archive| archive.backup.clone()),
        };
        let mut change = Change::begin(session, "init", self.confirmation, host, Depth::Plane).await?;
        change.world.crds = crds;
        let unreadable = if self.allow_unreadable { Unreadable::Allow } else { Unreadable::Fail };
        let Some(backup) = backup else {
            let reuses = self.reuse_data || self.allow_unreadable || keys_from.is_some();
            let retained = self.discard_data.then_some(Retained::Discard).or(reuses.then_some(Retained::Reuse));
            return install(change, Init { settings, retained, keys_from, unreadable }).await;
        };
        let operation = Operation::InitFromBackup(FromBackup {
            settings,
            backup,
            authorities: if self.new_keys { Authorities::New } else { Authorities::Same },
            unreadable,
        });
        change.world.archive = archive;
        change
            .serve(&operation, SuccessReason::Installed, &format!("The plane in {namespace} serves the backup's data."))
            .await
    }
}

pub async fn install(mut change: Change<'_>, asked: Init) -> Result<Outcome, Failure> {
    let mut proposal = change.propose(&Operation::Init(asked.clone())).await?;
    let is_answered = asked.retained.is_some() || change.confirmation.yes || change.confirmation.dry_run;
    if init::finds_retained(&change.seen) && !is_answered {
        let ui = &change.session.ui;
        ui.present(&pages::preview(&proposal.preview, change.host()), &[], true);
        let choices =
            vec![("Reuse it".into(), Retained::Reuse), ("Discard it, and start empty".into(), Retained::Discard)];
        let retained =
            ui.choose("The namespace holds retained data", choices, "--reuse-data or --discard-data").await?;
        change.shown = retained == Retained::Reuse;
        if !change.shown {
            proposal = change.propose(&Operation::Init(Init { retained: Some(retained), ..asked })).await?;
        }
    }
    let done = format!("The plane in {} is ready.", change.host().namespace);
    change.finish(&proposal, SuccessReason::Installed, &done).await
}

/// This very command line, as an upgrade.
pub fn as_upgrade(session: &Session, namespace: &str) -> String {
    let mut words: Vec<_> = session.words.iter().map(String::as_str).collect();
    const WITH_VALUES: [&str; 4] = ["--keys-from", "--from-backup", "--from-snapshot", "--plane"];
    while let Some(at) = words.iter().position(|word| WITH_VALUES.contains(word)) {
        words.drain(at..words.len().min(at + 2));
    }
    words.retain(|word| {
        !["--reuse-data", "--discard-data", "--new-keys", "--allow-unreadable"].contains(word)
            && !word.split_once('=').is_some_and(|(flag, _)| WITH_VALUES.contains(&flag))
    });
    words.iter_mut().filter(|word| ["init", "install"].contains(word)).take(1).for_each(|word| *word = "upgrade");
    words.extend(session.namespace().is_none().then_some(["-n", namespace]).into_iter().flatten());
    session.command_line(words)
}
