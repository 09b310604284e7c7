//! Kubeconfigs for the users of a plane.

use std::net::IpAddr;

use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};

use super::{
    Subject,
    credentials::{LOOPBACK, serving_hosts},
};
use crate::{
    failure::Failure,
    format::{Authority, Grant, Installer, KeyKind, Keys, names},
    observed::Observed,
    spec::{HumanDuration, file},
};

const CONTEXT_PREFIX: &str = "ctl:";

pub fn admin(seen: &Observed) -> Subject {
    match seen.installer() {
        Installer::Ctl => Subject::client(names::ADMIN, Some(names::ADMINS)),
        // It has no binding for ctl's administrators.
        Installer::Karmadactl => Subject::client("system:admin", Some("system:masters")),
    }
}

fn keys(seen: &Observed) -> Result<Keys, Failure> {
    seen.keys().map(Keys::from).ok_or_else(|| Failure::refused("the plane has no keys").hint(seen.scope.see_status()))
}

pub fn issue(seen: &Observed, server: &str, subject: &Subject, validity: HumanDuration) -> Result<Value, Failure> {
    let signing = keys(seen)?.signing(seen.record.as_ref().and_then(|record| record.rotation.as_ref()));
    with_credentials(
        seen,
        server,
        &subject.name,
        signing.issue(Authority::Plane, subject, seen.now, validity)?.to_credentials(),
    )
}

/// It holds no secret: kubectl asks the plugin kubelogin for a token.
pub fn for_oidc(seen: &Observed, server: &str) -> Result<Value, Failure> {
    let oidc = seen.spec().and_then(|spec| spec.oidc.as_ref()).ok_or_else(|| {
        let set = seen.scope.command("upgrade --oidc-issuer-url URL --oidc-client-id ID");
        Failure::refused("the plane has no OIDC issuer").hint(format!("give it one: {set}"))
    })?;
    // Most issuers put these two claims into a token only for the scope of the same name.
    let scopes = [&oidc.username_claim, &oidc.groups_claim]
        .into_iter()
        .flatten()
        .filter(|claim| ["email", "groups"].contains(&claim.as_str()));
    let flags = [
        ("oidc-issuer-url", oidc.issuer_url.clone()),
        ("oidc-client-id", oidc.client_id.clone()),
        ("certificate-authority-data", oidc.ca.as_ref().map(|ca| BASE64_STANDARD.encode(ca))),
    ];
    let flags = flags.into_iter().chain(scopes.map(|scope| ("oidc-extra-scope", Some(scope.clone()))));
    let flags = flags.filter_map(|(name, value)| Some(format!("--{name}={}", value?)));
    let arguments = Vec::from_iter(["oidc-login".to_owned(), "get-token".to_owned()].into_iter().chain(flags));
    let exec = json!({"apiVersion": "client.authentication.k8s.io/v1beta1", "command": "kubectl", "args": arguments});
    with_credentials(seen, server, "oidc", json!({"exec": exec}))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum GrantState {
    Valid,
    /// Its kubeconfig ends with `rotate finish`.
    Outdated,
    /// It has.
    Rotated,
    Expired,
}

pub fn state_of(grant: &Grant, keys: &Keys, now: Timestamp) -> GrantState {
    let newest = keys.clone().promoted(KeyKind::ALL);
    let is_its = |keys: &Keys| keys.authority_id().as_ref() == Some(&grant.authority);
    match () {
        () if grant.expires <= now => GrantState::Expired,
        () if is_its(&newest) && newest.token_key_id().as_ref() == Some(&grant.token_key) => GrantState::Valid,
        () if (is_its(keys) || is_its(&newest)) && keys.token_key_ids().contains(&grant.token_key) => {
            GrantState::Outdated
        }
        () => GrantState::Rotated,
    }
}

/// Names the API server for TLS where its certificate lacks the host of `server`.
pub fn with_credentials(seen: &Observed, server: &str, user: &str, credentials: Value) -> Result<Value, Failure> {
    let (keys, namespace) = (keys(seen)?, &seen.scope.namespace);
    let mut config = super::kubeconfig::with_credentials(
        &format!("{CONTEXT_PREFIX}{namespace}"),
        server,
        keys.trust(Authority::Plane)?,
        user,
        credentials,
    );
    if let Some((record, spec)) = seen.record.as_ref().zip(seen.spec()) {
        let url: http::Uri = server.parse().unwrap_or_default();
        let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
        if !LOOPBACK.contains(&host)
            && !serving_hosts(spec.profile.api_server(), spec, record, namespace).iter().any(|name| covers(name, host))
        {
            config["clusters"][0]["cluster"]["tls-server-name"] = json!(spec.profile.api_server().name);
        }
    }
    Ok(config)
}

/// Whether a name in a certificate is good for `host`. A wildcard stands for one label.
fn covers(name: &str, host: &str) -> bool {
    let within = name
        .strip_prefix("*.")
        .zip(host.split_once('.'))
        .is_some_and(|(domain, (_, rest))| domain.eq_ignore_ascii_case(rest));
    within || name.eq_ignore_ascii_case(host) || name.parse::<IpAddr>().is_ok_and(|address| host.parse() == Ok(address))
}

/// A context that `ctl` did not write, and that replacing the kubeconfig `text` would lose.
pub fn foreign_context(text: &str) -> Option<String> {
    if file::check_depth(text, file::DEEPEST_READABLE).is_err() {
        return Some("that cannot be read".into());
    }
    let config: Value = serde_yaml::from_str(text).ok()?;
    let mut names = config["contexts"].as_array()?.iter().filter_map(|context| context["name"].as_str());
    names.find(|name| !name.starts_with(CONTEXT_PREFIX)).map(str::to_owned)
}
