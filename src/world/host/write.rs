//! Writes to the host. Each names the UID that was read, so none reaches a later object of the same name.

use kube::api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions};
use serde_json::{Value, json};

use super::{ApiError, Host, parse};
use crate::{
    format::names,
    observed::{Kind, Manifest, Object, ObjectRef},
    reconcile::{DeleteMode, SHORT_GRACE_SECONDS},
};

#[derive(Clone, Copy)]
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
        let params = PatchParams::apply(names::MANAGER).force();
        self.api
            .call(self.collection(manifest.kind).patch(&manifest.name, &params, &Patch::Apply(body)))
            .await
            .map(drop)
    }

    pub async fn create(&self, kind: Kind, body: Value, write: Write) -> Result<Object, ApiError> {
        let params = PostParams { dry_run: matches!(write, Write::DryRun), field_manager: None };
        parse(kind, self.api.call(self.collection(kind).create(&params, body.to_string().into())).await?)
    }

    /// Creates the object, or replaces exactly the version of it that was read.
    pub async fn store(&self, kind: Kind, mut body: Value, read: Option<&Object>) -> Result<Object, ApiError> {
        let Some(read) = read else { return self.create(kind, body, Write::Real).await };
        let mut metadata = json!(read.meta);
        json_patch::merge(&mut metadata, &body["metadata"]);
        body["metadata"] = metadata;
        let call = self.collection(kind).replace(read.name(), &PostParams::default(), body.to_string().into());
        parse(kind, self.api.call(call).await?)
    }

    pub async fn patch(&self, target: &ObjectRef, patch: &Value) -> Result<(), ApiError> {
        let mut patch = patch.clone();
        patch["metadata"]["uid"] = json!(target.uid);
        let params = PatchParams { field_manager: Some(names::MANAGER.into()), ..PatchParams::default() };
        self.api.call(self.collection(target.kind).patch(&target.name, &params, &Patch::Merge(patch))).await.map(drop)
    }

    pub async fn delete(&self, target: &ObjectRef, mode: DeleteMode) -> Result<(), ApiError> {
        let params = match mode {
            DeleteMode::Cascade => DeleteParams::background(),
            DeleteMode::Orphan => DeleteParams::orphan(),
            DeleteMode::Force => DeleteParams::background().grace_period(0),
            DeleteMode::ShortGrace => DeleteParams::background().grace_period(SHORT_GRACE_SECONDS as u32),
        };
        let params = params.preconditions(Preconditions { uid: Some(target.uid.0.clone()), resource_version: None });
        self.api.call(self.collection(target.kind).delete(&target.name, &params)).await.map(drop)
    }
}
