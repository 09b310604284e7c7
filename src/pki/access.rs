//! Kubeconfigs for the users of a plane.

use serde_json::{Value, json};

use super::{
    Subject,
    credentials::{LOOPBACK, serving_hosts},
    kubeconfig,
};
use crate::{
    failure::Failure,
    format::{Authority, Installer, Keys, names},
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

/// Names the API server for TLS where its certificate lacks the host of `server`.
pub fn issue(seen: &Observed, server: &str, subject: &Subject, validity: HumanDuration) -> Result<Value, Failure> {
    let keyless = || Failure::refused("the plane has no keys").hint(seen.scope.see_status());
    let (keys, namespace) = (seen.keys().map(Keys::from).ok_or_else(keyless)?, &seen.scope.namespace);
    let pair = keys.issue(Authority::Plane, subject, seen.now, validity)?;
    let mut config = kubeconfig(
        &format!("{CONTEXT_PREFIX}{namespace}"),
        server,
        keys.trust(Authority::Plane)?,
        &subject.name,
        &pair,
    );
    if let Some((record, spec)) = seen.record.as_ref().zip(seen.spec()) {
        let url: http::Uri = server.parse().unwrap_or_default();
        let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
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
