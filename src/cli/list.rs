use clap::Args;
use serde_json::json;

use super::Session;
use crate::{
    failure::Failure,
    host::{Host, inventory},
    report::{Summary, Verdict},
    state::Observed,
    ui::{Outcome, Page, pages},
};

/// List the planes on the host, retained ones too
#[derive(Args)]
#[command(after_help = "Examples:\n  ctl list")]
pub struct Arguments {
    /// Every namespace, which is the default without -n
    #[arg(short = 'A', long, conflicts_with = "namespace", hide_short_help = true)]
    all_namespaces: bool,
}

/// One whose record is of a newer format is left out, with a warning.
pub async fn planes(session: &Session, host: &Host) -> Result<Vec<Observed>, Failure> {
    let narrower = |error: crate::host::ApiError| match error.code() {
        Some(403) if host.namespace.is_empty() => {
            Failure::from(error).hint("name a namespace that you may read with -n")
        }
        _ => error.into(),
    };
    let found = inventory::planes(host, &session.scope("")).await.map_err(narrower)?;
    Ok(found.into_iter().filter_map(|(_, seen)| seen.map_err(|failure| session.warn(failure.message)).ok()).collect())
}

impl Arguments {
    pub async fn run(self, session: &Session) -> Result<Outcome, Failure> {
        let host: Host = session.host().await?.within(&session.namespace().unwrap_or_default());
        let planes: Vec<Summary> = planes(session, &host).await?.iter().map(Summary::of).collect();
        if planes.is_empty() {
            session.ui.show(&Page::new(format!("No planes were found in context {}.", host.context)));
        }
        Ok(Outcome::report(Verdict::Listed, json!({"planes": planes}), pages::planes(&planes)))
    }
}
