//! Reading PEM.

use jiff::Timestamp;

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
