//! What to run on a machine, or against a member cluster, so that it joins with a bootstrap token.

use base64::{Engine, prelude::BASE64_STANDARD};

use crate::{observed::sha256, pki, spec::Profile, words::quoted};

const REJOIN: &str = include_str!("../../templates/workers/rejoin.sh");

pub struct Join<'a> {
    pub server: &'a str,
    pub token: &'a str,
    pub bundle: &'a str,
}

impl Join<'_> {
    pub fn command(&self, profile: Profile, namespace: &str) -> String {
        let (program, flags) = match profile {
            Profile::Kubernetes => ("kubeadm join", String::new()),
            // The agent keeps its Lease in the plane, in a namespace that is named like its own.
            Profile::Karmada => ("karmadactl register", format!(" --namespace {namespace}")),
        };
        let pin = |key: Vec<u8>| format!(" --discovery-token-ca-cert-hash sha256:{}", sha256(&key));
        let pins = String::from_iter(pki::public_keys(self.bundle).into_iter().map(pin));
        format!(
            "{program} {} --token {}{pins}{flags}\n",
            quoted(self.server.trim_start_matches("https://")),
            self.token
        )
    }

    /// For a node that has joined before.
    pub fn script(&self) -> String {
        let (server, bundle) = (quoted(self.server), BASE64_STANDARD.encode(self.bundle));
        format!("#!/bin/sh\nserver={server}\ntoken={}\nbundle={bundle}\n{REJOIN}", self.token)
    }
}
