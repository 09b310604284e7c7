//! Wording that plans, reports and hints share.

use std::path::Path;

pub fn count(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// As a shell needs it, in a command that is suggested.
pub fn quoted(word: &str) -> String {
    let is_plain = !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_=./:,@".contains(c));
    if is_plain { word.to_owned() } else { shlex::try_quote(word).map(Into::into).unwrap_or_default() }
}

pub fn quoted_path(path: &Path) -> String {
    quoted(&path.to_string_lossy())
}

/// As in a sentence: `a`, `a and b`, or `a, b and c`.
pub fn listed(items: impl IntoIterator<Item = impl ToString>) -> String {
    let items = Vec::from_iter(items.into_iter().map(|item| item.to_string()));
    match items.split_last() {
        Some((last, rest)) if !rest.is_empty() => format!("{} and {last}", rest.join(", ")),
        _ => items.concat(),
    }
}

/// The first few, and then how many others there are.
pub fn at_most(limit: usize, items: &[String]) -> impl Iterator<Item = String> {
    let more = (items.len() > limit).then(|| count(items.len() - limit, "other"));
    items.iter().take(limit).cloned().chain(more)
}

/// The end of a log, as far as it helps.
pub fn last_lines(log: &str) -> Vec<String> {
    const LINES: usize = 5;
    // A Go program that panics says why before its stack.
    let lines = log.lines().take_while(|line| !line.starts_with("goroutine ")).filter(|line| !line.trim().is_empty());
    // An audit event can hold a Secret.
    let lines = lines.filter(|line| !line.contains("audit.k8s.io/v1\""));
    let mut lines = Vec::from_iter(lines.map(readable));
    lines.dedup();
    lines.split_off(lines.len().saturating_sub(LINES))
}

/// etcd and restic log JSON, where a stack trace would crowd out the message.
fn readable(line: &str) -> String {
    const LENGTH: usize = 400;
    let entry: serde_json::Value = serde_json::from_str(line).unwrap_or_default();
    let parts = Vec::from_iter(["msg", "message", "error"].into_iter().filter_map(|key| entry[key].as_str()));
    let whole = if parts.is_empty() { line.to_owned() } else { parts.join(": ") };
    whole.lines().next().unwrap_or_default().chars().take(LENGTH).collect()
}
