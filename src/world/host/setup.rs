//! Writes the objects that are set up inside the plane.

use std::collections::BTreeSet;

use anyhow::{Result, anyhow};
use base64::{Engine, prelude::BASE64_STANDARD};
use futures::{StreamExt, TryStreamExt, future::try_join_all, stream};
use kube::{
    Resource,
    api::{ApiResource, DeleteParams, DynamicObject, GetParams, GroupVersionKind, Patch, PatchParams},
    core::Request,
};
use serde_json::{Value, json};

use super::{ApiError, plane_api::PlaneApi};
use crate::{
    format::names,
    reconcile::Setup,
    render::{crds::Crds, without_edited_fields},
    spec::Feature,
};

const CRD: &str = "CustomResourceDefinition";

impl PlaneApi {
    /// The features are noted first, so that none of their objects is ever forgotten. The digest goes in last, so
    /// that it stands for all of the rest.
    pub async fn set_up(&self, setup: &Setup, namespace: &str, trust: &str) -> Result<()> {
        if !setup.features.is_empty() || !setup.former_features.is_empty() {
            self.note(None, &(&setup.features | &setup.former_features)).await?;
        }
        for object in &setup.former_objects {
            self.api.find(collection(object).delete(name(object), &DeleteParams::default())).await?;
        }
        let is = |kind: &'static str| move |object: &&Value| object["kind"] == kind;
        try_join_all(setup.objects.iter().filter(is("Namespace")).map(|object| self.apply(object))).await?;
        match &setup.crds {
            Some(archive) => {
                let crds = Crds::unpack(archive)?;
                let bundle = BASE64_STANDARD.encode(trust);
                let each =
                    stream::iter(crds.objects(namespace, &bundle)?).map(async |crd| self.apply_whole(crd?).await);
                each.buffer_unordered(3).try_collect::<()>().await?;
            }
            None => {
                let patches = setup.objects.iter().filter(is(CRD));
                try_join_all(patches.map(|patch| self.merge(collection(patch), name(patch), patch))).await?;
            }
        }
        let rest = setup.objects.iter().filter(|object| !is("Namespace")(object) && !is(CRD)(object));
        stream::iter(rest).map(|object| self.apply(object)).buffer_unordered(4).try_collect::<()>().await?;
        self.note(Some(&setup.digest), &setup.features).await
    }

    async fn note(&self, digest: Option<&str>, features: &BTreeSet<Feature>) -> Result<()> {
        let fields = [
            ("digest", digest.map(str::to_owned)),
            ("features", (!features.is_empty()).then(|| json!(features).to_string())),
        ];
        let data = Value::from_iter(fields.into_iter().filter_map(|(key, text)| Some((key, text?))));
        let metadata = json!({"name": "ctl-setup", "namespace": "kube-system"});
        self.apply(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data})).await
    }

    pub async fn apply(&self, object: &Value) -> Result<()> {
        let keeps_edits = object["metadata"]["annotations"][names::KEEPS_EDITS].is_string();
        if keeps_edits
            && let Some(live) = self.api.find(collection(object).get(name(object), &GetParams::default())).await?
        {
            return self.apply_whole(without_edited_fields(object, &live)).await;
        }
        let outcome = self.apply_whole(object.clone()).await;
        // A binding's role cannot change, so one that someone made anew for another role has to go first.
        if outcome.is_err() && object["roleRef"].is_object() {
            let found = self.api.find(collection(object).get(name(object), &GetParams::default())).await?;
            if found.is_some_and(|found| found["roleRef"] != object["roleRef"]) {
                self.api.call(collection(object).delete(name(object), &DeleteParams::default())).await?;
            }
        }
        outcome
    }

    /// The answer is not parsed, because a CRD's is large.
    async fn apply_whole(&self, object: Value) -> Result<()> {
        let (collection, name) = (collection(&object), name(&object).to_owned());
        let call = collection.patch(&name, &PatchParams::apply(names::MANAGER).force(), &Patch::Apply(object));
        let outcome = self.api.fetch(call, ApiError::is_retryable).await;
        outcome.map(drop).map_err(|error| anyhow!("{}/{name}: {error}", collection.url_path))
    }
}

pub(super) fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap_or_default()
}

pub(super) fn collection(object: &Value) -> Request {
    let [version, kind] = ["apiVersion", "kind"].map(|key| object[key].as_str().unwrap_or_default());
    let (group, version) = version.split_once('/').unwrap_or(("", version));
    // Every kind that is set up has a regular plural.
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
    Request::new(DynamicObject::url_path(&resource, object["metadata"]["namespace"].as_str()))
}
