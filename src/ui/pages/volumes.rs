//! Claims and volumes, and what a removal has left of them.

use std::path::PathBuf;

use console::Style;
use jiff::Timestamp;

use super::{cell, plan::place, roughly, verb};
use crate::{
    format::{Installer, PlaneId, Reclaim, Scope},
    observed::{Kind, Observed, Volume},
    operation::{Preview, Verb},
    report::{LeftoverVolume, Usage, VolumeReport},
    ui::Page,
    words::{count, quoted},
    world::host::Host,
};

/// Released volumes have long names, and so a table of their own.
pub fn volume_reports(volume_reports: &[VolumeReport], several: bool, now: Timestamp) -> Page {
    volume_table("DEINIT", volume_reports, several, now)
}

fn volume_table(fate: &str, volume_reports: &[VolumeReport], several: bool, now: Timestamp) -> Page {
    let age = |report: &VolumeReport| cell(report.since.map(|since| roughly(now.duration_since(since).as_secs())));
    let claim = |report: &VolumeReport| -> Option<[String; 7]> {
        let state = match report.state {
            Usage::InUse => "in use",
            Usage::Retained => "retained",
            Usage::ScaledDown => "scaled down",
            Usage::Detached => "detached",
            Usage::Released => return None,
        };
        let name =
            if several { format!("{}/{}", report.namespace, report.claim.as_ref()?) } else { report.claim.clone()? };
        Some([
            name,
            cell(report.size),
            cell(report.class.as_ref()),
            cell(report.reclaim_policy),
            state.into(),
            age(report),
            verb(report.on_deinit).into(),
        ])
    };
    let released = volume_reports.iter().filter(|report| report.state == Usage::Released);
    let released = released.map(|report| {
        [
            cell(report.volume.as_ref()),
            report.namespace.clone(),
            cell(report.size),
            cell(report.class.as_ref()),
            age(report),
        ]
    });
    Page::default()
        .table(["CLAIM", "SIZE", "CLASS", "RECLAIM", "STATE", "FOR", fate], volume_reports.iter().filter_map(claim))
        .gap()
        .table(["RELEASED VOLUME", "NAMESPACE", "SIZE", "CLASS", "FOR"], released)
}

pub fn retained(seen: &Observed, backup: Option<&str>) -> Page {
    let names = |kinds: &[Kind]| {
        seen.objects
            .iter()
            .filter(|object| kinds.contains(&object.kind))
            .map(|object| object.name())
            .collect::<Vec<&str>>()
            .join(", ")
    };
    let start = match seen.installer() {
        Installer::Ctl => "init".into(),
        Installer::Karmadactl => format!("init --from-backup {}", quoted(backup.unwrap_or("FILE"))),
    };
    Page::default()
        .field("claims", Some(names(&[Kind::Claim])).filter(|names| !names.is_empty()))
        .field("keys, record", Some(names(&[Kind::Secret, Kind::ConfigMap])))
        .field("backup", backup)
        .gap()
        .command("Start it again", seen.scope.command(&start))
        .command("Destroy what was kept", seen.scope.purge_command())
        .gap()
}

pub fn deleted(preview: &Preview, before: &Observed, with_namespace: bool) -> Page {
    let claims = if preview.claims.is_empty() {
        String::new()
    } else {
        format!(", with {}", count(preview.claims.len(), "claim"))
    };
    let namespace = if with_namespace { " So is the namespace." } else { "" };
    let external = before.spec().is_some_and(|spec| spec.etcd.external.is_some());
    Page::new(format!("The plane in {} is gone{claims}.{namespace}", before.scope.namespace)).each(
        "",
        &Style::new(),
        external.then_some("The external etcd was not touched."),
    )
}

pub fn leftover_volumes(volumes: &[LeftoverVolume], scope: &Scope) -> Page {
    let page = Page::default().each(
        "",
        &Style::new(),
        volumes.iter().map(|left| format!("Volume {} outlives its claim: {}.", left.volume, left.why)),
    );

    if volumes.iter().any(|left| left.reclaim_policy == Some(Reclaim::Retain)) {
        page.command("Delete released volumes with their disks", scope.command("volumes prune"))
    } else {
        page
    }
}

pub fn pruning(going: &[VolumeReport], notes: impl Iterator<Item = String>, host: &Host, now: Timestamp) -> Page {
    let to_delete: Vec<_> =
        going.iter().cloned().map(|report| VolumeReport { on_deinit: Verb::Delete, ..report }).collect();
    place("DESTROY the volumes that nothing uses", host)
        .then(volume_table("FATE", &to_delete, host.namespace.is_empty(), now))
        .gap()
        .each("", &Style::new(), notes)
}

pub fn candidate(id: &PlaneId, volumes: &[Volume]) -> String {
    let made = volumes.iter().filter_map(|volume| volume.unused_since.or(volume.phase_since)).max();
    let version = volumes.iter().find_map(|volume| volume.metadata.as_ref()?.last_run.kubernetes);
    format!(
        "{id}: {}, Kubernetes {}, unused since {}",
        count(volumes.len(), "volume"),
        cell(version),
        cell(made.map(|time| format!("{time:.0}")))
    )
}

pub fn local_backups(files: &[PathBuf]) -> Page {
    let page = Page::default().each(
        "",
        &Style::new(),
        (!files.is_empty()).then_some("Its keys and data are still on this machine, in:"),
    );
    files.iter().fold(page, |page, file| page.verbatim(Style::new(), format!("  {}", file.display())))
}
