//! The keys that belong with a plane's data: three authorities and the token key. A stored format.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::Timestamp;
use rcgen::{
    BasicConstraints, Certificate, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer,
    KeyIdMethod, KeyPair, KeyUsagePurpose,
};
use serde::{Deserialize, Serialize};
use time::OffsetDateTime;

use super::{names, pkcs8, x509};
use crate::{
    failure::Failure,
    spec::{Span, Version},
    state::{Object, karmadactl},
};

const AUTHORITY_LIFETIME: Span = Span::days(3650);
/// The host's clocks may be behind the user's.
const BACKDATE_SECONDS: i64 = 3600;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Authority {
    Plane,
    Etcd,
    FrontProxy,
}

impl Authority {
    pub const ALL: [Self; 3] = [Self::Plane, Self::Etcd, Self::FrontProxy];

    fn stem(self) -> &'static str {
        match self {
            Self::Plane => "ca",
            Self::Etcd => "etcd-ca",
            Self::FrontProxy => "front-proxy-ca",
        }
    }

    /// A bundle of trusted certificates. The first is the one that signs.
    pub fn bundle_file(self) -> String {
        format!("{}.crt", self.stem())
    }

    pub fn key_file(self) -> String {
        format!("{}.key", self.stem())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Subject {
    pub name: String,
    pub groups: Vec<String>,
    /// The names and addresses that it serves. A certificate with none is for a client only.
    pub hosts: Vec<String>,
}

impl Subject {
    pub fn client(name: &str, group: Option<&str>) -> Self {
        Self { name: name.to_owned(), groups: group.into_iter().map(str::to_owned).collect(), hosts: Vec::new() }
    }
}

/// A certificate and its private key, as PEM.
#[derive(Clone)]
pub struct Pair {
    pub certificate: String,
    pub key: String,
}

/// PEM files by name.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Keys(pub BTreeMap<String, String>);

impl std::fmt::Debug for Keys {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_list().entries(self.0.keys()).finish()
    }
}

pub fn secret_files(secret: &Object) -> BTreeMap<String, String> {
    let decode = |(name, encoded): (String, String)| {
        Some((name, String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok()?))
    };
    secret.part::<BTreeMap<String, String>>("/data").into_iter().filter_map(decode).collect()
}

impl From<&Object> for Keys {
    fn from(secret: &Object) -> Self {
        let mut files: BTreeMap<String, String> = secret_files(secret);
        if secret.name() == karmadactl::KEYS {
            // Its administrator's key signs the tokens too, and the API server verifies them by the certificate.
            let renamed = [(Self::TOKEN_KEY, "karmada.key"), (Self::TOKEN_PUBLIC_KEYS, "karmada.crt")]
                .map(|(to, from)| (to.to_owned(), from.to_owned()));
            let same = Authority::ALL
                .into_iter()
                .flat_map(|authority| [authority.bundle_file(), authority.key_file()])
                .map(|name| (name.clone(), name));
            files = same.chain(renamed).filter_map(|(to, from)| Some((to, files.get(&from)?.clone()))).collect();
        }
        Self(files)
    }
}

impl Keys {
    pub const TOKEN_KEY: &str = "sa.key";
    /// A bundle too. The API server rejects a PKCS#8 EC private key where it wants keys to verify with.
    pub const TOKEN_PUBLIC_KEYS: &str = "sa.pub";
    pub const EXTERNAL_TRUST: &str = "external-etcd-ca.crt";
    pub const EXTERNAL_CERTIFICATE: &str = "external-etcd-client.crt";
    pub const EXTERNAL_KEY: &str = "external-etcd-client.key";

    pub fn generate(now: Timestamp) -> Result<Self> {
        let mut files: BTreeMap<String, String> = BTreeMap::new();
        for authority in Authority::ALL {
            let key: KeyPair = KeyPair::generate()?;
            let mut params: CertificateParams =
                params(&Subject::client(&format!("ctl-{}", authority.stem()), None), now, AUTHORITY_LIFETIME)?;
            params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
            params.key_usages =
                vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign, KeyUsagePurpose::DigitalSignature];
            files.insert(authority.bundle_file(), params.self_signed(&key)?.pem());
            files.insert(authority.key_file(), key.serialize_pem());
        }
        let tokens: KeyPair = KeyPair::generate()?;
        files.insert(Self::TOKEN_KEY.into(), tokens.serialize_pem());
        files.insert(Self::TOKEN_PUBLIC_KEYS.into(), tokens.public_key_pem());
        Ok(Self(files))
    }

    pub fn file(&self, name: &str) -> Result<&str> {
        self.0.get(name).map(String::as_str).with_context(|| format!("the plane's keys lack {name}"))
    }

    pub fn trust(&self, authority: Authority) -> Result<&str> {
        self.file(&authority.bundle_file())
    }

    fn signer(&self, authority: Authority) -> Option<KeyPair> {
        KeyPair::try_from(pkcs8::wrap(self.0.get(&authority.key_file())?)?).ok()
    }

    /// For the plane's authority, when the user has supplied it.
    pub fn check_own_authority(&self, now: Timestamp) -> Result<(), Failure> {
        let bundle: &str = self.trust(Authority::Plane).unwrap_or_default();
        if !self.signer(Authority::Plane).is_some_and(|key| x509::is_authority_for(bundle, key.public_key_raw())) {
            return Err(Failure::invalid(
                "--ca-cert-file and --ca-key-file must be an authority's certificate and its own RSA or ECDSA key",
            ));
        }
        match x509::expiry(bundle).filter(|end| *end <= now) {
            Some(end) => Err(Failure::invalid(format!("the authority in --ca-cert-file expired at {end}"))),
            None => Ok(()),
        }
    }

    /// Karmada's CRDs are no key, but must stay with the data and travel with a backup just the same.
    pub fn crds(&self, version: Version) -> Option<Vec<u8>> {
        BASE64_STANDARD.decode(self.0.get(&crds_file(version))?).ok()
    }

    /// Those of `previous` stay, for a rollback.
    pub fn set_crds(&mut self, version: Version, archive: &[u8], previous: Option<Version>) {
        self.0.retain(|name, _| !name.starts_with("crds-") || Some(name) == previous.map(crds_file).as_ref());
        self.0.insert(crds_file(version), BASE64_STANDARD.encode(archive));
    }

    /// With the files of `other` in place of its own.
    pub fn with(mut self, other: &Self) -> Self {
        self.0.extend(other.0.clone());
        self
    }

    /// Takes from `other` whatever is not an authority or a token key.
    pub fn with_belongings_of(mut self, other: &Self) -> Self {
        for (name, text) in &other.0 {
            self.0.entry(name.clone()).or_insert_with(|| text.clone());
        }
        self
    }

    pub fn issue(&self, authority: Authority, subject: &Subject, now: Timestamp, validity: Span) -> Result<Pair> {
        let damaged = || format!("the plane's {} authority cannot be read", authority.stem());
        let signer: KeyPair = self.signer(authority).with_context(damaged)?;
        let marks: x509::Marks = x509::marks(self.trust(authority)?).with_context(damaged)?;
        let mut unnamed: CertificateParams = CertificateParams::default();
        unnamed.key_identifier_method = KeyIdMethod::PreSpecified(marks.key_id.clone().unwrap_or_default());
        let mut params: CertificateParams = params(subject, now, validity)?;
        params.is_ca = IsCa::ExplicitNoCa;
        params.use_authority_key_identifier_extension = marks.key_id.is_some();
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        let serves: bool = !subject.hosts.is_empty();
        // etcd's JSON gateway dials its own member with the serving certificate.
        let dials: bool = !serves || authority == Authority::Etcd;
        params.extended_key_usages.extend(serves.then_some(ExtendedKeyUsagePurpose::ServerAuth));
        params.extended_key_usages.extend(dials.then_some(ExtendedKeyUsagePurpose::ClientAuth));
        let key: KeyPair = KeyPair::generate()?;
        let draft: Certificate = params.signed_by(&key, &Issuer::new(unnamed, &signer))?;
        Ok(Pair { certificate: names::sign(&draft, subject, &marks.name, &signer)?, key: key.serialize_pem() })
    }
}

fn crds_file(version: Version) -> String {
    format!("crds-{version}.tar.gz.base64")
}

fn params(subject: &Subject, now: Timestamp, validity: Span) -> Result<CertificateParams> {
    let mut params: CertificateParams = CertificateParams::new(subject.hosts.clone())?;
    params.not_before = OffsetDateTime::from_unix_timestamp(now.as_second() - BACKDATE_SECONDS)?;
    params.not_after = OffsetDateTime::from_unix_timestamp(now.as_second())? + validity.0;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, subject.name.as_str());
    Ok(params)
}
