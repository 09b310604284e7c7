use std::path::PathBuf;

use clap::{Arg, Args};

use super::{Session, change::Change, gather::Gathered, init, options::Confirmation, settings::Settings};
use crate::{
    archive::{Shelf, Sink},
    failure::Failure,
    host::Host,
    plan::propose::{Draft, Proposal, upgrade},
    report::Verdict,
    run::{Depth, snapshots},
    spec::layer::Unnamed,
    ui::{Outcome, Page},
};

const UPGRADE: &str = "Upgrade";

/// Change a plane's settings; those not named stay as they are
///
/// A change that fails is rolled back where that is safe. The defaults apply only with --install or --reset.
#[derive(Args)]
#[command(
    mut_arg("profile", |flag| flag.hide_short_help(true)),
    mut_arg("storage_class", |flag| flag.hide_short_help(true)),
    mut_arg("etcd_version", |flag| flag.hide_short_help(false)),
    mut_args(without_default)
)]
#[command(after_help = "Examples:
  ctl upgrade --etcd-replicas 3
  ctl upgrade --install --reset --config plane.yaml --yes")]
pub struct Arguments {
    #[command(flatten)]
    settings: Settings,
    /// Install the plane if it is missing or stopped
    #[arg(long, help_heading = UPGRADE, hide_short_help = true)]
    install: bool,
    /// Take the file and the flags as the whole truth, and put all else back to its default
    #[arg(long, help_heading = UPGRADE, hide_short_help = true)]
    reset: bool,
    /// Where the backup before a change of version goes [default: ~/.local/state/ctl/backups]
    #[arg(long, value_name = "FOLDER", help_heading = UPGRADE, hide_short_help = true)]
    backup_dir: Option<PathBuf>,
    /// Take no backup before a change of version
    #[arg(long, conflicts_with = "backup_dir", help_heading = UPGRADE, hide_short_help = true)]
    skip_backup: bool,
    #[command(flatten)]
    confirmation: Confirmation,
}

/// A setting that is not named keeps its recorded value, so the short help promises no default.
fn without_default(flag: Arg) -> Arg {
    let help: String = flag.get_help().map(ToString::to_string).unwrap_or_default();
    let Some((short, _)) = help.split_once(" [default: ") else { return flag };
    let long: String = flag.get_long_help().map_or(help.clone(), ToString::to_string);
    flag.help(short.to_owned()).long_help(long)
}

impl Arguments {
    pub async fn run(self, session: &Session) -> Result<Outcome, Failure> {
        let mut gathered: Gathered = self.settings.gather(session)?;
        gathered.request.unnamed = if self.reset { Unnamed::Defaults } else { Unnamed::AsRecorded };
        let host: Host = match gathered.request.profile().filter(|_| self.install && session.namespace().is_none()) {
            Some(profile) => session.host().await?.within(profile.default_namespace()),
            None => session.locate(None).await?,
        };
        let mut change: Change<'_> = Change::begin(session, "upgrade", self.confirmation, host, Depth::Plane).await?;
        change.extras = gathered.extras.clone();
        let is_installed: bool = change.seen.record.as_ref().is_some_and(|record| record.is_installed());
        if self.install && !is_installed {
            return init::install(change, gathered, None).await;
        }
        let Some(id) = change.seen.id.clone() else { return Err(session.not_found(change.host()).await) };
        let draft: Draft = upgrade::draft(&gathered.request, &gathered.supplied, &change.seen)?;
        let backs_up: bool = !self.skip_backup && upgrade::needs_backup(&draft, &change.seen);
        let mut proposal: Proposal = change.complete(draft).await?;
        let namespace: String = change.host().namespace.clone();
        if proposal.intents.is_empty() {
            return change.unchanged(Page::new(format!("The plane in {namespace} is as asked; nothing to do."))).await;
        }
        let shelf: Option<Shelf> =
            backs_up.then(|| Shelf::new(self.backup_dir.as_deref(), &namespace, &id)).transpose()?;
        let sink: Option<Sink> = shelf.as_ref().map(|shelf| shelf.next(change.seen.now));
        proposal.preview.steps.splice(0..0, sink.iter().map(|sink| format!("write a backup to {}", sink.name())));
        if let Some(outcome) = change.agree(&proposal).await? {
            return Ok(outcome);
        }
        if let Some((shelf, sink)) = shelf.zip(sink) {
            shelf.prepare()?;
            change.lock(&id).await?;
            snapshots::back_up(&change.observer, &change.seen, &sink)
                .await
                .map_err(|failure| failure.or_hint("name another folder with --backup-dir, or add --skip-backup"))?;
            change.safety = Some(sink.name().into());
            shelf
                .thin_out()
                .unwrap_or_else(|error| session.warn(format!("older backups could not be removed: {error}")));
        }
        change.finish(&proposal, Verdict::Upgraded, &format!("The plane in {namespace} has its new settings.")).await
    }
}
