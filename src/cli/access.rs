use std::path::PathBuf;

use clap::Subcommand;
use serde_json::json;

use super::{
    change::Change,
    kubeconfig,
    options::{self, Confirmation},
    session::Session,
};
use crate::{
    failure::Failure,
    format::Keys,
    observed::Depth,
    operation::{Operation, access::Access},
    pki::access,
    reconcile::{Goal, PlaneApiChange},
    render,
    report::{GrantReport, SuccessReason},
    spec::{HumanDuration, validate},
    ui::{Outcome, Page, pages},
};

/// Grant, list or revoke the access of people and pipelines
#[derive(Subcommand)]
#[command(after_help = "Examples:\n  ctl access list")]
pub enum Command {
    /// Print a kubeconfig that has a role and a lifetime, and can be revoked
    #[command(after_help = "Examples:\n  ctl access grant ci --role edit --in-namespace shop --file ci.kubeconfig")]
    Grant {
        /// Who it is for
        #[arg(value_parser = name)]
        name: String,
        /// admin, edit, view or any other ClusterRole
        #[arg(long, value_name = "ROLE", default_value = "view", value_parser = role)]
        role: String,
        /// Only in this namespace of the plane
        #[arg(long, value_name = "NAME", value_parser = options::namespace)]
        in_namespace: Option<String>,
        /// How long it works
        #[arg(long, value_name = "DURATION", default_value = "90d", value_parser = |text: &str| super::options::ttl(text, 10))]
        ttl: HumanDuration,
        /// Write it here, with mode 0600
        #[arg(long, value_name = "PATH")]
        file: Option<PathBuf>,
        /// Another address, such as https://api.example.com
        #[arg(long, value_name = "URL", value_parser = kubeconfig::server)]
        server: Option<http::Uri>,
        #[command(flatten)]
        confirmation: Confirmation,
    },
    /// Show who has been granted access
    #[command(after_help = "Examples:\n  ctl access list")]
    List,
    /// End every kubeconfig of a name, within 15 seconds
    #[command(after_help = "Examples:\n  ctl access revoke ci")]
    Revoke {
        /// As in access list
        #[arg(value_parser = name)]
        name: String,
        #[command(flatten)]
        confirmation: Confirmation,
    },
}

fn name(text: &str) -> Result<String, String> {
    let problem = "a name is up to 63 lower-case letters, digits, dashes and dots, such as ci or ada.lovelace";
    (validate::is_dns_name(text) && text.len() <= 63).then(|| text.to_owned()).ok_or_else(|| problem.to_owned())
}

fn role(text: &str) -> Result<String, String> {
    let is_name = text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || ":._-".contains(c));
    is_name.then(|| text.to_owned()).ok_or_else(|| "that is not the name of a ClusterRole".to_owned())
}

impl Command {
    pub async fn run(self, session: &Session) -> Result<Outcome, Failure> {
        match self {
            Self::Grant { name, role, in_namespace, ttl, file, server, confirmation } => {
                file.as_deref().map_or(Ok(()), kubeconfig::require_writable)?;
                let mut change = Change::of_plane(session, "access grant", confirmation).await?;
                let proposal = change
                    .propose(&Operation::Access(Access::Grant {
                        name: name.clone(),
                        role,
                        namespace: in_namespace,
                        ttl,
                    }))
                    .await?;
                if let Some(outcome) = change.agree(&proposal, Page::default()).await? {
                    return Ok(outcome);
                }
                let after = change.execute(&proposal).await?;
                let (token, expires) = change.world.observer.plane_api()?.token(&name, ttl).await?;
                let server = kubeconfig::address(session, &after, server.as_ref())?;
                let config = access::with_credentials(&after, &server, &name, json!({"token": token}))?;
                let user = proposal.intents().iter().find_map(|intent| match &intent.goal {
                    Goal::Inside(PlaneApiChange::Grant(grant)) => Some(grant.user()),
                    _ => None,
                });
                let mut fields = json!({"name": name, "user": user, "server": server, "expires": expires});
                let Some(path) = file else {
                    fields["kubeconfig"] = config.clone();
                    return Ok(Outcome::Issued { text: render::yaml(&config), fields });
                };
                kubeconfig::write(&path, &render::yaml(&config))?;
                fields["file"] = json!(path);
                let page = Page::new(format!("Wrote {}, for {name} at {server}, until {expires}.", path.display()));
                Ok(change.outcome(SuccessReason::Issued, Some(&proposal.preview), fields, page))
            }
            Self::List => {
                let (observer, seen) = session.plane(Depth::Plane).await?;
                let (grants, keys) =
                    (observer.plane_api()?.grants().await?, seen.keys().map(Keys::from).unwrap_or_default());
                let grants = Vec::from_iter(grants.iter().map(|grant| GrantReport::of(grant, &keys, seen.now)));
                if grants.is_empty() {
                    session.ui.show(&Page::new("Nobody has been granted access."));
                }
                Ok(Outcome::report(SuccessReason::Listed, json!({"grants": grants}), pages::grants(&grants, seen.now)))
            }
            Self::Revoke { name, confirmation } => {
                let done = format!("The kubeconfigs of {name} are refused within 15 seconds.");
                let change = Change::of_plane(session, "access revoke", confirmation).await?;
                change.serve(&Operation::Access(Access::Revoke(name)), SuccessReason::Revoked, &done).await
            }
        }
    }
}
