//! `volumes recover`.

use std::collections::BTreeMap;

use serde_json::json;

use super::Stock;
use crate::cli::{Session, change::Change, options::Confirmation};
use crate::{
    failure::{Failure, Reason},
    host::access,
    plan::propose::{Proposal, checks, volumes},
    report::{Holding, Verdict},
    run::Depth,
    state::{Kind, Observed, Permission, PlaneId, Volume},
    ui::{Outcome, Page, pages},
};

pub async fn run(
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
        checks::denials(&access::denied(&stock.host, &needed).await?.unwrap_or_default()),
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
                    .hint(format!("see what is there: {}", session.scope("").command("volumes list")))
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
