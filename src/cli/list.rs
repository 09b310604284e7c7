use clap::Args;
use serde_json::json;

use super::{Session, fleet::Selection};
use crate::{
    failure::Failure,
    observed::Observed,
    report::{SuccessReason, Summary},
    ui::{Outcome, Page, pages},
    world::host::{Host, inventory},
};

/// List the planes on the host, retained ones too
///
/// Without -n, it looks in every namespace.
#[derive(Args)]
#[command(after_help = "Examples:\n  ctl list")]
pub struct Arguments {
    #[command(flatten)]
    selection: Selection,
}

/// Also gives the namespaces whose plane cannot be read, each with the reason.
pub async fn planes(
    session: &Session,
    host: &Host,
    selector: Option<&str>,
) -> Result<(Vec<Observed>, Vec<(String, Failure)>), Failure> {
    let narrower = |error: crate::world::host::ApiError| match error.code() {
        Some(403) if host.namespace.is_empty() => {
            Failure::from(error).hint("name a namespace that you may read with -n")
        }
        Some(400) if selector.is_some() => Failure::invalid(format!("-l is not a selector: {error}"))
            .hint("write it like env=dev, or 'team in (shop,search),!legacy'"),
        _ => error.into(),
    };
    let (mut readable, mut unreadable) = (Vec::new(), Vec::new());
    for (namespace, seen) in inventory::planes(host, &session.scope(""), selector).await.map_err(narrower)? {
        match seen {
            Ok(seen) => readable.push(seen),
            Err(failure) => unreadable.push((namespace, failure)),
        }
    }
    Ok((readable, unreadable))
}

impl Arguments {
    pub async fn run(self, session: &Session) -> Result<Outcome, Failure> {
        let host = session.host().await?.within(&session.namespace().unwrap_or_default());
        let (planes, unreadable) = planes(session, &host, self.selection.selector.as_deref()).await?;
        unreadable.iter().for_each(|(_, failure)| session.warn(&failure.message));
        let planes: Vec<_> = planes.iter().map(Summary::of).collect();
        if planes.is_empty() && unreadable.is_empty() {
            session.ui.show(&Page::new(format!("No planes were found in context {}.", host.context)));
        }
        Ok(Outcome::report(SuccessReason::Listed, json!({"planes": planes}), pages::planes(&planes)))
    }
}
