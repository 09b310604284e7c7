//! A host on which everything happens at once: an object goes when it is deleted, or when its last owner has.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::{
    plan::{Action, Manner},
    spec::{Policy, Profile, Spec},
    state::{Claim, Kind, Object, Observed, Ordinal, PlaneId, Record, Scope, Uid, names},
};

/// The reference that the StatefulSet controller left on a claim. Any can be found under any policy.
#[derive(Clone, Copy, Debug)]
pub enum Tie {
    None,
    Set,
    Pod,
}

#[derive(Clone, Debug)]
pub struct ClaimShape {
    pub tie: Tie,
    /// It also has an owner that is someone else's.
    pub shared: bool,
    /// It has a member's name, and is not the plane's.
    pub foreign: bool,
}

/// A plane of one member. Further claims are those of earlier scale-downs, whose pods may still be stopping.
#[derive(Clone, Debug)]
pub struct Shape {
    pub policy: Policy,
    pub claims: Vec<ClaimShape>,
    pub protected: bool,
    pub retained_by_hand: bool,
    pub record_lost: bool,
}

#[derive(Clone)]
pub struct Model {
    pub objects: Vec<Object>,
    /// As each part went: 0 a controller's pod, 1 an API server's, 2 etcd's, 3 the keys, 4 the record.
    pub stopped: Vec<u8>,
}

fn owner(kind: &str, name: &str) -> Value {
    json!({"apiVersion": if kind == "Pod" { "v1" } else { "apps/v1" }, "kind": kind, "name": name, "uid": format!("{kind}/{name}")})
}

fn id() -> PlaneId {
    PlaneId("model".into())
}

fn object(kind: Kind, name: &str, component: Option<&str>, owners: Vec<Value>, mut body: Value) -> Object {
    let labels = component.map(|component| id().labels(component));
    body["metadata"] =
        json!({"name": name, "uid": format!("{kind:?}/{name}"), "labels": labels, "ownerReferences": owners});
    Object::new(kind, body).unwrap()
}

fn stored(record: &Record) -> Object {
    object(Kind::ConfigMap, names::RECORD, Some("record"), Vec::new(), record.to_object())
}

impl Model {
    pub fn new(shape: &Shape) -> Self {
        let mut spec = Spec::defaults(Profile::Kubernetes);
        (spec.protect, spec.etcd.pvc_delete_policy) = (shape.protected, shape.policy);
        let mut record = Record { target: Some(spec), ..Record::new(id()) };
        record.found(1);
        record.admit(Ordinal(0), Some(Uid("Claim/etcd-data-etcd-0".into())));
        record.settle();
        // Unless someone set it, Retain is what a host that has passed 1.27 makes of an absent field.
        let body = json!({"spec": {"volumeClaimTemplates": [{}], "persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Retain"}}});
        let mut set = object(Kind::StatefulSet, "etcd", Some("etcd"), Vec::new(), body);
        let by_hand = json!([{"manager": "kubectl", "fieldsV1": {"f:spec": {"f:persistentVolumeClaimRetentionPolicy": {"f:whenDeleted": {}}}}}]);
        set.meta.managed_fields = shape.retained_by_hand.then(|| serde_json::from_value(by_hand).unwrap());
        let mut objects = vec![
            set,
            object(Kind::Secret, names::KEYS, Some("keys"), Vec::new(), json!({})),
            object(Kind::Job, "keeper", None, Vec::new(), json!({})),
        ];
        objects.extend((!shape.record_lost).then(|| stored(&record)));
        for name in ["kube-apiserver", "kube-controller-manager"] {
            let chain = [
                (Kind::Deployment, Vec::new()),
                (Kind::ReplicaSet, vec![owner("Deployment", name)]),
                (Kind::Pod, vec![owner("ReplicaSet", name)]),
            ];
            objects.extend(chain.map(|(kind, owners)| object(kind, name, Some(name), owners, json!({}))));
        }
        for (ordinal, claim) in (0..).map(Ordinal).zip(&shape.claims) {
            let tie = match claim.tie {
                Tie::None => None,
                Tie::Set => Some(owner("StatefulSet", "etcd")),
                Tie::Pod => Some(owner("Pod", &ordinal.name())),
            };
            let owners = tie.into_iter().chain(claim.shared.then(|| owner("Job", "keeper"))).collect();
            objects.push(object(Kind::Claim, &ordinal.claim(), (!claim.foreign).then_some("etcd"), owners, json!({})));
            objects.push(object(
                Kind::Pod,
                &ordinal.name(),
                Some("etcd"),
                vec![owner("StatefulSet", "etcd")],
                json!({}),
            ));
        }
        Self { objects, stopped: Vec::new() }
    }

    pub fn look(&self) -> Observed {
        let (own, foreign): (Vec<_>, Vec<_>) =
            self.objects.iter().cloned().partition(|object| object.plane().is_some());
        let mut seen = Observed::new(Scope::default(), jiff::Timestamp::UNIX_EPOCH, None, own).unwrap();
        seen.lookalikes = foreign.iter().filter(|object| object.kind == Kind::Claim).map(Claim::from).collect();
        seen
    }

    pub fn has(&self, kind: Kind, name: &str) -> bool {
        self.objects.iter().any(|object| object.is(kind, name))
    }

    pub fn claims(&self) -> BTreeSet<String> {
        self.objects.iter().filter(|object| object.kind == Kind::Claim).map(|claim| claim.name().to_owned()).collect()
    }

    pub fn perform(&mut self, action: &Action) {
        match action {
            Action::Save(record) => {
                self.objects.retain(|object| !object.is(Kind::ConfigMap, names::RECORD));
                self.objects.push(stored(record));
            }
            Action::Patch { target, patch, .. } => {
                let object = self.objects.iter_mut().find(|object| object.uid() == target.uid).unwrap();
                let mut whole = object.to_json();
                json_patch::merge(&mut whole, patch);
                *object = Object::new(object.kind, whole).unwrap();
            }
            Action::Delete(target, manner) => {
                let owners = self.objects.iter_mut().filter_map(|object| object.meta.owner_references.as_mut());
                owners
                    .filter(|_| *manner == Manner::Orphan)
                    .for_each(|owners| owners.retain(|owner| owner.uid != target.uid.0));
                self.remove(&target.uid);
            }
            other => panic!("removing a plane needs no {other}"),
        }
    }

    fn remove(&mut self, uid: &Uid) {
        let Some(at) = self.objects.iter().position(|object| object.uid() == *uid) else { return };
        let gone = self.objects.remove(at);
        self.stopped.extend(match (gone.kind, gone.component()) {
            (Kind::Pod, "kube-controller-manager") => Some(0),
            (Kind::Pod, "kube-apiserver") => Some(1),
            (Kind::Pod, _) => Some(2),
            (Kind::Secret, _) => Some(3),
            (Kind::ConfigMap, _) => Some(4),
            _ => None,
        });
        let lives = |uid: &str| self.objects.iter().any(|object| object.uid().0 == uid);
        let garbage: Vec<Uid> = self
            .objects
            .iter()
            .filter(|object| !object.owners().is_empty() && !object.owners().iter().any(|owner| lives(&owner.uid)))
            .map(Object::uid)
            .collect();
        garbage.iter().for_each(|uid| self.remove(uid));
    }
}
