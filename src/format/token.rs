//! A bootstrap token, which Kubernetes keeps as a Secret inside the plane.

use std::fmt;

use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};

/// All but its secret.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Token {
    pub id: String,
    pub expires: Option<Timestamp>,
    pub groups: Vec<String>,
    pub description: Option<String>,
    /// The ID of the token key that signed when it was made. It ends with that key.
    #[serde(skip)]
    pub token_key: Option<String>,
}

#[derive(Clone, PartialEq)]
pub struct TokenSecret(pub String);

impl fmt::Debug for TokenSecret {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("(hidden)")
    }
}

impl Token {
    pub const TYPE: &str = "bootstrap.kubernetes.io/token";
    const TOKEN_KEY: &str = "ctl.internal/token-key";

    pub fn secret_name(id: &str) -> String {
        format!("bootstrap-token-{id}")
    }

    pub fn to_object(&self, secret: &TokenSecret) -> Value {
        let fields = [
            ("token-id", Some(self.id.clone())),
            ("token-secret", Some(secret.0.clone())),
            ("expiration", self.expires.map(|time| format!("{time:.0}"))),
            ("description", self.description.clone()),
            ("auth-extra-groups", Some(self.groups.join(","))),
            ("usage-bootstrap-signing", Some("true".into())),
            ("usage-bootstrap-authentication", Some("true".into())),
        ];
        let data =
            Value::from_iter(fields.into_iter().filter_map(|(key, text)| Some((key, BASE64_STANDARD.encode(text?)))));
        let annotations = json!({Self::TOKEN_KEY: self.token_key});
        let metadata =
            json!({"name": Self::secret_name(&self.id), "namespace": "kube-system", "annotations": annotations});
        json!({"apiVersion": "v1", "kind": "Secret", "type": Self::TYPE, "metadata": metadata, "data": data})
    }

    pub fn read(secret: &Value) -> Option<Self> {
        let field = |key: &str| String::from_utf8(BASE64_STANDARD.decode(secret["data"][key].as_str()?).ok()?).ok();
        Some(Self {
            id: field("token-id")?,
            expires: field("expiration").and_then(|time| time.parse().ok()),
            groups: field("auth-extra-groups").iter().flat_map(|groups| groups.split(',')).map(str::to_owned).collect(),
            description: field("description"),
            token_key: secret["metadata"]["annotations"][Self::TOKEN_KEY].as_str().map(str::to_owned),
        })
    }
}
