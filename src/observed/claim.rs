//! Claims and their volumes.

use jiff::Timestamp;
use k8s_openapi::{api::core::v1::NodeSelector, apimachinery::pkg::apis::meta::v1::OwnerReference};

use super::{Object, ObjectRef};
use crate::{
    failure::Failure,
    format::{Ordinal, PlaneId, Reclaim, Uid, VolumeMetadata, names},
    spec::Size,
};

#[derive(Clone, Debug, PartialEq)]
pub struct Claim {
    pub object_ref: ObjectRef,
    /// `None` for a claim that was set aside under another name.
    pub ordinal: Option<Ordinal>,
    pub owners: Vec<OwnerReference>,
    pub finalizers: Vec<String>,
    pub terminating: bool,
    pub bound: bool,
    pub volume: Option<String>,
    pub size: Option<Size>,
    pub class: Option<String>,
    pub metadata: Option<VolumeMetadata>,
    pub created: Option<Timestamp>,
    pub unused_since: Option<Timestamp>,
}

impl From<&Object> for Claim {
    fn from(object: &Object) -> Self {
        Self {
            object_ref: object.object_ref(),
            ordinal: Ordinal::from_claim(object.name()),
            owners: object.owners().to_vec(),
            finalizers: object.finalizers().to_vec(),
            terminating: object.is_terminating(),
            bound: object.text("/status/phase") == Some("Bound"),
            volume: object.part("/spec/volumeName"),
            size: object.part("/spec/resources/requests/storage"),
            class: object.part("/spec/storageClassName"),
            metadata: VolumeMetadata::read(object).ok().flatten(),
            created: object.created(),
            unused_since: unused_since(object),
        }
    }
}

fn unused_since(object: &Object) -> Option<Timestamp> {
    object.annotation(names::UNUSED_SINCE)?.parse().ok()
}

/// The references that the StatefulSet controller sets, which have the garbage collector delete a claim.
fn is_retention_owner(owner: &OwnerReference) -> bool {
    match (owner.api_version.as_str(), owner.kind.as_str()) {
        ("apps/v1", "StatefulSet") => owner.name == names::ETCD_SET,
        ("v1", "Pod") => Ordinal::from_name(&owner.name).is_some(),
        _ => false,
    }
}

impl Claim {
    pub fn name(&self) -> &str {
        &self.object_ref.name
    }

    pub fn uid(&self) -> &Uid {
        &self.object_ref.uid
    }

    pub fn is_collectable(&self) -> bool {
        self.owners.iter().any(is_retention_owner)
    }

    pub fn is_owned_by(&self, uid: &Uid) -> bool {
        self.owners.iter().any(|owner| owner.uid == uid.0)
    }

    pub fn foreign_owners(&self) -> impl Iterator<Item = &OwnerReference> {
        self.owners.iter().filter(|owner| !is_retention_owner(owner))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Volume {
    pub object_ref: ObjectRef,
    pub reclaim: Reclaim,
    pub metadata: Option<VolumeMetadata>,
    pub unused_since: Option<Timestamp>,
    /// When it was last bound or released. Hosts say so from 1.29 on.
    pub phase_since: Option<Timestamp>,
    /// The UID of the claim that it is or was bound to.
    pub claim: Option<Uid>,
    pub released: bool,
    pub size: Option<Size>,
    pub class: Option<String>,
    /// The nodes from which it can be reached, unless that is all of them.
    pub node_affinity: Option<NodeSelector>,
    pub failure: Option<String>,
    /// The plane that its label names.
    pub plane: Option<PlaneId>,
    /// Why its metadata is not understood. No command judges such a volume.
    pub unreadable: Option<Failure>,
}

impl Volume {
    /// The values that its node affinity asks of a label.
    pub fn bound_to(&self, key: &str) -> impl Iterator<Item = &String> {
        let terms = self.node_affinity.iter().flat_map(|selector| &selector.node_selector_terms);
        let wanted = terms.flat_map(|term| term.match_expressions.iter().flatten());
        wanted
            .filter(move |wanted| wanted.key == key && wanted.operator == "In")
            .flat_map(|wanted| wanted.values.iter().flatten())
    }
}

impl From<&Object> for Volume {
    fn from(object: &Object) -> Self {
        let deletes = object.text("/spec/persistentVolumeReclaimPolicy") == Some("Delete");
        let metadata = VolumeMetadata::read(object);
        let failed = object.text("/status/phase") == Some("Failed");
        Self {
            object_ref: object.object_ref(),
            reclaim: if deletes { Reclaim::Delete } else { Reclaim::Retain },
            metadata: metadata.clone().ok().flatten(),
            unused_since: unused_since(object),
            claim: object.part("/spec/claimRef/uid"),
            phase_since: object.part("/status/lastPhaseTransitionTime"),
            released: failed || object.text("/status/phase") == Some("Released"),
            size: object.part("/spec/capacity/storage"),
            class: object.part("/spec/storageClassName"),
            failure: failed.then(|| object.part("/status/message")),
            node_affinity: object.part("/spec/nodeAffinity/required"),
            plane: object.plane(),
            unreadable: metadata.err(),
        }
    }
}
