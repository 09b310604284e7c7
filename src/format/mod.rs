//! All that is stored, and the names that it is stored under. Every later release has to read it.

mod backup;
mod encryption;
mod grant;
mod history;
mod keys;
mod migration;
pub mod names;
mod record;
mod rotation;
mod snapshot;
pub mod stored;
mod task;
mod token;
mod volume_metadata;

pub use self::{
    backup::{Backup, BackupDir, Contents, Destination},
    encryption::{EncryptionKey, EncryptionState, Keyring, Writer},
    grant::Grant,
    history::{History, LastRestore, Membership},
    keys::{Authority, Keys},
    migration::{Migration, MigrationCause, Surge},
    names::{Ordinal, PlaneId, Scope, Uid},
    record::{Assigned, ClaimToDelete, DataGeneration, Installer, Member, MemberState, Phase, Record},
    rotation::{KeyKind, Rotation, RotationStage},
    snapshot::{LastSnapshot, Snapshot, SnapshotCause, SnapshotId, SnapshotName},
    task::{Origin, Reclaim, RestoreTask, Source, Task, VolumeMove},
    token::{Token, TokenSecret},
    volume_metadata::VolumeMetadata,
};
