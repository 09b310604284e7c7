//! karmadactl and OpenSSL write private keys in older forms than the one that the signer reads.

use yasna::{DERWriter, models::ObjectIdentifier};

const RSA: &[u64] = &[1, 2, 840, 113_549, 1, 1, 1];
const ELLIPTIC: &[u64] = &[1, 2, 840, 10_045, 2, 1];

/// The first private key of a PEM text, as PKCS#8.
pub fn wrap(text: &str) -> Option<Vec<u8>> {
    let block = pem::parse_many(text).ok()?.into_iter().find(|block| block.tag().ends_with("PRIVATE KEY"))?;
    let key = block.contents();
    let (algorithm, curve) = match block.tag() {
        "RSA PRIVATE KEY" => (RSA, None),
        "EC PRIVATE KEY" => (ELLIPTIC, Some(curve(key)?)),
        _ => return Some(key.to_vec()),
    };
    let write_algorithm = |out: DERWriter<'_>| {
        out.write_sequence(|fields| {
            fields.next().write_oid(&ObjectIdentifier::from_slice(algorithm));
            match &curve {
                Some(curve) => fields.next().write_oid(curve),
                None => fields.next().write_null(),
            }
        });
    };
    Some(yasna::construct_der(|out| {
        out.write_sequence(|fields| {
            fields.next().write_u8(0);
            write_algorithm(fields.next());
            fields.next().write_bytes(key);
        });
    }))
}

/// RFC 5915: a version, the key, its curve, and perhaps its public half.
fn curve(key: &[u8]) -> Option<ObjectIdentifier> {
    let parsed = yasna::parse_der(key, |input| {
        input.read_sequence(|fields| {
            fields.next().read_u8()?;
            fields.next().read_bytes()?;
            let curve = fields.next().read_tagged(yasna::Tag::context(0), |curve| curve.read_oid())?;
            fields.read_optional(|public| public.read_der()).map(|_| curve)
        })
    });
    parsed.ok()
}
