//! karmadactl and OpenSSL write private keys in older forms than the one that the signer reads.

const SEQUENCE: u8 = 0x30;
const OCTET_STRING: u8 = 0x04;
const VERSION: &[u8] = b"\x02\x01\x00";
const RSA: &[u8] = b"\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x01\x01\x05\x00";
const ELLIPTIC: &[u8] = b"\x06\x07\x2a\x86\x48\xce\x3d\x02\x01";
const P256: &[u8] = b"\x06\x08\x2a\x86\x48\xce\x3d\x03\x01\x07";
const P384: &[u8] = b"\x06\x05\x2b\x81\x04\x00\x22";

fn element(tag: u8, content: &[u8]) -> Vec<u8> {
    let digits: Vec<u8> = content.len().to_be_bytes().into_iter().skip_while(|byte| *byte == 0).collect();
    let length: Vec<u8> = if content.len() < 0x80 {
        vec![content.len() as u8]
    } else {
        [vec![0x80 | digits.len() as u8], digits].concat()
    };
    [&[tag], length.as_slice(), content].concat()
}

/// The first private key of a PEM text, as PKCS#8.
pub fn wrap(text: &str) -> Option<Vec<u8>> {
    let block: pem::Pem = pem::parse_many(text).ok()?.into_iter().find(|block| block.tag().ends_with("PRIVATE KEY"))?;
    let key: &[u8] = block.contents();
    let algorithm: Vec<u8> = match block.tag() {
        "RSA PRIVATE KEY" => RSA.to_vec(),
        "EC PRIVATE KEY" => {
            [ELLIPTIC, [P256, P384].into_iter().find(|curve| key.windows(curve.len()).any(|bytes| bytes == *curve))?]
                .concat()
        }
        _ => return Some(key.to_vec()),
    };
    Some(element(SEQUENCE, &[VERSION, &element(SEQUENCE, &algorithm), &element(OCTET_STRING, key)].concat()))
}
