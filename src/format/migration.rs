//! Members that get a new volume one after the other, while the plane serves. A stored format.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{ClaimToDelete, Ordinal, Uid};
use crate::spec::Retention;

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Migration {
    pub cause: MigrationCause,
    /// The claims to be replaced. Each is deleted or set aside only once its member is out of etcd.
    pub claims: BTreeMap<Uid, Retention>,
    pub surge: Option<Surge>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum MigrationCause {
    /// Another class, or a smaller size.
    Storage,
    /// `etcd replace` of a lone member.
    Replace,
}

/// A second member, which holds the data while a lone one is replaced.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Surge {
    /// The volume of a claim that was there before, and stays. Any other is made for this alone, and goes with the
    /// member. Unlike the claim's UID, its name outlasts a rescue.
    pub kept_volume: Option<String>,
}

impl Surge {
    pub const ORDINAL: Ordinal = Ordinal(1);
}

impl Migration {
    pub fn is_temporary(&self, claim: &ClaimToDelete) -> bool {
        let is_new = |surge: &Surge| surge.kept_volume.is_none() || surge.kept_volume != claim.volume;
        claim.claim == Surge::ORDINAL.claim() && self.surge.as_ref().is_some_and(is_new)
    }

    pub fn may_delete(&self, uid: &Uid, claim: &ClaimToDelete) -> bool {
        self.claims.get(uid) == Some(&Retention::Delete) || self.is_temporary(claim)
    }
}
