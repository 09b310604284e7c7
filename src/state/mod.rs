//! A plane as plain data: what is stored about it, and what was seen on the host.

mod backup;
mod claim;
mod cluster;
mod history;
pub mod karmadactl;
pub mod names;
mod object;
mod observed;
mod pod;
mod record;
mod stamp;
pub mod stored;
mod survey;
mod task;
#[cfg(test)]
pub mod tests;

pub use self::{
    backup::{Backup, BackupDir, Contents, Destination},
    claim::{Claim, Reclaim, Volume},
    cluster::{Alarm, Damage, EtcdView, Inside, Leadership, MemberId, Peer, Report, is_quorum},
    history::{History, LastRestore, Membership},
    names::{Ordinal, PlaneId, Scope, Uid},
    object::{Handle, Kind, Manifest, Object, digest, sha256},
    observed::{Deed, Depth, Observed},
    pod::{Pod, Trouble},
    record::{Assigned, Doomed, Life, Maker, Member, MemberState, Phase, Record},
    stamp::Stamp,
    survey::{BackupFile, Permission, Questions, StorageClass, Survey},
    task::{Origin, Seed, Source, Task, VolumeMove},
};
