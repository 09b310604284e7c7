use std::collections::{BTreeMap, BTreeSet};

use clap::{Args, Subcommand};
use jiff::Timestamp;
use serde_json::json;

use super::{Session, change::Change, list, options::Confirmation};
use crate::{
    failure::{Failure, Reason},
    host::{Host, inventory, survey},
    plan::propose::{Proposal, checks, volumes},
    report::{self, Holding, Outliving, Verdict},
    run::{Depth, disks},
    spec::{Profile, Span},
    state::{Kind, Observed, Permission, PlaneId, Volume},
    ui::{Outcome, Page, Question, pages},
};

/// List, prune or recover the volumes that planes left
#[derive(Subcommand)]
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
    /// Bind a deleted namespace's volumes again, for init to serve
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
    /// Every stamped volume on the host. `None` if the user may not list volumes.
    volumes: Option<Vec<Volume>>,
}

impl Stock {
    async fn take(session: &Session, all_namespaces: bool) -> Result<Self, Failure> {
        let mut host: Host = if all_namespaces { session.host().await? } else { session.locate(None).await? };
        let (mut planes, volumes) =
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
        Ok(Self { host, planes, volumes })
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
                prune(session, &Stock::take(session, reach.all_namespaces).await?, older_than, confirmation).await
            }
            Self::Recover { plane, confirmation } => {
                recover(session, Stock::take(session, false).await?, plane.map(PlaneId), confirmation).await
            }
        }
    }
}

fn list(session: &Session, stock: &Stock) -> Result<Outcome, Failure> {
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

async fn prune(
    session: &Session,
    stock: &Stock,
    older_than: Option<Span>,
    confirmation: Confirmation,
) -> Result<Outcome, Failure> {
    let mut changes: Vec<(Change<'_>, Proposal)> = Vec::new();
    // The stock is enough to pass over most planes. The rest get a full look.
    for seen in stock.planes.iter().filter(|seen| {
        volumes::prune(older_than, &BTreeSet::new(), seen).is_ok_and(|proposal| !proposal.intents.is_empty())
    }) {
        let change: Change<'_> = Change::begin(
            session,
            "volumes prune",
            confirmation,
            stock.host.within(&seen.scope.namespace),
            Depth::Host,
        )
        .await?;
        let proposal: Proposal =
            volumes::prune(older_than, &inventory::mounted_claims(change.host()).await?, &change.seen)?;
        changes.extend((!proposal.intents.is_empty()).then_some((change, proposal)));
    }
    let now: Timestamp = Timestamp::now();
    let mut released: Vec<&Volume> =
        stock.released().filter(|volume| volumes::may_prune(volume, older_than, &stock.planes, now)).collect();
    if !released.is_empty()
        && survey::denied(&stock.host, &Permission::on(Kind::Volume, None, &["patch"]))
            .await?
            .is_some_and(|denied| !denied.is_empty())
    {
        session.warn(format!(
            "{} released volumes stay, because you may not edit volumes",
            std::mem::take(&mut released).len()
        ));
    }
    let doomed = |(change, proposal): &(Change<'_>, Proposal)| -> Vec<Holding> {
        Holding::of_plane(&change.seen)
            .into_iter()
            .filter(|holding| proposal.preview.claims.iter().any(|claim| claim.uid == holding.uid))
            .collect()
    };
    let going: Vec<Holding> =
        changes.iter().flat_map(doomed).chain(released.iter().copied().map(Holding::of_volume)).collect();
    let mut fields = json!({"volumes": going, "skippedChecks": stock.skipped(session)});
    if changes.is_empty() && released.is_empty() {
        return Ok(Outcome::report(Verdict::Unchanged, fields, Page::new("There is nothing to prune.")));
    }
    let notes =
        changes.iter().map(|(change, proposal)| format!("{}: {}.", change.host().namespace, proposal.preview.summary));
    let plan: Page = pages::pruning(&going, notes, &stock.host, now);
    if confirmation.dry_run {
        return Ok(Outcome::report(Verdict::Planned, fields, plan.gap().line(pages::DRY_RUN)));
    }
    session.ui.present(&plan, &[], !confirmation.yes);
    if !confirmation.yes {
        let (word, what): (String, &str) = if stock.host.namespace.is_empty() {
            (going.len().to_string(), "the number of volumes")
        } else {
            (stock.host.namespace.clone(), "the namespace's name")
        };
        session.ui.confirm(Question::Typed { word, what }).await?;
    }
    let mut outliving: Vec<Outliving> = Vec::new();
    for (mut change, proposal) in changes {
        outliving.extend(report::outliving(&proposal.preview, &change.carry_out(&proposal.intents).await?));
        session.release_lock(None).await;
    }
    for volume in released {
        disks::delete(&stock.host, volume, session.timeout()).await?;
    }
    fields["outlivingVolumes"] = json!(outliving);
    let page: Page = Page::new(format!("Pruned {}.", pages::count(going.len(), "volume")))
        .then(pages::outliving(&outliving, &session.scope(&stock.host.namespace)));
    Ok(Outcome::report(Verdict::Pruned, fields, page))
}

async fn recover(
    session: &Session,
    stock: Stock,
    plane: Option<PlaneId>,
    confirmation: Confirmation,
) -> Result<Outcome, Failure> {
    let needed: Vec<Permission> = [
        Permission::on(Kind::Volume, None, &["get", "list", "patch"]),
        Permission::on(Kind::Claim, None, &["create", "patch"]),
    ]
    .concat();
    Failure::all_of(
        Reason::CheckFailed,
        checks::denials(&survey::denied(&stock.host, &needed).await?.unwrap_or_default()),
    )?;
    let mut change: Change<'_> =
        Change::begin(session, "volumes recover", confirmation, stock.host.clone(), Depth::Host).await?;
    let namespace: &str = &stock.host.namespace;
    let named: Option<PlaneId> = plane.or(change.seen.id.clone());
    let candidates: BTreeMap<PlaneId, Vec<Volume>> =
        volumes::recoverable(stock.volumes.as_deref().unwrap_or_default(), named.as_ref(), &change.seen);

    let choices: Vec<(String, (PlaneId, Vec<Volume>))> =
        candidates.into_iter().map(|(id, volumes)| (pages::candidate(&id, &volumes), (id, volumes))).collect();
    let labels: Vec<&str> = choices.iter().map(|(label, _)| label.as_str()).collect();
    let flag: String = format!("--plane ID, with one of these:\n{}", labels.join("\n"));
    let (id, chosen): (PlaneId, Vec<Volume>) = match choices.len() {
        // No default is safe here, so --yes takes none.
        2.. if confirmation.yes || confirmation.dry_run => {
            return Err(Failure::new(
                Reason::ConfirmationRequired,
                format!("several planes left volumes in {namespace}"),
            )
            .hint(format!("add {flag}")));
        }
        2.. => session.ui.choose("Several planes left volumes", choices, &flag).await?,
        _ => {
            let none = || {
                Failure::new(Reason::NotFound, format!("no such plane has left a released volume in {namespace}"))
                    .hint("see what is there: ctl volumes list -A")
            };
            choices.into_iter().next().ok_or_else(none)?.1
        }
    };
    let proposal: Proposal = volumes::recover(id, chosen, &change.seen)?;
    let next = |title: &str| Page::new(title).command("Serve the data", session.scope(namespace).command("init"));
    if proposal.intents.is_empty() {
        return change.unchanged(next("The plane's volumes are bound already.")).await;
    }
    if let Some(outcome) = change.agree(&proposal).await? {
        return Ok(outcome);
    }
    let after: Observed = change.carry_out(&proposal.intents).await?;
    Ok(change.outcome(
        Verdict::Rebound,
        Some(&proposal.preview),
        json!({"volumes": Holding::of_plane(&after)}),
        next("The plane's volumes are bound again."),
    ))
}
