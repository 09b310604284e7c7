//! From a command and an observed plane to what is shown, asked and then done.
//!
//! ```text
//! Operation ─▶ admit ─▶ Draft ─▶ rules ─▶ Checked ─▶ (the host's facts) ─▶ Proposal
//! ```
//!
//! The engine runs only a `Proposal`, and only `rules` can make one.

pub mod access;
mod admit;
pub mod checks;
pub mod deinit;
mod describe;
mod diff;
mod draft;
mod drift;
pub mod drill;
pub mod etcd;
pub mod init;
mod pause;
mod preflight;
mod preview;
pub mod restore;
pub mod rollback;
pub mod rotate;
mod rules;
pub mod snapshots;
mod upgrade;
pub mod volumes;

use std::{collections::BTreeSet, path::PathBuf};

use self::{admit::Admission, draft::Draft};
pub use self::{
    preflight::{ExternalCheck, Preflight},
    preview::{ClaimPlan, Deleter, Preview, Verb},
    rules::{Checked, Consent, Proposal},
};
use crate::{
    failure::{Failure, Reason},
    format::{EncryptionKey, KeyKind, Keys, Ordinal, PlaneId, Record},
    observed::{Observed, Volume},
    reconcile::LostNodes,
    spec::{HumanDuration, layer::Request},
};

/// Every command that changes something.
#[derive(Clone, Debug)]
pub enum Operation {
    Init(init::Init),
    InitFromBackup(restore::FromBackup),
    Upgrade(Settings),
    /// An `upgrade` of only protection, the policy or the helper image, on a plane that is not healthy.
    Amend(Settings),
    Renew(Option<HumanDuration>),
    StartRotation(rotate::Start),
    /// Of these keys, or with none of all.
    FinishRotation(BTreeSet<KeyKind>),
    Access(access::Access),
    Defrag,
    Snapshot,
    Pause,
    Resume,
    Replace(Ordinal, etcd::OldVolume),
    Restore(restore::Restore),
    /// Without a member, from the one that knows most.
    Recover(Option<Ordinal>),
    Deinit(deinit::Deinit),
    /// The unused claims of one plane, if they are this old.
    Prune(Option<HumanDuration>),
    PruneVolumes(Vec<Volume>),
    /// With the volumes that held the members' data last, if the host has any.
    RecoverVolumes(Option<(PlaneId, Vec<Volume>)>),
}

/// What `init` and `upgrade` are told.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub request: Request,
    /// The certificates and keys that the settings name by path.
    pub supplied: Keys,
    pub names_crds: bool,
    pub take_over: bool,
    pub resume_controllers: bool,
    pub backups: Backups,
    /// The `upgrade` command with the same settings.
    pub as_upgrade: String,
}

/// Where the backup before a change of version goes.
#[derive(Clone, Debug, Default)]
pub enum Backups {
    Skip,
    In(PathBuf),
    /// Into the repository if the plane has a schedule, and else into this folder.
    Usual(PathBuf),
    /// The same for a user who has no home folder.
    #[default]
    Homeless,
}

/// Randomness comes from outside, and is used only where a plane needs a new identity or new keys.
#[derive(Clone)]
pub struct NewIdentity {
    pub id: PlaneId,
    pub keys: Keys,
    pub encryption_key: EncryptionKey,
}

/// What an operation is drafted from.
struct Context<'a> {
    seen: &'a Observed,
    admission: Admission,
    /// The record to go on from, brought up to date. `None` in an empty namespace.
    record: Option<&'a Record>,
    new_identity: NewIdentity,
}

impl Operation {
    /// `upgrade --install`.
    pub fn upgrade_or_install(settings: Settings, seen: &Observed) -> Self {
        match seen.record.as_ref().is_some_and(Record::is_installed) || seen.is_paused() {
            true => Self::Upgrade(settings),
            false => Self::Init(settings.into()),
        }
    }

    fn settings(&self) -> Option<&Settings> {
        match self {
            Self::Init(init::Init { settings, .. })
            | Self::InitFromBackup(restore::FromBackup { settings, .. })
            | Self::Upgrade(settings)
            | Self::Amend(settings) => Some(settings),
            Self::Renew(_)
            | Self::StartRotation(_)
            | Self::FinishRotation(_)
            | Self::Access(_)
            | Self::Defrag
            | Self::Snapshot
            | Self::Pause
            | Self::Resume
            | Self::Replace(..)
            | Self::Restore(_)
            | Self::Recover(_)
            | Self::Deinit(_)
            | Self::Prune(_)
            | Self::PruneVolumes(_)
            | Self::RecoverVolumes(_) => None,
        }
    }

    /// Some commands mean another operation, depending on how they find the plane.
    fn as_meant(&self, seen: &Observed) -> Result<Self, Failure> {
        Ok(match self {
            Self::Upgrade(settings) if upgrade::only_amends(settings, seen)? => Self::Amend(settings.clone()),
            Self::InitFromBackup(asked) if restore::is_loaded(asked, seen)? => {
                Self::Init(asked.settings.clone().into())
            }
            other => other.clone(),
        })
    }

    /// All that can be decided without asking the host more.
    pub fn check(
        &self,
        seen: &Observed,
        new_identity: NewIdentity,
        lost_nodes: &LostNodes,
    ) -> Result<Checked, Failure> {
        let operation = self.as_meant(seen)?;
        let removes = matches!(
            operation,
            Self::Deinit(_) | Self::Prune(_) | Self::Init(init::Init { retained: Some(init::Retained::Discard), .. })
        );
        let seen = &if removes { seen.with_predecessor() } else { seen.clone() };
        let admission = admit::admit(&operation, seen)?;
        let record = admit::record_to_go_on_from(&operation, admission, seen);
        let new_encryption_key = Some(new_identity.encryption_key.clone());
        let context = Context { seen, admission, record: record.as_ref(), new_identity };
        let draft = match &operation {
            Self::Init(asked) => init::draft(asked, context),
            Self::InitFromBackup(asked) => restore::from_backup(asked, context),
            Self::Upgrade(settings) => upgrade::draft(settings, &context),
            Self::Amend(settings) => upgrade::amend(settings, &context),
            Self::Renew(validity) => upgrade::renew(*validity, &context),
            Self::StartRotation(asked) => rotate::start(asked, &context),
            Self::FinishRotation(only) => rotate::finish(only, &context),
            Self::Access(asked) => access::draft(asked, &context),
            Self::Defrag => etcd::defragment(&context),
            Self::Snapshot => snapshots::create(&context),
            Self::Pause => pause::pause(&context),
            Self::Resume => pause::resume(context),
            Self::Replace(ordinal, old) => etcd::replace(*ordinal, *old, &context),
            Self::Restore(asked) => restore::restore(asked, &context),
            Self::Recover(survivor) => restore::recover(*survivor, &context),
            Self::Deinit(asked) => deinit::draft(asked, &context),
            Self::Prune(older_than) => volumes::prune(*older_than, context.record()?, seen),
            Self::PruneVolumes(volumes) => Ok(volumes::delete(volumes)),
            Self::RecoverVolumes(left) => volumes::recover(left.as_ref(), &context),
        };
        rules::check(Draft { new_encryption_key, ..draft? }, Some(operation), record, seen, lost_nodes)
    }
}

impl<'a> Context<'a> {
    fn record(&self) -> Result<&'a Record, Failure> {
        let message = || format!("namespace {} holds no plane", self.seen.scope.namespace);
        self.record.ok_or_else(|| Failure::new(Reason::NotFound, message()))
    }

    /// For an operation that keeps the plane's settings and its keys.
    fn in_place(&self, summary: impl Into<String>) -> Result<Draft, Failure> {
        let keyless = || Failure::refused("the plane's keys are missing").hint(self.seen.scope.see_status());
        let (record, keys) = (self.record()?, self.seen.keys().map(Keys::from).ok_or_else(keyless)?);
        Ok(Draft::serve(summary, record, record.spec().ok_or_else(keyless)?.clone(), keys))
    }
}
