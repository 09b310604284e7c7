//! Members that get a new volume one after the other, while the plane serves. A stored format.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{Ordinal, Uid};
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
    /// A claim that was there before, and stays. Any other is made for this alone, and goes with the member.
    pub kept_claim: Option<Uid>,
}

impl Surge {
    pub const ORDINAL: Ordinal = Ordinal(1);
}

impl Migration {
    pub fn is_temporary(&self, name: &str, uid: &Uid) -> bool {
        name == Surge::ORDINAL.claim()
            && self.surge.as_ref().is_some_and(|surge| surge.kept_claim.as_ref() != Some(uid))
    }

    pub fn may_delete(&self, name: &str, uid: &Uid) -> bool {
        self.claims.get(uid) == Some(&Retention::Delete) || self.is_temporary(name, uid)
    }
}
