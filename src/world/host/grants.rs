//! Service accounts and their tokens, inside the plane.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use base64::{
    Engine,
    prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD},
};
use kube::{
    api::{DeleteParams, ListParams, PostParams},
    core::Request,
};
use serde_json::{Value, json};

use super::{plane_api::PlaneApi, with_labels};
use crate::{format::Grant, spec::HumanDuration};

const RBAC: &str = "/apis/rbac.authorization.k8s.io/v1";

fn accounts() -> Request {
    Request::new(format!("/api/v1/namespaces/{}/serviceaccounts", Grant::NAMESPACE))
}

fn items(mut list: Value) -> Vec<Value> {
    list["items"].as_array_mut().map(std::mem::take).unwrap_or_default()
}

fn text<'a>(object: &'a Value, field: &str) -> &'a str {
    object["metadata"][field].as_str().unwrap_or_default()
}

impl PlaneApi {
    pub async fn grants(&self) -> Result<Vec<Grant>> {
        let read =
            |account: Value| serde_json::from_str(account["metadata"]["annotations"][Grant::ANNOTATION].as_str()?).ok();
        Ok(items(self.api.call(accounts().list(&with_labels(Grant::LABEL))).await?)
            .into_iter()
            .filter_map(read)
            .collect())
    }

    /// What a grant names, and the plane lacks.
    pub async fn missing_for(&self, grant: &Grant) -> Result<Vec<String>> {
        let role = (format!("ClusterRole {}", grant.role), format!("{RBAC}/clusterroles/{}", grant.role));
        let namespace =
            grant.namespace.iter().map(|name| (format!("namespace {name}"), format!("/api/v1/namespaces/{name}")));
        let mut missing = Vec::new();
        for (what, path) in namespace.chain([role]) {
            missing.extend(self.api.get(&path).await?.is_none().then_some(what));
        }
        Ok(missing)
    }

    pub async fn grant(&self, grant: &Grant) -> Result<()> {
        let (name, labels) = (Grant::account(&grant.name), json!({Grant::LABEL: grant.name}));
        let annotations = json!({Grant::ANNOTATION: json!(grant).to_string()});
        self.unbind(&grant.name, |binding| {
            binding["roleRef"]["name"] != grant.role || binding["metadata"]["namespace"] != json!(grant.namespace)
        })
        .await?;
        let metadata =
            json!({"name": name, "namespace": Grant::NAMESPACE, "labels": labels, "annotations": annotations});
        self.apply(&json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata})).await?;
        self.apply(&json!({
            "apiVersion": "rbac.authorization.k8s.io/v1",
            "kind": if grant.namespace.is_some() { "RoleBinding" } else { "ClusterRoleBinding" },
            "metadata": {"name": name, "namespace": grant.namespace, "labels": labels},
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": grant.role},
            "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": Grant::NAMESPACE}],
        }))
        .await
    }

    /// The account goes last, so that a run which is cut off still finds it. A token names its account's UID, so
    /// none works again for a later account of that name.
    pub async fn revoke(&self, name: &str) -> Result<()> {
        self.unbind(name, |_| true).await?;
        Ok(self.api.find(accounts().delete(&Grant::account(name), &DeleteParams::default())).await.map(drop)?)
    }

    async fn unbind(&self, name: &str, is_due: impl Fn(&Value) -> bool) -> Result<()> {
        for plural in ["clusterrolebindings", "rolebindings"] {
            let call = Request::new(format!("{RBAC}/{plural}")).list(&with_labels(&format!("{}={name}", Grant::LABEL)));
            for binding in items(self.api.call(call).await?).iter().filter(|binding| is_due(binding)) {
                let path = match text(binding, "namespace") {
                    "" => format!("{RBAC}/{plural}"),
                    namespace => format!("{RBAC}/namespaces/{namespace}/{plural}"),
                };
                self.api.find(Request::new(path).delete(text(binding, "name"), &DeleteParams::default())).await?;
            }
        }
        Ok(())
    }

    /// It is stored nowhere. Also gives its end, which the API server may have brought forward.
    pub async fn token(&self, name: &str, ttl: HumanDuration) -> Result<(String, jiff::Timestamp)> {
        let request = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest", "spec": {"expirationSeconds": ttl.0.as_secs()}});
        let call = accounts().create_subresource(
            "token",
            &Grant::account(name),
            &PostParams::default(),
            request.to_string().into(),
        );
        let status = &self.api.call(call).await?["status"];
        let expires = status["expirationTimestamp"].as_str().and_then(|time| time.parse().ok());
        status["token"].as_str().map(str::to_owned).zip(expires).context("the plane gave no token")
    }

    /// Empties each token Secret whose key is none of these. The controller manager then fills it again.
    pub async fn renew_tokens(&self, key_ids: &BTreeSet<String>) -> Result<()> {
        let params = ListParams::default().fields("type=kubernetes.io/service-account-token");
        let is_old = |id: &String| !key_ids.contains(id);
        let place = |secret: &Value| {
            key_id(secret).filter(is_old).map(|_| ["namespace", "name"].map(|field| text(secret, field).to_owned()))
        };
        let old = match self.collect("/api/v1/secrets", params, place).await {
            // With --allow-unreadable, a list of Secrets can fail for good.
            Err(error) if error.to_string().contains("transform") => return Ok(()),
            old => old?,
        };
        for [namespace, name] in old {
            let collection = Request::new(format!("/api/v1/namespaces/{namespace}/secrets"));
            self.merge(collection, &name, &json!({"data": {"token": null}})).await?;
        }
        for token in self.tokens().await?.iter().filter(|token| token.token_key.as_ref().is_some_and(is_old)) {
            self.delete_token(&token.id).await?;
        }
        Ok(())
    }
}

fn key_id(secret: &Value) -> Option<String> {
    let token = BASE64_STANDARD.decode(secret["data"]["token"].as_str()?).ok()?;
    let header = BASE64_URL_SAFE_NO_PAD.decode(token.split(|byte| *byte == b'.').next()?).ok()?;
    Some(serde_json::from_slice::<Value>(&header).ok()?["kid"].as_str()?.to_owned())
}
