//! What `next` can answer.

use std::{fmt, time::Duration};

use serde_json::{Value, json};

use crate::{
    failure::Failure,
    pki::Credentials,
    state::{
        Claim, Deed, Handle, Kind, Leadership, Manifest, MemberId, Object, Observed, Ordinal, Pod, Reclaim, Record,
        Uid, Volume, names,
    },
};

#[derive(Debug, PartialEq)]
pub enum Step {
    /// These do not depend on each other.
    Do(Vec<Action>),
    Wait(Wait),
    Done,
    Stuck(Failure),
}

/// `Ok` once this part of the work is behind us. Stages are chained with `?`, from the top on every look.
pub type Stage<T = ()> = Result<T, Step>;

#[derive(Debug, Default, PartialEq)]
pub struct Wait {
    /// Completes "waiting for".
    pub what: String,
    /// What is known to be wrong.
    pub causes: Vec<String>,
    /// Objects whose events, logs or users may say more.
    pub suspects: Vec<Handle>,
    /// Set if the outcome does not depend on it: the run goes on after this long.
    pub patience: Option<Duration>,
    /// More waiting will not help.
    pub hopeless: bool,
    /// It is for an API server or a controller, so asking etcd again would only add load.
    pub above_etcd: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Save(Box<Record>),
    Apply(Manifest),
    /// Never replaces an object.
    Create(Manifest),
    Issue(Credentials),
    Patch {
        target: Handle,
        patch: Value,
        purpose: &'static str,
    },
    Delete(Handle, Manner),
    Etcd {
        via: Ordinal,
        change: EtcdChange,
    },
    SetUp(Setup),
    /// Spares a controller the wait for a Lease whose holder is gone.
    FreeLease {
        name: &'static str,
        held: Leadership,
    },
    Chore(Chore),
}

/// The objects to make inside the plane.
#[derive(Clone, Debug, PartialEq)]
pub struct Setup {
    pub objects: Vec<Value>,
    /// Karmada's archive. Without it the data holds the CRDs already, and those among `objects` only patch them.
    pub crds: Option<Vec<u8>>,
    pub digest: String,
}

/// Work that takes many requests, and that starts over if it is cut off.
#[derive(Clone, Debug, PartialEq)]
pub enum Chore {
    /// The helper pod that makes a seed's data folder.
    Plant(Manifest),
    /// The helper pod that removes a claim's old data folders.
    Tidy(Uid, Manifest),
    Backup,
    /// Through this helper pod, checks that the external etcd holds the same data.
    Compare(Manifest),
    /// Through this helper pod, marks the key prefix in the external etcd as the plane's.
    MarkPrefix(Manifest),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Manner {
    /// What it owns goes with it.
    Cascade,
    Orphan,
    /// For a pod that has nobody to hand over to.
    Promptly,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EtcdChange {
    AddLearner(Ordinal),
    Promote(Ordinal, MemberId),
    Remove(Option<Ordinal>, MemberId),
    MoveLeader(Ordinal, MemberId),
    Compact,
    Defragment(Ordinal),
    ClearSpaceAlarm,
}

impl Step {
    /// Whether etcd's answers from before this step are as good after it.
    pub fn leaves_etcd_alone(&self) -> bool {
        let is_aside =
            |action: &Action| -> bool { !action.is_final() && action.touches().is_some_and(|kind| kind != Kind::Pod) };
        match self {
            Self::Do(actions) => actions.iter().all(is_aside),
            Self::Wait(wait) => wait.above_etcd,
            Self::Done | Self::Stuck(_) => false,
        }
    }
}

impl Action {
    pub fn delete(object: &Object) -> Self {
        Self::Delete(object.handle(), Manner::Cascade)
    }

    pub fn annotate(target: &Handle, annotations: Value, purpose: &'static str) -> Self {
        Self::Patch { target: target.clone(), patch: json!({"metadata": {"annotations": annotations}}), purpose }
    }

    pub fn set_reclaim(volume: &Volume, reclaim: Reclaim) -> Self {
        let patch: Value = json!({"spec": {"persistentVolumeReclaimPolicy": reclaim}});
        Self::Patch { target: volume.handle.clone(), patch, purpose: "setting the reclaim policy of" }
    }

    /// Gives a released volume to `claim`, unless someone else took it since it was read.
    pub fn bind(volume: &Volume, claim: &Claim, namespace: &str) -> Self {
        let reference: Value =
            json!({"namespace": namespace, "name": claim.name(), "uid": claim.uid(), "resourceVersion": null});
        let patch: Value =
            json!({"metadata": {"resourceVersion": volume.handle.version}, "spec": {"claimRef": reference}});
        Self::Patch { target: volume.handle.clone(), patch, purpose: "binding" }
    }

    /// The kind of object on the host that it writes.
    pub fn touches(&self) -> Option<Kind> {
        match self {
            Self::Save(_) => Some(Kind::ConfigMap),
            Self::Issue(_) => Some(Kind::Secret),
            Self::Apply(manifest) | Self::Create(manifest) => Some(manifest.kind),
            Self::Patch { target, .. } | Self::Delete(target, _) => Some(target.kind),
            Self::Chore(_) => Some(Kind::Pod),
            Self::Etcd { .. } | Self::SetUp(_) | Self::FreeLease { .. } => None,
        }
    }

    /// Whether it cannot be taken back, and so must not rest on a watch that lags.
    pub fn is_final(&self) -> bool {
        matches!(
            self,
            Self::Delete(..)
                | Self::FreeLease { .. }
                | Self::Chore(_)
                | Self::Etcd { change: EtcdChange::Remove(..), .. }
        )
    }

    /// Whether a user who did not ask for detail wants to hear of it.
    pub fn is_notable(&self) -> bool {
        match self {
            Self::Apply(manifest) => matches!(manifest.kind, Kind::Deployment | Kind::StatefulSet),
            Self::Delete(target, manner) => match target.kind {
                Kind::Deployment | Kind::StatefulSet | Kind::Claim | Kind::Namespace => true,
                Kind::Pod => *manner != Manner::Promptly,
                _ => false,
            },
            Self::Etcd { .. } | Self::Chore(_) => true,
            _ => false,
        }
    }
}

impl fmt::Display for Action {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Save(_) => write!(out, "saving ConfigMap {}", names::RECORD),
            Self::Apply(manifest) => write!(out, "applying {manifest}"),
            Self::Create(manifest) => write!(out, "creating {manifest}"),
            Self::Issue(credentials) => write!(out, "issuing certificates for {}", credentials.component.name),
            Self::Patch { target, purpose, .. } => write!(out, "{purpose} {target}"),
            Self::Delete(target, _) => write!(out, "deleting {target}"),
            Self::Etcd { change, .. } => change.fmt(out),
            Self::SetUp(_) => out.write_str("setting up the plane's own objects"),
            Self::FreeLease { name, .. } => write!(out, "freeing the Lease of {name}"),
            Self::Chore(Chore::Plant(_)) => out.write_str("making etcd's new data folder"),
            Self::Chore(Chore::Tidy(..)) => out.write_str("removing old data folders"),
            Self::Chore(Chore::Backup) => out.write_str("taking the backup"),
            Self::Chore(Chore::Compare(_)) => out.write_str("comparing the external etcd with the plane's own"),
            Self::Chore(Chore::MarkPrefix(_)) => out.write_str("marking the key prefix in the external etcd"),
        }
    }
}

impl fmt::Display for EtcdChange {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AddLearner(ordinal) => write!(out, "adding {ordinal} as a learner"),
            Self::Promote(ordinal, _) => write!(out, "promoting {ordinal}"),
            Self::Remove(Some(ordinal), _) => write!(out, "removing member {ordinal}"),
            Self::Remove(None, id) => write!(out, "removing member {:x}", id.0),
            Self::MoveLeader(ordinal, _) => write!(out, "making {ordinal} the leader"),
            Self::Compact => out.write_str("compacting etcd's history"),
            Self::Defragment(ordinal) => write!(out, "defragmenting {ordinal}"),
            Self::ClearSpaceAlarm => out.write_str("clearing etcd's space alarm"),
        }
    }
}

impl Wait {
    pub fn new(what: impl Into<String>) -> Self {
        Self { what: what.into(), ..Self::default() }
    }

    pub fn on(mut self, suspects: impl IntoIterator<Item = Handle>) -> Self {
        self.suspects.extend(suspects);
        self
    }

    /// Waits while there are suspects, but goes on without them once the patience is spent.
    pub fn for_at_most(self, patience: Duration, seen: &Observed) -> Stage {
        let is_over: bool = self.suspects.is_empty() || seen.deeds.contains(&Deed::GaveUp(self.what.clone()));
        until(is_over, || Self { patience: Some(patience), ..self })
    }

    pub fn because(mut self, causes: impl IntoIterator<Item = String>) -> Self {
        self.causes.extend(causes);
        self
    }

    pub fn on_pods<'a>(self, pods: impl IntoIterator<Item = &'a Pod>) -> Self {
        pods.into_iter().fold(self, |wait, pod| wait.on([pod.handle.clone()]).because(pod.complaint()))
    }
}

impl From<Wait> for Step {
    fn from(wait: Wait) -> Self {
        Self::Wait(wait)
    }
}

impl From<Failure> for Step {
    fn from(failure: Failure) -> Self {
        Self::Stuck(failure)
    }
}

impl From<anyhow::Error> for Step {
    fn from(error: anyhow::Error) -> Self {
        Self::Stuck(error.into())
    }
}

/// A stage that is behind us once it has no action left.
pub fn perform(actions: impl IntoIterator<Item = Action>) -> Stage {
    let actions: Vec<Action> = actions.into_iter().collect();
    if actions.is_empty() { Ok(()) } else { Err(Step::Do(actions)) }
}

pub fn save(record: &Record, change: impl FnOnce(&mut Record)) -> Stage {
    let changed: Record = record.with(change);
    perform((changed != *record).then(|| Action::Save(Box::new(changed))))
}

pub fn until(holds: bool, wait: impl FnOnce() -> Wait) -> Stage {
    if holds { Ok(()) } else { Err(wait().into()) }
}

/// Waits until none of `objects` is left, naming the finalizers that are not Kubernetes' own.
pub fn until_gone<'a>(what: &str, objects: impl IntoIterator<Item = &'a Object>) -> Stage {
    let left: Vec<&Object> = objects.into_iter().collect();
    let held = left.iter().filter(|object| object.is_terminating()).flat_map(|object| {
        let foreign = object
            .finalizers()
            .iter()
            .filter(|name| !["kubernetes.io/pvc-protection", "orphan"].contains(&name.as_str()));
        foreign.map(|finalizer| format!("{} is held by the finalizer {finalizer}", object.handle()))
    });
    until(left.is_empty(), || Wait::new(what).because(held).on(left.iter().map(|object| object.handle())))
}
