//! Snapshots, and what a drill has found.

use console::Style;
use indicatif::HumanBytes;
use jiff::Timestamp;

use super::{cell, roughly};
use crate::{format::Snapshot, report::Verification, ui::Page};

pub fn snapshots(snapshots: &[Snapshot], now: Timestamp) -> Page {
    let row = |snapshot: &Snapshot| {
        [
            snapshot.id.to_string(),
            format!("{:.0}", snapshot.time),
            roughly(now.duration_since(snapshot.time).as_secs()),
            cell(snapshot.size_bytes.map(HumanBytes)),
            snapshot.plane.to_string(),
            cell(snapshot.namespace.as_ref()),
            if snapshot.before_upgrade { "before an upgrade".into() } else { String::new() },
        ]
    };
    Page::default().table(["ID", "TAKEN", "AGE", "SIZE", "PLANE", "NAMESPACE", "NOTE"], snapshots.iter().map(row))
}

pub fn verification(found: &Verification) -> Page {
    let what = found.snapshot.as_ref().map_or_else(|| "The backup".into(), |id| format!("Snapshot {id}"));
    let objects = &found.contents.objects;
    let title = match found.served {
        true => format!("{what} serves, and its {} objects can be read.", objects.values().sum::<u64>()),
        false => format!("{what} matches its checksums. It was not served."),
    };
    let rows =
        objects.iter().filter(|(_, count)| **count > 0).map(|(resource, count)| [resource.clone(), count.to_string()]);
    Page::new(title)
        .field("taken", Some(format!("{:.0} ({} ago)", found.taken, roughly(found.age_seconds))))
        .field("plane", Some(format!("{}, in {}", found.plane, found.namespace)))
        .field("Karmada", found.karmada_version)
        .field("Kubernetes", found.kubernetes_version)
        .field("etcd", found.etcd_version)
        .field("size", Some(HumanBytes(found.snapshot_bytes)))
        .gap()
        .table(["RESOURCE", "OBJECTS"], rows)
        .gap()
        .each("skipped check: ", &Style::new().dim(), &found.contents.skipped_checks)
}
