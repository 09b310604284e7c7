//! `ctl --help`, which lists the commands in groups.

use std::fmt::Write;

use clap::{Command, builder::StyledStr};

pub const GROUPS: [(&str, &[&str]); 4] = [
    ("Planes", &["init", "upgrade", "deinit", "pause", "resume", "status", "list", "logs"]),
    ("Access", &["connect", "kubeconfig", "access", "token", "certs", "rotate"]),
    ("Data", &["backup", "restore", "snapshots", "verify", "volumes", "etcd"]),
    ("Files", &["config", "render", "images", "completion"]),
];

/// The options that every command shares are left to each command's own help.
pub fn grouped(root: Command) -> Command {
    let (header, literal) = (root.get_styles().get_header(), root.get_styles().get_literal());
    let mut template = StyledStr::from("{about}\n\n{usage-heading} {usage}\n");
    for (group, names) in GROUPS {
        let _ = write!(template, "\n{header}{group}:{header:#}");
        for command in names.iter().filter_map(|name| root.find_subcommand(name)) {
            let about = command.get_about().cloned().unwrap_or_default();
            let _ = write!(template, "\n  {literal}{:12}{literal:#}{about}", command.get_name());
        }
    }
    template.push_str("{after-help}");
    root.help_template(template)
}

/// The help of the deepest command that a line names.
pub fn command(root: &Command, program: &str, words: &[String]) -> String {
    let (mut command, mut line) = (root, program.to_owned());
    for word in words.iter().skip(1) {
        if let Some(inner) = command.find_subcommand(word) {
            (command, line) = (inner, format!("{line} {word}"));
        }
    }
    line + " --help"
}
