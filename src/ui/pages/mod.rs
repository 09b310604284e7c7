//! How plans, reports and failures read.

pub mod fleet;
mod plan;
mod snapshots;
mod status;
mod volumes;

use std::fmt::Display;

use console::Style;

pub use self::{
    plan::{DRY_RUN, preview},
    snapshots::{snapshots, verification},
    status::{certificates, grants, planes, rotation, status, tokens},
    volumes::{candidate, deleted, leftover_volumes, local_backups, pruning, retained, volume_reports},
};
use super::Page;
use crate::{failure::Failure, operation::Verb};

fn cell(value: Option<impl Display>) -> String {
    value.map_or_else(|| "-".into(), |value| value.to_string())
}

/// A length of time in its largest unit.
fn roughly(seconds: i64) -> String {
    let units = [("d", 86_400), ("h", 3_600), ("m", 60)];
    let (unit, length) = units.into_iter().find(|(_, length)| seconds >= 2 * length).unwrap_or(("s", 1));
    format!("{}{unit}", seconds.max(0) / length)
}

fn verb(verb: Verb) -> &'static str {
    match verb {
        Verb::Create => "create",
        Verb::Keep => "keep",
        Verb::Grow => "grow",
        Verb::Detach => "set aside",
        Verb::Delete => "DELETE",
        Verb::Temporary => "temporary",
        Verb::Leave => "leave",
    }
}

pub fn failure(failure: &Failure) -> Page {
    let page = Page::default().led("error: ", Style::new().red().bold(), &failure.message);
    // A command gets a line of its own, to be copied.
    failure.hint.iter().flat_map(|hint| hint.lines()).enumerate().fold(page, |page, (index, line)| {
        let lead = if index == 0 { " hint: " } else { "       " };
        let is_brief = line.starts_with("see: ") && line.len() < 70;
        match line.find(": ctl ").or(line.find(": kubectl ")).filter(|_| !is_brief).map(|at| line.split_at(at + 1)) {
            Some((purpose, command)) => {
                page.led(lead, Style::new().cyan(), purpose).verbatim(Style::new(), format!("        {command}"))
            }
            None => page.led(lead, Style::new().cyan(), line),
        }
    })
}
