//! Plans and reports about many planes.

use console::Style;
use jiff::Timestamp;

use super::{cell, plan, roughly, status};
use crate::{
    operation::{Preview, Verb},
    pki::Expiry,
    report::Status,
    ui::Page,
    words::{at_most, listed},
    world::host::Host,
};

/// Each value once, in the order of its first plane, with the namespaces that have it.
fn grouped<'a, T>(
    values: impl Iterator<Item = (&'a str, T)>,
    is_same: impl Fn(&T, &T) -> bool,
) -> Vec<(T, Vec<String>)> {
    let mut groups: Vec<(T, Vec<String>)> = Vec::new();
    for (namespace, value) in values {
        match groups.iter_mut().find(|(other, _)| is_same(other, &value)) {
            Some((_, namespaces)) => namespaces.push(namespace.to_owned()),
            None => groups.push((value, vec![namespace.to_owned()])),
        }
    }
    groups
}

fn each_once<'a>(texts: impl Iterator<Item = (&'a str, &'a String)>) -> impl Iterator<Item = String> {
    grouped(texts, PartialEq::eq)
        .into_iter()
        .map(|(text, namespaces)| format!("{}: {text}", listed(at_most(5, &namespaces))))
}

/// Planes that change alike share one entry. `left` says why each of the others is left as it is.
pub fn plan(title: &str, previews: &[(&str, &Preview)], left: &[(String, String)], host: &Host) -> Page {
    let mut page = plan::place(title, host);
    let is_alike = |one: &&Preview, other: &&Preview| {
        (&one.summary, &one.steps, &one.settings) == (&other.summary, &other.steps, &other.settings)
    };
    for (preview, namespaces) in grouped(previews.iter().copied(), is_alike) {
        let each = if namespaces.len() > 1 { "each of " } else { "" };
        page = page.line(format!("{} in {each}{}:", preview.summary, listed(namespaces))).then(plan::outline(preview));
    }
    let claims = previews.iter().flat_map(|(namespace, preview)| {
        preview.claims.iter().filter(|claim| claim.fate != Verb::Keep).map(move |claim| {
            let [name, size, class, reclaim, fate] = plan::claim_row(claim);
            [format!("{namespace}/{name}"), size, class, reclaim, fate]
        })
    });
    let of = |part: fn(&Preview) -> &Vec<String>| {
        each_once(
            previews.iter().flat_map(move |(namespace, preview)| part(preview).iter().map(|text| (*namespace, text))),
        )
    };
    page.table(["CLAIM", "SIZE", "CLASS", "RECLAIM", "FATE"], claims)
        .gap()
        .each("", &Style::new(), of(|preview| &preview.notes))
        .each(
            "left out: ",
            &Style::new().dim(),
            each_once(left.iter().map(|(namespace, why)| (namespace.as_str(), why))),
        )
        .each("warning: ", &Style::new().yellow(), of(|preview| &preview.warnings))
        .each("skipped check: ", &Style::new().dim(), of(|preview| &preview.skipped_checks))
}

/// Each plane's namespace, with what became of it.
pub fn results<'a>(results: impl Iterator<Item = (&'a str, String)>) -> Page {
    let lines = grouped(results, PartialEq::eq)
        .into_iter()
        .map(|(result, namespaces)| format!("{result}: {}", listed(namespaces)));
    Page::default().each("", &Style::new(), lines)
}

pub fn statuses(statuses: &[&Status], now: Timestamp) -> Page {
    let left =
        |when: Timestamp| if when > now { roughly(when.duration_since(now).as_secs()) } else { "expired".into() };
    let row = |status: &&Status| {
        let (summary, healthy) = (&status.summary, status.members.iter().filter(|member| member.healthy).count());
        [
            summary.namespace.clone(),
            cell(summary.phase),
            if status.healthy { "yes" } else { "NO" }.into(),
            cell(summary.karmada_version.or(summary.kubernetes_version)),
            cell((!status.members.is_empty()).then(|| format!("{healthy}/{}", status.members.len()))),
            cell(status.certificates_expire.map(left)),
            cell(
                status
                    .last_snapshot
                    .as_ref()
                    .map(|last| format!("{} ago", roughly(now.duration_since(last.time).as_secs()))),
            ),
        ]
    };
    let page = Page::default()
        .table(["NAMESPACE", "PHASE", "HEALTHY", "VERSION", "MEMBERS", "CERTS", "SNAPSHOT"], statuses.iter().map(row))
        .gap();
    statuses
        .iter()
        .fold(page, |page, status| page.then(status::problems(status, &format!("{}: ", status.summary.namespace))))
}

/// The certificate of each plane that ends first.
pub fn certificates<'a>(firsts: impl Iterator<Item = (&'a str, &'a Expiry)>, now: Timestamp) -> Page {
    let row = |(namespace, first): (&str, &Expiry)| {
        [namespace.to_owned(), first.secret.clone(), first.name.clone(), status::expiry(first.expires, now)]
    };
    Page::default().table(["NAMESPACE", "SECRET", "CERTIFICATE", "THE FIRST ENDS"], firsts.map(row))
}
