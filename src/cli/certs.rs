use clap::Subcommand;
use jiff::Timestamp;
use serde_json::json;

use super::{
    Session,
    fleet::{self, Fleet, Rollout, Selection},
    options::Confirmation,
};
use crate::{
    failure::Failure,
    observed::Depth,
    operation::Operation,
    pki::{self},
    report::SuccessReason,
    spec::{HumanDuration, layer::Request},
    ui::{Outcome, pages},
};

/// List or renew the plane's certificates
#[derive(Subcommand)]
#[command(after_help = "Examples:\n  ctl certs list")]
pub enum Command {
    /// Show when each certificate ends
    #[command(after_help = "Examples:\n  ctl certs list --expires-within 30d")]
    List {
        /// Exit with 6 if one ends within this time
        #[arg(long, value_name = "DURATION")]
        expires_within: Option<HumanDuration>,
        #[command(flatten)]
        selection: Selection,
    },
    /// Issue new ones under the same authorities, also after they have expired
    #[command(after_help = "Examples:\n  ctl certs renew --yes")]
    Renew {
        /// From now on [default: as recorded]
        #[arg(long, value_name = "DURATION")]
        cert_validity_period: Option<HumanDuration>,
        #[command(flatten)]
        rollout: Rollout,
        #[command(flatten)]
        confirmation: Confirmation,
    },
}

impl Command {
    pub async fn run(self, session: &Session) -> Result<Outcome, Failure> {
        match self {
            Self::List { expires_within, selection } => match selection.fleet(session).await? {
                Some(fleet) => Ok(list_many(&fleet, session, expires_within).await),
                None => list(session, expires_within).await,
            },
            Self::Renew { cert_validity_period, rollout, confirmation } => {
                let mut request = Request::default();
                request.flags.set("certificates.validity", cert_validity_period);
                request.check()?;
                let request = fleet::Request::new(
                    "certs renew",
                    Operation::Renew(cert_validity_period),
                    SuccessReason::Renewed,
                    confirmation,
                );
                rollout
                    .run(session, request, "Every component has new certificates. Kubeconfigs from before still work.")
                    .await
            }
        }
    }
}

fn reason<'a>(
    mut all: impl Iterator<Item = &'a pki::Expiry>,
    within: Option<HumanDuration>,
    now: Timestamp,
) -> SuccessReason {
    if all.any(|entry| entry.ends_within(within, now)) { SuccessReason::Expiring } else { SuccessReason::Listed }
}

async fn list_many(fleet: &Fleet, session: &Session, within: Option<HumanDuration>) -> Outcome {
    let (all, now) = (fleet.read(session, Depth::Host, pki::expiries).await, Timestamp::now());
    let firsts =
        || all.iter().filter_map(|(namespace, found)| Some((namespace.as_str(), found.as_ref().ok()?.first()?)));
    let (page, whole) =
        (pages::fleet::certificates(firsts(), now), reason(firsts().map(|(_, first)| first), within, now));
    let ending = |found: Vec<pki::Expiry>| (reason(found.iter(), within, now), json!({"certificates": found}));
    fleet::outcome(all.into_iter().map(|(namespace, found)| (namespace, found.map(ending))).collect(), whole, page)
}

async fn list(session: &Session, within: Option<HumanDuration>) -> Result<Outcome, Failure> {
    let (_, seen) = session.plane(Depth::Host).await?;
    let all = pki::expiries(&seen);
    let due: Vec<_> = all.iter().filter(|entry| entry.ends_within(within, seen.now)).collect();
    let mut page = pages::certificates(&all, seen.now).gap();
    if due.iter().any(|entry| entry.renewable) {
        page = page.command(&format!("{} of them need renewing", due.len()), seen.scope.command("certs renew"));
    }
    let reason = reason(all.iter(), within, seen.now);
    Ok(Outcome::report(reason, json!({"namespace": seen.scope.namespace, "certificates": all}), page))
}
