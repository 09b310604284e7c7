//! A plan, before it is confirmed.

use console::Style;
use serde_json::Value;

use super::{cell, verb};
use crate::{
    operation::{ClaimPlan, Deleter, Preview},
    ui::Page,
    world::host::Host,
};

pub const DRY_RUN: &str = "This was a dry run: nothing was changed.";

pub fn place(title: &str, host: &Host) -> Page {
    let namespace = Some(&host.namespace).filter(|namespace| !namespace.is_empty());
    Page::default()
        .verbatim(Style::new().bold(), title)
        .field("context", Some(&host.context))
        .field("server", Some(&host.api.server))
        .field("namespace", namespace)
        .gap()
}

/// The steps and the settings.
pub(super) fn outline(preview: &Preview) -> Page {
    let mut page = Page::default();
    for (index, step) in preview.steps.iter().enumerate() {
        page = page.led(&format!("  {}. ", index + 1), Style::new(), step);
    }
    let value = |value: &Value| {
        value.as_str().map_or_else(|| if value.is_null() { "(unset)".into() } else { value.to_string() }, str::to_owned)
    };
    page.gap()
        .table(
            ["SETTING", "FROM", "TO"],
            preview.settings.iter().map(|change| [change.path.clone(), value(&change.from), value(&change.to)]),
        )
        .gap()
}

pub fn preview(preview: &Preview, host: &Host) -> Page {
    let mut page = place(&preview.summary, host).then(outline(preview));
    for line in preview.diff.lines() {
        // In a changed object the sign is the third character, and a dash further in is YAML's.
        let style = match line.chars().take(3).find(|c| *c != ' ') {
            Some('+') => Style::new().green(),
            Some('-') => Style::new().red(),
            _ => Style::new(),
        };
        page = page.verbatim(style, line);
    }
    page = page.gap().table(["CLAIM", "SIZE", "CLASS", "RECLAIM", "FATE"], preview.claims.iter().map(claim_row)).gap();
    page.each("", &Style::new(), &preview.notes).each("warning: ", &Style::new().yellow(), &preview.warnings).each(
        "skipped check: ",
        &Style::new().dim(),
        &preview.skipped_checks,
    )
}

pub(super) fn claim_row(claim: &ClaimPlan) -> [String; 5] {
    let by = match claim.deleted_by {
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
