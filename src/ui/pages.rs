//! How plans, reports and failures read.

use std::fmt::Display;

use console::Style;
use indicatif::HumanBytes;
use jiff::Timestamp;
use serde_json::Value;

use super::Page;
use crate::{
    failure::Failure,
    host::Host,
    pki::Expiry,
    plan::propose::{ClaimPlan, Deleter, Preview, Verb},
    report::{Holding, Outliving, Status, Summary, Usage},
    state::{Kind, Maker, MemberState, Observed, PlaneId, Reclaim, Scope, Volume},
};

fn cell(value: Option<impl Display>) -> String {
    value.map_or_else(|| "-".into(), |value| value.to_string())
}

/// A length of time in its largest unit.
fn roughly(seconds: i64) -> String {
    let units: [(&str, i64); 3] = [("d", 86_400), ("h", 3_600), ("m", 60)];
    let (unit, length): (&str, i64) = units.into_iter().find(|(_, length)| seconds >= 2 * length).unwrap_or(("s", 1));
    format!("{}{unit}", seconds.max(0) / length)
}

fn expiry(when: Timestamp, now: Timestamp) -> String {
    let left: i64 = when.duration_since(now).as_secs();
    format!(
        "{} ({})",
        when.strftime("%Y-%m-%d"),
        if left > 0 { format!("in {}", roughly(left)) } else { "expired".into() }
    )
}

fn verb(verb: Verb) -> &'static str {
    match verb {
        Verb::Create => "create",
        Verb::Keep => "keep",
        Verb::Grow => "grow",
        Verb::SetAside => "set aside",
        Verb::Delete => "DELETE",
        Verb::Leave => "leave",
    }
}

pub fn warnings<T: Display>(page: Page, warnings: impl IntoIterator<Item = T>) -> Page {
    page.each("warning: ", &Style::new().yellow(), warnings)
}

pub fn failure(failure: &Failure) -> Page {
    let page: Page = Page::default().led("error: ", Style::new().red().bold(), &failure.message);
    // A command gets a line of its own, to be copied.
    failure.hint.iter().flat_map(|hint| hint.lines()).enumerate().fold(page, |page, (index, line)| {
        let lead: &str = if index == 0 { " hint: " } else { "       " };
        match line.find(": ctl ").or(line.find(": kubectl ")).map(|at| line.split_at(at + 1)) {
            Some((purpose, command)) => {
                page.led(lead, Style::new().cyan(), purpose).verbatim(Style::new(), format!("        {command}"))
            }
            None => page.led(lead, Style::new().cyan(), line),
        }
    })
}

pub fn place(title: &str, host: &Host) -> Page {
    let namespace: Option<&String> = Some(&host.namespace).filter(|namespace| !namespace.is_empty());
    Page::default()
        .verbatim(Style::new().bold(), title)
        .field("context", Some(&host.context))
        .field("server", Some(&host.api.server))
        .field("namespace", namespace)
        .gap()
}

pub fn preview(preview: &Preview, host: &Host) -> Page {
    let mut page: Page = place(&preview.summary, host);
    for (index, step) in preview.steps.iter().enumerate() {
        page = page.led(&format!("  {}. ", index + 1), Style::new(), step);
    }
    let value = |value: &Value| -> String {
        value.as_str().map_or_else(|| if value.is_null() { "(unset)".into() } else { value.to_string() }, str::to_owned)
    };
    page = page
        .gap()
        .table(
            ["SETTING", "FROM", "TO"],
            preview.settings.iter().map(|change| [change.path.clone(), value(&change.from), value(&change.to)]),
        )
        .gap();
    for line in preview.diff.lines() {
        let style: Style = match line.trim_start().chars().next() {
            Some('+') => Style::new().green(),
            Some('-') => Style::new().red(),
            _ => Style::new(),
        };
        page = page.verbatim(style, line);
    }
    page = page.gap().table(["CLAIM", "SIZE", "CLASS", "RECLAIM", "FATE"], preview.claims.iter().map(claim_row)).gap();
    warnings(page.each("", &Style::new(), &preview.notes), &preview.warnings).each(
        "skipped check: ",
        &Style::new().dim(),
        &preview.skipped_checks,
    )
}

fn claim_row(claim: &ClaimPlan) -> [String; 5] {
    let by: &str = match claim.deleted_by {
        Some(Deleter::Kubernetes) => ", by Kubernetes",
        Some(Deleter::Ctl) => ", by ctl",
        None => "",
    };
    [
        claim.name.clone(),
        cell(claim.size),
        cell(claim.class.as_ref()),
        cell(claim.reclaim_policy),
        format!("{}{by}", verb(claim.fate)),
    ]
}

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

pub fn status(status: &Status, host: &Host, now: Timestamp) -> Page {
    let summary: &Summary = &status.summary;
    let phase: String = summary.phase.map_or_else(|| "without a record".into(), |phase| phase.to_string());
    let members = status.members.iter().map(|member| {
        let role: String = match (member.state, member.leader) {
            (MemberState::Voting, true) => "leader".into(),
            (MemberState::Voting, false) => "follower".into(),
            (other, _) => format!("{other:?}").to_lowercase(),
        };
        let health: &str = if member.healthy { "yes" } else { "NO" };
        [
            member.name.clone(),
            role,
            health.into(),
            cell(member.version),
            cell(member.size_bytes.map(HumanBytes)),
            cell(member.size_in_use_bytes.map(HumanBytes)),
            cell(status.quota),
        ]
    });
    let components = status.components.iter().map(|component| {
        [component.name.into(), format!("{}/{}", component.ready, component.replicas), component.image.clone()]
    });
    let alarms: Vec<String> = status.alarms.iter().map(|alarm| format!("{alarm:?}").to_uppercase()).collect();
    let page: Page = Page::default()
        .verbatim(
            Style::new().bold(),
            format!("The plane in {} is {}", summary.namespace, if status.healthy { "healthy" } else { "not healthy" }),
        )
        .field("context", Some(&host.context))
        .field("plane", summary.id.as_ref().map(|id| format!("{id}, {phase}")))
        .field("profile", summary.profile)
        .field("made by", (summary.maker == Maker::Karmadactl).then_some("karmadactl"))
        .field("Karmada", summary.karmada_version)
        .field("controllers", status.controllers_held.then_some("stopped until: upgrade --resume-controllers"))
        .field("Kubernetes", summary.kubernetes_version)
        .field(
            "etcd",
            summary
                .etcd_version
                .map(|version| version.to_string())
                .or(summary.etcd_replicas.map(|_| "external".into())),
        )
        .field("address", status.address.as_ref())
        .field(
            "policy",
            summary.policy.map(|policy| format!("{policy}{}", if summary.protected { ", protected" } else { "" })),
        )
        .field("certificates", status.certificates_expire.map(|when| format!("the first ends {}", expiry(when, now))))
        .field("alarms", Some(alarms.join(", ")).filter(|alarms| !alarms.is_empty()))
        .gap()
        .table(["MEMBER", "ROLE", "HEALTHY", "VERSION", "SIZE", "IN USE", "QUOTA"], members)
        .gap()
        .table(["COMPONENT", "READY", "IMAGE"], components)
        .gap()
        .then(holdings(&status.claims, false, now))
        .gap()
        .each("skipped check: ", &Style::new().dim(), &status.skipped_checks);
    status.problems.iter().fold(page, |page, problem| {
        let page: Page = page.led("problem: ", Style::new().red(), &problem.message);
        problem
            .remedy
            .iter()
            .fold(page, |page, remedy| page.verbatim(Style::new().cyan(), format!("    run: {remedy}")))
    })
}

pub fn planes(planes: &[Summary]) -> Page {
    let row = |plane: &Summary| -> [String; 7] {
        let policy: String = cell(plane.policy).replace("whenDeleted=", "").replace(",whenScaled=", "/");
        let policy: String = if plane.protected { "protected".into() } else { policy };
        [
            plane.namespace.clone(),
            if plane.maker == Maker::Karmadactl { "karmadactl".into() } else { cell(plane.profile) },
            cell(plane.phase),
            cell(plane.karmada_version.or(plane.kubernetes_version)),
            cell(plane.etcd_version),
            plane.claim_count.to_string(),
            policy,
        ]
    };
    Page::default()
        .table(["NAMESPACE", "PROFILE", "PHASE", "VERSION", "ETCD", "CLAIMS", "POLICY"], planes.iter().map(row))
}

pub fn certificates(certificates: &[Expiry], now: Timestamp) -> Page {
    Page::default().table(
        ["SECRET", "CERTIFICATE", "ENDS"],
        certificates.iter().map(|entry| [entry.secret.clone(), entry.name.clone(), expiry(entry.expires, now)]),
    )
}

pub const DRY_RUN: &str = "This was a dry run: nothing was changed.";

pub fn count(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub fn retained(seen: &Observed) -> Page {
    let names = |kinds: &[Kind]| {
        seen.objects
            .iter()
            .filter(|object| kinds.contains(&object.kind))
            .map(|object| object.name())
            .collect::<Vec<&str>>()
            .join(", ")
    };
    Page::default()
        .field("claims", Some(names(&[Kind::Claim])).filter(|names| !names.is_empty()))
        .field("keys, record", Some(names(&[Kind::Secret, Kind::ConfigMap])))
        .gap()
        .command(
            "Start it again",
            seen.scope.command(if seen.maker() == Maker::Ctl { "init" } else { "init --from-backup FILE" }),
        )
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
    let prune: String =
        if scope.namespace.is_empty() { "ctl volumes prune -A".into() } else { scope.command("volumes prune") };
    if volumes.iter().any(|left| left.reclaim_policy == Some(Reclaim::Retain)) {
        page.command("Delete released volumes with their disks", prune)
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
