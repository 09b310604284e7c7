//! Encryption at rest, OIDC and the audit log.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_with::skip_serializing_none;

use super::{Spec, file, validate::is_dns_name};

/// The record holds such a text twice, and so does an annotation of the snapshots' pods.
const LARGEST_TEXT: usize = 64 << 10;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Encryption {
    /// As in configmaps or widgets.example.com. Secrets, and Karmada's Works, are always among them.
    pub resources: Vec<String>,
}

impl Default for Encryption {
    fn default() -> Self {
        Self { resources: vec!["secrets".into()] }
    }
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Oidc {
    pub issuer_url: Option<String>,
    pub client_id: Option<String>,
    /// Unset means sub.
    pub username_claim: Option<String>,
    /// Each group gets the prefix `oidc:`.
    pub groups_claim: Option<String>,
    /// The issuer's authority as PEM. Unset means those of the API server's image.
    pub ca: Option<String>,
    /// It is read into `ca` when given, and its path is not recorded.
    pub ca_file: Option<String>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Audit {
    /// The text of an audit policy. Unset logs every request at the level Metadata.
    pub policy: Option<String>,
    /// It is read into `policy` when given, and its path is not recorded.
    pub policy_file: Option<String>,
}

impl Audit {
    pub fn policy(&self) -> &str {
        const METADATA: &str =
            "apiVersion: audit.k8s.io/v1\nkind: Policy\nomitStages: [RequestReceived]\nrules:\n- level: Metadata\n";
        self.policy.as_deref().unwrap_or(METADATA)
    }

    /// An API server exits on a policy that it cannot use.
    fn problem(&self) -> Option<String> {
        let parsed = file::check_depth(self.policy(), file::DEEPEST_READABLE)
            .and_then(|()| serde_yaml::from_str::<Value>(self.policy()).map_err(|error| error.to_string()));
        let has_level = |rule: &Value| {
            ["None", "Metadata", "Request", "RequestResponse"].iter().any(|level| rule["level"] == *level)
        };
        let why = match parsed {
            _ if self.policy().len() > LARGEST_TEXT => format!("it is larger than {} KiB", LARGEST_TEXT >> 10),
            Err(why) => why,
            Ok(policy) if policy["apiVersion"] != "audit.k8s.io/v1" || policy["kind"] != "Policy" => {
                "it must say apiVersion: audit.k8s.io/v1 and kind: Policy".into()
            }
            Ok(policy)
                if policy["rules"].as_array().is_some_and(|rules| !rules.is_empty() && rules.iter().all(has_level)) =>
            {
                return None;
            }
            Ok(_) => "it needs rules, each with the level None, Metadata, Request or RequestResponse".into(),
        };
        Some(format!("the audit policy cannot be used: {why}"))
    }
}

impl Spec {
    /// Empty without encryption.
    pub fn encrypted_resources(&self) -> BTreeSet<String> {
        let always = self.profile.secret_resources().iter().map(|resource| (*resource).to_owned());
        self.encryption
            .iter()
            .flat_map(|encryption| encryption.resources.iter().cloned().chain(always.clone()))
            .collect()
    }

    /// What is wrong with single values.
    pub(super) fn security_values(&self) -> Vec<String> {
        let mut found = Vec::from_iter(self.audit.iter().filter_map(Audit::problem));
        for resource in self.encrypted_resources() {
            if !is_dns_name(&resource) {
                found.push(format!("{resource:?} is not a resource to encrypt; write its plural and its group, as in widgets.example.com"));
            } else if resource.ends_with(".cluster.karmada.io") || resource.ends_with(".search.karmada.io") {
                found.push(format!("{resource} are stored by an aggregated server, which ctl does not have encrypt"));
            }
        }
        let Some(oidc) = &self.oidc else { return found };
        let is_issuer = |url: &&String| {
            url.parse::<http::Uri>().is_ok_and(|url| url.scheme_str() == Some("https"))
                && !url.contains(['@', '?', '#'])
        };
        if oidc.issuer_url.iter().any(|url| !is_issuer(&url)) {
            found
                .push("the OIDC issuer must be a URL like https://login.example.com, with no user and no query".into());
        }
        let is_authority = |text: &String| {
            text.contains("-----BEGIN CERTIFICATE") && !text.contains("PRIVATE KEY") && text.len() <= LARGEST_TEXT
        };
        if !oidc.ca.iter().all(is_authority) {
            found.push(format!(
                "the OIDC issuer's authority must be up to {} KiB of certificates in PEM, and no key",
                LARGEST_TEXT >> 10
            ));
        }
        found
    }

    /// What is wrong with the settings together.
    pub(super) fn security_problems(&self) -> Vec<String> {
        let arguments = &self.components.of(self.profile.api_server()).extra_args;
        let rivals = [
            (self.encryption.is_some(), "--encrypt-secrets", "encryption-provider-config"),
            (self.oidc.is_some(), "--oidc-issuer-url", "authentication-config"),
            (self.oidc.is_some(), "--oidc-issuer-url", "oidc-issuer-url"),
            (self.audit.is_some(), "--audit", "audit-policy-file"),
        ];
        let both = rivals.into_iter().filter(|(is_set, _, argument)| *is_set && arguments.contains_key(*argument));
        let incomplete = self.oidc.as_ref().filter(|oidc| oidc.issuer_url.is_none() || oidc.client_id.is_none());
        both.map(|(_, flag, argument)| {
            format!("{flag} cannot be combined with the API server's extra argument {argument}")
        })
        .chain(incomplete.map(|_| "OIDC needs both --oidc-issuer-url and --oidc-client-id".to_owned()))
        .collect()
    }
}
