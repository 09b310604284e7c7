//! Writes to the host. Each names the UID that was read, so none reaches a later object of the same name.

use http::Method;
use serde_json::{Value, json};

use super::{ApiError, Call, Host, parse};
use crate::{
    format::names,
    observed::{Kind, Manifest, Object, ObjectRef},
    reconcile::{DeleteMode, SHORT_GRACE_SECONDS},
};

pub enum Write {
    Real,
    DryRun,
}

impl Host {
    pub async fn apply(&self, manifest: &Manifest, live: Option<&Object>) -> Result<(), ApiError> {
        let mut body = manifest.body.clone();
        if let Some(live) = live {
            body["metadata"]["uid"] = json!(live.uid());
        }
        self.api.call(Call::apply(&self.path(manifest.kind, &manifest.name), body)).await.map(drop)
    }

    pub async fn create(&self, kind: Kind, body: Value, write: Write) -> Result<Object, ApiError> {
        let suffix = match write {
            Write::Real => "",
            Write::DryRun => "?dryRun=All",
        };
        parse(kind, self.api.call(Call::send(Method::POST, format!("{}{suffix}", self.collection(kind)), body)).await?)
    }

    /// Creates the object, or replaces exactly the version of it that was read.
    pub async fn store(&self, kind: Kind, mut body: Value, read: Option<&Object>) -> Result<Object, ApiError> {
        let Some(read) = read else { return self.create(kind, body, Write::Real).await };
        let mut metadata = json!(read.meta);
        json_patch::merge(&mut metadata, &body["metadata"]);
        body["metadata"] = metadata;
        parse(kind, self.api.call(Call::send(Method::PUT, self.path(kind, read.name()), body)).await?)
    }

    pub async fn patch(&self, target: &ObjectRef, patch: &Value) -> Result<(), ApiError> {
        let mut patch = patch.clone();
        patch["metadata"]["uid"] = json!(target.uid);
        self.api
            .call(Call::merge(
                format!("{}?fieldManager={}", self.path(target.kind, &target.name), names::MANAGER),
                patch,
            ))
            .await
            .map(drop)
    }

    pub async fn delete(&self, target: &ObjectRef, mode: DeleteMode) -> Result<(), ApiError> {
        let mut options = json!({"preconditions": {"uid": target.uid}, "propagationPolicy": "Background"});
        match mode {
            DeleteMode::Cascade => {}
            DeleteMode::Orphan => options["propagationPolicy"] = json!("Orphan"),
            DeleteMode::ShortGrace => options["gracePeriodSeconds"] = json!(SHORT_GRACE_SECONDS),
        }
        self.api.call(Call::send(Method::DELETE, self.path(target.kind, &target.name), options)).await.map(drop)
    }
}
