//! The host's API.

pub mod access;
mod api;
mod client;
pub mod diagnose;
mod grants;
mod helper;
pub mod host_facts;
pub mod inventory;
pub mod job;
mod joining;
pub mod karmadactl;
mod kubeconfig;
mod lock;
pub mod logs;
pub mod nodes;
pub mod plane_api;
mod setup;
pub mod tunnel;
mod watch_cache;
mod write;

use std::sync::Arc;

use kube::{
    Resource,
    api::{ApiResource, DynamicObject, GetParams, GroupVersionKind, ListParams},
    core::Request,
};
use serde_json::{Value, json};
use tokio::sync::OnceCell;
use tokio_rustls::rustls::crypto::CryptoProvider;

pub use self::{
    api::{Api, ApiError},
    helper::{Helper, OverQuota, random_name},
    kubeconfig::{CONNECTED, Target},
    lock::Lock,
    watch_cache::WatchCache,
    write::Write,
};
use crate::observed::{Kind, Object};

const PAGE: u32 = 250;

/// One namespace of the host, or with an empty name all of them.
#[derive(Clone)]
pub struct Host {
    pub api: Api,
    pub context: String,
    pub namespace: String,
    /// The namespace that the context names.
    pub context_namespace: String,
    /// What `/version` says.
    pub version: Value,
    jobs: job::Jobs,
    tls_route_version: Arc<OnceCell<Option<&'static str>>>,
}

impl Host {
    pub fn within(&self, namespace: &str) -> Self {
        Self { namespace: namespace.to_owned(), ..self.clone() }
    }

    fn collection(&self, kind: Kind) -> Request {
        let (group, plural) = kind.resource();
        let version =
            self.tls_route_version.get().filter(|_| kind == Kind::TlsRoute).and_then(|found| *found).unwrap_or("v1");
        let resource = ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, version, ""), plural);
        let namespace = Some(self.namespace.as_str()).filter(|name| kind.is_namespaced() && !name.is_empty());
        Request::new(DynamicObject::url_path(&resource, namespace))
    }

    /// The newest that the host serves. It must have been asked for before any request for that kind.
    pub async fn tls_route_version(&self) -> Result<Option<&'static str>, ApiError> {
        let (group, plural) = Kind::TlsRoute.resource();
        let discover = async || {
            for version in ["v1", "v1alpha3", "v1alpha2"] {
                let listed = unless_forbidden(self.api.get(&format!("/apis/{group}/{version}")).await)?
                    .flatten()
                    .unwrap_or_default();
                if listed["resources"].as_array().into_iter().flatten().any(|resource| resource["name"] == plural) {
                    return Ok(Some(version));
                }
            }
            Ok(None)
        };
        self.tls_route_version.get_or_try_init(discover).await.copied()
    }

    /// Every tunnel leads through the host, so the plane is blamed for its silence only while the host answers.
    pub async fn require_answer(&self) -> Result<(), ApiError> {
        match self.api.get("/version").await {
            Err(error @ ApiError::Unreachable { .. }) => Err(error),
            _ => Ok(()),
        }
    }

    pub async fn create_namespace(&self) -> Result<(), ApiError> {
        let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.namespace}});
        unless_stale(self.create(Kind::Namespace, namespace, Write::Real).await)
    }

    pub async fn get(&self, kind: Kind, name: &str) -> Result<Option<Object>, ApiError> {
        let found = self.api.find(self.collection(kind).get(name, &GetParams::default())).await?;
        found.map(|body| parse(kind, body)).transpose()
    }

    pub async fn list(&self, kind: Kind, params: ListParams) -> Result<Vec<Object>, ApiError> {
        Ok(self.list_where(kind, params, |_| true).await?.0)
    }

    /// Page by page, holding only what `keep` wants. Also gives the version to watch from.
    pub async fn list_where(
        &self,
        kind: Kind,
        params: ListParams,
        mut keep: impl FnMut(&mut Object) -> bool,
    ) -> Result<(Vec<Object>, String), ApiError> {
        let mut found = Vec::new();
        let mut params = params.limit(PAGE);
        loop {
            let mut page = self.api.call(self.collection(kind).list(&params)).await?;
            for item in page["items"].as_array_mut().map(std::mem::take).unwrap_or_default() {
                let mut object = parse(kind, item)?;
                if keep(&mut object) {
                    found.push(object);
                }
            }
            params.continue_token = continue_token(&page);
            if params.continue_token.is_none() {
                return Ok((found, page["metadata"]["resourceVersion"].as_str().unwrap_or_default().to_owned()));
            }
        }
    }
}

fn parse(kind: Kind, body: Value) -> Result<Object, ApiError> {
    Object::new(kind, body).map_err(|error| ApiError::Garbled(format!("a {kind} cannot be read: {error}")))
}

pub fn continue_token(page: &Value) -> Option<String> {
    page["metadata"]["continue"].as_str().filter(|token| !token.is_empty()).map(str::to_owned)
}

fn with_labels(selector: &str) -> ListParams {
    ListParams::default().labels(selector)
}

/// `None` where the user may not look.
pub fn unless_forbidden<T>(result: Result<T, ApiError>) -> Result<Option<T>, ApiError> {
    match result {
        Err(error) if error.code() == Some(403) => Ok(None),
        other => other.map(Some),
    }
}

#[expect(deprecated, reason = "kube uses ring too, and the alternative would add a second cryptography library")]
pub fn cryptography() -> Arc<CryptoProvider> {
    Arc::new(tokio_rustls::rustls::crypto::ring::default_provider())
}

/// For a write whose purpose is met, or gone, if the object has changed since it was read.
pub fn unless_stale<T>(result: Result<T, ApiError>) -> Result<(), ApiError> {
    result.map(drop).or_else(|error| if error.is_stale() { Ok(()) } else { Err(error) })
}
