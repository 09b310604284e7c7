//! Kubeconfigs for the users of a plane.

use serde_json::{Value, json};

use super::{
    Pair, Subject,
    credentials::{LOOPBACK, serving_hosts},
    kubeconfig,
};
use crate::{
    failure::Failure,
    format::{Authority, Keys, Maker, names},
    observed::Observed,
    spec::{Span, file},
};

const CONTEXT_PREFIX: &str = "ctl:";

pub fn admin(seen: &Observed) -> Subject {
    match seen.maker() {
        Maker::Ctl => Subject::client(names::ADMIN, Some(names::ADMINS)),
        // It has no binding for ctl's administrators.
        Maker::Karmadactl => Subject::client("system:admin", Some("system:masters")),
    }
}

/// Names the API server for TLS where its certificate lacks the host of `server`.
pub fn issue(seen: &Observed, server: &str, subject: &Subject, validity: Span) -> Result<Value, Failure> {
    let keyless = || Failure::refused("the plane has no keys").hint(seen.scope.see_status());
    let (keys, namespace): (Keys, &str) = (seen.keys().map(Keys::from).ok_or_else(keyless)?, &seen.scope.namespace);
    let pair: Pair = keys.issue(Authority::Plane, subject, seen.now, validity)?;
    let mut config: Value = kubeconfig(
        &format!("{CONTEXT_PREFIX}{namespace}"),
        server,
        keys.trust(Authority::Plane)?,
        &subject.name,
        &pair,
    );
    if let Some((record, spec)) = seen.record.as_ref().zip(seen.spec()) {
        let url: http::Uri = server.parse().unwrap_or_default();
        let host: &str = url.host().unwrap_or_default().trim_matches(['[', ']']);
        if !LOOPBACK.contains(&host)
            && !serving_hosts(spec.profile.api_server(), spec, record, namespace).iter().any(|name| name == host)
        {
            config["clusters"][0]["cluster"]["tls-server-name"] = json!(spec.profile.api_server().name);
        }
    }
    Ok(config)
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
