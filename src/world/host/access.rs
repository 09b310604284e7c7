//! Asks the host what the user may do.

use std::collections::BTreeSet;

use futures::future::try_join_all;
use kube::{api::PostParams, core::Request};
use serde_json::{Value, json};

use super::{ApiError, Host, unless_forbidden};
use crate::observed::{Kind, Permission};

/// One request lists the rules that RBAC knows. Only what they do not cover is asked about singly.
pub async fn denied(host: &Host, needed: &[Permission]) -> Result<Option<BTreeSet<Permission>>, ApiError> {
    let review = async |kind: &str, spec: Value| -> Result<Option<Value>, ApiError> {
        let reviews = Request::new(format!("/apis/authorization.k8s.io/v1/{}s", kind.to_lowercase()));
        let body = json!({"apiVersion": "authorization.k8s.io/v1", "kind": kind, "spec": spec});
        unless_forbidden(host.api.call(reviews.create(&PostParams::default(), body.to_string().into())).await)
    };
    let listed = match host.namespace.as_str() {
        // Rules are listed for one namespace only.
        "" => Value::Null,
        namespace => review("SelfSubjectRulesReview", json!({"namespace": namespace})).await?.unwrap_or_default(),
    };
    let rules: &[Value] = listed["status"]["resourceRules"].as_array().map_or(&[], Vec::as_slice);
    let ask = async |needed: &Permission| -> Result<Option<Option<Permission>>, ApiError> {
        let (group, resource) = needed.kind.resource();
        let namespace = (needed.kind.is_namespaced() || needed.verb == "delete").then_some(&host.namespace);
        let name = namespace.filter(|_| needed.kind == Kind::Namespace);
        let attributes = json!({"namespace": namespace, "name": name, "verb": needed.verb, "group": group, "resource": resource, "subresource": needed.subresource});
        let answer = review("SelfSubjectAccessReview", json!({"resourceAttributes": attributes})).await?;
        Ok(answer.map(|answer| (answer["status"]["allowed"] != true).then_some(*needed)))
    };
    let answers: Option<Vec<Option<Permission>>> =
        try_join_all(needed.iter().filter(|needed| !rules.iter().any(|rule| needed.is_granted_by(rule))).map(ask))
            .await?
            .into_iter()
            .collect();
    Ok(answers.map(|answers| answers.into_iter().flatten().collect()))
}
