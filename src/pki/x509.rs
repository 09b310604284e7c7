//! Reading PEM.

use std::net::IpAddr;

use jiff::Timestamp;
use x509_parser::{
    certificate::X509Certificate,
    extensions::{GeneralName, ParsedExtension},
};

/// Each certificate of a PEM bundle, as DER.
pub fn certificates(bundle: &str) -> Vec<Vec<u8>> {
    let blocks = pem::parse_many(bundle).unwrap_or_default();
    blocks.into_iter().filter(|block| block.tag() == "CERTIFICATE").map(pem::Pem::into_contents).collect()
}

fn read_first<T>(bundle: &str, read: impl FnOnce(&X509Certificate<'_>) -> Option<T>) -> Option<T> {
    let der = certificates(bundle).into_iter().next()?;
    read(&x509_parser::parse_x509_certificate(&der).ok()?.1)
}

/// When the first certificate of `bundle` ends.
pub fn expiry(bundle: &str) -> Option<Timestamp> {
    read_first(bundle, |certificate| Timestamp::from_second(certificate.validity().not_after.timestamp()).ok())
}

/// The names and addresses that the first certificate of `bundle` serves.
pub fn hosts(bundle: &str) -> (Vec<String>, Vec<IpAddr>) {
    read_first(bundle, |certificate| Some(by_kind(&certificate.subject_alternative_name().ok()??.value.general_names)))
        .unwrap_or_default()
}

fn by_kind(listed: &[GeneralName<'_>]) -> (Vec<String>, Vec<IpAddr>) {
    let (mut names, mut addresses) = (Vec::new(), Vec::new());
    for entry in listed {
        match entry {
            GeneralName::DNSName(name) if !name.is_empty() => names.push((*name).to_owned()),
            GeneralName::IPAddress(bytes) => addresses.extend(
                <[u8; 4]>::try_from(*bytes).map(IpAddr::from).or(<[u8; 16]>::try_from(*bytes).map(IpAddr::from)),
            ),
            _ => {}
        }
    }
    (names, addresses)
}

/// How a certificate refers to the authority that signed it.
pub struct IssuerId {
    /// As DER.
    pub name: Vec<u8>,
    pub key_id: Option<Vec<u8>>,
}

/// Those of the first certificate of `bundle`.
pub fn issuer_id(bundle: &str) -> Option<IssuerId> {
    read_first(bundle, |certificate| {
        let key_id = certificate.iter_extensions().find_map(|extension| match extension.parsed_extension() {
            ParsedExtension::SubjectKeyIdentifier(id) => Some(id.0.to_vec()),
            _ => None,
        });
        Some(IssuerId { name: certificate.subject().as_raw().to_vec(), key_id })
    })
}

/// The common name of `certificate`, if it names the first certificate of `bundle` as its issuer.
pub fn issued_to(certificate: &str, bundle: &str) -> Option<String> {
    let issuer = issuer_id(bundle)?;
    read_first(certificate, |certificate| {
        let key_id = certificate.iter_extensions().find_map(|extension| match extension.parsed_extension() {
            ParsedExtension::AuthorityKeyIdentifier(id) => Some(id.key_identifier.as_ref()?.0.to_vec()),
            _ => None,
        });
        let name = certificate.subject().iter_common_name().next()?.as_str().ok()?;
        (certificate.issuer().as_raw() == issuer.name && key_id == issuer.key_id).then(|| name.to_owned())
    })
}

/// The public key of each certificate, as DER.
pub fn public_keys(bundle: &str) -> Vec<Vec<u8>> {
    let key = |der: Vec<u8>| Some(x509_parser::parse_x509_certificate(&der).ok()?.1.public_key().raw.to_vec());
    certificates(bundle).into_iter().filter_map(key).collect()
}

/// Whether the first certificate of `bundle` is an authority's, and for this public key.
pub fn is_authority_for(bundle: &str, public_key: &[u8]) -> bool {
    read_first(bundle, |certificate| {
        let may_sign = certificate.key_usage().ok()?.is_none_or(|usage| usage.value.key_cert_sign());
        Some(certificate.is_ca() && may_sign && *certificate.public_key().subject_public_key.data == *public_key)
    })
    .unwrap_or(false)
}
