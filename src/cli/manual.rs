use std::{fs, path::PathBuf};

use anyhow::Context;
use clap::{Args, CommandFactory};
use clap_complete::Shell;
use serde_json::json;

use super::Cli;
use crate::{failure::Failure, ui::Outcome};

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
        let mut script: Vec<u8> = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "ctl", &mut script);
        let text: String = String::from_utf8_lossy(&script).into_owned();
        Outcome::Document { fields: json!({"script": text}), text }
    }
}

impl Man {
    pub fn run(self) -> Result<Outcome, Failure> {
        let written =
            fs::create_dir_all(&self.folder).and_then(|()| clap_mangen::generate_to(Cli::command(), &self.folder));
        written.with_context(|| format!("the man pages cannot be written to {}", self.folder.display()))?;
        Ok(Outcome::Document { text: String::new(), fields: json!({"folder": self.folder}) })
    }
}
