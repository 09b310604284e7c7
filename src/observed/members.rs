//! The members that the record names, held against the claims, the pods and what etcd says.

use std::collections::BTreeSet;

use super::{Claim, Observed, Pod};
use crate::{
    format::{Installer, MemberState, Membership, Ordinal, Record, Uid},
    spec::{Retention, Spec, Storage},
};

impl Observed {
    /// What holds the data of the member at `ordinal` now.
    pub fn storage_uid(&self, ordinal: Ordinal, storage: Storage) -> Option<&Uid> {
        match storage {
            Storage::EmptyDir => self.member_pod(ordinal).map(|pod| &pod.object_ref.uid),
            Storage::Claims | Storage::External => self.claim(ordinal).map(Claim::uid),
        }
    }

    pub fn member_pod_uids(&self) -> BTreeSet<Uid> {
        self.pods.iter().filter(|pod| pod.ordinal.is_some()).map(|pod| pod.object_ref.uid.clone()).collect()
    }

    /// Voters whose claim, or emptyDir pod, has another UID than the one that held their data.
    fn displaced_members(&self, record: &Record) -> Vec<Ordinal> {
        let storage = record.present_spec().map_or(Storage::Claims, Spec::storage);
        let is_displaced = |ordinal: &Ordinal| {
            let recorded = record.members.get(ordinal).and_then(|member| member.storage_uid.as_ref());
            let is_moving = record.volume_moves.iter().any(|moving| moving.member() == Some(*ordinal));
            record.installer == Installer::Ctl
                && !is_moving
                && (recorded.is_none() || recorded != self.storage_uid(*ordinal, storage))
        };
        record.in_state(MemberState::Voting).filter(is_displaced).collect()
    }

    /// Voters whose claim came back from a backup of the host, and has yet to be adopted.
    pub fn returned_members(&self, record: &Record) -> Vec<Ordinal> {
        let has_returned = |ordinal: &Ordinal| {
            self.claim(*ordinal).is_some_and(|claim| {
                let mut annotated =
                    claim.metadata.iter().chain(self.volume_of(claim).and_then(|volume| volume.metadata.as_ref()));
                annotated.any(|metadata| record.matches(*ordinal, metadata)) || self.is_in_cluster(*ordinal, record)
            })
        };
        self.displaced_members(record).into_iter().filter(has_returned).collect()
    }

    /// One that serves is not, whatever its pod says: after its node's reboot, an alarm can keep it from being ready.
    pub fn is_crashing(&self, ordinal: Ordinal) -> bool {
        !self.etcd.is_healthy(ordinal) && self.member_pod(ordinal).is_some_and(|pod| pod.is_crashing(self.now))
    }

    pub fn has_ready_member(&self) -> bool {
        self.pods.iter().any(|pod| pod.ordinal.is_some() && pod.ready)
    }

    /// Whether it is stopped, or runs without a quorum.
    pub fn is_etcd_down(&self) -> bool {
        !self.is_running() || (!self.claims.is_empty() && !self.etcd.has_quorum() && !self.has_ready_member())
    }

    /// Whether the member serves, as part of the etcd cluster that the record names.
    pub fn is_in_cluster(&self, ordinal: Ordinal, record: &Record) -> bool {
        let report = self.etcd.reports.get(&ordinal);
        report.is_some_and(|report| report.healthy && Some(&report.cluster_id) == record.cluster_id.as_ref())
    }

    /// Those that count toward the quorum. One that is to leave does so until etcd has removed it.
    pub fn voters(&self, record: &Record) -> Vec<Ordinal> {
        let leaving = record.in_state(MemberState::Leaving).filter(|ordinal| self.etcd.lists_as_voter(*ordinal));
        record.in_state(MemberState::Voting).chain(self.promoted_members(record)).chain(leaving).collect()
    }

    /// The voters, and while etcd runs without a quorum also those that it may not have removed yet.
    pub fn needed_members(&self, record: &Record) -> Vec<Ordinal> {
        let leaving = record.in_state(MemberState::Leaving).filter(|ordinal| {
            !self.etcd.has_quorum()
                && self.member_pod(*ordinal).is_some_and(|pod| pod.unreachable || pod.node.is_none())
        });
        record.in_state(MemberState::Voting).chain(self.promoted_members(record)).chain(leaving).collect()
    }

    /// Voters that have their data, and that the plane's etcd no longer lists, as after `etcdctl member remove`.
    pub fn removed_members(&self, record: &Record) -> Vec<Ordinal> {
        let voters = || record.in_state(MemberState::Voting);
        let is_listed = |ordinal: Ordinal| self.etcd.peer(ordinal).is_some();
        let is_known = voters().any(|ordinal| is_listed(ordinal) && self.is_in_cluster(ordinal, record));
        let unlisted = voters().filter(|at| is_known && !is_listed(*at) && !self.etcd.is_healthy(*at));
        unlisted.filter(|at| !self.lost_members(record).contains(at)).collect()
    }

    /// Those that vote already, although the record has yet to say so.
    pub fn promoted_members(&self, record: &Record) -> impl Iterator<Item = Ordinal> {
        record.in_state(MemberState::Joining).filter(|ordinal| self.etcd.lists_as_voter(*ordinal))
    }

    /// Whether a member's pod is on a node that is down.
    pub fn has_unreachable_member(&self) -> bool {
        self.pods.iter().any(|pod| pod.unreachable && pod.ordinal.is_some())
    }

    /// Voters whose data is gone.
    pub fn lost_members(&self, record: &Record) -> Vec<Ordinal> {
        let returned = self.returned_members(record);
        self.displaced_members(record).into_iter().filter(|ordinal| !returned.contains(ordinal)).collect()
    }

    /// What a restore goes back to, if its data cannot be read.
    pub fn membership(&self, record: &Record) -> Membership {
        let is_serving = |ordinal: &Ordinal| {
            self.is_in_cluster(*ordinal, record)
                || (self.keys().is_none() && self.member_pod(*ordinal).is_some_and(|pod| pod.ready))
        };
        let mut before = record.clone();
        // Once a claim names the restored data, nothing shows any more that it had come back.
        for ordinal in self.returned_members(record).into_iter().filter(is_serving) {
            before.admit(ordinal, self.storage_uid(ordinal, Storage::Claims).cloned());
        }
        Membership { cluster_id: before.cluster_id, members: before.members, last_run: before.last_run }
    }

    /// One that has lost its data, also since an earlier run, would keep a rollback from finishing.
    pub fn drop_failed_members(&self, before: &mut Membership, record: &Record) {
        let failed = record.members.keys().copied().filter(|at| self.is_crashing(*at) || self.etcd.is_corrupt(*at));
        for ordinal in failed.chain(self.lost_members(record)) {
            let present = record.members.get(&ordinal).map(|member| member.generation);
            if let Some(member) = before.members.get_mut(&ordinal).filter(|member| Some(member.generation) == present) {
                member.state = MemberState::Leaving;
            }
        }
    }

    /// Claims with a voter's data that someone has deleted, and that last only while their pods do.
    pub fn terminating_claims<'a>(&'a self, record: &'a Record) -> impl Iterator<Item = &'a Claim> {
        let is_bootstrapping =
            |claim: &Claim| record.in_state(MemberState::Bootstrapping).any(|at| Some(at) == claim.ordinal);
        // A run that was cut off may have promoted it.
        let is_promoted = |claim: &Claim| {
            let ready =
                record.in_state(MemberState::Joining).filter(|at| self.member_pod(*at).is_some_and(|pod| pod.ready));
            ready.chain(self.promoted_members(record)).any(|at| Some(at) == claim.ordinal)
        };
        // Or not yet removed it. Under a CORRUPT alarm a voter is not ready, and etcd may not list its members.
        let may_vote = |claim: &Claim| {
            record.members.iter().any(|(at, member)| {
                let is_changing = match member.state {
                    MemberState::Joining => !self.etcd.peer(*at).is_some_and(|peer| peer.learner),
                    state => state == MemberState::Leaving,
                };
                let counts =
                    || self.member_pod(*at).is_some_and(Pod::is_up) || self.needed_members(record).contains(at);
                is_changing && member.storage_uid.as_ref() == Some(claim.uid()) && counts()
            })
        };
        let holds_data = move |claim: &Claim| {
            record.has_data_on(claim)
                || record.migrates(claim) == Some(Retention::Retain)
                || record.spec().is_none()
                || (is_bootstrapping(claim) && claim.bound)
                || is_promoted(claim)
                || may_vote(claim)
        };
        self.claims.iter().filter(move |claim| claim.terminating && !record.is_to_delete(claim) && holds_data(claim))
    }
}
