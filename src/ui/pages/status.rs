//! How planes are.

use console::Style;
use indicatif::HumanBytes;
use jiff::Timestamp;

use super::{cell, roughly, volume_reports};
use crate::{
    format::{Installer, MemberState, Phase, Token},
    pki::{Expiry, access::GrantState},
    report::{GrantReport, Status, Summary, Survives},
    ui::Page,
    words::listed,
    world::host::Host,
};

pub(super) fn expiry(when: Timestamp, now: Timestamp) -> String {
    let left = when.duration_since(now).as_secs();
    format!(
        "{} ({})",
        when.strftime("%Y-%m-%d"),
        if left > 0 { format!("in {}", roughly(left)) } else { "expired".into() }
    )
}

pub fn status(status: &Status, host: &Host, now: Timestamp) -> Page {
    let summary = &status.summary;
    let phase = summary.phase.map_or_else(|| "without a record".into(), |phase| phase.to_string());
    let members = status.members.iter().map(|member| {
        let role = match (member.state, member.leader) {
            (MemberState::Voting, true) => "leader".into(),
            (MemberState::Voting, false) => "follower".into(),
            (other, _) => serde_json::json!(other).as_str().unwrap_or_default().to_owned(),
        };
        let health = if member.healthy { "yes" } else { "NO" };
        [
            member.name.clone(),
            role,
            health.into(),
            cell(member.node.as_ref()),
            cell(member.zone.as_ref()),
            cell(member.version),
            cell(member.size_bytes.map(HumanBytes)),
            cell(member.size_in_use_bytes.map(HumanBytes)),
            cell(status.quota),
        ]
    });
    let components = status.components.iter().map(|component| {
        [component.name.into(), format!("{}/{}", component.ready, component.replicas), component.image.clone()]
    });
    let alarms: Vec<_> = status.alarms.iter().map(|alarm| format!("{alarm:?}").to_uppercase()).collect();
    let verdict = match (status.healthy, summary.phase) {
        (true, Some(Phase::Paused)) => "paused",
        (true, _) => "healthy",
        (false, _) => "not healthy",
    };
    let page = Page::default()
        .verbatim(Style::new().bold(), format!("The plane in {} is {verdict}", summary.namespace))
        .field("context", Some(&host.context))
        .field("plane", summary.id.as_ref().map(|id| format!("{id}, {phase}")))
        .field("profile", summary.profile)
        .field("labels", (!summary.labels.is_empty()).then(|| labels(summary).join(", ")))
        .field("made by", (summary.installer == Installer::Karmadactl).then_some("karmadactl"))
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
            "survives",
            status.address.as_ref().filter(|_| summary.phase != Some(Phase::Paused)).map(|_| match status.survives {
                Survives::Nothing => "nothing",
                Survives::Node => "the loss of a node",
                Survives::Zone => "the loss of a zone",
            }),
        )
        .field(
            "policy",
            summary.policy.map(|policy| format!("{policy}{}", if summary.protected { ", protected" } else { "" })),
        )
        .field("certificates", status.certificates_expire.map(|when| format!("the first ends {}", expiry(when, now))))
        .field("encrypted", (!status.encrypted.is_empty()).then(|| listed(&status.encrypted)))
        .field("snapshots", status.snapshot_schedule.as_ref().map(|schedule| format!("at {schedule}")))
        .field(
            "last snapshot",
            status.last_snapshot.as_ref().map(|last| {
                let id = last.id.as_ref().map(|id| format!("{id}, ")).unwrap_or_default();
                format!("{id}{:.0} ({} ago)", last.time, roughly(now.duration_since(last.time).as_secs()))
            }),
        )
        .field("alarms", Some(alarms.join(", ")).filter(|alarms| !alarms.is_empty()))
        .gap()
        .table(["MEMBER", "ROLE", "HEALTHY", "NODE", "ZONE", "VERSION", "SIZE", "IN USE", "QUOTA"], members)
        .gap()
        .table(["COMPONENT", "READY", "IMAGE"], components)
        .gap()
        .then(volume_reports(&status.claims, false, now))
        .gap()
        .then(rotation(status))
        .gap()
        .each("skipped check: ", &Style::new().dim(), &status.skipped_checks);
    page.then(problems(status, ""))
}

pub(super) fn problems(status: &Status, lead: &str) -> Page {
    status.problems.iter().fold(Page::default(), |page, problem| {
        let page = page.led("problem: ", Style::new().red(), format!("{lead}{}", problem.message));
        problem
            .remedy
            .iter()
            .fold(page, |page, remedy| page.verbatim(Style::new().cyan(), format!("    run: {remedy}")))
    })
}

pub fn planes(planes: &[Summary]) -> Page {
    let row = |plane: &Summary| -> [String; 8] {
        let policy = cell(plane.policy).replace("whenDeleted=", "").replace(",whenScaled=", "/");
        let policy = if plane.protected { "protected".into() } else { policy };
        [
            plane.namespace.clone(),
            if plane.installer == Installer::Karmadactl { "karmadactl".into() } else { cell(plane.profile) },
            cell(plane.phase),
            cell(plane.karmada_version.or(plane.kubernetes_version)),
            cell(plane.etcd_version),
            plane.claim_count.to_string(),
            policy,
            labels(plane).join(","),
        ]
    };
    let heading = if planes.iter().any(|plane| !plane.labels.is_empty()) { "LABELS" } else { "" };
    Page::default().table(
        ["NAMESPACE", "PROFILE", "PHASE", "VERSION", "ETCD", "CLAIMS", "POLICY", heading],
        planes.iter().map(row),
    )
}

fn labels(plane: &Summary) -> Vec<String> {
    plane.labels.iter().map(|(key, value)| format!("{key}={value}")).collect()
}

pub fn certificates(certificates: &[Expiry], now: Timestamp) -> Page {
    Page::default().table(
        ["SECRET", "CERTIFICATE", "ENDS"],
        certificates.iter().map(|entry| [entry.secret.clone(), entry.name.clone(), expiry(entry.expires, now)]),
    )
}

/// What is left to do of one that was started.
pub fn rotation(status: &Status) -> Page {
    let Some(rotation) = &status.rotation else { return Page::default() };
    let keys = listed(rotation.keys.iter().map(|kind| kind.name()));
    Page::new(format!("A rotation of {keys} began at {:.0}, and the old keys still work.", rotation.since))
        .each("  - ", &Style::new(), &rotation.remaining)
        .command("Then end the old keys", &rotation.finish)
}

pub fn grants(grants: &[GrantReport], now: Timestamp) -> Page {
    let row = |grant: &GrantReport| {
        let state = match grant.state {
            GrantState::Valid => "valid",
            GrantState::Outdated => "ends at rotate finish",
            GrantState::Rotated => "ended by a rotation",
            GrantState::Expired => "expired",
        };
        [
            grant.name.clone(),
            grant.role.clone(),
            grant.namespace.clone().unwrap_or_else(|| "(all)".into()),
            expiry(grant.expires, now),
            state.into(),
        ]
    };
    Page::default().table(["NAME", "ROLE", "NAMESPACE", "ENDS", "STATE"], grants.iter().map(row))
}

pub fn tokens(tokens: &[Token], now: Timestamp) -> Page {
    let row = |token: &Token| {
        let ends = token.expires.map_or_else(|| "never".into(), |end| expiry(end, now));
        [token.id.clone(), ends, cell(token.description.as_ref())]
    };
    Page::default().table(["ID", "ENDS", "DESCRIPTION"], tokens.iter().map(row))
}
