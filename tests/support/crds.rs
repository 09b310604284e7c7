//! A small stand-in for Karmada's `crds.tar.gz`.

use flate2::{Compression, write::GzEncoder};

const CRD: &str =
    "{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: things.example.com}}";

/// One CRD, and `more`, whose paths are written as they are.
pub fn archive(more: &[(&str, tar::EntryType, Vec<u8>)]) -> Vec<u8> {
    let mut tar = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
    for (path, kind, content) in [("crds/bases/things.yaml", tar::EntryType::Regular, CRD.into())].iter().chain(more) {
        let mut header = tar::Header::new_gnu();
        header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
        header.set_entry_type(*kind);
        header.set_size(content.len() as u64);
        header.set_cksum();
        tar.append(&header, content.as_slice()).unwrap();
    }
    tar.into_inner().unwrap().finish().unwrap()
}
