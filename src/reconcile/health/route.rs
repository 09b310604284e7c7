//! A route that is gone, or that its Gateway refuses.

use super::{Problem, problem};
use crate::{
    observed::{Kind, Observed},
    spec::Spec,
};

pub fn of_route(spec: &Spec, seen: &Observed) -> Option<Problem> {
    let kind = if spec.route.as_ref()?.gateway.is_some() { Kind::TlsRoute } else { Kind::Ingress };
    let name = spec.profile.api_server().name;
    let Some(route) = seen.find(kind, name) else {
        return Some(problem(format!("{kind} {name} is missing"), Some("init"), seen));
    };
    let conditions =
        route.items("/status/parents").iter().filter_map(|parent| parent["conditions"].as_array()).flatten();
    let mut current = conditions
        .filter(|found| found["observedGeneration"].as_i64().is_none_or(|of| Some(of) == route.meta.generation));
    let refusal = current
        .find(|found| found["status"] == "False" && (found["type"] == "Accepted" || found["type"] == "ResolvedRefs"))?;
    let [reason, message] = ["reason", "message"].map(|field| refusal[field].as_str().unwrap_or_default());
    Some(problem(format!("the Gateway does not take {kind} {name} ({reason}): {message}"), None, seen))
}
