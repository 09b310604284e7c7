use clap::Subcommand;
use serde_json::json;

use super::{change::Change, options::Confirmation, session::Session};
use crate::{
    failure::Failure,
    format::{Authority, Keys, TokenSecret},
    observed::Depth,
    operation::{Operation, access::Access},
    pki,
    render::join::Join,
    report::SuccessReason,
    spec::{HumanDuration, Profile},
    ui::{Outcome, Page, pages},
};

/// Let machines or member clusters join
#[derive(Subcommand)]
#[command(after_help = "Examples:\n  ctl token create")]
pub enum Command {
    /// Make a bootstrap token, and print the command that joins with it
    #[command(after_help = "Examples:\n  ctl token create --ttl 1h")]
    Create {
        /// How long it works
        #[arg(long, value_name = "DURATION", default_value = "24h", value_parser = |text: &str| super::options::ttl(text, 1))]
        ttl: HumanDuration,
        /// What it is for
        #[arg(long, value_name = "TEXT")]
        description: Option<String>,
        /// Print a script that gives a joined node the plane's present address and authorities
        #[arg(long)]
        rejoin: bool,
        #[command(flatten)]
        confirmation: Confirmation,
    },
    /// Show the tokens, without their secrets
    #[command(after_help = "Examples:\n  ctl token list")]
    List,
    /// End a token; what has joined with it stays
    #[command(after_help = "Examples:\n  ctl token delete abc123")]
    Delete {
        /// As in token list, or the whole token
        #[arg(value_name = "ID")]
        id: String,
        #[command(flatten)]
        confirmation: Confirmation,
    },
}

/// clap would repeat a value that it refuses, with its secret.
fn id_of(text: &str) -> Result<String, Failure> {
    let id = text.trim().split('.').next().unwrap_or_default();
    let is_id = id.len() == 6 && id.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit());
    is_id.then(|| id.to_owned()).ok_or_else(|| Failure::invalid("a token's ID is six lower-case letters and digits"))
}

impl Command {
    pub async fn run(self, session: &Session) -> Result<Outcome, Failure> {
        match self {
            Self::Create { ttl, description, rejoin, confirmation } => {
                let mut change = Change::of_plane(session, "token create", confirmation).await?;
                let profile = change.seen.spec().map_or(Profile::Kubernetes, |spec| spec.profile);
                if rejoin && profile != Profile::Kubernetes {
                    return Err(Failure::invalid("--rejoin is for workers").hint("register the member cluster again"));
                }
                let (id, secret) = (pki::random_word(6)?, pki::random_word(16)?);
                let token = format!("{id}.{secret}");
                let create = Access::CreateToken { id: id.clone(), secret: TokenSecret(secret), ttl, description };
                let proposal = change.propose(&Operation::Access(create)).await?;
                if let Some(outcome) = change.agree(&proposal, Page::default()).await? {
                    return Ok(outcome);
                }
                let after = change.execute(&proposal).await?;
                let plane = change.world.observer.plane_api()?;
                if !plane.signs_with(&id).await {
                    session.warn(
                        "the controller manager has not signed cluster-info with it yet, and a join waits for that",
                    );
                }
                let expires =
                    plane.tokens().await?.into_iter().find(|made| made.id == id).and_then(|made| made.expires);
                let (server, keys) =
                    (after.address().unwrap_or_default(), after.keys().map(Keys::from).unwrap_or_default());
                let join = Join { server: &server, token: &token, bundle: keys.trust(Authority::Plane)? };
                let text = if rejoin { join.script() } else { join.command(profile, &after.scope.namespace) };
                let fields =
                    json!({"id": id, "token": token, "server": server, "expires": expires, "command": text.trim_end()});
                Ok(Outcome::Issued { text, fields })
            }
            Self::List => {
                let (observer, seen) = session.plane(Depth::Plane).await?;
                let tokens = observer.plane_api()?.tokens().await?;
                if tokens.is_empty() {
                    session.ui.show(&Page::new("The plane has no tokens."));
                }
                Ok(Outcome::report(SuccessReason::Listed, json!({"tokens": tokens}), pages::tokens(&tokens, seen.now)))
            }
            Self::Delete { id, confirmation } => {
                let id = id_of(&id)?;
                let done = format!("Token {id} is deleted.");
                let change = Change::of_plane(session, "token delete", confirmation).await?;
                change.serve(&Operation::Access(Access::DeleteToken(id)), SuccessReason::Revoked, &done).await
            }
        }
    }
}
