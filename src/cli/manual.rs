use std::{fs, path::PathBuf};

use anyhow::Context;
use clap::{Arg, Args, Command, CommandFactory, builder::PossibleValuesParser};
use clap_complete::Shell;
use serde_json::json;

use super::Cli;
use crate::{
    failure::Failure,
    spec::{Profile, PullPolicy, Retention, ServiceType, StorageMode},
    ui::Outcome,
};

/// Print completions for bash, zsh or fish
#[derive(Args)]
#[command(
    after_help = "Examples:\n  source <(ctl completion bash)\n  ctl completion fish > ~/.config/fish/completions/ctl.fish"
)]
pub struct Completion {
    /// The shell to complete for
    shell: Shell,
}

/// Write the man pages
#[derive(Args)]
pub struct Man {
    /// Where they go
    folder: PathBuf,
}

impl Completion {
    pub fn run(self) -> Outcome {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut adapted(Cli::command(), with_words), "ctl", &mut script);
        let text = String::from_utf8_lossy(&script).into_owned();
        Outcome::Document { fields: json!({"script": text}), text }
    }
}

impl Man {
    pub fn run(self) -> Result<Outcome, Failure> {
        // It would leave out the text of a flag that the short help does not show.
        let whole = adapted(Cli::command(), |flag| flag.hide_short_help(false));
        let written = fs::create_dir_all(&self.folder).and_then(|()| clap_mangen::generate_to(whole, &self.folder));
        written.with_context(|| format!("the man pages cannot be written to {}", self.folder.display()))?;
        Ok(Outcome::Document { text: String::new(), fields: json!({"folder": self.folder}) })
    }
}

fn adapted(command: Command, change: fn(Arg) -> Arg) -> Command {
    command.mut_args(change).mut_subcommands(|inner| adapted(inner, change))
}

/// These flags have parsers of their own, so clap does not know what to offer for them.
fn with_words(flag: Arg) -> Arg {
    let words = match flag.get_id().as_str() {
        "etcd_pvc_delete_policy" => Retention::WORDS,
        "etcd_storage_mode" => StorageMode::WORDS,
        "image_pull_policy" => PullPolicy::WORDS,
        "profile" => Profile::WORDS,
        "service_type" => ServiceType::WORDS,
        _ => return flag,
    };
    flag.value_parser(PossibleValuesParser::new(words))
}
