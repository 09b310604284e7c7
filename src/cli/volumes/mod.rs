mod prune;
mod recover;

use clap::{Args, Subcommand};
use jiff::Timestamp;
use serde_json::json;

use super::{Session, list, options::Confirmation};
use crate::{
    failure::Failure,
    format::PlaneId,
    observed::{Observed, Volume},
    report::{Holding, Verdict},
    spec::{Profile, Span},
    ui::{Outcome, Page, pages},
    world::host::{Host, inventory},
};

/// List, prune or recover the volumes that planes left
#[derive(Subcommand)]
#[command(after_help = "Examples:\n  ctl volumes list -A")]
pub enum Command {
    /// Show each claim and released volume, and what deinit would do to it
    #[command(after_help = "Examples:\n  ctl volumes list -A")]
    List(Reach),
    /// Delete those that nothing uses
    ///
    /// A retained plane goes whole, with its keys and record, or not at all. Released volumes go with
    /// their disks. A protected plane, a member's volume and a mounted claim are never touched.
    #[command(after_help = "Examples:\n  ctl volumes prune -A --older-than 30d --dry-run")]
    Prune {
        #[command(flatten)]
        reach: Reach,
        /// Only those unused for this long
        #[arg(long, value_name = "DURATION")]
        older_than: Option<Span>,
        #[command(flatten)]
        confirmation: Confirmation,
    },
    /// Rescue the volumes of claims that were deleted, or that came back with new UIDs
    ///
    /// A claim that is being deleted gets a new one for the same volume. The volumes of a deleted namespace are
    /// bound again, for init to serve. Claims from a backup of the host are adopted once etcd has confirmed them.
    #[command(after_help = "Examples:\n  ctl volumes recover -n team-a\n  ctl init -n team-a")]
    Recover {
        /// Which plane's, where several left volumes or they are from another namespace
        #[arg(long, value_name = "ID")]
        plane: Option<String>,
        #[command(flatten)]
        confirmation: Confirmation,
    },
}

#[derive(Args)]
pub struct Reach {
    /// In every namespace
    #[arg(short = 'A', long, conflicts_with = "namespace")]
    all_namespaces: bool,
}

struct Stock {
    host: Host,
    planes: Vec<Observed>,
    /// The namespaces whose plane cannot be read, each with the reason.
    unreadable: Vec<(String, Failure)>,
    /// Every stamped volume on the host. `None` if the user may not list volumes.
    volumes: Option<Vec<Volume>>,
}

impl Stock {
    async fn take(session: &Session, all_namespaces: bool) -> Result<Self, Failure> {
        let mut host: Host = if all_namespaces { session.host().await? } else { session.locate(None).await? };
        let ((mut planes, mut unreadable), volumes) =
            tokio::try_join!(list::planes(session, &host), async { Ok(inventory::volumes(&host).await?) })?;
        // Without a plane in either default namespace, the released volumes tell which one is meant.
        let left_in = |namespace: &&str| {
            volumes.iter().flatten().any(|volume| {
                volume.released && volume.stamp.as_ref().is_some_and(|stamp| stamp.namespace == *namespace)
            })
        };
        if !all_namespaces && session.namespace().is_none() && planes.is_empty() {
            host = Profile::ALL
                .map(Profile::default_namespace)
                .into_iter()
                .find(left_in)
                .map_or(host.clone(), |namespace| host.within(namespace));
        }
        for seen in &mut planes {
            let is_bound =
                |volume: &&Volume| seen.claims.iter().any(|claim| claim.volume.as_ref() == Some(&volume.handle.name));
            seen.volumes = volumes.as_ref().map(|volumes| volumes.iter().filter(is_bound).cloned().collect());
        }
        let is_unreadable =
            |seen: &Observed| seen.volumes.iter().flatten().find_map(|volume| volume.unreadable.clone());
        unreadable.extend(planes.iter().filter_map(|seen| Some((seen.scope.namespace.clone(), is_unreadable(seen)?))));
        Ok(Self { host, planes, unreadable, volumes })
    }

    fn warn_of_the_unreadable(&self, session: &Session) {
        let released = self.volumes.iter().flatten().filter(|volume| volume.released);
        let failures = self.unreadable.iter().map(|(_, failure)| failure);
        failures
            .chain(released.filter_map(|volume| volume.unreadable.as_ref()))
            .for_each(|failure| session.warn(&failure.message));
    }

    fn released(&self) -> impl Iterator<Item = &Volume> {
        let is_ours = |volume: &&Volume| {
            volume
                .stamp
                .as_ref()
                .is_some_and(|stamp| self.host.namespace.is_empty() || stamp.namespace == self.host.namespace)
        };
        self.volumes.iter().flatten().filter(|volume| volume.released).filter(is_ours)
    }

    fn skipped(&self, session: &Session) -> Vec<&'static str> {
        let skipped: Option<&str> =
            self.volumes.is_none().then_some("released volumes and reclaim policies, because you may not list volumes");
        skipped.iter().for_each(|what| session.warn(format!("not checked: {what}")));
        skipped.into_iter().collect()
    }
}

impl Command {
    pub async fn run(self, session: &Session) -> Result<Outcome, Failure> {
        match self {
            Self::List(reach) => list(session, &Stock::take(session, reach.all_namespaces).await?),
            Self::Prune { reach, older_than, confirmation } => {
                prune::run(session, &Stock::take(session, reach.all_namespaces).await?, older_than, confirmation).await
            }
            Self::Recover { plane, confirmation } => {
                recover::run(session, Stock::take(session, false).await?, plane.map(PlaneId), confirmation).await
            }
        }
    }
}

fn list(session: &Session, stock: &Stock) -> Result<Outcome, Failure> {
    stock.warn_of_the_unreadable(session);
    let holdings: Vec<Holding> =
        stock.planes.iter().flat_map(Holding::of_plane).chain(stock.released().map(Holding::of_volume)).collect();
    if holdings.is_empty() {
        session.ui.show(&Page::new(if stock.host.namespace.is_empty() {
            "No plane has left a volume.".into()
        } else {
            format!("No plane has left a volume in {}; -A looks everywhere.", stock.host.namespace)
        }));
    }
    let page: Page = pages::holdings(&holdings, stock.host.namespace.is_empty(), Timestamp::now());
    Ok(Outcome::report(Verdict::Listed, json!({"volumes": holdings, "skippedChecks": stock.skipped(session)}), page))
}
