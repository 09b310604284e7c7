//! What each program has read of its Secret, and the guarantees on keys: servers accept their clients throughout a
//! rotation, nothing old is accepted after it, and a key opens the data.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use rcgen::KeyPair;
use serde_json::Value;
use x509_parser::extensions::ParsedExtension;

use super::{Sim, commands::Line, kubelet::API_SERVER};
use crate::{
    observed::{Kind, Object, secret_files},
    pki,
};

pub const PLAINTEXT: &str = "";

#[derive(Debug, Default, PartialEq)]
pub struct Mounted {
    /// By file, the key IDs of the authorities in a bundle, or of the one that signed a certificate.
    authorities: BTreeMap<String, BTreeSet<Vec<u8>>>,
    /// Public keys, as PEM.
    token_key: Option<String>,
    token_keys: String,
    /// The names of encryption keys.
    pub writes: String,
    reads: BTreeSet<String>,
}

pub fn key_ids(text: &str, is_bundle: bool) -> BTreeSet<Vec<u8>> {
    let id = |der: Vec<u8>| {
        x509_parser::parse_x509_certificate(&der).unwrap().1.iter_extensions().find_map(|found| {
            match found.parsed_extension() {
                ParsedExtension::SubjectKeyIdentifier(id) if is_bundle => Some(id.0.to_vec()),
                ParsedExtension::AuthorityKeyIdentifier(id) if !is_bundle => {
                    Some(id.key_identifier.as_ref()?.0.to_vec())
                }
                _ => None,
            }
        })
    };
    pki::certificates(text).into_iter().filter_map(id).collect()
}

fn names(keys: &Value) -> impl Iterator<Item = String> {
    keys.as_array().into_iter().flatten().map(|key| key["name"].as_str().unwrap().to_owned())
}

fn parse(files: &BTreeMap<String, String>) -> Mounted {
    let json = |file: &str| files.get(file).map_or(Value::Null, |text| serde_json::from_str(text).unwrap());
    let providers = json("encryption-config.json")["resources"][0]["providers"].clone();
    let certificates = files.iter().filter(|(name, _)| name.ends_with(".crt"));
    Mounted {
        authorities: certificates
            .map(|(name, text)| (name.clone(), key_ids(text, name.ends_with("ca.crt") || name == "signer.crt")))
            .collect(),
        token_key: files.get("sa.key").map(|text| KeyPair::from_pem(text).unwrap().public_key_pem()),
        token_keys: files.get("sa.pub").cloned().unwrap_or_default(),
        writes: names(&providers[0]["secretbox"]["keys"]).next().unwrap_or_default(),
        reads: (0..2).flat_map(|at| names(&providers[at]["secretbox"]["keys"])).chain([PLAINTEXT.into()]).collect(),
    }
}

/// The encryption keys among a plane's keys.
fn held(files: &BTreeMap<String, String>) -> BTreeSet<String> {
    let json = |file: &str| files.get(file).map_or(Value::Null, |text| serde_json::from_str(text).unwrap());
    let next = json("encryption-next.json")["name"].as_str().map(str::to_owned);
    names(&json("encryption.json")["keys"]).chain(next).chain([PLAINTEXT.into()]).collect()
}

impl Sim {
    /// What a program of this component reads if it starts now.
    pub fn mounted(&self, component: &str) -> Option<Arc<Mounted>> {
        thread_local!(static PARSED: RefCell<HashMap<String, Arc<Mounted>>> = RefCell::default());
        let secret = self.api.get(Kind::Secret, &format!("{component}-certs"))?;
        let key = format!(
            "{} {}",
            secret.annotation("ctl.internal/revision")?,
            secret.text("/data/tls.key").unwrap_or_default()
        );
        Some(
            PARSED.with_borrow_mut(|known| {
                known.entry(key).or_insert_with(|| parse(&secret_files(&secret)).into()).clone()
            }),
        )
    }

    fn read_by(&self, component: &str) -> Vec<Arc<Mounted>> {
        let running = self.pods_of(component).filter(|pod| self.is_running(pod) && !pod.is_terminating());
        running.filter_map(|pod| self.process(pod)?.mounted.clone()).collect()
    }

    pub fn can_decrypt(&self, server: &Object, cluster: usize) -> bool {
        let mounted = self.process(server).and_then(|process| process.mounted.as_ref());
        mounted.is_none_or(|mounted| self.etcd.clusters[cluster].committed.encrypted.is_subset(&mounted.reads))
    }

    /// What the ready API servers write with.
    pub fn writers(&self) -> BTreeSet<String> {
        let ready = self.pods_of(API_SERVER).filter_map(|pod| self.process(pod)).filter(|process| process.ready);
        ready.filter_map(|process| Some(process.mounted.as_ref()?.writes.clone())).collect()
    }

    pub fn check_keys_open(&mut self, files: &BTreeMap<String, String>, encrypted: &BTreeSet<String>, what: &str) {
        let is_open = encrypted.iter().all(|key| key == PLAINTEXT) || encrypted.is_subset(&held(files));
        self.check(is_open, || format!("no key opens the data of {what}"));
    }

    /// Whether the host or `FILE` still has them, after someone has deleted the keys or the namespace.
    pub fn has_keys_for(&self, cluster: usize) -> bool {
        let on_the_host = self.api.of(Kind::Secret).map(|secret| held(&secret_files(secret)));
        let mut all = on_the_host.chain([held(&self.files["FILE"].0.contents.keys.0)]);
        all.any(|keys| self.etcd.clusters[cluster].committed.encrypted.is_subset(&keys))
    }

    pub fn check_keys(&mut self) {
        let (members, servers) = (self.read_by("etcd"), self.read_by(API_SERVER));
        let signed_by = |clients: &[Arc<Mounted>], file: &str| {
            BTreeSet::from_iter(clients.iter().flat_map(|client| client.authorities[file].clone()))
        };
        let trusts = |all: &[Arc<Mounted>], bundle: &str, signers: BTreeSet<Vec<u8>>| {
            all.iter().all(|each| signers.is_subset(&each.authorities[bundle]))
        };
        // etcd presents what its Secret holds now.
        let presented = Vec::from_iter(self.mounted("etcd").filter(|_| !members.is_empty()));
        let is_trusted = trusts(
            &members,
            "etcd-ca.crt",
            &signed_by(&presented, "peer.crt") | &signed_by(&servers, "etcd-client.crt"),
        ) && trusts(&servers, "etcd-ca.crt", signed_by(&presented, "tls.crt"))
            && trusts(&servers, "ca.crt", signed_by(&self.read_by("kube-controller-manager"), "client.crt"));
        self.check(is_trusted, || "a program that runs does not trust another's authority".into());
        let verifies = |key: &String| servers.iter().all(|server| server.token_keys.contains(key.trim()));
        self.check(servers.iter().filter_map(|server| server.token_key.as_ref()).all(verifies), || {
            "an API server refuses another's tokens".into()
        });

        let Some(cluster) = self.reached() else { return };
        let encrypted = self.etcd.clusters[cluster].committed.encrypted.clone();
        let can_read = servers.iter().all(|server| encrypted.is_subset(&server.reads));
        self.check(can_read, || "an API server runs on data that it cannot decrypt".into());
        if let Some(keys) =
            self.api.get(Kind::Secret, "ctl-keys").filter(|_| encrypted.iter().any(|key| key != PLAINTEXT))
        {
            self.check_keys_open(&secret_files(&keys), &encrypted, "the plane");
        }
    }

    /// For a command that has succeeded.
    pub fn check_keys_are_as_asked(&mut self, line: Line<'_>) {
        let Some(data) = self.served().map(|cluster| self.etcd.clusters[cluster].committed.clone()) else { return };
        let everywhere = &data.encrypted | &data.freed;
        self.check(!line.has("--encrypt-secrets") || !everywhere.contains(PLAINTEXT), || {
            "etcd still holds plaintext".into()
        });
        self.check(!line.has("--no-encrypt-secrets") || data.encrypted.iter().all(|key| key == PLAINTEXT), || {
            "some data is still encrypted".into()
        });
        if line.0.starts_with("rotate finish") && !line.has("--only") {
            let all = ["etcd", API_SERVER, "kube-controller-manager"].map(|component| self.read_by(component)).concat();
            let has_one_of_each = |each: &Arc<Mounted>| {
                each.authorities.values().all(|ids| ids.len() == 1)
                    && each.token_keys.matches("BEGIN").count() <= 1
                    && each.reads.len() <= 2
            };
            self.check(all.iter().all(has_one_of_each), || "an old key is still accepted".into());
        }
    }
}
