//! All that is stored, and the names that it is stored under. Every later release has to read it.

mod backup;
mod history;
mod keys;
mod migration;
pub mod names;
mod record;
mod snapshot;
pub mod stored;
mod task;
mod volume_metadata;

pub use self::{
    backup::{Backup, BackupDir, Contents, Destination},
    history::{History, LastRestore, Membership},
    keys::{Authority, Keys},
    migration::{Migration, MigrationCause, Surge},
    names::{Ordinal, PlaneId, Scope, Uid},
    record::{Assigned, ClaimToDelete, DataGeneration, Installer, Member, MemberState, Phase, Record},
    snapshot::{LastSnapshot, Snapshot, SnapshotCause, SnapshotId, SnapshotName},
    task::{Origin, Reclaim, RestoreTask, Source, Task, VolumeMove},
    volume_metadata::VolumeMetadata,
};
