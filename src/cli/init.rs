use std::path::PathBuf;

use clap::Args;

use super::{
    Session,
    change::{Change, fresh},
    gather::Gathered,
    options::Confirmation,
    settings::Settings,
};
use crate::{
    archive::Archive,
    failure::Failure,
    host::Host,
    plan::propose::{
        Draft, Fresh, Proposal,
        init::{self, Asked, Retained},
        restore::{self, Authorities},
    },
    report::Verdict,
    run::Depth,
    spec::Profile,
    state::{Phase, Record},
    ui::{Outcome, Page, pages},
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
    #[arg(long, conflicts_with_all = ["reuse_data", "from_backup"], help_heading = EXISTING, hide_short_help = true)]
    discard_data: bool,
    /// Bring a backup up as a new plane; `-` is stdin
    #[arg(long, value_name = "FILE", conflicts_with = "reuse_data", help_heading = EXISTING, hide_short_help = true)]
    from_backup: Option<PathBuf>,
    /// Give that plane authorities of its own, so that it shares no credentials with the original
    #[arg(long, requires = "from_backup", help_heading = EXISTING, hide_short_help = true)]
    new_keys: bool,
    #[command(flatten)]
    confirmation: Confirmation,
}

impl Arguments {
    pub async fn run(self, session: &Session) -> Result<Outcome, Failure> {
        let gathered: Gathered = self.settings.gather(session)?;
        let archive: Option<Archive> = match &self.from_backup {
            Some(path) => Some(Archive::open(path, &session.ui.events()).await?),
            None => None,
        };
        let profile: Option<Profile> =
            gathered.request.profile().or(archive.as_ref().map(|archive| archive.backup.contents.spec.profile));
        let namespace: String = session
            .namespace()
            .unwrap_or_else(|| profile.unwrap_or(Profile::Kubernetes).default_namespace().to_owned());
        let host: Host = session.host().await?.within(&namespace);
        let mut change: Change<'_> = Change::begin(session, "init", self.confirmation, host, Depth::Plane).await?;
        change.extras = gathered.extras.clone();
        let retained: Option<Retained> =
            self.discard_data.then_some(Retained::Discard).or(self.reuse_data.then_some(Retained::Reuse));
        match archive {
            Some(archive) => self.bring_up(change, gathered, archive).await,
            None => install(change, gathered, retained).await,
        }
    }

    async fn bring_up(&self, mut change: Change<'_>, gathered: Gathered, archive: Archive) -> Result<Outcome, Failure> {
        let fresh: Fresh = fresh()?;
        let begun: bool = restore::is_from(&archive.backup, &change.seen);
        if begun && change.seen.record.as_ref().is_some_and(|record| record.phase != Phase::Installing) {
            return install(change, gathered, None).await;
        }
        let predecessor: Option<Record> = if begun { None } else { restore::predecessor(&change.seen)? };
        if predecessor.is_some() {
            change.seen = change.observer.look_as(&fresh.id).await?;
        }
        let authorities: Authorities = if self.new_keys { Authorities::New } else { Authorities::Same };
        let draft: Draft =
            restore::from_backup(&gathered.request, &archive.backup, authorities, fresh, predecessor, &change.seen)?;
        change.files.archive = Some(archive);
        let done: String = format!("The plane in {} serves the backup's data.", change.host().namespace);
        change.serve(draft, Verdict::Installed, &done).await
    }
}

pub async fn install(
    mut change: Change<'_>,
    gathered: Gathered,
    retained: Option<Retained>,
) -> Result<Outcome, Failure> {
    let namespace: String = change.host().namespace.clone();
    let mut asked: Asked<'_> = Asked {
        request: &gathered.request,
        retained,
        resume_controllers: change.extras.resume_controllers,
        supplied: gathered.supplied.clone(),
        as_upgrade: as_upgrade(change.session, &namespace),
    };
    let propose = async |change: &Change<'_>, asked: &Asked<'_>| -> Result<Proposal, Failure> {
        match init::draft(asked, fresh()?, &change.seen)? {
            Some(draft) => change.complete(draft).await,
            None => Ok(Proposal::default()),
        }
    };
    let mut proposal: Proposal = propose(&change, &asked).await?;
    if proposal.intents.is_empty() {
        return change.unchanged(Page::new(format!("The plane in {namespace} is as asked; nothing to do."))).await;
    }
    if init::finds_retained(&change.seen)
        && retained.is_none()
        && !change.confirmation.yes
        && !change.confirmation.dry_run
    {
        change.session.ui.present(&pages::preview(&proposal.preview, change.host()), &[], true);
        let choices: Vec<(String, Retained)> =
            vec![("Reuse it".into(), Retained::Reuse), ("Discard it, and start empty".into(), Retained::Discard)];
        asked.retained = Some(
            change
                .session
                .ui
                .choose("The namespace holds retained data", choices, "--reuse-data or --discard-data")
                .await?,
        );
        change.shown = asked.retained == Some(Retained::Reuse);
        if !change.shown {
            proposal = propose(&change, &asked).await?;
        }
    }
    match change.agree(&proposal).await? {
        Some(outcome) => Ok(outcome),
        None => change.finish(&proposal, Verdict::Installed, &format!("The plane in {namespace} is ready.")).await,
    }
}

/// This very command line, as an upgrade.
fn as_upgrade(session: &Session, namespace: &str) -> String {
    let mut words: Vec<&str> = session.words.iter().map(String::as_str).collect();
    if let Some(at) = words.iter().position(|word| *word == "--from-backup") {
        words.drain(at..words.len().min(at + 2));
    }
    words.retain(|word| {
        !["--reuse-data", "--discard-data", "--new-keys"].contains(word) && !word.starts_with("--from-backup=")
    });
    words.iter_mut().filter(|word| **word == "init").take(1).for_each(|word| *word = "upgrade");
    words.extend(session.namespace().is_none().then_some(["-n", namespace]).into_iter().flatten());
    session.command_line(words)
}
