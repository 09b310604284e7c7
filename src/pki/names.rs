//! rcgen holds one value for each attribute of a name. A user's groups repeat one, and so do many companies'
//! authorities (`DC=example,DC=com`). So both names go into the finished certificate, which is signed again.

use anyhow::{Result, bail};
use pem::{EncodeConfig, LineEnding, Pem};
use rcgen::{Certificate, KeyPair, SigningKey};
use yasna::{ASN1Result, DERWriter, models::ObjectIdentifier};

use super::Subject;

const COMMON_NAME: [u64; 4] = [2, 5, 4, 3];
const ORGANIZATION: [u64; 4] = [2, 5, 4, 10];

/// `issuer` is the authority's own name as DER, because verifiers compare the two byte by byte. Gives PEM.
pub fn sign(draft: &Certificate, subject: &Subject, issuer: &[u8], key: &KeyPair) -> Result<String> {
    let parts = elements(draft.der())?;
    let [body, algorithm, _] = parts.as_slice() else { bail!("a certificate has three parts") };
    let mut fields = elements(body)?;
    let [_version, _serial, _algorithm, issuer_field, _validity, subject_field, ..] = fields.as_mut_slice() else {
        bail!("a certificate has two names")
    };
    (*issuer_field, *subject_field) = (issuer.to_vec(), name(subject));
    let body = sequence(&fields);
    let signature = key.sign(&body)?;
    let signature = yasna::construct_der(|out| out.write_bitvec_bytes(&signature, signature.len() * 8));
    let whole = Pem::new("CERTIFICATE", sequence(&[body, algorithm.clone(), signature]));
    Ok(pem::encode_config(&whole, EncodeConfig::new().set_line_ending(LineEnding::LF)))
}

fn name(subject: &Subject) -> Vec<u8> {
    let groups = subject.groups.iter().map(|group| attribute(&ORGANIZATION, group));
    sequence(&std::iter::once(attribute(&COMMON_NAME, &subject.name)).chain(groups).collect::<Vec<Vec<u8>>>())
}

fn attribute(kind: &[u64], value: &str) -> Vec<u8> {
    let pair = |out: DERWriter<'_>| {
        out.write_sequence(|pair| {
            pair.next().write_oid(&ObjectIdentifier::from_slice(kind));
            pair.next().write_utf8_string(value);
        });
    };
    yasna::construct_der(|out| out.write_set(|set| pair(set.next())))
}

fn elements(sequence: &[u8]) -> ASN1Result<Vec<Vec<u8>>> {
    yasna::parse_der(sequence, |reader| reader.collect_sequence_of(|element| element.read_der()))
}

fn sequence(elements: &[Vec<u8>]) -> Vec<u8> {
    yasna::construct_der(|out| out.write_sequence(|list| elements.iter().for_each(|one| list.next().write_der(one))))
}
