//! Writes to the host. Each names the UID that was read, so none reaches a later object of the same name.

use http::Method;
use serde_json::{Value, json};

use super::{ApiError, Call, Host, parse};
use crate::{
    format::names,
    observed::{Handle, Kind, Manifest, Object},
    reconcile::{Manner, PROMPT_SECONDS},
};

pub enum Write {
    Real,
    DryRun,
}

impl Host {
    pub async fn apply(&self, manifest: &Manifest, live: Option<&Object>) -> Result<(), ApiError> {
        let mut body: Value = manifest.body.clone();
        if let Some(live) = live {
            body["metadata"]["uid"] = json!(live.uid());
        }
        self.api.call(Call::apply(&self.path(manifest.kind, &manifest.name), body)).await.map(drop)
    }

    pub async fn create(&self, kind: Kind, body: Value, write: Write) -> Result<Object, ApiError> {
        let suffix: &str = match write {
            Write::Real => "",
            Write::DryRun => "?dryRun=All",
        };
        parse(kind, self.api.call(Call::send(Method::POST, format!("{}{suffix}", self.collection(kind)), body)).await?)
    }

    /// Creates the object, or replaces exactly the version of it that was read.
    pub async fn store(&self, kind: Kind, mut body: Value, read: Option<&Object>) -> Result<Object, ApiError> {
        let Some(read) = read else { return self.create(kind, body, Write::Real).await };
        let mut metadata: Value = json!(read.meta);
        json_patch::merge(&mut metadata, &body["metadata"]);
        body["metadata"] = metadata;
        parse(kind, self.api.call(Call::send(Method::PUT, self.path(kind, read.name()), body)).await?)
    }

    pub async fn patch(&self, target: &Handle, patch: &Value) -> Result<(), ApiError> {
        let mut patch: Value = patch.clone();
        patch["metadata"]["uid"] = json!(target.uid);
        self.api
            .call(Call::merge(
                format!("{}?fieldManager={}", self.path(target.kind, &target.name), names::MANAGER),
                patch,
            ))
            .await
            .map(drop)
    }

    pub async fn delete(&self, target: &Handle, manner: Manner) -> Result<(), ApiError> {
        let mut options: Value = json!({"preconditions": {"uid": target.uid}, "propagationPolicy": "Background"});
        match manner {
            Manner::Cascade => {}
            Manner::Orphan => options["propagationPolicy"] = json!("Orphan"),
            Manner::Promptly => options["gracePeriodSeconds"] = json!(PROMPT_SECONDS),
        }
        self.api.call(Call::send(Method::DELETE, self.path(target.kind, &target.name), options)).await.map(drop)
    }
}
