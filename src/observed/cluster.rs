//! What etcd and the plane's API server say of themselves.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use crate::{
    format::Ordinal,
    spec::{Feature, Minor, ReadinessCheck, Version},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct MemberId(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Alarm {
    NoSpace,
    Corrupt,
}

/// One member's answer.
#[derive(Clone, Debug, PartialEq)]
pub struct MemberHealth {
    pub cluster_id: String,
    pub id: MemberId,
    pub leads: bool,
    /// It served a read that needs a quorum, and no alarm calls it corrupt.
    pub healthy: bool,
    pub version: Option<Version>,
    /// From 3.6 on: the format of its data, and whether a downgrade is enabled.
    pub storage_version: Option<Version>,
    pub downgrading: bool,
    pub size: u64,
    pub size_in_use: u64,
    /// The last entry that it knows to be committed.
    pub raft_index: u64,
    pub alarms: BTreeSet<Alarm>,
    /// The members that CORRUPT names. That is ID 0 where no majority agrees.
    pub corrupt: BTreeSet<MemberId>,
    /// The certificate that it presented.
    pub certificate: Vec<u8>,
}

/// One entry of etcd's member list.
#[derive(Clone, Debug, PartialEq)]
pub struct ListedMember {
    pub id: MemberId,
    pub ordinal: Option<Ordinal>,
    pub started: bool,
    pub learner: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct EtcdView {
    pub reports: BTreeMap<Ordinal, MemberHealth>,
    /// Why a running member gave no report.
    pub errors: BTreeMap<Ordinal, String>,
    /// Members whose kubelet does not answer while that of another node does. The host takes a while to notice.
    pub silent: BTreeSet<Ordinal>,
    /// A member that was restarted without a quorum answers nothing, but logs its raft index.
    pub logged_indexes: BTreeMap<Ordinal, u64>,
    /// The membership, as a quorum confirmed it.
    pub member_list: Option<Vec<ListedMember>>,
}

impl EtcdView {
    pub fn is_healthy(&self, ordinal: Ordinal) -> bool {
        self.reports.get(&ordinal).is_some_and(|report| report.healthy)
    }

    /// It counts toward the quorum, as a corrupt member does too.
    pub fn is_voting(&self, ordinal: Ordinal) -> bool {
        self.is_healthy(ordinal) || (self.has_quorum() && self.is_corrupt(ordinal))
    }

    /// Whether it votes, and the others that do are no quorum. A lone member has to restart some time.
    pub fn quorum_needs(&self, ordinal: Ordinal) -> bool {
        let voters = || self.member_list.iter().flatten().filter(|peer| !peer.learner).filter_map(|peer| peer.ordinal);
        let others = voters().filter(|voter| *voter != ordinal && self.is_voting(*voter)).count();
        self.is_voting(ordinal) && voters().count() > 1 && !is_quorum(others, voters().count())
    }

    pub fn has_quorum(&self) -> bool {
        self.member_list.is_some()
    }

    pub fn leader(&self) -> Option<Ordinal> {
        self.reports.iter().find(|(_, report)| report.leads).map(|(ordinal, _)| *ordinal)
    }

    pub fn peer(&self, ordinal: Ordinal) -> Option<&ListedMember> {
        self.member_list.iter().flatten().find(|peer| peer.ordinal == Some(ordinal))
    }

    pub fn lists_as_voter(&self, ordinal: Ordinal) -> bool {
        self.peer(ordinal).is_some_and(|peer| !peer.learner)
    }

    pub fn raft_index(&self, ordinal: Ordinal) -> Option<u64> {
        self.reports.get(&ordinal).map(|report| report.raft_index).or(self.logged_indexes.get(&ordinal).copied())
    }

    pub fn corrupt(&self) -> BTreeSet<MemberId> {
        self.reports.values().flat_map(|report| report.corrupt.iter().copied()).collect()
    }

    pub fn is_corrupt(&self, ordinal: Ordinal) -> bool {
        self.reports.get(&ordinal).is_some_and(|report| self.corrupt().contains(&report.id))
    }

    /// A corrupt member still votes. If the quorum needs it, it can neither be replaced nor be copied from.
    pub fn has_sound_quorum(&self) -> bool {
        let voters = || self.member_list.iter().flatten().filter(|peer| !peer.learner);
        let is_sound = |peer: &&ListedMember| peer.ordinal.is_some_and(|ordinal| self.is_healthy(ordinal));
        self.has_quorum()
            && (voters().all(|peer| !self.corrupt().contains(&peer.id))
                || is_quorum(voters().filter(is_sound).count(), voters().count()))
    }

    pub fn alarms(&self) -> BTreeSet<Alarm> {
        self.reports.values().flat_map(|report| report.alarms.iter().copied()).collect()
    }
}

/// Seen through a tunnel to an API server that says it is ready.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PlaneApiStatus {
    /// The digest of the set-up that was last applied in full.
    pub setup: Option<String>,
    /// The features whose objects may be there.
    pub features: BTreeSet<Feature>,
    /// Controllers' Leases by name.
    pub leases: BTreeMap<String, Leadership>,
    /// The profile's readiness checks that fail, each with the plane's answer.
    pub missing: Vec<(&'static ReadinessCheck, String)>,
    pub damage: Damage,
}

/// What someone has deleted or changed inside the plane, of all that `ctl` relies on.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Damage {
    /// Objects of the set-up.
    pub missing: Vec<String>,
    /// Those who lack the rights that they should have.
    pub denied: Vec<&'static str>,
    /// The keys of ConfigMap extension-apiserver-authentication that trust another authority, each with
    /// the bundle that it should hold.
    pub foreign_trust: BTreeMap<&'static str, String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Leadership {
    /// The pod that holds the Lease.
    pub holder: String,
    pub version: String,
}

/// Whether `some` of a cluster's `voters` are enough for it to work.
pub fn is_quorum(some: usize, voters: usize) -> bool {
    some > voters / 2
}

/// A node that has joined the plane.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Worker {
    pub name: String,
    /// Both are `None` where only etcd could be asked.
    pub kubelet: Option<Minor>,
    pub joined: Option<jiff::Timestamp>,
    /// Whether it trusts the authority that a rotation has brought in, and has a certificate from it.
    pub has_next_authority: bool,
}
