//! What joins a plane: bootstrap tokens, workers, and the policies for member clusters.

use std::time::Duration;

use anyhow::Result;
use base64::{Engine, prelude::BASE64_STANDARD};
use kube::{
    api::{DeleteParams, ListParams},
    core::Request,
};
use serde_json::Value;

use super::plane_api::PlaneApi;
use crate::{
    format::{Authority, KeyKind, Keys, Token, names},
    observed::Worker,
    pki,
};

const SECRETS: &str = "/api/v1/namespaces/kube-system/secrets";

impl PlaneApi {
    pub async fn tokens(&self) -> Result<Vec<Token>> {
        Ok(self.collect(SECRETS, ListParams::default().fields(&format!("type={}", Token::TYPE)), Token::read).await?)
    }

    pub async fn delete_token(&self, id: &str) -> Result<()> {
        Ok(self
            .api
            .find(Request::new(SECRETS).delete(&Token::secret_name(id), &DeleteParams::default()))
            .await
            .map(drop)?)
    }

    /// Whether the controller manager signs cluster-info with it soon. Whoever comes earlier backs off for seconds.
    pub async fn signs_with(&self, id: &str) -> bool {
        for _ in 0..100 {
            let found =
                self.api.get("/api/v1/namespaces/kube-public/configmaps/cluster-info").await.unwrap_or_default();
            if found.is_some_and(|found| found["data"][format!("jws-kubeconfig-{id}")].is_string()) {
                return true;
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        false
    }

    pub async fn workers(&self, keys: &Keys) -> Result<Vec<Worker>> {
        let next = keys.clone().promoted([KeyKind::Authorities]);
        let (bundle, id) = (next.trust(Authority::Plane)?, next.authority_id());
        // A kubelet that renews its certificate by itself gets one from the new authority too, and does not trust it.
        let bootstrapped = |request: &Value| {
            request["spec"]["username"].as_str()?.strip_prefix("system:bootstrap:")?;
            let certificate = BASE64_STANDARD.decode(request["status"]["certificate"].as_str()?).ok()?;
            pki::issued_to(&String::from_utf8_lossy(&certificate), bundle)
        };
        let rejoined = match keys.rotating().contains(&KeyKind::Authorities) {
            true => {
                self.collect(
                    "/apis/certificates.k8s.io/v1/certificatesigningrequests",
                    ListParams::default(),
                    bootstrapped,
                )
                .await?
            }
            false => Vec::new(),
        };
        let read = |node: &Value| {
            let name = node["metadata"]["name"].as_str()?.to_owned();
            let is_marked = node["metadata"]["annotations"][names::AUTHORITY].as_str() == id.as_deref();
            Some(Worker {
                has_next_authority: is_marked || rejoined.contains(&format!("system:node:{name}")),
                kubelet: node["status"]["nodeInfo"]["kubeletVersion"].as_str().and_then(|text| text.parse().ok()),
                joined: node["metadata"]["creationTimestamp"].as_str()?.parse().ok(),
                name,
            })
        };
        Ok(self.collect("/api/v1/nodes", ListParams::default(), read).await?)
    }

    /// Karmada's policies and bindings that have a `purgeMode` which 1.19 refuses.
    pub async fn old_purge_modes(&self) -> Result<Vec<String>> {
        let mut found = Vec::new();
        for (api, plural) in
            [("policy.karmada.io/v1alpha1", "propagationpolicies"), ("work.karmada.io/v1alpha2", "resourcebindings")]
        {
            for plural in [plural.to_owned(), format!("cluster{plural}")] {
                let read = |object: &Value| {
                    let spec = &object["spec"];
                    let tasks = spec["gracefulEvictionTasks"].as_array().into_iter().flatten();
                    let mut modes =
                        [&spec["failover"]["application"], &spec["failover"]["cluster"]].into_iter().chain(tasks);
                    let mode = modes.find_map(|part| {
                        part["purgeMode"].as_str().filter(|mode| ["Immediately", "Graciously"].contains(mode))
                    })?;
                    let namespace = object["metadata"]["namespace"]
                        .as_str()
                        .map(|name| format!(" in namespace {name}"))
                        .unwrap_or_default();
                    Some(format!("{plural}/{}{namespace}: {mode}", object["metadata"]["name"].as_str()?))
                };
                found.extend(self.collect(&format!("/apis/{api}/{plural}"), ListParams::default(), read).await?);
            }
        }
        Ok(found)
    }
}
