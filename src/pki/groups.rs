//! A user's groups are repeated Organization attributes, and rcgen holds one value for each attribute.
//! So each group goes in under a stand-in identifier of the same length, which is replaced on signing.

use anyhow::Result;
use pem::{EncodeConfig, LineEnding, Pem};
use rcgen::{Certificate, DistinguishedName, DnType, KeyPair, PublicKeyData, SignatureAlgorithm, SigningKey};

use crate::failure::Failure;

const ORGANIZATION: u8 = 10;
/// The last number of an identifier takes one byte up to 127.
const STAND_INS: std::ops::RangeInclusive<u8> = 107..=127;

pub fn add(name: &mut DistinguishedName, groups: &[String]) -> Result<()> {
    if groups.len() > STAND_INS.len() {
        return Err(Failure::invalid(format!("a certificate can name up to {} groups", STAND_INS.len())).into());
    }
    for (number, group) in STAND_INS.zip(groups) {
        name.push(DnType::CustomDnType(vec![2, 5, 4, number.into()]), group.as_str());
    }
    Ok(())
}

pub struct Signer {
    pub key: KeyPair,
    pub groups: usize,
}

impl Signer {
    pub fn finish(&self, certificate: &Certificate) -> String {
        pem::encode_config(
            &Pem::new("CERTIFICATE", self.replace(certificate.der())),
            EncodeConfig::new().set_line_ending(LineEnding::LF),
        )
    }

    fn replace(&self, der: &[u8]) -> Vec<u8> {
        let mut der: Vec<u8> = der.to_vec();
        for number in STAND_INS.take(self.groups) {
            // The identifier 2.5.4.N, then the tag of a UTF-8 string.
            if let Some(at) = der.windows(6).position(|bytes| bytes == [0x06, 0x03, 0x55, 0x04, number, 0x0c]) {
                der[at + 4] = ORGANIZATION;
            }
        }
        der
    }
}

impl PublicKeyData for Signer {
    fn der_bytes(&self) -> &[u8] {
        self.key.der_bytes()
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        self.key.algorithm()
    }
}

impl SigningKey for Signer {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, rcgen::Error> {
        self.key.sign(&self.replace(message))
    }
}
