//! `volumes prune`: one plan and one question for all planes, and then each in turn under its own lock.

use jiff::Timestamp;
use serde_json::json;

use super::Inventory;
use crate::{
    cli::{Session, change, change::Change, options::Confirmation},
    failure::Failure,
    observed::{Depth, HostFacts, Kind, Observed, Permission},
    operation::{
        NewIdentity, Operation, Proposal,
        volumes::{self, Planes},
    },
    reconcile::{Goal, LostNodes},
    report::{self, SuccessReason, VolumeReport},
    spec::HumanDuration,
    ui::{Outcome, Page, Question, pages},
    words::count,
    world::{
        self,
        host::{
            access,
            inventory::{self, PodSummary},
            unless_forbidden,
        },
    },
};

/// What is shown of one plane's proposal.
struct Plan {
    volumes: Vec<VolumeReport>,
    note: String,
    warnings: Vec<String>,
}

impl Plan {
    fn of(seen: &Observed, Proposal { preview, .. }: &Proposal) -> Self {
        let mut volumes = VolumeReport::of_plane(seen);
        volumes.retain(|report| preview.claims.iter().any(|claim| claim.uid == report.uid));
        Self {
            volumes,
            note: format!("{}: {}.", seen.scope.namespace, preview.summary),
            warnings: preview.warnings.clone(),
        }
    }
}

/// The same proposal with no request of its own, and so without the check of permissions. It is never run.
fn from_inventory(
    seen: &Observed,
    older_than: Option<HumanDuration>,
    pods: Option<&PodSummary>,
    identity: NewIdentity,
) -> Result<Option<Proposal>, Failure> {
    let checked = Operation::Prune(older_than).check(seen, identity, &LostNodes::default())?;
    let query = checked.query()?;
    let mounted_claims = pods.map(|pods| pods.mounted_claims.clone()).unwrap_or_default();
    let proposal = checked.propose(&HostFacts {
        mounted_claims,
        local_backups: world::local_backups(seen, &query),
        ..HostFacts::default()
    })?;
    // A retained plane goes whole, and not while a pod of it is left.
    let removes = proposal.intents().iter().any(|intent| matches!(intent.goal, Goal::Remove(_)));
    let is_left = proposal.intents().is_empty() || (removes && pods.is_some_and(|pods| pods.has_planes));
    Ok((!is_left).then_some(proposal))
}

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
    let (mut plans, mut changes) = (Vec::new(), Vec::new());
    // The inventory is enough to pass over most planes.
    let due = Vec::from_iter(
        found
            .planes
            .iter()
            .filter(|seen| !unreadable.contains(&seen.scope.namespace) && volumes::has_unused(older_than, seen)),
    );
    let is_survey = confirmation.dry_run && found.host.namespace.is_empty() && !due.is_empty();
    let pods = if is_survey { unless_forbidden(inventory::pods(&found.host).await)? } else { None };
    let unused_identity = change::new_identity()?;
    for seen in due {
        if let Some(pods) = pods.as_ref().filter(|_| seen.spec().is_some()) {
            plans.extend(
                from_inventory(seen, older_than, pods.get(&seen.scope.namespace), unused_identity.clone())?
                    .map(|proposal| Plan::of(seen, &proposal)),
            );
            continue;
        }
        let host = found.host.within(&seen.scope.namespace);
        let mut change = Change::begin(session, "volumes prune", confirmation.clone(), host, Depth::Host).await?;
        let proposal = change.propose(&Operation::Prune(older_than)).await?;
        if !proposal.intents().is_empty() {
            plans.push(Plan::of(&change.seen, &proposal));
            changes.push((change, proposal));
        }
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
    let going = Vec::from_iter(
        plans.iter().flat_map(|plan| plan.volumes.clone()).chain(released.iter().map(VolumeReport::of_volume)),
    );
    let mut fields = json!({"volumes": going, "skippedChecks": found.skipped(session)});
    if plans.is_empty() && released.is_empty() {
        return Ok(Outcome::report(SuccessReason::Unchanged, fields, Page::new("There is nothing to prune.")));
    }
    let notes = plans.iter().map(|plan| plan.note.clone());
    let warnings = Vec::from_iter(plans.iter().flat_map(|plan| plan.warnings.clone()));
    let plan = pages::pruning(
        &going,
        notes.chain(warnings.iter().map(|warning| format!("warning: {warning}"))),
        &found.host,
        now,
    );
    if confirmation.dry_run {
        return Ok(Outcome::report(
            confirmation.verdict(true, SuccessReason::Planned),
            fields,
            plan.gap().line(pages::DRY_RUN),
        ));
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
        session.release(&change.world.lock, None).await;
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
