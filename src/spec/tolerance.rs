//! `--failure-tolerance`.

use super::{Component, ETCD, Spec, keyword::keywords};

keywords!(#[derive(Default, PartialOrd, Ord)] FailureTolerance, "a failure tolerance": #[default] None = "none", Node = "node", Zone = "zone");

impl FailureTolerance {
    /// The fewest etcd members and API servers that can lose one of their number.
    pub const MEMBERS: u32 = 3;
    pub const API_SERVERS: u32 = 2;

    pub fn is_none(&self) -> bool {
        *self == Self::None
    }

    /// The nodes' label that says which of them fail together.
    pub fn topology_key(self) -> Option<&'static str> {
        match self {
            Self::None => None,
            Self::Node => Some("kubernetes.io/hostname"),
            Self::Zone => Some("topology.kubernetes.io/zone"),
        }
    }
}

/// A topology spread constraint that the scheduler must meet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Spread {
    pub topology_key: &'static str,
    /// The most pods that one node or zone may have.
    pub max_skew: u32,
}

impl Spec {
    /// Outside each node or zone there has to be a quorum of members, and one API server.
    pub fn spread(&self, component: &Component) -> Option<Spread> {
        let replicas = self.components.of(component).replicas;
        let most = match component {
            _ if *component == ETCD => replicas / 2,
            _ if component == self.profile.api_server() => replicas.saturating_sub(1),
            _ => return None,
        };
        Some(Spread { topology_key: self.failure_tolerance.topology_key()?, max_skew: most.max(1) })
    }

    pub fn too_few_replicas(&self) -> Vec<String> {
        let tolerance = self.failure_tolerance;
        let servers = self.components.of(self.profile.api_server()).replicas;
        [
            ("--etcd-replicas", self.members(), FailureTolerance::MEMBERS),
            ("--apiserver-replicas", servers, FailureTolerance::API_SERVERS),
        ]
        .into_iter()
        .filter(|(_, has, needs)| !tolerance.is_none() && (1..*needs).contains(has))
        .map(|(flag, has, needs)| {
            format!("--failure-tolerance {tolerance} needs {flag} {needs} or more, and not {has}")
        })
        .collect()
    }
}
