//! Histories that the long runs have found, and that the short ones would miss.

use super::history::{History, STARTS, Step};

/// Each with the index of its plane, and its steps as a failure prints them.
const HISTORIES: &[(usize, &[&str])] = &[
    (1, &["deinit --etcd-pvc-delete-policy=Retain", "init --from-backup=FILE", "restore FILE", "restore FILE"]),
    (5, &["rotate start", "rotate finish, killed at write 1"]),
    (2, &["upgrade --etcd-pvc-size=2Gi, killed at write 9", "delete the namespace", "volumes recover"]),
    (7, &["deinit --etcd-pvc-delete-policy=Retain", "init --from-backup=FILE, killed at write 3", "delete the record"]),
    (0, &["delete the keys", "change the encryption key", "restore FILE"]),
    (
        4,
        &[
            "deinit --etcd-pvc-delete-policy=Retain",
            "init --discard-data",
            "upgrade --protect",
            "upgrade --storage-class=broken, killed at write 14",
        ],
    ),
    (0, &["deinit --etcd-pvc-delete-policy=Retain", "init --discard-data, killed at write 15", "etcd replace 0"]),
    (2, &["upgrade --storage-class=broken, killed at write 24", "upgrade --etcd-pvc-size=2Gi, lagging by seed 7346"]),
    (4, &["wipe volume 2", "corrupt member 1", "delete claim 1"]),
    (
        6,
        &[
            "corrupt member 1",
            "upgrade --etcd-quota=3Gi --etcd-pvc-size=8Gi",
            "upgrade --storage-class=broken",
            "upgrade --etcd-pvc-delete-policy=Retain",
            "stop node 0",
            "deinit --lost-node=DOWN",
        ],
    ),
    (5, &["restore FILE, killed at write 15", "delete the record", "restore FILE"]),
    (2, &["upgrade --encrypt-secrets", "upgrade --protect", "delete the namespace", "volumes recover"]),
    (6, &["corrupt member 1", "change the encryption key", "restore FILE --lost-node=DOWN"]),
    (7, &["etcd replace 1 --keep-pvc, killed at write 18", "delete the record"]),
    (2, &["restore the namespace", "delete claim 0"]),
    (4, &["restore FILE --lost-node=DOWN, killed at write 31", "delete the record"]),
    (0, &["etcd replace 1, killed at write 15", "corrupt member 1"]),
    (1, &["restore the namespace", "delete claim 0", "delete claim 1", "volumes recover", "delete claim 0"]),
    (6, &["delete claim 0", "stop node 0", "restore the namespace", "snapshots create"]),
    (2, &["etcd replace 0, killed at write 19", "rotate start"]),
    (2, &["delete the namespace", "volumes recover", "restore FILE", "restore FILE"]),
    (3, &["restore the namespace", "upgrade --protect", "stop node 0"]),
    (4, &["delete claim 0", "delete claim 1", "volumes recover, killed at write 8", "delete claim 0"]),
    (
        3,
        &[
            "set a newer image by hand",
            "deinit --lost-node=DOWN, killed at write 8, lagging by seed 8720",
            "stop node 0",
        ],
    ),
    (3, &["change the encryption key", "restore the namespace", "restore FILE --lost-node=DOWN"]),
    (2, &["upgrade --protect", "upgrade --etcd-pvc-size=2Gi", "restore the namespace"]),
    (7, &["upgrade --encrypt-secrets", "wipe volume 2", "delete the keys"]),
    (
        0,
        &[
            "upgrade --storage-class=local, killed at write 18",
            "upgrade --failure-tolerance=zone, killed at write 24, lagging by seed 8475",
            "stop and evict node 1",
        ],
    ),
    (6, &["delete claim 0", "restore the namespace", "upgrade --etcd-version=3.5.33", "corrupt member 1"]),
    (3, &["upgrade --etcd-replicas=3", "corrupt member 1", "delete claim 0", "restore the namespace"]),
    (6, &["wipe volume 2", "corrupt member 1", "restore the namespace"]),
    (2, &["restore the namespace", "restore FILE", "upgrade --encrypt-secrets", "delete the keys"]),
    (2, &["delete claim 0", "restore the namespace", "delete the record"]),
    (1, &["delete claim 0", "restore the namespace", "token create", "restore the namespace"]),
    (6, &["deinit --etcd-pvc-delete-policy=Retain", "init --from-backup=FILE, killed at write 4", "delete claim 1"]),
    (7, &["stop node 2", "deinit --lost-node=DOWN", "init --from-backup=FILE"]),
    (
        1,
        &[
            "upgrade --storage-class=broken, killed at write 2",
            "upgrade --kubernetes-version=1.34.99, killed at write 4",
            "delete the keys",
        ],
    ),
    (4, &["restore FILE", "restore FILE, killed at write 43", "backup FILE"]),
    (
        7,
        &[
            "upgrade --etcd-replicas=1 --no-failure-tolerance",
            "etcd replace 0",
            "upgrade --protect",
            "upgrade --no-protect, killed at write 2",
            "stop node 0",
        ],
    ),
    (
        4,
        &[
            "stop node 0",
            "stop node 2",
            "etcd recover --lost-node=DOWN, killed at write 15",
            "delete the keys",
            "wipe volume 1",
        ],
    ),
    (
        2,
        &[
            "restore FILE --lost-node=DOWN",
            "deinit --etcd-pvc-delete-policy=Retain",
            "restore FILE --lost-node=DOWN, killed at write 3",
            "delete claim 0",
        ],
    ),
    (
        5,
        &[
            "change the encryption key",
            "delete the record",
            "delete claim 0",
            "volumes recover, killed at write 6",
            "restore FILE",
        ],
    ),
    (4, &["delete claim 1", "scale to zero by hand"]),
    (
        4,
        &[
            "restore the namespace",
            "etcd replace 1 --keep-pvc, killed at write 1",
            "wipe volume 2",
            "deinit --etcd-pvc-delete-policy=Retain",
        ],
    ),
    (0, &["stop node 0", "etcd replace 0, killed at write 14", "delete the keys", "delete claim 0"]),
    (
        1,
        &[
            "deinit --etcd-pvc-delete-policy=Delete",
            "init, killed at write 13",
            "deinit --etcd-pvc-delete-policy=Delete, killed at write 10",
            "deinit --etcd-pvc-delete-policy=Retain",
        ],
    ),
    (
        7,
        &[
            "deinit --etcd-pvc-delete-policy=Retain",
            "restore FILE, killed at write 35",
            "init --kubernetes-version=1.34.3, killed at write 28",
        ],
    ),
    (
        7,
        &[
            "deinit --etcd-pvc-delete-policy=Retain",
            "init --from-backup=FILE, killed at write 3, lagging by seed 7002",
            "delete the record",
        ],
    ),
    (
        6,
        &[
            "etcd replace 1",
            "corrupt member 1",
            "etcd replace 1, killed at write 13",
            "delete the keys",
            "delete claim 1",
        ],
    ),
    (6, &["upgrade --storage-class=broken, killed at write 22", "deinit --etcd-pvc-delete-policy=Retain"]),
    (
        0,
        &[
            "upgrade --kubernetes-version=1.34.99, killed at write 15",
            "stop and evict node 1",
            "stop node 2",
            "etcd recover --lost-node=DOWN",
        ],
    ),
    (0, &["upgrade --etcd-replicas=1, killed at write 18", "delete the record"]),
    (0, &["upgrade --storage-class=local, killed at write 18", "corrupt member 1"]),
    (0, &["upgrade --storage-class=local, killed at write 23", "etcd replace 1 --keep-pvc"]),
    (0, &["upgrade --encrypt-secrets", "upgrade --no-encrypt-secrets, killed at write 11", "delete the record"]),
    (0, &["delete claim 0", "delete claim 1", "volumes recover, killed at write 6", "upgrade --storage-class=local"]),
    (2, &["delete claim 0", "volumes recover, killed at write 5", "upgrade --storage-class=local"]),
    (
        6,
        &[
            "upgrade --etcd-pvc-delete-policy=Retain",
            "upgrade --storage-class=broken, killed at write 1",
            "upgrade --no-workers, killed at write 4",
            "stop and evict node 1",
        ],
    ),
    (
        0,
        &[
            "restore FILE, killed at write 13",
            "upgrade --no-protect",
            "etcd recover --from-member 0, killed at write 2",
            "restore FILE",
        ],
    ),
    (4, &["upgrade --etcd-replicas=1, killed at write 19", "delete the keys", "delete claim 1"]),
    (6, &["change the encryption key", "restore FILE, killed at write 5", "wipe volume 2", "restore FILE"]),
    (6, &["pause", "upgrade --protect, killed at write 4", "upgrade --failure-tolerance=zone"]),
    (0, &["delete claim 1", "volumes recover, killed at write 8", "deinit, killed at write 12"]),
    (
        7,
        &[
            "upgrade --etcd-replicas=1 --no-failure-tolerance",
            "upgrade --etcd-pvc-size=2Gi, killed at write 8",
            "delete the keys",
            "delete the record",
        ],
    ),
    (3, &["set a newer image by hand", "upgrade --etcd-quota=3Gi --etcd-pvc-size=8Gi, lagging by seed 7188"]),
    (6, &["upgrade --snapshot-schedule=@daily", "stop node 2", "corrupt member 1", "snapshots create"]),
    (
        4,
        &[
            "upgrade --workers",
            "rotate start",
            "upgrade --no-workers, killed at write 7",
            "stop and evict node 1",
            "etcd replace 1 --keep-pvc",
        ],
    ),
    (7, &["stop and evict node 1", "wipe volume 2", "stop node 0", "upgrade --protect", "delete the record"]),
    (
        0,
        &[
            "delete the keys",
            "restore the namespace",
            "upgrade --etcd-pvc-delete-policy=Retain",
            "change the encryption key",
            "restore FILE",
        ],
    ),
    (
        4,
        &[
            "upgrade --storage-class=local",
            "upgrade --storage-class=broken, killed at write 5",
            "stop node 2",
            "upgrade --storage-class=local",
        ],
    ),
    (4, &["restore FILE, killed at write 19", "delete the record", "deinit", "restore FILE"]),
    (
        0,
        &[
            "rewrite image names",
            "upgrade --workers",
            "upgrade --etcd-pvc-size=2Gi, killed at write 16, lagging by seed 2325",
            "deinit --etcd-pvc-delete-policy=Retain, lagging by seed 3927",
        ],
    ),
    (
        1,
        &[
            "delete the namespace",
            "volumes recover, killed at write 5",
            "delete claim 1",
            "volumes recover, lagging by seed 1079",
        ],
    ),
    (
        0,
        &[
            "set a newer image by hand",
            "upgrade --kubernetes-version=1.34.99",
            "upgrade --etcd-replicas=1",
            "etcd replace 1",
        ],
    ),
    (6, &["upgrade --storage-class=broken, killed at write 11", "resume", "deinit --etcd-pvc-delete-policy=Retain"]),
    (
        0,
        &[
            "deinit --etcd-pvc-delete-policy=Retain",
            "init --from-backup=FILE, killed at write 2",
            "deinit --lost-node=DOWN, killed at write 3",
            "delete the keys",
            "delete the record",
        ],
    ),
    (
        4,
        &[
            "stop and evict node 1",
            "etcd replace 1, killed at write 2",
            "upgrade --protect, killed at write 2",
            "delete claim 1",
            "upgrade --label=env=dev",
        ],
    ),
    (
        7,
        &[
            "upgrade --etcd-replicas=1",
            "etcd replace 0, killed at write 13",
            "delete claim 1",
            "upgrade --etcd-quota=3Gi --etcd-pvc-size=8Gi",
        ],
    ),
    (
        4,
        &[
            "stop and evict node 1",
            "etcd replace 1, killed at write 2",
            "delete claim 0",
            "upgrade --protect",
            "delete claim 1",
        ],
    ),
    (4, &["change the encryption key", "corrupt member 1", "delete the keys", "restore FILE"]),
    (
        1,
        &[
            "upgrade --encrypt-secrets",
            "upgrade --no-encrypt-secrets, killed at write 15, lagging by seed 1310",
            "delete the namespace",
            "volumes recover",
        ],
    ),
    (
        7,
        &[
            "deinit --etcd-pvc-delete-policy=Retain",
            "init --etcd-replicas=1, killed at write 5",
            "wipe volume 2",
            "init --keys-from=FILE",
            "stop node 2",
            "upgrade --etcd-pvc-delete-policy=Delete",
        ],
    ),
    (3, &["restore FILE, killed at write 20", "backup FILE", "restore FILE", "restore FILE"]),
    (
        4,
        &[
            "upgrade --encrypt-secrets",
            "upgrade --no-encrypt-secrets, killed at write 3",
            "delete the record",
            "stop node 0",
        ],
    ),
    (
        2,
        &[
            "upgrade --protect, killed at write 1",
            "upgrade --storage-class=local, killed at write 11",
            "upgrade --storage-class=local, killed at write 1",
            "upgrade --storage-class=broken",
        ],
    ),
    (
        6,
        &[
            "corrupt member 1",
            "etcd replace 1, killed at write 1",
            "wipe volume 2",
            "upgrade --protect",
            "delete claim 0",
            "delete claim 1",
        ],
    ),
    (
        1,
        &[
            "set a newer image by hand",
            "etcd replace 1, killed at write 4",
            "etcd replace 1 --keep-pvc, killed at write 14, lagging by seed 7633",
            "delete claim 1",
        ],
    ),
    (
        2,
        &[
            "deinit --lost-node=DOWN",
            "init --etcd-replicas=1, killed at write 15, lagging by seed 5127",
            "delete the record",
        ],
    ),
    (
        6,
        &[
            "delete claim 0",
            "delete claim 1",
            "volumes recover, killed at write 11, lagging by seed 4803",
            "corrupt member 1",
            "upgrade --etcd-replicas=1 --no-failure-tolerance",
        ],
    ),
    (5, &["upgrade --workers", "pause, killed at write 11", "upgrade --workers"]),
    (
        1,
        &[
            "upgrade --encrypt-secrets",
            "upgrade --etcd-version=3.6.11, killed at write 13",
            "upgrade --etcd-version=3.5.33, killed at write 2",
            "stop node 0",
        ],
    ),
    (
        6,
        &[
            "stop node 0",
            "upgrade --protect, killed at write 3",
            "corrupt member 1",
            "delete the record",
            "stop node 2",
        ],
    ),
    (
        6,
        &[
            "delete claim 1",
            "stop and evict node 1",
            "restore the namespace",
            "delete the keys",
            "upgrade --no-snapshot-schedule",
        ],
    ),
    (
        2,
        &[
            "fill volume 0",
            "delete the record",
            "delete claim 0",
            "volumes recover, killed at write 11",
            "restore FILE",
        ],
    ),
    (0, &["fill volume 0", "stop node 0", "restore FILE --lost-node=DOWN"]),
    (2, &["fill volume 0", "delete claim 0", "volumes recover, killed at write 3", "restore FILE"]),
    (
        4,
        &[
            "upgrade --storage-class=local, killed at write 4",
            "upgrade --snapshot-schedule=@daily, killed at write 36",
            "wipe volume 2",
            "stop and evict node 1",
            "stop node 0",
        ],
    ),
    (
        4,
        &[
            "upgrade --snapshot-schedule=@daily",
            "run the scheduled job",
            "deinit --etcd-pvc-delete-policy=Delete",
            "init --from-snapshot=latest, killed at write 23",
            "restore FILE",
            "restore FILE",
            "restore FILE",
        ],
    ),
    (
        5,
        &[
            "deinit --etcd-pvc-delete-policy=Retain",
            "init --from-backup=FILE, killed at write 2",
            "delete the record",
            "delete claim 0",
        ],
    ),
    (
        5,
        &[
            "etcd replace 0, killed at write 8",
            "upgrade --protect",
            "upgrade --no-protect",
            "upgrade --storage-class=local",
        ],
    ),
    (4, &["upgrade --kubernetes-version=1.34.3", "corrupt member 1", "stop node 0", "wipe volume 2"]),
    (
        4,
        &[
            "upgrade --kubernetes-version=1.34.3",
            "etcd replace 1 --keep-pvc, killed at write 11",
            "etcd replace 1, killed at write 1",
            "delete claim 1",
            "upgrade --protect",
            "stop and evict node 1",
        ],
    ),
    (
        6,
        &[
            "restore the namespace",
            "volumes recover",
            "corrupt member 1",
            "stop node 0",
            "stop node 2",
            "delete claim 0",
            "delete claim 1",
            "upgrade --label=env=dev",
            "start the nodes",
            "stop and evict node 1",
        ],
    ),
    (
        4,
        &[
            "upgrade --etcd-pvc-size=2Gi, killed at write 15",
            "wipe volume 2",
            "stop and evict node 1",
            "upgrade --no-protect",
        ],
    ),
    (
        1,
        &[
            "set a newer image by hand",
            "init --from-snapshot=latest",
            "stop node 0",
            "stop node 2",
            "etcd recover --lost-node=DOWN, killed at write 2",
            "delete the record",
        ],
    ),
    (
        0,
        &[
            "stop and evict node 1",
            "etcd replace 1, killed at write 13",
            "corrupt member 1",
            "delete claim 1",
            "deinit --etcd-pvc-delete-policy=Retain",
        ],
    ),
    (1, &["deinit --etcd-pvc-delete-policy=Delete", "volumes recover", "restore FILE", "restore FILE", "restore FILE"]),
    (2, &["delete claim 0", "etcd replace 0, killed at write 11", "delete the record"]),
    (2, &["delete claim 0", "etcd replace 0, killed at write 12", "delete the record"]),
    (
        3,
        &[
            "upgrade --etcd-replicas=3",
            "upgrade --etcd-replicas=1, killed at write 16",
            "upgrade --etcd-replicas=3, killed at write 1",
            "stop and evict node 1",
            "delete claim 1",
        ],
    ),
    (
        5,
        &[
            "upgrade --etcd-replicas=3",
            "upgrade --etcd-replicas=1, killed at write 16",
            "stop and evict node 1",
            "delete claim 1",
        ],
    ),
];

fn step(text: &&'static str) -> Step {
    let after = |words: &str| text.split(", ").find_map(|part| part.strip_prefix(words));
    Step {
        what: text.split(", ").next().unwrap(),
        kill_at: after("killed at write ").map(|number| number.parse().unwrap()),
        seed: after("lagging by seed ").map(|number| number.parse().unwrap()),
    }
}

#[test]
fn what_was_found_stays_fixed() {
    let histories = HISTORIES
        .iter()
        .map(|(start, steps)| History { start: STARTS[*start], steps: steps.iter().map(step).collect() });
    let failing = histories.filter(|history| history.play(history.start.install()).oracle.violation.is_some());
    let failures = Vec::from_iter(failing.map(History::explain));
    assert!(failures.is_empty(), "\n{}", failures.join("\n\n"));
}
