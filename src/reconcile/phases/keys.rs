//! The plane's keys, and what follows when they change.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::json;

use super::Plane;
use crate::{
    failure::Failure,
    format::{Authority, Keys, names},
    observed::{Kind, Manifest, Object},
    pki::Credentials,
    reconcile::{
        Action, Patch, claims,
        step::{Stage, perform, save},
        stop,
    },
    spec::{Component, ETCD, Storage},
};

impl Plane<'_> {
    /// The claims of a retained plane have the names that this one needs. Its data stays on them in its
    /// own folder, and its keys and record stay in a Secret.
    pub fn inherit(&self) -> Stage {
        let Some(predecessor) = &self.record.predecessor else { return Ok(()) };
        let id = &self.record.id;
        let left = || self.seen.left_by_predecessor();
        let archive = predecessor.id.keys_archive();
        let keys = left().find(|object| object.is(Kind::Secret, names::KEYS));
        if self.seen.find(Kind::Secret, &archive).is_none() {
            let mut data = keys.map_or_else(|| json!({}), |keys| keys.body["data"].clone());
            data["record.json"] = json!(BASE64_STANDARD.encode(json!(predecessor).to_string()));
            let metadata = json!({"name": archive, "labels": id.labels("keys")});
            let secret =
                Manifest::new(json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data}));
            return perform([Action::Create(secret.map_err(anyhow::Error::from)?)]);
        }
        // First, because without a record the keys say whose the namespace is.
        perform(keys.map(|keys| Action::set_keys(keys, id, &self.keys)))?;
        let take = |object: &Object| {
            let component = if object.kind == Kind::Claim { ETCD.name } else { "keys" };
            Action::Patch(object.object_ref(), Patch::Label { id: id.clone(), component: component.to_owned() })
        };
        perform(left().map(take))?;
        save(self.record, |record| record.predecessor = None)
    }

    pub fn keys(&self) -> Stage {
        let (id, keys) = (&self.record.id, &self.keys);
        let Some(live) = self.seen.keys() else { return perform([Action::Create(keys.to_manifest(id)?)]) };
        let stored = Keys::from(live);
        if stored == *keys {
            return Ok(());
        }
        // A job reads the keys after the data, and would get the new ones.
        stop::snapshot_jobs(self.seen, None)?;
        // Without a record, the claims say which keys the data needs.
        let kept = keys.keyring().keys;
        if stored.keyring().keys.iter().any(|key| !kept.contains(key)) {
            claims::annotate(self.record, self.seen)?;
        }
        perform([Action::set_keys(live, id, keys)])
    }

    /// Has every certificate issued anew once an authority has changed, and the pods restarted.
    pub fn follow_authorities(&self) -> Stage {
        let stale = |component: &Component, authority: Authority| {
            let secret = self.seen.find(Kind::Secret, &names::certificates_secret(component.name));
            secret.filter(|secret| Credentials::has_other_authority(secret, &self.keys, authority))
        };
        // etcd reads its trust only at start, and members under two authorities cannot talk.
        if stale(&ETCD, Authority::Etcd).is_some() {
            if self.spec.storage() == Storage::EmptyDir && self.record.has_served() {
                return Err(Failure::stuck("etcd's authority has changed, and a restart would lose its data").into());
            }
            self.stop_all()?;
        }
        let is_missed = |component: &'static Component| {
            stale(component, Authority::Plane).is_some_and(|secret| self.credentials(component).are_in(secret))
        };
        let due = self.spec.deployments().any(is_missed);
        save(self.record, |record| record.certificate_generation += u32::from(due))
    }

    pub fn restart_all(&self) -> Stage {
        if self.record.needs_restart {
            self.stop_all()?;
        }
        save(self.record, |record| record.needs_restart = false)
    }

    pub fn stop_all(&self) -> Stage {
        self.note_snapshot(self.seen.last_snapshot())?;
        // Without a record, only the claims will say that a newer version has run, such as one set by hand.
        let mut annotated = self.seen.claims.iter().filter_map(|claim| claim.metadata.as_ref());
        if annotated.any(|metadata| metadata.current && metadata.last_run != self.record.last_run) {
            claims::annotate(self.record, self.seen)?;
        }
        stop::all(self.record, self.seen)
    }

    pub fn credentials(&self, component: &'static Component) -> Credentials {
        Credentials::new(component, self.spec, self.record, &self.seen.scope.namespace, &self.keys)
    }

    pub fn issue(&self, component: &'static Component) -> Option<Action> {
        let credentials = self.credentials(component);
        let secret = self.seen.find(Kind::Secret, &credentials.secret_name());
        (!secret.is_some_and(|secret| credentials.are_in(secret))).then_some(Action::Issue(credentials))
    }
}
