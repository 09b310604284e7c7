//! What the user confirmed.

use std::collections::{BTreeMap, BTreeSet};

use super::{Addition, PlaneApiChange, prefix::Expect};
use crate::{
    format::{Destination, Keys, PlaneId, Record, SnapshotCause},
    observed::{Claim, Depth, Kind, Pod, Volume},
    render::RenderContext,
    spec::{Repository, Retention},
};

#[derive(Clone, Debug)]
pub struct Intent {
    pub goal: Goal,
    /// The first write. It names the claims that may be destroyed, and lets a later run carry on.
    pub initial_record: Record,
    /// Whether this very command names the policy, and so overrules a Retain that was set by hand.
    pub names_policy: bool,
    pub lost_nodes: LostNodes,
}

/// The nodes that the user says are off for good.
#[derive(Clone, Debug, Default)]
pub struct LostNodes(pub BTreeSet<String>);

impl LostNodes {
    /// Never while its node is ready.
    pub fn hold(&self, pod: &Pod) -> bool {
        pod.down_node().is_some_and(|node| self.0.contains(node))
    }

    /// As a command line names them.
    pub fn flags<'a>(nodes: impl IntoIterator<Item = &'a str>) -> String {
        Vec::from_iter(BTreeSet::from_iter(nodes).into_iter().map(|node| format!("--lost-node {node}"))).join(" ")
    }
}

#[derive(Clone, Debug)]
pub enum Goal {
    /// Bring the plane to the record's target.
    Serve(Serving),
    /// Put a change of protection or policy into effect, whatever state the plane is in.
    Amend(Serving),
    Defragment(Serving),
    /// Stop every pod, and keep all else.
    Pause(Serving),
    /// Take a backup from a quorum. With `start`, etcd is started for it.
    Backup {
        to: Destination,
        start: Option<Serving>,
    },
    /// Save a snapshot in the plane's repository.
    Snapshot {
        serving: Serving,
        cause: SnapshotCause,
        starts_etcd: bool,
    },
    /// Make one change through the plane's API.
    Inside(PlaneApiChange),
    Remove(Removal),
    /// Delete the unused claims of a plane that lives on.
    Prune,
    /// Bind these released volumes to members' claims again.
    Rebind(Vec<Volume>),
    /// Have the host delete these released volumes. They are in no namespace, and so under no lock.
    DeleteVolumes(Vec<Volume>),
    /// See a namespace go that is already being deleted, and so takes no lock and no record.
    Vanish,
}

#[derive(Clone, Debug)]
pub struct Serving {
    pub context: RenderContext,
    pub keys: Keys,
    /// Objects that were edited by hand, and are applied again although their digest matches.
    pub overwrite: BTreeSet<(Kind, String)>,
    /// What others have added to the workloads, and is to go.
    pub additions: BTreeMap<(Kind, String), Vec<Addition>>,
    /// By component, the time before which a pod has read an older file than it mounts now.
    pub restart_before: BTreeMap<&'static str, jiff::Timestamp>,
    pub on_pod_error: OnPodError,
    /// What an external etcd may hold under the plane's key prefix.
    pub expect: Expect,
    /// Where the snapshot is that a restore loads.
    pub source: Option<Repository>,
    /// The size of that data, if no preflight check could mount the volume that it goes onto.
    pub unchecked_size: Option<u64>,
}

/// What to do when a new pod crashes or cannot be pulled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnPodError {
    /// Nothing serves yet, and someone may fix the cause meanwhile.
    KeepWaiting,
    Stop,
}

#[derive(Clone, Debug)]
pub struct Removal {
    pub data: Retention,
    pub purge_namespace: bool,
    pub backup: Option<Destination>,
}

impl Intent {
    pub fn id(&self) -> &PlaneId {
        &self.initial_record.id
    }

    pub fn serving(&self) -> Option<&Serving> {
        match &self.goal {
            Goal::Serve(serving)
            | Goal::Amend(serving)
            | Goal::Defragment(serving)
            | Goal::Pause(serving)
            | Goal::Snapshot { serving, .. } => Some(serving),
            Goal::Backup { start, .. } => start.as_ref(),
            Goal::Inside(_)
            | Goal::Remove(_)
            | Goal::Prune
            | Goal::Rebind(_)
            | Goal::DeleteVolumes(_)
            | Goal::Vanish => None,
        }
    }

    /// How much `next` has to know.
    pub fn depth(&self) -> Depth {
        match &self.goal {
            Goal::Serve(_) | Goal::Defragment(_) | Goal::Backup { .. } | Goal::Snapshot { .. } | Goal::Inside(_) => {
                Depth::Plane
            }
            Goal::Remove(removal) if removal.backup.is_some() => Depth::Plane,
            Goal::Amend(_) | Goal::Pause(_) | Goal::Remove(_) | Goal::Prune | Goal::Rebind(_) | Goal::Vanish => {
                Depth::Host
            }
            Goal::DeleteVolumes(_) => Depth::Volumes,
        }
    }

    pub fn stores_record(&self) -> bool {
        match &self.goal {
            Goal::Serve(_) | Goal::Amend(_) | Goal::Defragment(_) | Goal::Pause(_) | Goal::Remove(_) | Goal::Prune => {
                true
            }
            Goal::Backup { start, .. } => start.is_some(),
            Goal::Snapshot { starts_etcd, .. } => *starts_etcd,
            Goal::Inside(_) | Goal::Rebind(_) | Goal::DeleteVolumes(_) | Goal::Vanish => false,
        }
    }

    pub fn takes_lock(&self) -> bool {
        !matches!(self.goal, Goal::DeleteVolumes(_) | Goal::Vanish)
    }

    /// The released volumes that it is about.
    pub fn volumes(&self) -> &[Volume] {
        match &self.goal {
            Goal::Rebind(volumes) | Goal::DeleteVolumes(volumes) => volumes,
            _ => &[],
        }
    }

    pub fn is_to_delete(&self, claim: &Claim) -> bool {
        self.initial_record.is_to_delete(claim)
    }
}
