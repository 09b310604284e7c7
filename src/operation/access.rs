//! `access grant`, `access revoke`, `token create` and `token delete`.

use jiff::Timestamp;

use super::{
    Consent, Context, Preview, admit,
    draft::{Draft, Purpose},
};
use crate::{
    failure::Failure,
    format::{Grant, Record, Token, TokenSecret},
    observed::Observed,
    reconcile::PlaneApiChange,
    spec::{HumanDuration, Profile},
};

#[derive(Clone, Debug)]
pub enum Access {
    Grant { name: String, role: String, namespace: Option<String>, ttl: HumanDuration },
    Revoke(String),
    CreateToken { id: String, secret: TokenSecret, ttl: HumanDuration, description: Option<String> },
    DeleteToken(String),
}

pub(super) fn draft(asked: &Access, context: &Context<'_>) -> Result<Draft, Failure> {
    let (seen, mut draft) = (context.seen, context.in_place("")?);
    if !matches!(seen.plane_api, Some(Ok(_))) {
        return Err(Failure::refused("no API server of the plane answers").hint(seen.scope.see_status()));
    }
    draft.initial_record = seen.record.clone().unwrap_or(draft.initial_record);
    let signing = draft.keys.signing(draft.initial_record.rotation.as_ref());
    let end = |ttl: HumanDuration| {
        Timestamp::from_second(seen.now.as_second() + ttl.0.as_secs().cast_signed()).map_err(anyhow::Error::from)
    };
    let change = match asked.clone() {
        Access::Grant { name, role, namespace, ttl } => {
            let expires = end(ttl)?;
            let token_key = signing.token_key_id().unwrap_or_default();
            let grant = Grant {
                name,
                role,
                namespace,
                expires,
                token_key,
                authority: signing.authority_id().unwrap_or_default(),
            };
            draft.preview.summary = format!("Grant access to {}", grant.name);
            draft.preview.steps = vec![
                format!("give it the role {}", grant.rights()),
                format!("make a kubeconfig that works until {expires}"),
            ];
            draft.consent = Consent::Implied;
            PlaneApiChange::Grant(grant)
        }
        Access::Revoke(name) => {
            draft.preview.summary = format!("Revoke the access of {name}");
            draft.preview.steps = vec![
                "delete its service account, which ends all of its kubeconfigs".into(),
                "delete its binding".into(),
            ];
            PlaneApiChange::Revoke(name)
        }
        Access::CreateToken { id, secret, ttl, description } => {
            let (profile, expires) = (joinable(&draft.initial_record, seen)?, end(ttl)?);
            let (who, warning) = match profile {
                Profile::Kubernetes => ("machines join as nodes", None),
                Profile::Karmada => (
                    "member clusters register",
                    Some("whoever holds the token can become an administrator of Karmada".into()),
                ),
            };
            draft.preview = Preview::new(format!("Create token {id}"));
            draft.preview.steps = vec![format!("let {who} with it until {expires}")];
            draft.preview.warnings.extend(warning);
            draft.consent = Consent::Implied;
            let groups = vec![profile.bootstrappers().to_owned()];
            let token = Token { id, expires: Some(expires), groups, description, token_key: signing.token_key_id() };
            PlaneApiChange::CreateToken(token, secret)
        }
        Access::DeleteToken(id) => {
            draft.preview = Preview::new(format!("Delete token {id}"));
            draft.preview.steps = vec!["let nothing more join with it; what has joined stays".into()];
            PlaneApiChange::DeleteToken(id)
        }
    };
    Ok(Draft { purpose: Purpose::Inside(change), ..draft })
}

/// By the settings that serve, since only those have been set up.
fn joinable(record: &Record, seen: &Observed) -> Result<Profile, Failure> {
    let refuse = |message: &str, words: &str| {
        Failure::refused(message).hint(format!("first run: {}", seen.scope.command(words)))
    };
    match &record.applied {
        None => Err(admit::busy(record, seen)),
        Some(spec) if spec.profile == Profile::Kubernetes && spec.workers.is_none() => Err(refuse(
            "the plane takes no workers",
            if record.outside_url().is_some() { "upgrade --workers" } else { "upgrade --workers --port auto" },
        )),
        Some(_) if record.outside_url().is_none() => {
            Err(refuse("the plane has no outside address", "upgrade --port auto"))
        }
        Some(spec) => Ok(spec.profile),
    }
}
