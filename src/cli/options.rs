//! Options that many commands share.

use std::path::PathBuf;

use clap::{ArgAction, Args, ValueEnum};

use crate::{
    operation::Backups,
    report::SuccessReason,
    spec::{HumanDuration, validate},
    ui::{Format, Verbosity},
    world::files,
};

#[derive(Args, Clone)]
#[command(next_help_heading = "Host and output", next_display_order = 900)]
pub struct Options {
    /// The plane's namespace
    ///
    /// Without it, init uses ctl-system, or karmada-system for that profile. Other commands use
    /// whichever of the two holds a plane.
    #[arg(short, long, global = true, value_name = "NAME", value_parser = namespace)]
    pub namespace: Option<String>,
    /// The host's kubeconfig context
    #[arg(long, global = true, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub context: Option<String>,
    /// The host's kubeconfig [default: $KUBECONFIG, then ~/.kube/config]
    #[arg(long, global = true, value_name = "FILE", hide_short_help = true)]
    pub kubeconfig: Option<PathBuf>,
    /// How long each wait may take [default: 5m]
    #[arg(long, global = true, value_name = "DURATION", hide_short_help = true, value_parser = timeout)]
    pub timeout: Option<HumanDuration>,
    /// text, json or yaml
    ///
    /// status also takes prometheus.
    #[arg(
        short,
        long,
        global = true,
        value_name = "FORMAT",
        default_value = "text",
        hide_default_value = true,
        hide_possible_values = true,
        ignore_case = true
    )]
    pub output: Format,
    /// Show every write, and every request that is repeated
    #[arg(short, long, global = true, hide_short_help = true, action = ArgAction::Count)]
    verbose: u8,
    /// Show only results, warnings and questions
    #[arg(short, long, global = true, hide_short_help = true, conflicts_with = "verbose")]
    quiet: bool,
    /// Show the common options
    #[arg(short, long, global = true, action = ArgAction::HelpShort, hide_short_help = true)]
    help: Option<bool>,
    /// Show every option
    #[arg(long, global = true, action = ArgAction::HelpLong)]
    help_all: Option<bool>,
}

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Confirmation")]
pub struct Confirmation {
    /// Show the plan, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// With --dry-run, exit with 7 if the plane is not as asked
    #[arg(long, requires = "dry_run", hide_short_help = true)]
    pub exit_code: bool,
    /// Confirm without asking
    ///
    /// It takes the default of a choice, and switches off no safety check.
    #[arg(short, long)]
    pub yes: bool,
    /// Say that a node is off for good; may be repeated
    ///
    /// It lets ctl force-delete the plane's pods there, and replace a member whose volume is bound to it. A node
    /// that is Ready is refused.
    #[arg(long, value_name = "NODE", value_delimiter = ',', hide_short_help = true, value_parser = node)]
    pub lost_node: Vec<String>,
}

impl Confirmation {
    /// What a dry run ends with, where it would end with `usual` without `--exit-code`.
    pub fn verdict(&self, has_drifted: bool, usual: SuccessReason) -> SuccessReason {
        if self.exit_code && has_drifted { SuccessReason::Drifted } else { usual }
    }
}

fn node(text: &str) -> Result<String, String> {
    let problem = "a node's name is lower-case letters, digits, dashes and dots";
    let name = text.trim_start_matches("node/");
    validate::is_dns_name(name).then(|| name.to_owned()).ok_or_else(|| problem.to_owned())
}

#[derive(Args)]
#[command(next_help_heading = "Change of version")]
pub struct BackupFirst {
    /// Where the backup before a change of version goes [default: the repository with a schedule, else ~/.local/state/ctl/backups]
    #[arg(long, value_name = "FOLDER", hide_short_help = true)]
    backup_dir: Option<PathBuf>,
    /// Take no backup before a change of version
    #[arg(long, conflicts_with = "backup_dir", hide_short_help = true)]
    skip_backup: bool,
}

impl From<&BackupFirst> for Backups {
    fn from(flags: &BackupFirst) -> Self {
        match flags.backup_dir.clone() {
            _ if flags.skip_backup => Self::Skip,
            Some(folder) => Self::In(folder),
            None => files::backup_folder().map_or(Self::Homeless, Self::Usual),
        }
    }
}

impl Options {
    pub fn verbosity(&self) -> Verbosity {
        match (self.quiet, self.verbose) {
            (true, _) => Verbosity::Quiet,
            (false, 0) => Verbosity::Normal,
            (false, _) => Verbosity::Verbose,
        }
    }
}

pub fn namespace(text: &str) -> Result<String, String> {
    let problem = "a namespace's name is 1 to 63 lower-case letters, digits and dashes";
    validate::is_dns_label(text).then(|| text.to_owned()).ok_or_else(|| problem.to_owned())
}

pub fn ttl(text: &str, least_minutes: u64) -> Result<HumanDuration, String> {
    let ttl: HumanDuration = text.parse()?;
    let is_allowed = ttl.0.as_secs() >= least_minutes * 60 && ttl.0 <= HumanDuration::days(3650).0;
    is_allowed.then_some(ttl).ok_or_else(|| format!("a token lasts from {least_minutes}m to 3650d"))
}

fn timeout(text: &str) -> Result<HumanDuration, String> {
    text.parse().and_then(
        |duration: HumanDuration| {
            if duration.0.as_secs() == 0 { Err("a wait needs 1s or more".into()) } else { Ok(duration) }
        },
    )
}

/// The format that a command line asks for, although it cannot be parsed.
pub fn format_among(words: &[String]) -> Format {
    let own: Vec<_> = words.iter().map(String::as_str).take_while(|word| *word != "--").collect();
    let named = |(index, word): (usize, &&str)| -> Option<Format> {
        let attached = word.strip_prefix("--output").or(word.strip_prefix("-o"))?.trim_start_matches('=');
        Format::from_str(if attached.is_empty() { own.get(index + 1)? } else { attached }, true).ok()
    };
    own.iter().enumerate().find_map(named).unwrap_or_default()
}
