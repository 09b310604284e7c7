//! The host's API.

pub mod access;
mod api;
pub mod diagnose;
mod helper;
pub mod host_facts;
pub mod inventory;
pub mod karmadactl;
mod kubeconfig;
mod lock;
pub mod plane_api;
pub mod tunnel;
mod watch_cache;
mod write;

use std::sync::Arc;

use serde_json::Value;
use tokio_rustls::rustls::crypto::CryptoProvider;

pub use self::{
    api::{Api, ApiError, Call},
    helper::{Helper, random_name},
    kubeconfig::Target,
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
    /// What `/version` says.
    pub version: Value,
}

impl Host {
    pub fn within(&self, namespace: &str) -> Self {
        Self { namespace: namespace.to_owned(), ..self.clone() }
    }

    pub fn collection(&self, kind: Kind) -> String {
        let (group, resource) = kind.resource();
        let root = if group.is_empty() { "/api/v1".into() } else { format!("/apis/{group}/v1") };
        if kind.is_namespaced() && !self.namespace.is_empty() {
            format!("{root}/namespaces/{}/{resource}", self.namespace)
        } else {
            format!("{root}/{resource}")
        }
    }

    pub fn path(&self, kind: Kind, name: &str) -> String {
        format!("{}/{name}", self.collection(kind))
    }

    pub async fn get(&self, kind: Kind, name: &str) -> Result<Option<Object>, ApiError> {
        self.api.get(&self.path(kind, name)).await?.map(|body| parse(kind, body)).transpose()
    }

    pub async fn list(&self, kind: Kind, query: &[(&str, &str)]) -> Result<Vec<Object>, ApiError> {
        Ok(self.list_where(kind, query, |_| true).await?.0)
    }

    /// Page by page, holding only what `keep` wants. Also gives the version to watch from.
    pub async fn list_where(
        &self,
        kind: Kind,
        query: &[(&str, &str)],
        mut keep: impl FnMut(&mut Object) -> bool,
    ) -> Result<(Vec<Object>, String), ApiError> {
        let mut found = Vec::new();
        let mut token = String::new();
        loop {
            let limit = PAGE.to_string();
            let paging: [(&str, &str); 2] = [("limit", &limit), ("continue", &token)];
            let mut page: Value =
                self.api.call(Call::get(with_query(&self.collection(kind), &[query, &paging].concat()))).await?;
            for item in page["items"].as_array_mut().map(std::mem::take).unwrap_or_default() {
                let mut object = parse(kind, item)?;
                if keep(&mut object) {
                    found.push(object);
                }
            }
            token = page["metadata"]["continue"].as_str().unwrap_or_default().to_owned();
            if token.is_empty() {
                return Ok((found, page["metadata"]["resourceVersion"].as_str().unwrap_or_default().to_owned()));
            }
        }
    }
}

fn parse(kind: Kind, body: Value) -> Result<Object, ApiError> {
    Object::new(kind, body).map_err(|error| ApiError::Garbled(format!("a {kind} cannot be read: {error}")))
}

/// Leaves out what is empty.
fn with_query(path: &str, query: &[(&str, &str)]) -> String {
    let given = query.iter().filter(|(_, value)| !value.is_empty());
    format!("{path}?{}", form_urlencoded::Serializer::new(String::new()).extend_pairs(given).finish())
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
