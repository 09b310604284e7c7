use clap::{Arg, Args};

use super::{
    Session,
    change::Change,
    fleet::{Request, Rollout},
    gather::Gathered,
    init,
    options::{BackupFirst, Confirmation},
    settings::Settings,
};
use crate::{
    failure::Failure, observed::Depth, operation::Operation, report::SuccessReason, spec::layer::Unnamed, ui::Outcome,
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
    mut_arg("all_namespaces", |flag| flag.hide_short_help(true)),
    mut_arg("selector", |flag| flag.hide_short_help(true)),
    mut_args(without_default)
)]
#[command(after_help = "Examples:
  ctl upgrade --etcd-replicas 3
  ctl upgrade -l env=dev --kubernetes-version 1.34.3
  ctl upgrade --install --reset --config plane.yaml --yes")]
pub struct Arguments {
    #[command(flatten)]
    settings: Settings,
    /// Install the plane if it is missing or stopped
    #[arg(long, conflicts_with = "Selection", help_heading = UPGRADE, hide_short_help = true)]
    install: bool,
    /// Take the file and the flags as the whole truth, and put all else back to its default
    ///
    /// Versions stay unless they are named. What was added to the pods by hand is removed.
    #[arg(long, help_heading = UPGRADE, hide_short_help = true)]
    reset: bool,
    #[command(flatten)]
    backup: BackupFirst,
    #[command(flatten)]
    rollout: Rollout,
    #[command(flatten)]
    confirmation: Confirmation,
}

/// A setting that is not named keeps its recorded value, so the short help promises no default.
fn without_default(flag: Arg) -> Arg {
    let help = flag.get_help().map(ToString::to_string).unwrap_or_default();
    let Some((short, _)) = help.split_once(" [default: ") else { return flag };
    let long = flag.get_long_help().map_or(help.clone(), ToString::to_string);
    flag.help(short.to_owned()).long_help(long)
}

impl Arguments {
    pub async fn run(self, session: &Session) -> Result<Outcome, Failure> {
        let named = session.namespace();
        let Gathered { mut settings, crds } = self.settings.gather(session)?;
        settings.request.unnamed = if self.reset { Unnamed::Defaults } else { Unnamed::AsRecorded };
        settings.backups = (&self.backup).into();
        if self.rollout.selection.is_given() {
            if let Some(namespace) = session.namespace().filter(|_| named.is_none()) {
                return Err(Failure::invalid(format!("the file is for the one plane in {namespace}"))
                    .hint("leave out -A and -l, or the file's namespace"));
            }
            settings.as_upgrade = session.command_line(session.words.iter().map(String::as_str));
            let mut request =
                Request::new("upgrade", Operation::Upgrade(settings), SuccessReason::Upgraded, self.confirmation);
            request.crds = crds;
            return self.rollout.run(session, request, "").await;
        }
        let host = match settings.request.profile().filter(|_| self.install && session.namespace().is_none()) {
            Some(profile) => session.named_or(profile.default_namespace()).await?,
            None => session.locate(None).await?,
        };
        settings.as_upgrade = init::as_upgrade(session, &host.namespace);
        let mut change = Change::begin(session, "upgrade", self.confirmation, host, Depth::Plane).await?;
        change.world.crds = crds;
        let done = format!("The plane in {} has its new settings.", change.host().namespace);
        match if self.install {
            Operation::upgrade_or_install(settings, &change.seen)
        } else {
            Operation::Upgrade(settings)
        } {
            Operation::Init(asked) => init::install(change, asked).await,
            _ if change.seen.id.is_none() => Err(session.not_found(change.host()).await),
            operation => change.serve(&operation, SuccessReason::Upgraded, &done).await,
        }
    }
}
