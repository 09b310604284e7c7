//! A plane as plain data: what is stored about it, and what was seen on the host.

mod backup;
mod claim;
mod cluster;
pub mod karmadactl;
pub mod names;
mod object;
mod observed;
mod pod;
mod record;
mod stamp;
mod survey;
mod task;
#[cfg(test)]
pub mod tests;

pub use self::{
    backup::{Backup, Contents},
    claim::{Claim, Reclaim, Volume},
    cluster::{Alarm, EtcdView, Inside, Leadership, MemberId, Peer, Report, is_quorum},
    names::{Ordinal, PlaneId, Scope, Uid},
    object::{Handle, Kind, Manifest, Object, digest, sha256},
    observed::{Deed, Observed},
    pod::{Pod, Trouble},
    record::{Assigned, Doomed, Life, Maker, Member, MemberState, Phase, Record},
    stamp::Stamp,
    survey::{Permission, Questions, StorageClass, Survey},
    task::{Aside, Origin, Seed, Source, Task},
};
