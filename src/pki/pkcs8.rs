//! karmadactl and OpenSSL write private keys in older forms than the one that the signer reads.

use pkcs8::{
    AlgorithmIdentifierRef, ObjectIdentifier, PrivateKeyInfoRef,
    der::{
        Decode, Encode,
        asn1::{AnyRef, OctetStringRef},
    },
};
use sec1::EcPrivateKey;

const RSA: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.113549.1.1.1");
const ELLIPTIC: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.10045.2.1");

/// The first private key of a PEM text, as PKCS#8.
pub fn wrap(text: &str) -> Option<Vec<u8>> {
    let block = pem::parse_many(text).ok()?.into_iter().find(|block| block.tag().ends_with("PRIVATE KEY"))?;
    let key = block.contents();
    let curve = EcPrivateKey::from_der(key).ok().and_then(|key| key.parameters?.named_curve());
    let (oid, parameters) = match block.tag() {
        "RSA PRIVATE KEY" => (RSA, AnyRef::NULL),
        "EC PRIVATE KEY" => (ELLIPTIC, curve.as_ref()?.into()),
        _ => return Some(key.to_vec()),
    };
    let algorithm = AlgorithmIdentifierRef { oid, parameters: Some(parameters) };
    PrivateKeyInfoRef::new(algorithm, OctetStringRef::new(key).ok()?).to_der().ok()
}
