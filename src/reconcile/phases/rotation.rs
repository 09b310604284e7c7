//! New keys take over: first every server accepts them, then they are used, and then the data is written anew.

use super::Plane;
use crate::{
    format::{EncryptionState, KeyKind, MemberState, RotationStage, Source, Writer},
    observed::{CompletedStep, Kind},
    reconcile::{
        Action, EtcdChange, PlaneApiChange,
        step::{Stage, perform, save},
    },
    spec::Storage,
};

impl Plane<'_> {
    fn wanted_writer(&self) -> Option<Writer> {
        self.keys.keyring().writer_for(self.spec)
    }

    /// Where no API server runs, none has to learn the keys first.
    pub fn start_encrypted(&self) -> Stage {
        let (server, is_off) = (self.spec.profile.api_server().name, self.keys.keyring().keys.is_empty());
        let is_stopped =
            self.seen.find(Kind::Deployment, server).is_none() && self.seen.pods_of(server).next().is_none();
        let has_no_data =
            !self.record.has_served() && self.record.origin.is_none() && self.spec.storage() != Storage::External;
        save(self.record, |record| match &mut record.encryption {
            Some(_) if is_off => record.encryption = None,
            Some(state) if is_stopped && state.writer != self.wanted_writer() => {
                let is_first = state.in_use.is_empty();
                switch(state, self.wanted_writer());
                state.verified = has_no_data && is_first;
            }
            _ => {}
        })
    }

    /// Every server accepts all of the keys here.
    pub fn use_new_keys(&self) -> Stage {
        // Members do not restart while there are two, or while a volume moves. They have once the later phases are done.
        let is_trusting =
            self.record.rotation.as_ref().is_some_and(|rotation| rotation.stage == RotationStage::Trusting);
        if is_trusting && self.renderer().runs_etcd() {
            let wanted = self.stateful_set()?;
            let mut pods = self.record.members.keys().filter_map(|ordinal| self.seen.member_pod(*ordinal));
            if pods.any(|pod| pod.revision.as_deref() != wanted.pod_revision()) {
                return Ok(());
            }
        }
        save(self.record, |record| {
            record.rotation.iter_mut().for_each(|rotation| rotation.stage = rotation.stage.max(RotationStage::Signing));
            if let Some(state) = record.encryption.as_mut().filter(|state| state.writer != self.wanted_writer()) {
                switch(state, self.wanted_writer());
            }
        })
    }

    /// Every API server writes as the record says here. Old values last until compaction, and their pages until
    /// defragmentation.
    pub fn rewrite_data(&self) -> Stage {
        let Some(state) = self.record.encryption.as_ref().filter(|state| !state.verified) else { return Ok(()) };
        if !self.seen.completed.contains(&CompletedStep::Rewritten) {
            let relay = (self.spec.storage() == Storage::External).then(|| self.renderer().relay()).transpose()?;
            return perform([Action::Rewrite {
                resources: self.keys.keyring().resources,
                writer: state.writer.clone(),
                relay,
            }]);
        }
        let due = self
            .record
            .in_state(MemberState::Voting)
            .filter(|at| !self.seen.completed.contains(&CompletedStep::Defragmented(*at)));
        if let Some(ordinal) = due.min_by_key(|ordinal| Some(*ordinal) == self.seen.etcd.leader()) {
            self.all_healthy()?;
            self.move_leader(ordinal)?;
            return perform([Action::Etcd { via: ordinal, change: EtcdChange::CompactAndDefragment(ordinal) }]);
        }
        let in_use = state.writer.iter().map(|writer| writer.key.clone()).collect();
        save(self.record, |record| {
            record.encryption = Some(EncryptionState { in_use, verified: true, ..state.clone() })
        })
    }

    /// The controller manager fills a token Secret only once, and so never replaces a token whose key is gone.
    pub fn renew_tokens(&self) -> Stage {
        let is_restored = self.record.restore().is_some_and(|restore| matches!(restore.source, Source::Snapshot(_)));
        let is_due = (is_restored || self.record.retiring.contains(&KeyKind::TokenKey))
            && !self.seen.completed.contains(&CompletedStep::RenewedTokens);
        perform(is_due.then(|| Action::PlaneApi(PlaneApiChange::RenewTokens(self.keys.token_key_ids()))))
    }
}

fn switch(state: &mut EncryptionState, writer: Option<Writer>) {
    state.in_use.extend(writer.iter().map(|writer| writer.key.clone()));
    (state.writer, state.verified) = (writer, false);
}
