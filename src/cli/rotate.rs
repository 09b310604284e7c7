use std::path::Path;

use clap::{Args, Subcommand};

use super::{change::Change, gather, options::Confirmation, session::Session};
use crate::{
    failure::Failure,
    format::KeyKind,
    operation::{Operation, rotate::Start},
    report::SuccessReason,
    spec::layer::Request,
    ui::Outcome,
};

/// Replace the authorities, the token key and the encryption key
#[derive(Subcommand)]
#[command(after_help = "Examples:\n  ctl rotate start\n  ctl rotate finish")]
pub enum Command {
    /// Bring in new keys, while the old ones still work
    #[command(after_help = "Examples:\n  ctl rotate start\n  ctl rotate start --only token-key")]
    Start {
        #[command(flatten)]
        only: Only,
        /// A new authority of your own
        #[arg(long, value_name = "FILE", requires = "ca_key_file")]
        ca_cert_file: Option<String>,
        /// Its key
        #[arg(long, value_name = "FILE", requires = "ca_cert_file")]
        ca_key_file: Option<String>,
        #[command(flatten)]
        confirmation: Confirmation,
    },
    /// Delete the old keys, which ends every credential from before the start
    #[command(after_help = "Examples:\n  ctl rotate finish --dry-run")]
    Finish {
        #[command(flatten)]
        only: Only,
        #[command(flatten)]
        confirmation: Confirmation,
    },
}

#[derive(Args)]
pub struct Only {
    /// authorities, token-key or encryption-key [default: all]
    #[arg(long, value_name = "KEYS", value_delimiter = ',')]
    only: Vec<KeyKind>,
}

impl Command {
    pub async fn run(self, session: &Session) -> Result<Outcome, Failure> {
        match self {
            Self::Start { only: Only { only }, ca_cert_file, ca_key_file, confirmation } => {
                let mut request = Request::default();
                request.flags.set("certificates.caCertFile", ca_cert_file);
                request.flags.set("certificates.caKeyFile", ca_key_file);
                let asked = Start {
                    only: only.into_iter().collect(),
                    supplied: gather::supplied(&mut request, Path::new(""))?,
                };
                let change = Change::of_plane(session, "rotate start", confirmation).await?;
                change
                    .serve(
                        &Operation::StartRotation(asked),
                        SuccessReason::RotationStarted,
                        "The plane uses its new keys.",
                    )
                    .await
            }
            Self::Finish { only: Only { only }, confirmation } => {
                let change = Change::of_plane(session, "rotate finish", confirmation).await?;
                let done = "The old keys are gone, and nothing accepts them any more.";
                change.serve(&Operation::FinishRotation(only.into_iter().collect()), SuccessReason::Rotated, done).await
            }
        }
    }
}
