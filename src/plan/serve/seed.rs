//! Starting etcd over from old data. Nothing is overwritten: the new cluster has a data folder of its own.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use super::Plane;
use crate::{
    plan::{
        Action, Chore,
        step::{Stage, perform, save, until_gone},
        stop,
    },
    spec::ETCD,
    state::{Deed, Kind, Manifest, Member, MemberState, Object, Ordinal, Seed, Task, names},
};

impl Plane<'_> {
    pub fn seed(&self) -> Stage {
        let Some(seed) = self.record.seed().filter(|seed| !seed.planted) else { return Ok(()) };
        stop::clients(self.seen)?;
        stop::etcd(self.record, self.seen)?;
        until_gone("a deleted claim to go", self.seen.of(Kind::Claim).filter(|claim| claim.is_terminating()))?;
        let Some(claim) = self.seen.claim(seed.ordinal) else {
            return perform([self.create_claim(seed.ordinal)?]);
        };
        if !self.seen.deeds.contains(&Deed::Planted) {
            return perform([Action::Chore(Chore::Plant(self.renderer().planter(seed)?))]);
        }
        save(self.record, |record| {
            let vacant =
                |ordinal: Ordinal| (ordinal, Member { state: MemberState::Vacant, life: seed.life, store: None });
            record.members = Ordinal::first(seed.ordinal.0 + 1).map(vacant).collect();
            record.admit(seed.ordinal, Some(claim.uid().clone()));
            (record.cluster_id, record.ran) = (None, seed.ran);
            record.task = Some(Task::Seed(Seed { planted: true, ..seed.clone() }));
        })
    }

    /// The claims of a retained plane have the names that this one needs. Its data stays on them in its
    /// own folder, and its keys and record stay in a Secret.
    pub fn inherit(&self) -> Stage {
        let Some(predecessor) = &self.record.predecessor else { return Ok(()) };
        let left = || self.seen.others.iter().filter(|object| object.plane().as_ref() == Some(&predecessor.id));
        let keys: Option<&Object> = left().find(|object| object.is(Kind::Secret, names::KEYS));
        let archive: String = format!("{}-{}", names::KEYS, predecessor.id);
        if self.seen.find(Kind::Secret, &archive).is_none() {
            let mut data: Value = keys.map_or_else(|| json!({}), |keys| keys.body["data"].clone());
            data["record.json"] = json!(BASE64_STANDARD.encode(json!(predecessor).to_string()));
            let metadata: Value = json!({"name": archive, "labels": self.record.id.labels("keys")});
            let secret: Manifest =
                Manifest::new(json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data}))
                    .map_err(anyhow::Error::from)?;
            return perform([Action::Create(secret)]);
        }
        let own_keys: Value = self.serving.keys.to_manifest(&self.record.id)?.body["data"].take();
        let take = |object: &Object| -> Action {
            let component: &str = if object.kind == Kind::Claim { ETCD.name } else { "keys" };
            let mut patch: Value = json!({"metadata": {"labels": self.record.id.labels(component)}});
            if object.is(Kind::Secret, names::KEYS) {
                patch["data"] = replacing(&object.body["data"], &own_keys);
            }
            Action::Patch { target: object.handle(), patch, purpose: "taking over" }
        };
        perform(left().map(take))?;
        save(self.record, |record| record.predecessor = None)
    }
}

/// The merge patch that turns the map `old` into `new`.
pub fn replacing(old: &Value, new: &Value) -> Value {
    let names = [old, new].into_iter().filter_map(Value::as_object).flat_map(|files| files.keys());
    Value::Object(names.map(|name| (name.clone(), new[name].clone())).collect())
}
