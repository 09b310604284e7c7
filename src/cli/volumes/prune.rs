//! `volumes prune`: one plan and one question for all planes, and then each in turn under its own lock.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde_json::json;

use super::Stock;
use crate::cli::{Session, change::Change, options::Confirmation};
use crate::{
    failure::Failure,
    host::{access, inventory},
    plan::propose::{Proposal, volumes},
    report::{self, Holding, Outliving, Verdict},
    run::{Depth, disks},
    spec::Span,
    state::{Kind, Permission, Volume},
    ui::{Outcome, Page, Question, pages},
    words::count,
};

pub async fn run(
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
        && access::denied(&stock.host, &Permission::on(Kind::Volume, None, &["patch"]))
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
    let page: Page = Page::new(format!("Pruned {}.", count(going.len(), "volume")))
        .then(pages::outliving(&outliving, &session.scope(&stock.host.namespace)));
    Ok(Outcome::report(Verdict::Pruned, fields, page))
}
