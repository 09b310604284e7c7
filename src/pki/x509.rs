//! Reading PEM.

use std::net::IpAddr;

use jiff::Timestamp;
use x509_parser::extensions::{GeneralName, ParsedExtension};

/// Each certificate of a PEM bundle, as DER.
pub fn certificates(bundle: &str) -> Vec<Vec<u8>> {
    let blocks: Vec<pem::Pem> = pem::parse_many(bundle).unwrap_or_default();
    blocks.into_iter().filter(|block| block.tag() == "CERTIFICATE").map(pem::Pem::into_contents).collect()
}

/// When the first certificate of `bundle` ends.
pub fn expiry(bundle: &str) -> Option<Timestamp> {
    let der: Vec<u8> = certificates(bundle).into_iter().next()?;
    let (_, certificate) = x509_parser::parse_x509_certificate(&der).ok()?;
    Timestamp::from_second(certificate.validity().not_after.timestamp()).ok()
}

/// The names and addresses that the first certificate of `bundle` serves.
pub fn hosts(bundle: &str) -> (Vec<String>, Vec<IpAddr>) {
    let der: Vec<u8> = certificates(bundle).into_iter().next().unwrap_or_default();
    let parsed = x509_parser::parse_x509_certificate(&der).ok();
    let listed = parsed.as_ref().and_then(|(_, certificate)| certificate.subject_alternative_name().ok()?);
    let (mut names, mut addresses): (Vec<String>, Vec<IpAddr>) = (Vec::new(), Vec::new());
    for entry in listed.iter().flat_map(|extension| &extension.value.general_names) {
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
pub struct Marks {
    /// As DER.
    pub name: Vec<u8>,
    pub key_id: Option<Vec<u8>>,
}

/// Those of the first certificate of `bundle`.
pub fn marks(bundle: &str) -> Option<Marks> {
    let der: Vec<u8> = certificates(bundle).into_iter().next()?;
    let (_, certificate) = x509_parser::parse_x509_certificate(&der).ok()?;
    let key_id: Option<Vec<u8>> =
        certificate.iter_extensions().find_map(|extension| match extension.parsed_extension() {
            ParsedExtension::SubjectKeyIdentifier(id) => Some(id.0.to_vec()),
            _ => None,
        });
    Some(Marks { name: certificate.subject().as_raw().to_vec(), key_id })
}

/// Whether the first certificate of `bundle` is an authority's, and for this public key.
pub fn is_authority_for(bundle: &str, public_key: &[u8]) -> bool {
    let der: Vec<u8> = certificates(bundle).into_iter().next().unwrap_or_default();
    x509_parser::parse_x509_certificate(&der).is_ok_and(|(_, certificate)| {
        let may_sign: bool =
            certificate.key_usage().is_ok_and(|usage| usage.is_none_or(|usage| usage.value.key_cert_sign()));
        certificate.is_ca() && may_sign && *certificate.public_key().subject_public_key.data == *public_key
    })
}
