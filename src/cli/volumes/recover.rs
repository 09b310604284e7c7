//! `volumes recover`.

use serde_json::json;

use super::Inventory;
use crate::{
    cli::{Session, change::Change, options::Confirmation},
    failure::{Failure, Reason},
    format::PlaneId,
    observed::{Depth, Observed},
    operation::{Operation, volumes},
    report::{SuccessReason, VolumeReport},
    ui::{Outcome, Page, pages},
};

pub async fn run(
    session: &Session,
    inventory: Inventory,
    plane: Option<PlaneId>,
    confirmation: Confirmation,
) -> Result<Outcome, Failure> {
    let mut change =
        Change::begin(session, "volumes recover", confirmation.clone(), inventory.host.clone(), Depth::Plane).await?;
    let (namespace, named) = (&inventory.host.namespace, plane.or(change.seen.id.clone()));
    let candidates =
        volumes::recoverable(inventory.volumes.as_deref().unwrap_or_default(), named.as_ref(), &change.seen)?;
    let choices: Vec<_> =
        candidates.into_iter().map(|(id, volumes)| (pages::candidate(&id, &volumes), (id, volumes))).collect();
    let labels: Vec<_> = choices.iter().map(|(label, _)| label.as_str()).collect();
    let flag = format!("--plane ID, with one of these:\n{}", labels.join("\n"));
    let chosen = match choices.len() {
        // No default is safe here, so --yes takes none.
        2.. if confirmation.yes || confirmation.dry_run => {
            let failure =
                Failure::new(Reason::ConfirmationRequired, format!("several planes left volumes in {namespace}"));
            return Err(failure.hint(format!("add {flag}")));
        }
        2.. => Some(session.ui.choose("Several planes left volumes", choices, &flag).await?),
        _ => choices.into_iter().next().map(|(_, choice)| choice),
    };

    let proposal =
        change.propose(&Operation::RecoverVolumes(chosen)).await.map_err(|failure| match failure.reason {
            Reason::NotFound if inventory.volumes.is_none() => {
                Failure::refused("you may not list persistentvolumes; ask for that permission")
            }
            _ => failure,
        })?;
    let next = |title: &str, seen: &Observed| match seen.record.as_ref().is_some_and(|record| record.is_installed())
        && seen.is_running()
    {
        true => Page::new(title),
        false => Page::new(title).command("Serve the data", seen.start_command()),
    };
    if let Some(outcome) = change.agree(&proposal, next("The plane's volumes are bound already.", &change.seen)).await?
    {
        return Ok(outcome);
    }
    let after = change.execute(&proposal).await?;
    let (fields, page) =
        (json!({"volumes": VolumeReport::of_plane(&after)}), next("The plane's volumes are bound again.", &after));
    Ok(change.outcome(SuccessReason::Rebound, Some(&proposal.preview), fields, page))
}
