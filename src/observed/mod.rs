//! One observation of a plane and its host, as plain data.

mod claim;
mod cluster;
mod object;
mod plane;
mod pod;
mod stamp;
mod stored;
mod survey;

pub use self::{
    claim::{Claim, Volume},
    cluster::{Alarm, Damage, EtcdView, Inside, Leadership, MemberId, Peer, Report, is_quorum},
    object::{Handle, Kind, Manifest, Object, digest, sha256},
    plane::{Deed, Depth, Observed},
    pod::{Pod, Trouble},
    stored::secret_files,
    survey::{BackupFile, Permission, Questions, StorageClass, Survey},
};
