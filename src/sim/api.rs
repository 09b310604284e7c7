//! The host's API server: objects with UIDs, versions, finalizers, and the managers of the retention policy.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{FieldsV1, ManagedFieldsEntry, OwnerReference, Time};
use serde_json::{Value, json};

use crate::{
    observed::{Kind, Object, ObjectRef},
    reconcile::DeleteMode,
};

pub const NAMESPACE: &str = "plane";
pub const POLICY: &str = "persistentVolumeClaimRetentionPolicy";
pub const PROTECTION: &str = "kubernetes.io/pvc-protection";
pub const EPOCH: Timestamp = Timestamp::constant(1_800_000_000, 0);

#[derive(Clone, Default)]
pub struct Api {
    objects: BTreeMap<Kind, BTreeMap<String, Arc<Object>>>,
    pub version: u64,
    pub clock: Duration,
    /// Whether the gate StatefulSetAutoDeletePVC is on.
    pub takes_policy: bool,
    /// Whether a webhook gives images names that hold no version.
    pub rewrites_images: bool,
    /// Until then, the class `broken` provisions nothing.
    pub mends_the_broken_class: bool,
}

#[derive(Debug)]
pub enum Refusal {
    /// 404 or 409.
    Stale,
    Invalid(&'static str),
}

pub fn owner(object: &Object) -> OwnerReference {
    OwnerReference {
        api_version: if object.kind == Kind::Pod { "v1" } else { "apps/v1" }.into(),
        kind: object.kind.to_string(),
        name: object.name().into(),
        uid: object.uid().0,
        ..OwnerReference::default()
    }
}

pub fn body(object: &mut Object) -> &mut Value {
    Arc::make_mut(&mut object.body)
}

impl Api {
    pub fn now(&self) -> Timestamp {
        EPOCH + self.clock
    }

    /// The API has whole seconds.
    fn time(&self) -> Option<Time> {
        Some(Time(EPOCH + Duration::from_secs(self.clock.as_secs())))
    }

    pub fn get(&self, kind: Kind, name: &str) -> Option<Arc<Object>> {
        self.objects.get(&kind)?.get(name).cloned()
    }

    pub fn of(&self, kind: Kind) -> impl Iterator<Item = &Arc<Object>> {
        self.objects.get(&kind).into_iter().flat_map(BTreeMap::values)
    }

    pub fn list(&self, kind: Kind) -> Vec<Arc<Object>> {
        self.of(kind).cloned().collect()
    }

    pub fn all(&self) -> impl Iterator<Item = &Arc<Object>> {
        self.objects.values().flat_map(BTreeMap::values)
    }

    fn put(&mut self, mut object: Object) {
        self.version += 1;
        object.meta.resource_version = Some(self.version.to_string());
        self.objects.entry(object.kind).or_default().insert(object.name().into(), object.into());
    }

    pub fn remove(&mut self, object: &Object) {
        self.version += 1;
        self.objects.entry(object.kind).or_default().remove(object.name());
    }

    /// A write of a controller's, which never conflicts.
    pub fn edit(&mut self, object: &Object, change: impl FnOnce(&mut Object)) {
        let Some(live) = self.get(object.kind, object.name()) else { return };
        let mut changed = Object::clone(&live);
        change(&mut changed);
        if changed.is_terminating() && changed.finalizers().is_empty() && changed.kind != Kind::Pod {
            self.remove(&changed);
        } else if changed != *live {
            self.put(changed);
        }
    }

    pub fn create(&mut self, json: Value) -> Result<Arc<Object>, Refusal> {
        let mut object = Object::new(serde_json::from_value(json["kind"].clone()).unwrap(), json).unwrap();
        let (kind, name) = (object.kind, object.name().to_owned());
        if self.get(kind, &name).is_some() {
            return Err(Refusal::Stale);
        }
        object.meta.uid = Some(format!("{:08}", self.version + 1));
        object.meta.namespace = kind.is_namespaced().then(|| NAMESPACE.into());
        (object.meta.creation_timestamp, object.meta.generation) = (self.time(), Some(1));
        if kind == Kind::Claim {
            object.meta.finalizers = Some(vec![PROTECTION.into()]);
            if object.body["spec"]["storageClassName"].is_null() {
                body(&mut object)["spec"]["storageClassName"] = json!("standard");
            }
        }
        self.admit(&mut object, None);
        self.put(object);
        Ok(self.get(kind, &name).unwrap())
    }

    /// Server-side apply by `ctl`, with force.
    pub fn apply(&mut self, json: &Value, read: Option<&Object>) -> Result<(), Refusal> {
        let kind = serde_json::from_value(json["kind"].clone()).unwrap();
        if !self.takes_policy && !json["spec"][POLICY].is_null() {
            return Err(Refusal::Invalid("the field is not declared in the schema"));
        }
        let mut wanted = Object::new(kind, json.clone()).unwrap();
        let live = match (self.get(kind, wanted.name()), read) {
            (None, None) => return self.create(json.clone()).map(drop),
            (Some(live), read) if read.is_none_or(|read| read.uid() == live.uid()) => live,
            _ => return Err(Refusal::Stale),
        };
        if wanted.body["spec"]["volumeClaimTemplates"] != live.body["spec"]["volumeClaimTemplates"] {
            return Err(Refusal::Invalid("a StatefulSet's claim template cannot change"));
        }
        let (labels, annotations) = (wanted.meta.labels.take(), wanted.meta.annotations.take());
        wanted.meta = live.meta.clone();
        (wanted.meta.labels, wanted.meta.annotations) = (labels, annotations);
        body(&mut wanted)["status"] = live.body["status"].clone();
        self.admit(&mut wanted, Some(&live));
        self.update(wanted, &live);
        Ok(())
    }

    /// Defaults, webhooks and field management, for a create or an apply.
    fn admit(&self, object: &mut Object, live: Option<&Object>) {
        match object.kind {
            Kind::Service if object.body["spec"]["clusterIP"].is_null() => {
                body(object)["spec"]["clusterIP"] = json!("10.0.0.1")
            }
            Kind::ConfigMap | Kind::Secret => {
                object.meta.managed_fields = Some(vec![ManagedFieldsEntry { time: self.time(), ..Default::default() }]);
            }
            Kind::StatefulSet if self.takes_policy && object.body["spec"][POLICY].is_null() => {
                body(object)["spec"][POLICY] = json!({"whenDeleted": "Retain", "whenScaled": "Retain"});
            }
            Kind::StatefulSet if self.takes_policy => manage_policy(object, live, "ctl", true),
            _ => {}
        }
        let image = "/spec/template/spec/containers/0/image";
        if let Some(name) = object.text(image).filter(|_| self.rewrites_images) {
            let opaque = name.replace('.', "_").replace(":v", ":build-");
            *body(object).pointer_mut(image).unwrap() = json!(opaque);
        }
    }

    fn update(&mut self, mut object: Object, live: &Object) {
        if object.body["spec"] != live.body["spec"] {
            object.meta.generation = live.meta.generation.map(|generation| generation + 1);
        }
        if object != *live {
            self.put(object);
        }
    }

    fn as_read(&self, target: &ObjectRef) -> Result<Arc<Object>, Refusal> {
        self.get(target.kind, &target.name).filter(|live| live.uid() == target.uid).ok_or(Refusal::Stale)
    }

    pub fn patch(&mut self, target: &ObjectRef, patch: &Value, manager: &str) -> Result<(), Refusal> {
        let live = self.as_read(target)?;
        let version = patch["metadata"]["resourceVersion"].as_str();
        if version.is_some() && version != live.meta.resource_version.as_deref() {
            return Err(Refusal::Stale);
        }
        let mut whole = live.to_json();
        json_patch::merge(&mut whole, patch);
        let mut object = Object::new(live.kind, whole).unwrap();
        if !patch["spec"][POLICY].is_null() {
            if !self.takes_policy {
                return Ok(());
            }
            manage_policy(&mut object, Some(&live), manager, false);
        }
        self.update(object, &live);
        Ok(())
    }

    /// Replaces exactly the version that was read.
    pub fn replace(&mut self, json: Value, read: &Object) -> Result<(), Refusal> {
        let live = self.as_read(&read.object_ref())?;
        if live.meta.resource_version != read.meta.resource_version {
            return Err(Refusal::Stale);
        }
        let mut object = Object::new(live.kind, json).unwrap();
        let labels = object.meta.labels.take();
        object.meta = live.meta.clone();
        object.meta.labels = labels;
        self.put(object);
        Ok(())
    }

    pub fn delete(&mut self, target: &ObjectRef, mode: DeleteMode) -> Result<(), Refusal> {
        let (live, time) = (self.as_read(target)?, self.time());
        if mode == DeleteMode::Force {
            self.remove(&live);
        }
        self.edit(&live, |object| {
            object.meta.deletion_timestamp = object.meta.deletion_timestamp.take().or(time);
            let grace = if mode == DeleteMode::ShortGrace { 1 } else { 30 };
            let before = object.meta.deletion_grace_period_seconds.unwrap_or(grace);
            object.meta.deletion_grace_period_seconds = Some(grace.min(before));
            if mode == DeleteMode::Orphan && !live.is_terminating() {
                object.meta.finalizers.get_or_insert_default().push("orphan".into());
            }
        });
        Ok(())
    }
}

/// Whoever changes a field takes it from the others. An apply also shares one that it leaves as it is.
fn manage_policy(set: &mut Object, before: Option<&Object>, manager: &str, applies: bool) {
    for field in ["whenDeleted", "whenScaled"] {
        let is_changed =
            before.is_none_or(|before| before.body["spec"][POLICY][field] != set.body["spec"][POLICY][field]);
        let fields = Some(FieldsV1(json!({"f:spec": {format!("f:{POLICY}"): {format!("f:{field}"): {}}}})));
        let entries = set.meta.managed_fields.get_or_insert_default();
        entries.retain(|entry| !is_changed || entry.fields_v1 != fields);
        let entry = ManagedFieldsEntry { manager: Some(manager.into()), fields_v1: fields, ..Default::default() };
        if (is_changed || applies) && !entries.contains(&entry) {
            entries.push(entry);
        }
    }
}
