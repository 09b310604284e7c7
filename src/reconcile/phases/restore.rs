//! Starting etcd over from old data. Nothing is overwritten: the new cluster has a data folder of its own.

use super::Plane;
use crate::{
    format::{Member, MemberState, Ordinal, RestoreTask, Source, Task},
    observed::{CompletedStep, Kind, Pod},
    reconcile::{
        Action, DeleteMode, PlaneApiChange, Wait, moves, prefix,
        step::{Stage, perform, save, until, until_gone},
    },
};

const PUT_BACK: &str = "put back the encryption keys that were mounted when the backup was taken";

impl Plane<'_> {
    pub fn restore(&self) -> Stage {
        let Some(restore) = self.record.restore().filter(|restore| !restore.loaded) else { return Ok(()) };
        self.note_replaced_data(restore)?;
        self.stop_all()?;
        self.record.volume_moves.iter().try_for_each(|moving| moves::finish(self.record, moving, self.seen))?;
        until_gone("a deleted claim to go", self.seen.of(Kind::Claim).filter(|claim| claim.is_terminating()))?;
        let Some(claim) = self.seen.claim(restore.ordinal) else {
            return perform([self.create_claim(restore.ordinal)?]);
        };
        if !self.seen.completed.contains(&CompletedStep::LoadedData) {
            let space_check = |size: u64| self.renderer().space_check(restore, size, restore.ordinal, None);
            return perform([Action::LoadData {
                pod: self.renderer().data_loader(restore, self.serving.source.as_ref())?,
                generation: restore.generation,
                space_check: self.serving.unchecked_size.map(space_check).transpose()?,
                claim: claim.name().to_owned(),
            }]);
        }
        save(self.record, |record| {
            let vacant = |ordinal: Ordinal| {
                (ordinal, Member { state: MemberState::Vacant, generation: restore.generation, storage_uid: None })
            };
            record.members = Ordinal::first(restore.ordinal.0 + 1).map(vacant).collect();
            record.admit(restore.ordinal, Some(claim.uid().clone()));
            (record.cluster_id, record.last_run) = (None, restore.last_run);
            if let Some(state) = record.encryption.as_mut().filter(|_| matches!(restore.source, Source::Snapshot(_))) {
                state.in_use = self.keys.keyring().names();
            }
            record.encryption.iter_mut().for_each(|state| state.verified = false);
            record.task = Some(Task::Restore(RestoreTask { loaded: true, ..restore.clone() }));
        })
    }

    /// The plan cannot always tell that etcd serves: without the keys it cannot ask, and under a CORRUPT alarm no
    /// pod is ready. The keys are back here.
    fn note_replaced_data(&self, restore: &RestoreTask) -> Stage {
        let serves = self.record.applied.is_some() && self.seen.etcd.has_sound_quorum();
        let is_due = serves && matches!(restore.source, Source::Snapshot(_));
        save(self.record, |record| {
            let last = record.history.last_restore.as_mut();
            if let Some(last) = last.filter(|last| is_due && !last.verified && last.replaced.is_none()) {
                self.seen.drop_failed_members(last.replaced.insert(self.seen.membership(self.record)), self.record);
            }
        })
    }

    /// A backup does not hold an encryption configuration of the user's own, so its data may be of no use here.
    pub fn read_restored_data(&self) -> Stage {
        if !self.record.has_unproven_restore() {
            return self.read_secrets();
        }
        let server = self.spec.profile.api_server();
        let pods = || self.seen.pods_of(server.name);
        until(pods().any(Pod::is_up), || self.wait_for(server.name.to_owned(), pods()))?;
        let encrypts = self.spec.components.of(server).extra_args.contains_key("encryption-provider-config");
        let resources: &[&str] = if encrypts { &["secrets", "configmaps"] } else { &["secrets"] };
        self.read_all(resources, format!("{PUT_BACK}, or load the backup with --allow-unreadable"))?;
        save(self.record, |record| {
            if let Some(restore) = &mut record.history.last_restore {
                (restore.verified, restore.replaced) = (true, None);
            }
        })
    }

    /// Even with --allow-unreadable, an API server never gets ready while its informer cannot list the Secrets.
    fn read_secrets(&self) -> Stage {
        let is_from_backup = self.record.restore().is_some_and(|restore| matches!(restore.source, Source::Snapshot(_)));
        if !is_from_backup || self.seen.starting_plane().is_none() {
            return Ok(());
        }
        let keys = format!("{}secrets/", prefix::folder(&self.spec.etcd.key_prefix));
        let (connect, keys) = (self.seen.scope.command("etcd connect"), shlex::try_quote(&keys).unwrap_or_default());
        let hint = format!(
            "the API server does not get ready until it can read every Secret, so {PUT_BACK}\n\
             or delete all of the plane's Secrets: {connect} -- etcdctl del --prefix {keys}\n\
             then run the same command again"
        );
        self.read_all(&["secrets"], hint)
    }

    fn read_all(&self, resources: &'static [&'static str], hint: String) -> Stage {
        if self.seen.completed.contains(&CompletedStep::ReadRestoredData) {
            return Ok(());
        }
        // An API server from an earlier run still has the keys that it started with.
        let old = || self.seen.pods_of(self.spec.profile.api_server().name).filter(|pod| self.has_old_mounts(pod));
        let running = old().filter(|pod| !pod.terminating);
        perform(running.map(|pod| Action::Delete(pod.object_ref.clone(), DeleteMode::ShortGrace)))?;
        until(old().next().is_none(), || {
            Wait::new("the API servers to stop").on(old().map(|pod| pod.object_ref.clone()))
        })?;
        perform([Action::PlaneApi(PlaneApiChange::ReadAll { resources, hint })])
    }
}
