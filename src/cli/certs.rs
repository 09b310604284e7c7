use clap::Subcommand;
use serde_json::json;

use super::{Session, change::Change, options::Confirmation};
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
    },
    /// Issue new ones under the same authorities, also after they have expired
    #[command(after_help = "Examples:\n  ctl certs renew --yes")]
    Renew {
        /// From now on [default: as recorded]
        #[arg(long, value_name = "DURATION")]
        cert_validity_period: Option<HumanDuration>,
        #[command(flatten)]
        confirmation: Confirmation,
    },
}

impl Command {
    pub async fn run(self, session: &Session) -> Result<Outcome, Failure> {
        match self {
            Self::List { expires_within } => list(session, expires_within).await,
            Self::Renew { cert_validity_period, confirmation } => {
                let mut request = Request::default();
                request.flags.set("certificates.validity", cert_validity_period);
                request.check()?;
                let change = Change::of_plane(session, "certs renew", confirmation).await?;
                let done = "Every component has new certificates. Kubeconfigs from before still work.";
                change.serve(&Operation::Renew(cert_validity_period), SuccessReason::Renewed, done).await
            }
        }
    }
}

async fn list(session: &Session, within: Option<HumanDuration>) -> Result<Outcome, Failure> {
    let (_, seen) = session.plane(Depth::Host).await?;
    let all = pki::expiries(&seen);
    let due: Vec<_> = all.iter().filter(|entry| entry.ends_within(within, seen.now)).collect();
    let mut page = pages::certificates(&all, seen.now).gap();
    if due.iter().any(|entry| entry.renewable) {
        page = page.command(&format!("{} of them need renewing", due.len()), seen.scope.command("certs renew"));
    }
    let reason = if due.is_empty() { SuccessReason::Listed } else { SuccessReason::Expiring };
    Ok(Outcome::report(reason, json!({"namespace": seen.scope.namespace, "certificates": all}), page))
}
