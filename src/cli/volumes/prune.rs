//! `volumes prune`: one plan and one question for all planes, and then each in turn under its own lock.

use jiff::Timestamp;
use serde_json::json;

use super::Inventory;
use crate::{
    cli::{Session, change::Change, options::Confirmation},
    failure::Failure,
    observed::{Depth, Kind, Permission},
    operation::{
        Operation, Proposal,
        volumes::{self, Planes},
    },
    report::{self, SuccessReason, VolumeReport},
    spec::HumanDuration,
    ui::{Outcome, Page, Question, pages},
    words::count,
    world::host::access,
};

pub async fn run(
    session: &Session,
    found: &Inventory,
    older_than: Option<HumanDuration>,
    confirmation: Confirmation,
) -> Result<Outcome, Failure> {
    if let Some((_, failure)) = found.unreadable.first().filter(|_| !found.host.namespace.is_empty()) {
        return Err(failure.clone());
    }
    found.warn_of_the_unreadable(session);
    let unreadable: Vec<_> = found.unreadable.iter().map(|(namespace, _)| namespace.clone()).collect();
    let mut changes = Vec::new();
    // The inventory is enough to pass over most planes. The rest are observed in full.
    for seen in found
        .planes
        .iter()
        .filter(|seen| !unreadable.contains(&seen.scope.namespace) && volumes::has_unused(older_than, seen))
    {
        let host = found.host.within(&seen.scope.namespace);
        let mut change = Change::begin(session, "volumes prune", confirmation.clone(), host, Depth::Host).await?;
        let proposal = change.propose(&Operation::Prune(older_than)).await?;
        changes.extend((!proposal.intents().is_empty()).then_some((change, proposal)));
    }
    let (now, planes) = (Timestamp::now(), Planes { readable: &found.planes, unreadable: &unreadable });
    let mut released: Vec<_> =
        found.released().filter(|volume| volumes::may_prune(volume, older_than, &planes, now)).cloned().collect();
    if !released.is_empty()
        && access::denied(&found.host, &Permission::on(Kind::Volume, None, &["patch"]))
            .await?
            .is_some_and(|denied| !denied.is_empty())
    {
        session.warn(format!(
            "{} released volumes stay, because you may not edit volumes",
            std::mem::take(&mut released).len()
        ));
    }
    let of_change = |(change, proposal): &(Change<'_>, Proposal)| -> Vec<VolumeReport> {
        VolumeReport::of_plane(&change.seen)
            .into_iter()
            .filter(|report| proposal.preview.claims.iter().any(|claim| claim.uid == report.uid))
            .collect()
    };
    let going: Vec<_> =
        changes.iter().flat_map(of_change).chain(released.iter().map(VolumeReport::of_volume)).collect();
    let mut fields = json!({"volumes": going, "skippedChecks": found.skipped(session)});
    if changes.is_empty() && released.is_empty() {
        return Ok(Outcome::report(SuccessReason::Unchanged, fields, Page::new("There is nothing to prune.")));
    }
    let notes =
        changes.iter().map(|(change, proposal)| format!("{}: {}.", change.host().namespace, proposal.preview.summary));
    let warnings: Vec<_> = changes.iter().flat_map(|(_, proposal)| proposal.preview.warnings.clone()).collect();
    let plan = pages::pruning(
        &going,
        notes.chain(warnings.iter().map(|warning| format!("warning: {warning}"))),
        &found.host,
        now,
    );
    if confirmation.dry_run {
        return Ok(Outcome::report(SuccessReason::Planned, fields, plan.gap().line(pages::DRY_RUN)));
    }
    session.ui.present(&plan, &warnings, !confirmation.yes);
    if !confirmation.yes {
        let (word, what) = if found.host.namespace.is_empty() {
            (going.len().to_string(), "the number of volumes")
        } else {
            (found.host.namespace.clone(), "the namespace's name")
        };
        session.ui.confirm(Question::Typed { word, what }).await?;
    }
    let mut leftover_volumes = Vec::new();
    for (mut change, proposal) in changes {
        leftover_volumes.extend(report::leftover_volumes(&proposal.preview, &change.execute(&proposal).await?));
        session.release_lock(None).await;
    }
    if !released.is_empty() {
        let mut change =
            Change::begin(session, "volumes prune", confirmation, found.host.clone(), Depth::Volumes).await?;
        let proposal = change.propose(&Operation::PruneVolumes(released)).await?;
        change.execute(&proposal).await?;
    }
    fields["outlivingVolumes"] = json!(leftover_volumes);
    let page = Page::new(format!("Pruned {}.", count(going.len(), "volume")))
        .then(pages::leftover_volumes(&leftover_volumes, &session.scope(&found.host.namespace)));
    Ok(Outcome::report(SuccessReason::Pruned, fields, page))
}
