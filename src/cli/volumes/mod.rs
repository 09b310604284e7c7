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
    report::{SuccessReason, VolumeReport},
    spec::{HumanDuration, Profile},
    ui::{Outcome, Page, pages},
    world::host::{Host, inventory},
};

/// List, prune or recover the volumes that planes left
#[derive(Subcommand)]
#[command(after_help = "Examples:\n  ctl volumes list -A")]
pub enum Command {
    /// Show each claim and released volume, and what deinit would do to it
    #[command(after_help = "Examples:\n  ctl volumes list -A")]
    List(Namespaces),
    /// Delete those that nothing uses
    ///
    /// A retained plane goes whole, with its keys and record, or not at all. Released volumes go with
    /// their disks. A protected plane, a member's volume and a mounted claim are never touched.
    #[command(after_help = "Examples:\n  ctl volumes prune -A --older-than 30d --dry-run")]
    Prune {
        #[command(flatten)]
        namespaces: Namespaces,
        /// Only those unused for this long
        #[arg(long, value_name = "DURATION")]
        older_than: Option<HumanDuration>,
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
pub struct Namespaces {
    /// In every namespace
    #[arg(short = 'A', long, conflicts_with = "namespace")]
    all_namespaces: bool,
}

struct Inventory {
    host: Host,
    planes: Vec<Observed>,
    /// The namespaces whose plane cannot be read, each with the reason.
    unreadable: Vec<(String, Failure)>,
    /// Every plane's volumes. `None` if the user may not list volumes.
    volumes: Option<Vec<Volume>>,
}

impl Inventory {
    async fn take(session: &Session, all_namespaces: bool) -> Result<Self, Failure> {
        let mut host = if all_namespaces { session.host().await? } else { session.locate(None).await? };
        let ((mut planes, mut unreadable), volumes) =
            tokio::try_join!(list::planes(session, &host, None), async { Ok(inventory::volumes(&host).await?) })?;
        // Without a plane in either default namespace, the released volumes tell which one is meant.
        let left_in = |namespace: &&str| {
            volumes.iter().flatten().any(|volume| {
                volume.released && volume.metadata.as_ref().is_some_and(|metadata| metadata.namespace == *namespace)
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
            let is_bound = |volume: &&Volume| {
                seen.claims.iter().any(|claim| claim.volume.as_ref() == Some(&volume.object_ref.name))
            };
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
                .metadata
                .as_ref()
                .is_some_and(|metadata| self.host.namespace.is_empty() || metadata.namespace == self.host.namespace)
        };
        self.volumes.iter().flatten().filter(|volume| volume.released).filter(is_ours)
    }

    fn skipped(&self, session: &Session) -> Vec<&'static str> {
        let skipped =
            self.volumes.is_none().then_some("released volumes and reclaim policies, because you may not list volumes");
        skipped.iter().for_each(|what| session.warn(format!("not checked: {what}")));
        skipped.into_iter().collect()
    }
}

impl Command {
    pub async fn run(self, session: &Session) -> Result<Outcome, Failure> {
        match self {
            Self::List(namespaces) => list(session, &Inventory::take(session, namespaces.all_namespaces).await?),
            Self::Prune { namespaces, older_than, confirmation } => {
                prune::run(
                    session,
                    &Inventory::take(session, namespaces.all_namespaces).await?,
                    older_than,
                    confirmation,
                )
                .await
            }
            Self::Recover { plane, confirmation } => {
                recover::run(session, Inventory::take(session, false).await?, plane.map(PlaneId), confirmation).await
            }
        }
    }
}

fn list(session: &Session, found: &Inventory) -> Result<Outcome, Failure> {
    found.warn_of_the_unreadable(session);
    let volume_reports: Vec<_> = found
        .planes
        .iter()
        .flat_map(VolumeReport::of_plane)
        .chain(found.released().map(VolumeReport::of_volume))
        .collect();
    if volume_reports.is_empty() {
        session.ui.show(&Page::new(if found.host.namespace.is_empty() {
            "No plane has left a volume.".into()
        } else {
            format!("No plane has left a volume in {}; -A looks everywhere.", found.host.namespace)
        }));
    }
    let page = pages::volume_reports(&volume_reports, found.host.namespace.is_empty(), Timestamp::now());
    Ok(Outcome::report(
        SuccessReason::Listed,
        json!({"volumes": volume_reports, "skippedChecks": found.skipped(session)}),
        page,
    ))
}
