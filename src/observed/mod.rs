//! One observation of a plane and its host, as plain data.

mod claim;
mod cluster;
mod host_facts;
mod members;
mod node;
mod object;
mod plane;
mod pod;
mod stored;
mod volume_metadata;

pub use self::{
    claim::{Claim, Volume},
    cluster::{
        Alarm, Damage, EtcdView, Leadership, ListedMember, MemberHealth, MemberId, PlaneApiStatus, Worker, is_quorum,
    },
    host_facts::{BackupFile, HostFacts, HostQuery, Permission, StorageClass},
    node::{LostAddress, Node},
    object::{Kind, Manifest, Object, ObjectRef, digest, sha256},
    plane::{CompletedStep, Depth, Observed},
    pod::{Pod, PodError, own_containers},
    stored::secret_files,
};
