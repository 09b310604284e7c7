//! Claims and volumes, and what a removal has left of them.

use std::path::PathBuf;

use console::Style;
use jiff::Timestamp;

use super::{cell, plan::place, roughly, verb};
use crate::{
    format::{Maker, PlaneId, Reclaim, Scope},
    observed::{Kind, Observed, Volume},
    operation::{Preview, Verb},
    report::{Holding, Outliving, Usage},
    ui::Page,
    words::{count, quoted},
    world::host::Host,
};

/// Released volumes have long names, and so a table of their own.
pub fn holdings(holdings: &[Holding], several: bool, now: Timestamp) -> Page {
    holdings_under("DEINIT", holdings, several, now)
}

fn holdings_under(fate: &str, holdings: &[Holding], several: bool, now: Timestamp) -> Page {
    let age =
        |holding: &Holding| -> String { cell(holding.since.map(|since| roughly(now.duration_since(since).as_secs()))) };
    let claim = |holding: &Holding| -> Option<[String; 7]> {
        let state: &str = match holding.state {
            Usage::InUse => "in use",
            Usage::Retained => "retained",
            Usage::ScaledDown => "scaled down",
            Usage::Detached => "detached",
            Usage::Released => return None,
        };
        let name: String = if several {
            format!("{}/{}", holding.namespace, holding.claim.as_ref()?)
        } else {
            holding.claim.clone()?
        };
        Some([
            name,
            cell(holding.size),
            cell(holding.class.as_ref()),
            cell(holding.reclaim_policy),
            state.into(),
            age(holding),
            verb(holding.on_deinit).into(),
        ])
    };
    let released = holdings.iter().filter(|holding| holding.state == Usage::Released);
    let released = released.map(|holding| {
        [
            cell(holding.volume.as_ref()),
            holding.namespace.clone(),
            cell(holding.size),
            cell(holding.class.as_ref()),
            age(holding),
        ]
    });
    Page::default()
        .table(["CLAIM", "SIZE", "CLASS", "RECLAIM", "STATE", "FOR", fate], holdings.iter().filter_map(claim))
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
    let start: String = match seen.maker() {
        Maker::Ctl => "init".into(),
        Maker::Karmadactl => format!("init --from-backup {}", quoted(backup.unwrap_or("FILE"))),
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
    let claims: String = if preview.claims.is_empty() {
        String::new()
    } else {
        format!(", with {}", count(preview.claims.len(), "claim"))
    };
    let namespace: &str = if with_namespace { " So is the namespace." } else { "" };
    let external: bool = before.spec().is_some_and(|spec| spec.etcd.external.is_some());
    Page::new(format!("The plane in {} is gone{claims}.{namespace}", before.scope.namespace)).each(
        "",
        &Style::new(),
        external.then_some("The external etcd was not touched."),
    )
}

pub fn outliving(volumes: &[Outliving], scope: &Scope) -> Page {
    let page: Page = Page::default().each(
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

pub fn pruning(going: &[Holding], notes: impl Iterator<Item = String>, host: &Host, now: Timestamp) -> Page {
    let doomed: Vec<Holding> =
        going.iter().cloned().map(|holding| Holding { on_deinit: Verb::Delete, ..holding }).collect();
    place("DESTROY the volumes that nothing uses", host)
        .then(holdings_under("FATE", &doomed, host.namespace.is_empty(), now))
        .gap()
        .each("", &Style::new(), notes)
}

pub fn candidate(id: &PlaneId, volumes: &[Volume]) -> String {
    let made: Option<Timestamp> = volumes.iter().filter_map(|volume| volume.unused_since.or(volume.phase_since)).max();
    let version = volumes.iter().find_map(|volume| volume.stamp.as_ref()?.ran.kubernetes);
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
