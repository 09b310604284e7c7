//! `access grant` and `access revoke`.

use jiff::Timestamp;

use super::{
    Consent, Context,
    draft::{Draft, Purpose},
};
use crate::{failure::Failure, format::Grant, reconcile::PlaneApiChange, spec::HumanDuration};

#[derive(Clone, Debug)]
pub enum Access {
    Grant { name: String, role: String, namespace: Option<String>, ttl: HumanDuration },
    Revoke(String),
}

pub(super) fn draft(asked: &Access, context: &Context<'_>) -> Result<Draft, Failure> {
    let (seen, mut draft) = (context.seen, context.in_place("")?);
    if !matches!(seen.plane_api, Some(Ok(_))) {
        return Err(Failure::refused("no API server of the plane answers").hint(seen.scope.see_status()));
    }
    draft.initial_record = seen.record.clone().unwrap_or(draft.initial_record);
    let change = match asked.clone() {
        Access::Grant { name, role, namespace, ttl } => {
            let signing = draft.keys.signing(draft.initial_record.rotation.as_ref());
            let expires = Timestamp::from_second(seen.now.as_second() + ttl.0.as_secs().cast_signed())
                .map_err(anyhow::Error::from)?;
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
    };
    Ok(Draft { purpose: Purpose::Inside(change), ..draft })
}
