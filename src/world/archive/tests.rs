//! A backup in the first format opens, and says what it said.

use std::{io, sync::Arc};

use flate2::read::GzDecoder;
use serde_json::{Value, json};
use tokio::io::AsyncReadExt;

use super::{Archive, CONTENTS};
use crate::{
    event::Events,
    format::{Backup, Contents, PlaneId},
    observed::sha256,
    spec::{Version, skew::LastRunVersions},
    tests::fixtures::plain_spec,
};

const PACKED: &[u8] = include_bytes!("../../../tests/fixtures/format-1/backup.tar.gz");

fn stored_contents() -> Value {
    let mut tar = tar::Archive::new(GzDecoder::new(PACKED));
    let mut entries = tar.entries().unwrap().map(Result::unwrap);
    serde_json::from_reader(entries.find(|entry| *entry.path_bytes() == *CONTENTS.as_bytes()).unwrap()).unwrap()
}

#[tokio::test]
async fn the_first_format_opens_with_every_field() {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    io::copy(&mut GzDecoder::new(PACKED), &mut file).unwrap();
    let events: Events = Arc::new(drop);
    let archive = Archive::open(file.path(), &events).await.unwrap();

    let Backup { contents, snapshot, size, repository: None } = &archive.backup else {
        panic!("a file is in no repository")
    };
    assert_eq!(snapshot, "4a4898add8c9d4597cefc4c1a593d930acf643ff210144b63a3468afc91eeefa");
    assert_eq!(*size, 360_480);
    let mut bytes = Vec::new();
    archive.snapshot().await.unwrap().read_to_end(&mut bytes).await.unwrap();
    assert_eq!(sha256(&bytes), *snapshot);

    let Contents { format, id, namespace, taken, revision, last_run, spec, joined, keys } = contents;
    assert_eq!(*format, 1);
    assert_eq!(*id, PlaneId("f3266f5d0ee8".into()));
    assert_eq!(namespace, "format-1");
    assert_eq!(taken.to_string(), "2026-12-25T09:29:24.944658119Z");
    assert_eq!(*revision, 272);
    let (etcd, kubernetes) = (Version::new(3, 5, 16), Version::new(1, 34, 3));
    assert_eq!(*last_run, LastRunVersions { etcd: Some(etcd), kubernetes: Some(kubernetes), karmada: None });
    assert_eq!(*spec, plain_spec());
    assert_eq!(*joined, Some(Vec::new()));
    assert_eq!(
        keys.0.keys().collect::<Vec<_>>(),
        [
            "ca.crt",
            "ca.key",
            "etcd-ca.crt",
            "etcd-ca.key",
            "front-proxy-ca.crt",
            "front-proxy-ca.key",
            "sa.key",
            "sa.pub"
        ]
    );
    assert!(json!(contents) == stored_contents(), "it is not written as it was read");
}
