//! Who has access.

use jiff::Timestamp;
use serde::Serialize;

use crate::{
    format::{Grant, Keys},
    pki::access::{self, GrantState},
};

#[derive(Clone, Debug, Serialize)]
pub struct GrantReport {
    pub name: String,
    pub user: String,
    pub role: String,
    pub namespace: Option<String>,
    pub expires: Timestamp,
    pub state: GrantState,
}

impl GrantReport {
    pub fn of(grant: &Grant, keys: &Keys, now: Timestamp) -> Self {
        let Grant { name, role, namespace, expires, .. } = grant.clone();
        Self { name, user: grant.user(), role, namespace, expires, state: access::state_of(grant, keys, now) }
    }
}
