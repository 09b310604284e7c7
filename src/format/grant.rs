//! Access for one person or pipeline: a service account inside the plane, which says what it was given. A stored format.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Grant {
    pub name: String,
    /// A ClusterRole.
    pub role: String,
    /// Without one, the role holds in the whole plane.
    pub namespace: Option<String>,
    pub expires: Timestamp,
    /// The keys of its last kubeconfig, by their IDs.
    pub token_key: String,
    pub authority: String,
}

impl Grant {
    pub const NAMESPACE: &str = "kube-system";
    /// On the account and its binding, with the grant's name.
    pub const LABEL: &str = "ctl.internal/access";
    pub const ANNOTATION: &str = "ctl.internal/grant";

    /// The name of the account, and of its binding.
    pub fn account(name: &str) -> String {
        format!("ctl-access-{name}")
    }

    pub fn user(&self) -> String {
        format!("system:serviceaccount:{}:{}", Self::NAMESPACE, Self::account(&self.name))
    }

    /// Completes "the role".
    pub fn rights(&self) -> String {
        let place =
            self.namespace.as_ref().map_or_else(|| "the whole plane".into(), |name| format!("namespace {name}"));
        format!("{} in {place}", self.role)
    }
}
