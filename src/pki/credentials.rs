//! The Secret that one component mounts. Issuing is random, so it is compared by its description.

use std::collections::BTreeMap;

use anyhow::Result;
use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};

use super::{Subject, certificates, kubeconfig};
use crate::{
    format::{Authority, KeyKind, Keyring, Keys, Ordinal, PlaneId, Record, Rotation, RotationStage, Writer, names},
    observed::{Manifest, Object, digest, secret_files},
    spec::{Component, ETCD, Grant, HumanDuration, SNAPSHOT, ServiceType, Spec, Storage, Tier},
};

const ENCRYPTION_CONFIG: &str = "encryption-config.json";

/// Every serving certificate has these, for tunnels.
pub const LOOPBACK: [&str; 2] = ["localhost", "127.0.0.1"];

#[derive(Clone, Debug, PartialEq, Serialize)]
enum Item {
    /// A file of the plane's keys, under a name of its own.
    Copy {
        file: String,
        from: String,
    },
    /// The plane's signing certificate without the rest of its bundle, which the controller manager refuses.
    Signer,
    /// `STEM.crt` and `STEM.key`.
    Leaf {
        stem: &'static str,
        authority: Authority,
        subject: Subject,
    },
    Kubeconfig {
        server: String,
        subject: Subject,
    },
    /// A file of the settings.
    Text {
        file: &'static str,
        text: String,
    },
    /// The encryption keys, and the API server's configuration of them.
    Encryption(Option<Writer>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Credentials {
    pub component: &'static Component,
    id: PlaneId,
    items: Vec<Item>,
    validity: HumanDuration,
    rotation: Option<Rotation>,
    revision: String,
}

impl Credentials {
    pub fn new(component: &'static Component, spec: &Spec, record: &Record, namespace: &str, keys: &Keys) -> Self {
        let items: Vec<_> =
            component.grants.iter().flat_map(|grant| items(*grant, component, spec, record, namespace)).collect();
        let source = |item: &Item| -> Option<&String> {
            match item {
                Item::Copy { from, .. } => keys.0.get(from),
                Item::Signer
                | Item::Leaf { .. }
                | Item::Kubeconfig { .. }
                | Item::Text { .. }
                | Item::Encryption(_) => None,
            }
        };
        // A snapshot's pod mounts all of the keys.
        let mounted = keys.0.values().filter(|_| *component == SNAPSHOT);
        let sources: Vec<_> = items.iter().filter_map(source).chain(mounted).collect();
        let validity = spec.certificates.validity;
        let mut parts = vec![json!(items), json!(sources), json!(validity), json!(record.certificate_generation)];
        if items.iter().any(|item| matches!(item, Item::Encryption(_))) {
            parts.push(json!(keys.keyring()));
        }
        let is_signed_anew = |rotation: &&Rotation| {
            rotation.keys.contains(&KeyKind::Authorities)
                || (rotation.keys.contains(&KeyKind::TokenKey) && component.grants.contains(&Grant::Tokens))
        };
        parts.extend(
            record
                .rotation
                .iter()
                .filter(is_signed_anew)
                .map(|rotation| json!([rotation.since, rotation.stage.min(RotationStage::Signing)])),
        );
        Self {
            component,
            id: record.id.clone(),
            items,
            validity,
            rotation: record.rotation.clone(),
            revision: digest(&json!(parts)),
        }
    }

    pub fn secret_name(&self) -> String {
        names::certificates_secret(self.component.name)
    }

    pub fn revision(&self) -> &str {
        &self.revision
    }

    pub fn are_in(&self, secret: &Object) -> bool {
        secret.annotation(names::REVISION) == Some(&self.revision)
    }

    /// Whether `secret` was issued under other authorities than those of `keys`. The revision names only the
    /// bundles that a component mounts, and cannot name more without restarting every plane's pods.
    pub fn has_other_authority(secret: &Object, keys: &Keys, authority: Authority) -> bool {
        let (files, Ok(trust)) = (secret_files(secret), keys.trust(authority)) else { return false };
        // An API server's bundle for etcd can be that of an external one.
        let is_own = authority != Authority::Etcd || secret.component() == ETCD.name;
        let copied = files.get(&authority.bundle_file()).filter(|_| is_own);
        let in_kubeconfig = files.get("kubeconfig").filter(|_| authority == Authority::Plane).and_then(|config| {
            let config: Value = serde_json::from_str(config).ok()?;
            String::from_utf8(
                BASE64_STANDARD
                    .decode(config["clusters"][0]["cluster"]["certificate-authority-data"].as_str()?)
                    .ok()?,
            )
            .ok()
        });
        let signer = certificates(trust).into_iter().next().unwrap_or_default();
        copied.into_iter().chain(&in_kubeconfig).any(|bundle| !certificates(bundle).contains(&signer))
    }

    pub fn issue(&self, keys: &Keys, now: Timestamp) -> Result<Manifest> {
        let (mut files, signing) = (BTreeMap::new(), keys.signing(self.rotation.as_ref()));
        for item in &self.items {
            match item {
                Item::Copy { file, from } if from.ends_with(".key") => {
                    files.extend([(file.clone(), signing.file(from)?.to_owned())])
                }
                Item::Copy { file, from } => files.extend([(file.clone(), keys.file(from)?.to_owned())]),
                Item::Text { file, text } => files.extend([((*file).to_owned(), text.clone())]),
                Item::Encryption(writer) => files.extend([
                    (ENCRYPTION_CONFIG.into(), keys.keyring().configuration(writer.as_ref()).to_string()),
                    (Keys::KEYRING.into(), json!(keys.keyring()).to_string()),
                ]),
                Item::Signer => {
                    files.extend([("signer.crt".into(), pem::encode(&pem::parse(signing.trust(Authority::Plane)?)?))])
                }
                Item::Leaf { stem, authority, subject } => {
                    // Kubeconfigs and kubelets from before a rotation trust only the old authority.
                    let faces_users = self.component.tier == Tier::ApiServer && *authority == Authority::Plane;
                    let pair =
                        if faces_users { keys } else { &signing }.issue(*authority, subject, now, self.validity)?;
                    files.extend([(format!("{stem}.crt"), pair.certificate), (format!("{stem}.key"), pair.key)]);
                }
                Item::Kubeconfig { server, subject } => {
                    let pair = signing.issue(Authority::Plane, subject, now, self.validity)?;
                    let config = kubeconfig("plane", server, keys.trust(Authority::Plane)?, &subject.name, &pair);
                    files.extend([("kubeconfig".into(), config.to_string()), ("client.crt".into(), pair.certificate)]);
                }
            }
        }
        let mut body = secret(&self.secret_name(), self.id.labels(self.component.name), &files);
        body["metadata"]["annotations"][names::REVISION] = json!(self.revision);
        Ok(Manifest::new(body)?)
    }
}

impl Keys {
    pub fn to_manifest(&self, id: &PlaneId) -> Result<Manifest> {
        Ok(Manifest::new(secret(names::KEYS, id.labels("keys"), &self.0))?)
    }

    /// For a drill, under keys that were made for it alone.
    pub fn drill_secret(&self, name: &str, egress: &str, keyring: &Keyring, now: Timestamp) -> Result<Manifest> {
        let encryption = keyring.configuration(None).to_string();
        let mut files =
            BTreeMap::from([("egress.json".to_owned(), egress.to_owned()), (ENCRYPTION_CONFIG.to_owned(), encryption)]);
        for (stem, authority) in [("tls", Authority::Plane), ("etcd", Authority::Etcd)] {
            let subject = Subject { hosts: LOOPBACK.map(str::to_owned).into(), ..Subject::client("drill", None) };
            let pair = self.issue(authority, &subject, now, HumanDuration::days(1))?;
            files.extend([(format!("{stem}.crt"), pair.certificate), (format!("{stem}.key"), pair.key)]);
        }
        for file in
            [&Authority::Plane.bundle_file(), &Authority::Etcd.bundle_file(), Self::TOKEN_KEY, Self::TOKEN_PUBLIC_KEYS]
        {
            files.insert(file.to_owned(), self.file(file)?.to_owned());
        }
        Ok(Manifest::new(secret(name, json!({names::MANAGED_BY: names::MANAGER}), &files))?)
    }

    pub fn to_secret_data(&self) -> Value {
        encoded(&self.0)
    }
}

fn encoded(files: &BTreeMap<String, String>) -> Value {
    files.iter().map(|(name, text)| (name.clone(), json!(BASE64_STANDARD.encode(text)))).collect()
}

fn secret(name: &str, labels: Value, files: &BTreeMap<String, String>) -> Value {
    let metadata = json!({"name": name, "labels": labels});
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "type": "Opaque", "data": encoded(files)})
}

fn items(grant: Grant, component: &Component, spec: &Spec, record: &Record, namespace: &str) -> Vec<Item> {
    let rename = |file: &str, from: &str| Item::Copy { file: file.to_owned(), from: from.to_owned() };
    let copy = |file: &str| rename(file, file);
    let trust = |authority: Authority| copy(&authority.bundle_file());
    let client = |stem: &'static str, authority: Authority, name: &str| Item::Leaf {
        stem,
        authority,
        subject: Subject::client(name, None),
    };
    let server = |authority: Authority, hosts: Vec<String>| {
        let hosts: Vec<_> = LOOPBACK.map(str::to_owned).into_iter().chain(hosts).collect();
        Item::Leaf {
            stem: "tls",
            authority,
            subject: Subject { name: component.name.to_owned(), groups: Vec::new(), hosts },
        }
    };
    match grant {
        // Every possible member is named, so a change of size needs no new certificate. The peers' client
        // certificate names none, which spares it etcd's check of the caller's address by reverse DNS.
        Grant::EtcdMember => vec![
            trust(Authority::Etcd),
            server(
                Authority::Etcd,
                Ordinal::first(Ordinal::MOST)
                    .map(|ordinal| ordinal.host(namespace))
                    .chain(spec.repository().map(|_| format!("{}.{namespace}.svc", names::ETCD_CLIENT)))
                    .collect(),
            ),
            client("peer", Authority::Etcd, "etcd-peer"),
        ],
        Grant::EtcdClient if spec.storage() == Storage::External => vec![
            rename("etcd-ca.crt", Keys::EXTERNAL_TRUST),
            rename("etcd-client.crt", Keys::EXTERNAL_CERTIFICATE),
            rename("etcd-client.key", Keys::EXTERNAL_KEY),
        ],
        Grant::EtcdClient => vec![trust(Authority::Etcd), client("etcd-client", Authority::Etcd, component.name)],
        Grant::Configuration => {
            let text = |file: &'static str, text: &str| Item::Text { file, text: text.to_owned() };
            let encryption = record.encryption.as_ref().map(|state| Item::Encryption(state.writer.clone()));
            let oidc = spec.oidc.as_ref().and_then(|oidc| Some(text("oidc-ca.pem", oidc.ca.as_ref()?)));
            encryption
                .into_iter()
                .chain(oidc)
                .chain(spec.audit.as_ref().map(|audit| text("audit-policy.yaml", audit.policy())))
                .collect()
        }
        Grant::Kubelets => Vec::from_iter(
            spec.workers.as_ref().map(|_| client("kubelet-client", Authority::Plane, "kube-apiserver-kubelet-client")),
        ),
        Grant::Trust => vec![trust(Authority::Plane)],
        Grant::Serving => vec![server(Authority::Plane, serving_hosts(component, spec, record, namespace))],
        Grant::FrontProxy => vec![
            trust(Authority::FrontProxy),
            client("front-proxy-client", Authority::FrontProxy, "front-proxy-client"),
        ],
        Grant::ProxyTrust => vec![trust(Authority::FrontProxy)],
        Grant::Estimators => vec![client("estimator-client", Authority::Plane, component.name)],
        Grant::Tokens => vec![copy(Keys::TOKEN_KEY), copy(Keys::TOKEN_PUBLIC_KEYS)],
        Grant::Signing => vec![Item::Signer, copy(&Authority::Plane.key_file())],
        Grant::Kubeconfig { group } => {
            vec![Item::Kubeconfig {
                server: spec.inside_url(namespace),
                subject: Subject::client(&format!("system:{}", component.name), group),
            }]
        }
    }
}

pub fn serving_hosts(component: &Component, spec: &Spec, record: &Record, namespace: &str) -> Vec<String> {
    let name = component.name;
    let mut hosts: Vec<String> =
        ["", &format!(".{namespace}"), &format!(".{namespace}.svc"), &format!(".{namespace}.svc.cluster.local")]
            .map(|rest| format!("{name}{rest}"))
            .into();
    if component == spec.profile.api_server() {
        hosts.extend(
            ["", ".default", ".default.svc", ".default.svc.cluster.local"].map(|rest| format!("kubernetes{rest}")),
        );
        let first_service =
            spec.service_cidr.primary.hosts().find(|address| *address != spec.service_cidr.primary.network());
        hosts.extend(first_service.iter().chain(&spec.certificates.external_ips).map(ToString::to_string));
        let outside = record.assigned.address.as_ref().filter(|_| spec.service.kind != ServiceType::ClusterIp);
        let named = spec.certificates.external_dns.iter().chain(&spec.service.advertise_address);
        let routed = spec.route.iter().flat_map(|route| &route.hostname);
        hosts.extend(named.chain(outside).chain(&record.assigned.cluster_ip).chain(routed).cloned());
    }
    hosts
}
