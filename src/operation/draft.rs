//! What an operation wants, before the rules have seen it.

use std::collections::BTreeMap;

use super::{Consent, Preview};
use crate::{
    format::{Authority, ClaimToDelete, Destination, EncryptionKey, Keys, Ordinal, Phase, Record},
    observed::{Claim, Object, Observed, Volume},
    reconcile::{
        OnPodError, PlaneApiChange, Removal,
        fate::{self, Fate, RetentionTrigger},
        prefix::Expect,
    },
    render::Placement,
    spec::{Policy, Repository, Retention, Spec, Storage},
};

#[derive(Clone)]
pub struct Draft {
    pub purpose: Purpose,
    /// The first write. Its target is the spec to serve.
    pub initial_record: Record,
    pub keys: Keys,
    pub preview: Preview,
    /// What to ask if nothing is destroyed.
    pub consent: Consent,
    pub on_pod_error: OnPodError,
    pub expect: Expect,
    /// These three come first, in this order: the record of a plane to remove, volumes to bind, and a backup.
    pub purge: Option<Record>,
    pub rebind: Vec<Volume>,
    pub backup: Option<PriorBackup>,
    /// The settings that etcd is started with for that backup, if it has no quorum.
    pub backup_spec: Option<Spec>,
    /// Of the snapshot that is to be loaded.
    pub snapshot_size: u64,
    pub source: Option<Repository>,
    pub placement: Placement,
    /// For a plane that needs its first.
    pub new_encryption_key: Option<EncryptionKey>,
    pub restart_before: BTreeMap<&'static str, jiff::Timestamp>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum PriorBackup {
    File(Destination),
    Snapshot,
}

#[derive(Clone, Debug)]
pub enum Purpose {
    Nothing,
    Serve,
    Amend,
    Defragment,
    Pause,
    Snapshot,
    Inside(PlaneApiChange),
    Remove(Removal),
    Prune,
    DeleteVolumes(Vec<Volume>),
    Vanish,
}

impl Draft {
    pub fn new(purpose: Purpose, summary: impl Into<String>, initial_record: Record) -> Self {
        Self {
            purpose,
            initial_record,
            keys: Keys::default(),
            preview: Preview::new(summary),
            consent: Consent::YesOrNo,
            on_pod_error: OnPodError::KeepWaiting,
            expect: Expect::Nothing,
            purge: None,
            rebind: Vec::new(),
            backup: None,
            backup_spec: None,
            snapshot_size: 0,
            source: None,
            placement: Placement::new(),
            new_encryption_key: None,
            restart_before: BTreeMap::new(),
        }
    }

    pub fn nothing(record: &Record, seen: &Observed) -> Self {
        Self {
            keys: seen.keys().map(Keys::from).unwrap_or_default(),
            ..Self::new(Purpose::Nothing, "", record.clone())
        }
    }

    /// Heads for `spec` from `record`. Destruction that an earlier run confirmed stays confirmed.
    pub fn serve(summary: impl Into<String>, record: &Record, spec: Spec, keys: Keys) -> Self {
        let phase = if record.is_installed() { Phase::Changing } else { Phase::Installing };
        let mut initial_record = Record { phase, target: Some(spec), ..record.clone() };
        initial_record.history.final_backup = None;
        Self { keys, ..Self::new(Purpose::Serve, summary, initial_record) }
    }

    /// The spec to serve, if that is the aim.
    pub fn target(&self) -> Option<&Spec> {
        self.initial_record.target.as_ref().filter(|_| matches!(self.purpose, Purpose::Serve))
    }

    /// etcd's members then restart.
    pub fn changes_etcds_trust(&self, seen: &Observed) -> bool {
        let trust = |keys: &Keys| keys.0.get(&Authority::Etcd.bundle_file()).cloned();
        self.target().is_some() && seen.keys().is_some_and(|live| trust(&Keys::from(live)) != trust(&self.keys))
    }

    /// The removal that deletes a plane's data, whether it is the aim or comes first.
    pub fn purging(&self) -> Option<&Record> {
        let deletes = matches!(&self.purpose, Purpose::Remove(removal) if removal.data == Retention::Delete);
        self.purge.as_ref().or(deletes.then_some(&self.initial_record))
    }

    /// The claims whose data goes: those that are to be deleted, and whose volume does not move to another.
    pub fn destroyed<'a>(&'a self, seen: &'a Observed) -> impl Iterator<Item = &'a Claim> {
        let is_moving = |claim: &Claim| self.initial_record.move_from(claim).is_some();
        let is_replaced =
            |claim: &Claim| self.target().is_some() && self.initial_record.migrates(claim) == Some(Retention::Delete);
        seen.claims
            .iter()
            .filter(move |claim| (self.initial_record.is_to_delete(claim) || is_replaced(claim)) && !is_moving(claim))
    }

    /// Decides the fate of the claims of the members that go. `had` is the size of the StatefulSet so far.
    pub fn scale_down(&mut self, had: u32, flag: Option<Policy>, seen: &Observed) {
        let Some(spec) = self.target().filter(|spec| spec.storage() == Storage::Claims).cloned() else { return };
        let is_leaving = |claim: &&Claim| {
            claim.ordinal.is_some_and(|ordinal| {
                ordinal.0 >= spec.members() && (ordinal.0 < had || self.initial_record.is_to_delete(claim))
            })
        };
        let leaving: Vec<_> = seen.claims.iter().filter(is_leaving).collect();
        let retention = fate::decide(RetentionTrigger::ScaleDown, flag, seen).retention;
        if self.initial_record.task.is_none() {
            self.initial_record.to_delete.clear();
        }
        for claim in leaving {
            let because = match fate::fate(claim, retention, seen) {
                Fate::Keep => continue,
                Fate::Delete => {
                    self.initial_record.to_delete.extend([ClaimToDelete::entry(claim)]);
                    continue;
                }
                Fate::Shared(owner) => format!("it is also owned by {owner}"),
                Fate::Protected => "the plane is protected".into(),
            };
            self.preview.notes.push(format!("Claim {} stays, because {because}.", claim.name()));
        }
    }

    /// The repository that the plane is about to use for the first time. One that is down holds up nothing else.
    pub fn new_repository(&self) -> Option<Repository> {
        let (target, before) = (self.target()?, self.initial_record.applied.as_ref());
        let gets_schedule =
            target.snapshots.schedule.is_some() && before.is_none_or(|before| before.snapshots.schedule.is_none());
        let is_known = |repository: &Repository| {
            before.and_then(Spec::repository).iter().chain(&self.source).any(|known| known == repository)
        };
        target.repository().filter(|repository| gets_schedule || !is_known(repository))
    }

    pub fn inherited<'a>(&'a self, seen: &'a Observed) -> impl Iterator<Item = &'a Object> {
        let predecessor = self.initial_record.predecessor.as_ref().map(|record| record.id.clone());
        seen.others.iter().filter(move |object| predecessor.is_some() && object.plane() == predecessor)
    }

    /// Whether the member that has `claim` now gets another one.
    pub fn replaces(&self, claim: &Claim) -> bool {
        let record = &self.initial_record;
        record.is_to_delete(claim)
            || record.migrates(claim).is_some()
            || record.moves().any(|moving| moving.from == *claim.uid() && moving.member().is_none())
    }

    /// The claims that members will use and that exist already.
    pub fn members_claims<'a>(&'a self, seen: &'a Observed) -> impl Iterator<Item = &'a Claim> {
        let members = self
            .target()
            .filter(|spec| spec.storage() == Storage::Claims && self.purge.is_none())
            .map_or(0, Spec::members);
        self.claims(seen).filter(move |claim| claim.ordinal.is_some_and(|ordinal| ordinal < Ordinal(members)))
    }

    /// The plane's own, and those that it inherits.
    pub fn claims<'a>(&'a self, seen: &'a Observed) -> impl Iterator<Item = &'a Claim> {
        let is_inherited = |claim: &&Claim| self.inherited(seen).any(|object| object.uid() == *claim.uid());
        seen.claims.iter().chain(seen.foreign_claims.iter().filter(is_inherited))
    }

    pub fn growing<'a>(&'a self, seen: &'a Observed) -> impl Iterator<Item = &'a Claim> {
        let size = |spec: Option<&Spec>| spec.map(|spec| spec.etcd.pvc_size);
        let (before, after) = (size(self.initial_record.applied.as_ref()), size(self.target()));
        self.members_claims(seen).filter(move |claim| {
            !self.replaces(claim) && before.is_some() && before < after && claim.size.is_some() && claim.size < after
        })
    }
}
