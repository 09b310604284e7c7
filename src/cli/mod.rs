//! The command line: one file for each command, with its arguments and its wiring.

mod access;
mod backup;
mod certs;
mod change;
mod config;
mod connect;
mod deinit;
mod etcd;
mod fleet;
mod gather;
mod help;
mod init;
mod karmadactl;
mod kubeconfig;
mod list;
mod logs;
mod manual;
mod options;
mod pause;
mod render;
mod repository;
mod restore;
mod rotate;
mod session;
mod settings;
mod snapshots;
mod status;
#[cfg(test)]
mod tests;
mod token;
mod upgrade;
mod verify;
mod volumes;

use std::ffi::OsString;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use self::{options::Options, session::Session};
use crate::{
    failure::Failure,
    ui::{Format, Outcome, Ui, Verbosity},
};

/// Runs control planes in a cluster, with etcd's volumes handled as you ask
#[derive(Parser)]
#[command(
    name = "ctl",
    version,
    disable_help_flag = true,
    max_term_width = 100,
    arg_required_else_help = true,
    args_override_self = true
)]
#[command(after_help = "Examples:
  ctl init --etcd-pvc-delete-policy=Delete --etcd-replicas 3
  ctl init --help-all")]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    options: Options,
}

#[derive(Subcommand)]
enum Command {
    #[command(alias = "install")]
    Init(Box<init::Arguments>),
    Upgrade(Box<upgrade::Arguments>),
    #[command(alias = "uninstall")]
    Deinit(deinit::Arguments),
    Pause(pause::Pause),
    Resume(pause::Resume),
    Status(status::Arguments),
    List(list::Arguments),
    Logs(logs::Arguments),
    Connect(connect::Arguments),
    Kubeconfig(kubeconfig::Arguments),
    #[command(subcommand)]
    Access(access::Command),
    #[command(subcommand)]
    Token(token::Command),
    Backup(backup::Arguments),
    Restore(restore::Arguments),
    #[command(subcommand)]
    Snapshots(snapshots::Command),
    Verify(verify::Arguments),
    #[command(subcommand)]
    Volumes(volumes::Command),
    #[command(subcommand)]
    Etcd(etcd::Command),
    #[command(subcommand)]
    Certs(certs::Command),
    #[command(subcommand)]
    Rotate(rotate::Command),
    #[command(subcommand)]
    Config(config::Command),
    Render(Box<render::Manifests>),
    Images(Box<render::Images>),
    Completion(manual::Completion),
    #[command(hide = true)]
    Man(manual::Man),
    /// Print the version, as --version does
    #[command(hide = true)]
    Version,
}

impl Command {
    async fn run_watched(self, session: &Session) -> Result<Outcome, Failure> {
        if session.options.borrow().output == Format::Prometheus && !matches!(self, Self::Status(_)) {
            return Err(Failure::invalid("only status has -o prometheus; use text, json or yaml"));
        }
        match self {
            // The user's own program decides when it ends.
            Self::Connect(_) | Self::Etcd(etcd::Command::Connect { .. }) => self.run(session).await,
            _ => session.unless_silent(self.run(session)).await,
        }
    }

    async fn run(self, session: &Session) -> Result<Outcome, Failure> {
        match self {
            Self::Init(command) => command.run(session).await,
            Self::Upgrade(command) => command.run(session).await,
            Self::Deinit(command) => command.run(session).await,
            Self::Status(command) => command.run(session).await,
            Self::List(command) => command.run(session).await,
            Self::Connect(command) => command.run(session).await,
            Self::Kubeconfig(command) => command.run(session).await,
            Self::Backup(command) => command.run(session).await,
            Self::Restore(command) => command.run(session).await,
            Self::Snapshots(command) => command.run(session).await,
            Self::Verify(command) => command.run(session).await,
            Self::Volumes(command) => command.run(session).await,
            Self::Etcd(command) => command.run(session).await,
            Self::Access(command) => command.run(session).await,
            Self::Token(command) => command.run(session).await,
            Self::Rotate(command) => command.run(session).await,
            Self::Certs(command) => command.run(session).await,
            Self::Config(command) => command.run(session).await,
            Self::Render(command) => command.run(session),
            Self::Images(command) => command.run(session),
            Self::Completion(command) => Ok(command.run()),
            Self::Man(command) => command.run(),
            Self::Pause(command) => command.run(session).await,
            Self::Resume(command) => command.run(session).await,
            Self::Logs(command) => command.run(session).await,
            Self::Version => {
                let version = env!("CARGO_PKG_VERSION");
                Ok(Outcome::Document {
                    text: format!("ctl {version}\n"),
                    fields: serde_json::json!({"version": version}),
                })
            }
        }
    }
}

/// Gives the exit code.
pub async fn run(arguments: Vec<OsString>) -> u8 {
    let words: Vec<_> = arguments.iter().map(|word| word.to_string_lossy().into_owned()).collect();
    let program = if words.first().is_some_and(|path| path.ends_with("kubectl-ctl")) { "kubectl ctl" } else { "ctl" };
    let mut root = Cli::command().bin_name(program);
    if !words.iter().any(|word| word == "--help-all") {
        root = help::grouped(root);
    }
    let parsed = root
        .try_get_matches_from_mut(karmadactl::respell(arguments))
        .and_then(|matches| Cli::from_arg_matches(&matches));
    let cli = match parsed {
        Ok(cli) => cli,
        Err(error) => {
            return Ui::new(options::format_among(&words), Verbosity::Normal)
                .finish_parsing(&error, &help::command(&root, program, &words));
        }
    };
    // Every command's flags would otherwise stay in memory for the whole run.
    drop(root);
    let (session, is_logs) = (Session::new(cli.options, program, words), matches!(cli.command, Command::Logs(_)));
    let ending = tokio::select! {
        biased;
        failure = session.interruption() => {
            // That is how a user stops following a log.
            if is_logs { Ok(Outcome::Exit(failure.reason.exit_code())) } else { Err(failure) }
        }
        ending = Box::pin(cli.command.run_watched(&session)) => ending,
    };
    session.release_locks(ending.as_ref().err().map(|failure| failure.reason)).await;
    session.remove_jobs(ending.as_ref().err().map(|failure| failure.reason)).await;
    session.ui.finish(ending)
}
