//! `volumes prune`: one plan and one question for all planes, and then each in turn under its own lock.

use jiff::Timestamp;
use serde_json::json;

use super::Stock;
use crate::{
    cli::{Session, change::Change, options::Confirmation},
    failure::Failure,
    observed::{Depth, Kind, Permission, Volume},
    operation::{
        Operation, Proposal,
        volumes::{self, Planes},
    },
    report::{self, Holding, Outliving, Verdict},
    spec::Span,
    ui::{Outcome, Page, Question, pages},
    words::count,
    world::host::access,
};

pub async fn run(
    session: &Session,
    stock: &Stock,
    older_than: Option<Span>,
    confirmation: Confirmation,
) -> Result<Outcome, Failure> {
    if let Some((_, failure)) = stock.unreadable.first().filter(|_| !stock.host.namespace.is_empty()) {
        return Err(failure.clone());
    }
    stock.warn_of_the_unreadable(session);
    let unreadable: Vec<_> = stock.unreadable.iter().map(|(namespace, _)| namespace.clone()).collect();
    let mut changes = Vec::new();
    // The stock is enough to pass over most planes. The rest are observed in full.
    for seen in stock
        .planes
        .iter()
        .filter(|seen| !unreadable.contains(&seen.scope.namespace) && volumes::has_unused(older_than, seen))
    {
        let host = stock.host.within(&seen.scope.namespace);
        let mut change = Change::begin(session, "volumes prune", confirmation, host, Depth::Host).await?;
        let proposal = change.propose(&Operation::Prune(older_than)).await?;
        changes.extend((!proposal.intents().is_empty()).then_some((change, proposal)));
    }
    let (now, planes) = (Timestamp::now(), Planes { readable: &stock.planes, unreadable: &unreadable });
    let mut released: Vec<Volume> =
        stock.released().filter(|volume| volumes::may_prune(volume, older_than, &planes, now)).cloned().collect();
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
    let going: Vec<Holding> = changes.iter().flat_map(doomed).chain(released.iter().map(Holding::of_volume)).collect();
    let mut fields = json!({"volumes": going, "skippedChecks": stock.skipped(session)});
    if changes.is_empty() && released.is_empty() {
        return Ok(Outcome::report(Verdict::Unchanged, fields, Page::new("There is nothing to prune.")));
    }
    let notes =
        changes.iter().map(|(change, proposal)| format!("{}: {}.", change.host().namespace, proposal.preview.summary));
    let warnings: Vec<_> = changes.iter().flat_map(|(_, proposal)| proposal.preview.warnings.clone()).collect();
    let plan = pages::pruning(
        &going,
        notes.chain(warnings.iter().map(|warning| format!("warning: {warning}"))),
        &stock.host,
        now,
    );
    if confirmation.dry_run {
        return Ok(Outcome::report(Verdict::Planned, fields, plan.gap().line(pages::DRY_RUN)));
    }
    session.ui.present(&plan, &warnings, !confirmation.yes);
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
        outliving.extend(report::outliving(&proposal.preview, &change.execute(&proposal).await?));
        session.release_lock(None).await;
    }
    if !released.is_empty() {
        let mut change =
            Change::begin(session, "volumes prune", confirmation, stock.host.clone(), Depth::Volumes).await?;
        let proposal = change.propose(&Operation::PruneVolumes(released)).await?;
        change.execute(&proposal).await?;
    }
    fields["outlivingVolumes"] = json!(outliving);
    let page: Page = Page::new(format!("Pruned {}.", count(going.len(), "volume")))
        .then(pages::outliving(&outliving, &session.scope(&stock.host.namespace)));
    Ok(Outcome::report(Verdict::Pruned, fields, page))
}
