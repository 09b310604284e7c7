//! All that is stored, and the names that it is stored under. Every later release has to read it.

mod backup;
mod history;
mod keys;
pub mod names;
mod record;
mod stamp;
pub mod stored;
mod task;

pub use self::{
    backup::{Backup, BackupDir, Contents, Destination},
    history::{History, LastRestore, Membership},
    keys::{Authority, Keys},
    names::{Ordinal, PlaneId, Scope, Uid},
    record::{Assigned, Doomed, Life, Maker, Member, MemberState, Phase, Record},
    stamp::Stamp,
    task::{Origin, Reclaim, Seed, Source, Task, VolumeMove},
};
