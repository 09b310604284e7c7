//! Making authorities, and issuing certificates under them.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use base64::{
    Engine,
    prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD},
};
use jiff::Timestamp;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyIdMethod,
    KeyPair, KeyUsagePurpose, PublicKeyData,
};
use serde::Serialize;
use time::OffsetDateTime;

use super::{names, pkcs8, x509};
use crate::{
    failure::Failure,
    format::{Authority, EncryptionKey, KeyKind, Keys},
    spec::HumanDuration,
};

const AUTHORITY_LIFETIME: HumanDuration = HumanDuration::days(3650);
/// The host's clocks may be behind the user's.
const BACKDATE_SECONDS: i64 = 3600;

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

impl EncryptionKey {
    /// Its name sorts by age, and tells it from the key of any other plane.
    pub fn generate(now: Timestamp) -> Result<Self> {
        let random = ring::rand::generate::<[u8; 48]>(&ring::rand::SystemRandom::new())
            .ok()
            .context("the system gives no randomness")?
            .expose();
        let name = format!("{}-{}", now.strftime("%Y%m%d%H%M%S"), hex::encode(&random[32..36]));
        Ok(Self { name, secret: BASE64_STANDARD.encode(&random[..32]) })
    }
}

/// Lower-case letters and digits, each with five bits of chance.
pub fn random_word(length: usize) -> Result<String> {
    const LETTERS: &[u8; 32] = b"abcdefghijkmnpqrstuvwxyz23456789";
    let mut bytes = vec![0; length];
    ring::rand::SecureRandom::fill(&ring::rand::SystemRandom::new(), &mut bytes)
        .ok()
        .context("the system gives no randomness")?;
    Ok(bytes.into_iter().map(|byte| char::from(LETTERS[usize::from(byte % 32)])).collect())
}

impl Keys {
    pub fn generate(now: Timestamp) -> Result<Self> {
        let mut files = BTreeMap::new();
        for authority in Authority::ALL {
            let key = KeyPair::generate()?;
            let mut params =
                params(&Subject::client(&format!("ctl-{}", authority.stem()), None), now, AUTHORITY_LIFETIME)?;
            params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
            params.key_usages =
                vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign, KeyUsagePurpose::DigitalSignature];
            files.insert(authority.bundle_file(), params.self_signed(&key)?.pem());
            files.insert(authority.key_file(), key.serialize_pem());
        }
        let tokens = KeyPair::generate()?;
        files.insert(Self::TOKEN_KEY.into(), tokens.serialize_pem());
        files.insert(Self::TOKEN_PUBLIC_KEYS.into(), tokens.public_key_pem());
        Ok(Self(files))
    }

    fn key_pair(&self, file: &str) -> Option<KeyPair> {
        KeyPair::try_from(pkcs8::wrap(self.0.get(file)?)?).ok()
    }

    fn signer(&self, authority: Authority) -> Option<KeyPair> {
        self.key_pair(&authority.key_file())
    }

    /// As Kubernetes names a key in a token's header.
    fn key_id(&self, file: &str) -> Option<String> {
        let digest = ring::digest::digest(&ring::digest::SHA256, &self.key_pair(file)?.subject_public_key_info());
        Some(BASE64_URL_SAFE_NO_PAD.encode(digest))
    }

    pub fn authority_id(&self) -> Option<String> {
        self.key_id(&Authority::Plane.key_file())
    }

    pub fn token_key_id(&self) -> Option<String> {
        self.key_id(Self::TOKEN_KEY)
    }

    /// All whose tokens are accepted.
    pub fn token_key_ids(&self) -> BTreeSet<String> {
        self.token_key_id().into_iter().chain(self.clone().promoted([KeyKind::TokenKey]).token_key_id()).collect()
    }

    pub fn has_generated_authority(&self) -> bool {
        self.trust(Authority::Plane)
            .ok()
            .and_then(x509::issuer_id)
            .is_some_and(|issuer| issuer.name.ends_with(b"ctl-ca"))
    }

    /// For the plane's authority, when the user has supplied it.
    pub fn check_own_authority(&self, now: Timestamp) -> Result<(), Failure> {
        let bundle = self.trust(Authority::Plane).unwrap_or_default();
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

    pub fn issue(
        &self,
        authority: Authority,
        subject: &Subject,
        now: Timestamp,
        validity: HumanDuration,
    ) -> Result<Pair> {
        let damaged = || format!("the plane's {} authority cannot be read", authority.stem());
        let signer = self.signer(authority).with_context(damaged)?;
        let issuer_id = x509::issuer_id(self.trust(authority)?).with_context(damaged)?;
        let mut unnamed = CertificateParams::default();
        unnamed.key_identifier_method = KeyIdMethod::PreSpecified(issuer_id.key_id.clone().unwrap_or_default());
        let mut params = params(subject, now, validity)?;
        params.is_ca = IsCa::ExplicitNoCa;
        params.use_authority_key_identifier_extension = issuer_id.key_id.is_some();
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        let serves = !subject.hosts.is_empty();
        // etcd's JSON gateway dials its own member with the serving certificate.
        let dials = !serves || authority == Authority::Etcd;
        params.extended_key_usages.extend(serves.then_some(ExtendedKeyUsagePurpose::ServerAuth));
        params.extended_key_usages.extend(dials.then_some(ExtendedKeyUsagePurpose::ClientAuth));
        let key = KeyPair::generate()?;
        let draft = params.signed_by(&key, &Issuer::new(unnamed, &signer))?;
        Ok(Pair { certificate: names::sign(&draft, subject, &issuer_id.name, &signer)?, key: key.serialize_pem() })
    }
}

fn params(subject: &Subject, now: Timestamp, validity: HumanDuration) -> Result<CertificateParams> {
    let mut params = CertificateParams::new(subject.hosts.clone())?;
    params.not_before = OffsetDateTime::from_unix_timestamp(now.as_second() - BACKDATE_SECONDS)?;
    params.not_after = OffsetDateTime::from_unix_timestamp(now.as_second())? + validity.0;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, subject.name.as_str());
    Ok(params)
}
