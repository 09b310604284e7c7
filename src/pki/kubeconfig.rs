//! Self-contained kubeconfigs.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use super::Pair;

pub fn kubeconfig(name: &str, server: &str, trust: &str, user: &str, pair: &Pair) -> Value {
    with_credentials(name, server, trust, user, pair.to_credentials())
}

impl Pair {
    pub(super) fn to_credentials(&self) -> Value {
        json!({"client-certificate-data": BASE64_STANDARD.encode(&self.certificate), "client-key-data": BASE64_STANDARD.encode(&self.key)})
    }
}

pub(super) fn with_credentials(name: &str, server: &str, trust: &str, user: &str, credentials: Value) -> Value {
    let user = format!("{user}@{name}");
    json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": name, "cluster": {"server": server, "certificate-authority-data": BASE64_STANDARD.encode(trust)}}],
        "users": [{"name": user, "user": credentials}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": user}}],
        "current-context": name,
    })
}
