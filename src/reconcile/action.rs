//! Every write that `ctl` can make.

use std::{collections::BTreeSet, fmt};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde_json::{Value, json};

use crate::{
    format::{
        DataGeneration, Destination, Grant, Keys, LastSnapshot, Ordinal, PlaneId, Reclaim, Record, Token, TokenSecret,
        Uid, VolumeMetadata, Writer, names,
    },
    observed::{Claim, CompletedStep, Kind, Leadership, Manifest, MemberId, Object, ObjectRef, Volume},
    pki::Credentials,
    spec::{Feature, Minor, Policy, Size},
};

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    SaveRecord(Box<Record>),
    Apply(Manifest),
    ApplyEtcdSet {
        manifest: Manifest,
        replicas: u32,
        policy: Option<Policy>,
    },
    /// Never replaces an object.
    Create(Manifest),
    Issue(Credentials),
    Patch(ObjectRef, Patch),
    Delete(ObjectRef, DeleteMode),
    /// An API server puts Kubernetes' own roles back when it starts.
    RestartApiServer(ObjectRef),
    Etcd {
        via: Ordinal,
        change: EtcdChange,
    },
    PlaneApi(PlaneApiChange),
    /// This and the following take many requests, and start over if they are cut off.
    Backup(Destination),
    /// Has a helper pod save a snapshot in the repository.
    Snapshot(Manifest),
    /// Has a helper pod make a new data folder from old data.
    LoadData {
        pod: Manifest,
        generation: DataGeneration,
        /// A pod that runs first, and ends well if the claim has room.
        space_check: Option<Manifest>,
        claim: String,
    },
    PruneDataDirs {
        pod: Manifest,
        claim: Uid,
        keep: Vec<DataGeneration>,
    },
    /// Has the API server store these resources anew, and checks in etcd that `writer` has written all of them. An
    /// external etcd is reached through the relay.
    Rewrite {
        resources: BTreeSet<String>,
        writer: Option<Writer>,
        relay: Option<Manifest>,
    },
    /// Has a helper pod be a new claim's first consumer.
    Provision(Manifest),
    /// Checks through a helper pod that the external etcd holds the same data.
    Compare(Manifest),
    /// Marks the key prefix in the external etcd as the plane's, through a helper pod.
    MarkPrefix(Manifest),
}

/// A change to one object on the host.
#[derive(Clone, Debug, PartialEq)]
pub enum Patch {
    Retention(Policy),
    /// The claim's own StatefulSet, if that is to own it, and its other owners.
    Owners {
        set: Option<OwnerReference>,
        others: Vec<OwnerReference>,
    },
    Grow(Size),
    /// With the merge patch of a workload's spec.
    RemoveAdditions(Value),
    Reclaim(Reclaim),
    /// Gives a released volume to a claim.
    Bind {
        namespace: String,
        claim: ObjectRef,
    },
    Annotate {
        id: PlaneId,
        metadata: Option<Box<VolumeMetadata>>,
        unused_since: Option<Timestamp>,
    },
    /// A changed annotation has the kubelet or the binder look at an object at once.
    Refresh(i64),
    /// Has a Deployment replace its pods, for a file that changed at this time.
    Restart(Timestamp),
    LastSnapshot(LastSnapshot),
    Label {
        id: PlaneId,
        component: String,
    },
    /// With the plane's label, since the Secret may be a predecessor's.
    Keys {
        id: PlaneId,
        keys: Keys,
        dropped: Vec<String>,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub enum PlaneApiChange {
    SetUp(Setup),
    /// Spares a controller the wait for a Lease whose holder is gone.
    FreeLease {
        name: &'static str,
        held: Leadership,
    },
    /// Puts these bundles into ConfigMap extension-apiserver-authentication.
    ResetTrust(std::collections::BTreeMap<&'static str, String>),
    /// Fails if a stored object of these resources cannot be read.
    ReadAll {
        resources: &'static [&'static str],
        hint: String,
    },
    /// Has each token Secret filled anew, and deletes each bootstrap token, that is of none of the keys with these IDs.
    RenewTokens(BTreeSet<String>),
    Grant(Grant),
    Revoke(String),
    CreateToken(Token, TokenSecret),
    DeleteToken(String),
}

/// The objects to make inside the plane.
#[derive(Clone, Debug, PartialEq)]
pub struct Setup {
    pub objects: Vec<Value>,
    /// Karmada's archive. Without it the data holds the CRDs already, and those among `objects` only patch them.
    pub crds: Option<Vec<u8>>,
    pub digest: String,
    pub features: BTreeSet<Feature>,
    /// The features that were set up and are off now, and their objects.
    pub former_features: BTreeSet<Feature>,
    pub former_objects: Vec<Value>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeleteMode {
    /// What it owns goes with it.
    Cascade,
    Orphan,
    /// For a pod that has nobody to hand over to.
    ShortGrace,
    /// Frees the name of a pod whose kubelet does not answer. It stops no process.
    Force,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EtcdChange {
    AddLearner(Ordinal),
    Promote(Ordinal, MemberId),
    Remove(Option<Ordinal>, MemberId),
    MoveLeader(Ordinal, MemberId),
    Compact,
    Defragment(Ordinal),
    /// Each member compacts at its own pace, and only the one that is asked is waited for.
    CompactAndDefragment(Ordinal),
    ClearSpaceAlarm,
    /// Has every member put its data into the format of this minor.
    EnableDowngrade(Minor),
    CancelDowngrade,
    /// Clears the CORRUPT alarm that names this member.
    ClearCorruptAlarm(MemberId),
}

impl Patch {
    /// As a JSON merge patch. One that replaces a list, or that races the host, holds only for the version read.
    pub fn to_json(&self, target: &ObjectRef) -> Value {
        let as_read = json!({"resourceVersion": target.version});
        match self {
            Self::Retention(policy) => {
                let fields = json!({"whenDeleted": policy.when_deleted, "whenScaled": policy.when_scaled});
                json!({"spec": {"persistentVolumeClaimRetentionPolicy": fields}})
            }
            Self::Owners { set, others } => {
                let owners: Vec<_> = others.iter().chain(set).collect();
                json!({"metadata": {"resourceVersion": target.version, "ownerReferences": owners}})
            }
            Self::RemoveAdditions(spec) => json!({"metadata": as_read, "spec": spec}),
            Self::Grow(size) => json!({"spec": {"resources": {"requests": {"storage": size}}}}),
            Self::Reclaim(reclaim) => json!({"metadata": as_read, "spec": {"persistentVolumeReclaimPolicy": reclaim}}),
            Self::Bind { namespace, claim } => {
                let reference =
                    json!({"namespace": namespace, "name": claim.name, "uid": claim.uid, "resourceVersion": null});
                json!({"metadata": as_read, "spec": {"claimRef": reference}})
            }
            // Volumes inherit no labels, and are found by this one.
            Self::Annotate { id, metadata, unused_since } => json!({"metadata": {
                "labels": {names::PLANE_ID: id},
                "annotations": {
                    names::VOLUME_METADATA: metadata.as_ref().map(|metadata| json!(metadata).to_string()),
                    names::UNUSED_SINCE: unused_since.map(|time| format!("{time:.0}")),
                },
            }}),
            Self::Refresh(round) => json!({"metadata": {"annotations": {names::REFRESH: round.to_string()}}}),
            Self::Restart(time) => json!({"spec": {"template": {"metadata": {"annotations": {names::RESTART: time}}}}}),
            Self::LastSnapshot(last) => {
                json!({"metadata": {"annotations": {names::LAST_SNAPSHOT: json!(last).to_string()}}})
            }
            Self::Label { id, component } => {
                json!({"metadata": {"labels": {names::PLANE_ID: id, names::COMPONENT: component}}})
            }
            Self::Keys { id, keys, dropped } => {
                let mut data = keys.to_secret_data();
                dropped.iter().for_each(|name| data[name] = Value::Null);
                json!({"metadata": {"labels": id.labels("keys")}, "data": data})
            }
        }
    }

    fn verb(&self) -> &'static str {
        match self {
            Self::Retention(_) => "setting the policy of",
            Self::Owners { .. } => "correcting the owners of",
            Self::Grow(_) => "growing",
            Self::RemoveAdditions(_) => "removing the additions to",
            Self::Reclaim(_) => "setting the reclaim policy of",
            Self::Bind { .. } => "binding",
            Self::Annotate { .. } | Self::LastSnapshot(_) => "annotating",
            Self::Refresh(_) => "refreshing",
            Self::Restart(_) => "restarting",
            Self::Label { .. } => "labelling",
            Self::Keys { .. } => "updating",
        }
    }
}

impl Action {
    pub fn delete(object: &Object) -> Self {
        Self::Delete(object.object_ref(), DeleteMode::Cascade)
    }

    pub fn set_reclaim(volume: &Volume, reclaim: Reclaim) -> Self {
        Self::Patch(volume.object_ref.clone(), Patch::Reclaim(reclaim))
    }

    pub fn bind(volume: &Volume, claim: &Claim, namespace: &str) -> Self {
        Self::Patch(
            volume.object_ref.clone(),
            Patch::Bind { namespace: namespace.to_owned(), claim: claim.object_ref.clone() },
        )
    }

    pub fn set_keys(secret: &Object, id: &PlaneId, keys: &Keys) -> Self {
        let dropped = Keys::from(secret).0.into_keys().filter(|name| !keys.0.contains_key(name)).collect();
        Self::Patch(secret.object_ref(), Patch::Keys { id: id.clone(), keys: keys.clone(), dropped })
    }

    /// The kind of object on the host that it writes.
    pub fn touches(&self) -> Option<Kind> {
        match self {
            Self::SaveRecord(_) => Some(Kind::ConfigMap),
            Self::Issue(_) => Some(Kind::Secret),
            Self::Apply(manifest) | Self::ApplyEtcdSet { manifest, .. } | Self::Create(manifest) => Some(manifest.kind),
            Self::Patch(target, _) | Self::Delete(target, _) | Self::RestartApiServer(target) => Some(target.kind),
            Self::LoadData { .. }
            | Self::PruneDataDirs { .. }
            | Self::Snapshot(_)
            | Self::Provision(_)
            | Self::Compare(_)
            | Self::MarkPrefix(_) => Some(Kind::Pod),
            Self::Rewrite { relay, .. } => relay.as_ref().map(|relay| relay.kind),
            Self::Etcd { .. } | Self::PlaneApi(_) | Self::Backup(_) => None,
        }
    }

    /// Whether it can destroy something, or lets Kubernetes do so, and so must not rest on a watch that lags.
    pub fn needs_fresh_read(&self) -> bool {
        match self {
            Self::SaveRecord(_) | Self::Apply(_) | Self::Create(_) | Self::Issue(_) => false,
            Self::Patch(
                _,
                Patch::Retention(_)
                | Patch::RemoveAdditions(_)
                | Patch::Owners { .. }
                | Patch::Reclaim(_)
                | Patch::Bind { .. }
                | Patch::Keys { .. },
            ) => true,
            Self::Patch(
                _,
                Patch::Grow(_)
                | Patch::Annotate { .. }
                | Patch::Refresh(_)
                | Patch::Restart(_)
                | Patch::LastSnapshot(_)
                | Patch::Label { .. },
            ) => false,
            Self::Etcd { change, .. } => matches!(change, EtcdChange::Remove(..)),
            Self::PlaneApi(change) => matches!(change, PlaneApiChange::FreeLease { .. }),
            Self::ApplyEtcdSet { .. }
            | Self::Delete(..)
            | Self::RestartApiServer(_)
            | Self::Rewrite { .. }
            | Self::Backup(_)
            | Self::LoadData { .. }
            | Self::PruneDataDirs { .. }
            | Self::Snapshot(_)
            | Self::Provision(_)
            | Self::Compare(_)
            | Self::MarkPrefix(_) => true,
        }
    }

    /// What its success leaves to remember, where it leaves nothing to observe.
    pub fn completed_step(&self) -> Option<CompletedStep> {
        match self {
            Self::Apply(manifest) | Self::ApplyEtcdSet { manifest, .. } => {
                Some(CompletedStep::Applied(manifest.kind, manifest.name.clone()))
            }
            Self::RestartApiServer(_) => Some(CompletedStep::RestartedApiServer),
            Self::Etcd { change: EtcdChange::Compact, .. } => Some(CompletedStep::Compacted),
            Self::Etcd {
                change: EtcdChange::Defragment(ordinal) | EtcdChange::CompactAndDefragment(ordinal), ..
            } => Some(CompletedStep::Defragmented(*ordinal)),
            Self::PlaneApi(PlaneApiChange::SetUp(_)) => Some(CompletedStep::SetUp),
            Self::PlaneApi(PlaneApiChange::ReadAll { .. }) => Some(CompletedStep::ReadRestoredData),
            Self::PlaneApi(PlaneApiChange::RenewTokens(_)) => Some(CompletedStep::RenewedTokens),
            Self::PlaneApi(
                PlaneApiChange::Grant(_)
                | PlaneApiChange::Revoke(_)
                | PlaneApiChange::CreateToken(..)
                | PlaneApiChange::DeleteToken(_),
            ) => Some(CompletedStep::ChangedInside),
            Self::Rewrite { .. } => Some(CompletedStep::Rewritten),
            Self::LoadData { .. } => Some(CompletedStep::LoadedData),
            Self::PruneDataDirs { claim, .. } => Some(CompletedStep::PrunedDataDirs(claim.clone())),
            Self::Compare(_) => Some(CompletedStep::Compared),
            Self::MarkPrefix(_) => Some(CompletedStep::MarkedPrefix),
            _ => None,
        }
    }

    /// Whether a user who did not ask for detail wants to hear of it.
    pub fn is_notable(&self) -> bool {
        match self {
            Self::Apply(manifest) => matches!(manifest.kind, Kind::Deployment | Kind::CronJob),
            Self::Delete(target, mode) => match target.kind {
                Kind::Deployment | Kind::CronJob | Kind::StatefulSet | Kind::Claim | Kind::Namespace => true,
                Kind::Pod => *mode != DeleteMode::ShortGrace,
                _ => false,
            },
            Self::Patch(_, patch) => {
                matches!(patch, Patch::Reclaim(_) | Patch::Bind { .. } | Patch::Restart(_) | Patch::RemoveAdditions(_))
            }
            Self::PlaneApi(change) => matches!(change, PlaneApiChange::ReadAll { .. }),
            Self::SaveRecord(_) | Self::Create(_) | Self::Issue(_) => false,
            _ => true,
        }
    }
}

impl fmt::Display for Action {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::SaveRecord(_) => write!(out, "saving ConfigMap {}", names::RECORD),
            Self::Apply(manifest) | Self::ApplyEtcdSet { manifest, .. } => write!(out, "applying {manifest}"),
            Self::Create(manifest) => write!(out, "creating {manifest}"),
            Self::Issue(credentials) => write!(out, "issuing certificates for {}", credentials.component.name),
            Self::Patch(target, patch) => write!(out, "{} {target}", patch.verb()),
            Self::Delete(target, DeleteMode::Force) => write!(out, "force-deleting {target}"),
            Self::Delete(target, _) => write!(out, "deleting {target}"),
            Self::RestartApiServer(pod) => write!(out, "restarting {pod}, which puts Kubernetes' own roles back"),
            Self::Etcd { change, .. } => change.fmt(out),
            Self::PlaneApi(PlaneApiChange::SetUp(_)) => out.write_str("setting up the plane's own objects"),
            Self::PlaneApi(PlaneApiChange::FreeLease { name, .. }) => write!(out, "freeing the Lease of {name}"),
            Self::PlaneApi(PlaneApiChange::ResetTrust(_)) => out.write_str("ending the trust in other authorities"),
            Self::PlaneApi(PlaneApiChange::ReadAll { .. }) => out.write_str("reading the restored data"),
            Self::PlaneApi(PlaneApiChange::RenewTokens(_)) => {
                out.write_str("replacing the tokens of keys that are gone")
            }
            Self::PlaneApi(PlaneApiChange::Grant(grant)) => write!(out, "granting access to {}", grant.name),
            Self::PlaneApi(PlaneApiChange::Revoke(name)) => write!(out, "revoking the access of {name}"),
            Self::PlaneApi(PlaneApiChange::CreateToken(token, _)) => write!(out, "creating token {}", token.id),
            Self::PlaneApi(PlaneApiChange::DeleteToken(id)) => write!(out, "deleting token {id}"),
            Self::Rewrite { resources, .. } => {
                write!(out, "rewriting {}, and checking them in etcd", crate::words::listed(resources))
            }
            Self::Backup(_) => out.write_str("taking the backup"),
            Self::Snapshot(_) => out.write_str("taking the snapshot"),
            Self::LoadData { .. } => out.write_str("making etcd's new data folder"),
            Self::PruneDataDirs { .. } => out.write_str("removing old data folders"),
            Self::Provision(_) => out.write_str("making a volume where the spread has room for it"),
            Self::Compare(_) => out.write_str("comparing the external etcd with the plane's own"),
            Self::MarkPrefix(_) => out.write_str("marking the key prefix in the external etcd"),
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
            Self::CompactAndDefragment(ordinal) => write!(out, "compacting and defragmenting {ordinal}"),
            Self::ClearSpaceAlarm => out.write_str("clearing etcd's space alarm"),
            Self::EnableDowngrade(line) => write!(out, "enabling etcd's downgrade to {line}"),
            Self::CancelDowngrade => out.write_str("cancelling etcd's downgrade"),
            Self::ClearCorruptAlarm(_) => out.write_str("clearing etcd's corruption alarm"),
        }
    }
}
