use clap::Subcommand;

use super::{Session, change::Change, options::Confirmation};
use crate::{
    failure::Failure,
    format::Ordinal,
    operation::{Operation, etcd::OldVolume},
    report::SuccessReason,
    ui::Outcome,
};

/// Replace a member, recover a lost quorum, or reclaim space
#[derive(Subcommand)]
#[command(after_help = "Examples:\n  ctl etcd replace 0")]
pub enum Command {
    /// Give a member a fresh volume, filled from the others
    #[command(after_help = "Examples:\n  ctl etcd replace 0\n  ctl etcd replace 2 --keep-pvc")]
    Replace {
        /// The member's number, as in etcd-N
        #[arg(value_name = "N", value_parser = member)]
        member: Ordinal,
        /// Set the old volume aside under another claim
        #[arg(long)]
        keep_pvc: bool,
        #[command(flatten)]
        confirmation: Confirmation,
    },
    /// Rebuild a lost quorum from a copy of one member's data
    #[command(
        after_help = "Examples:\n  ctl etcd recover --dry-run\n  ctl etcd recover --from-member 1 --lost-node worker-3"
    )]
    Recover {
        /// The member to rebuild from [default: the one with the highest raft index]
        #[arg(long, value_name = "N", value_parser = member)]
        from_member: Option<Ordinal>,
        #[command(flatten)]
        confirmation: Confirmation,
    },
    /// Reclaim space, member by member, and clear the space alarm
    #[command(after_help = "Examples:\n  ctl etcd defrag --yes")]
    Defrag {
        #[command(flatten)]
        confirmation: Confirmation,
    },
}

fn member(text: &str) -> Result<Ordinal, String> {
    let number: Option<Ordinal> = text.parse().ok().map(Ordinal).or(Ordinal::from_name(text));
    number
        .filter(|ordinal| ordinal.0 < Ordinal::MOST)
        .ok_or_else(|| format!("members are numbered from 0 to {}", Ordinal::MOST - 1))
}

impl Command {
    pub async fn run(self, session: &Session) -> Result<Outcome, Failure> {
        let (name, confirmation, operation, reason, done) = match self {
            Self::Replace { member, keep_pvc, confirmation } => {
                let old = if keep_pvc { OldVolume::Detach } else { OldVolume::Delete };
                let done = format!("{member} serves from a fresh volume.");
                ("etcd replace", confirmation, Operation::Replace(member, old), SuccessReason::Replaced, done)
            }
            Self::Recover { from_member, confirmation } => {
                let mut change = Change::of_plane(session, "etcd recover", confirmation).await?;
                let proposal = change.propose(&Operation::Recover(from_member)).await?;
                let survivor =
                    proposal.intents().iter().find_map(|intent| Some(intent.initial_record.restore()?.ordinal));
                let whose = survivor.map(|ordinal| format!(", with the data of {ordinal}")).unwrap_or_default();
                return change
                    .finish(&proposal, SuccessReason::Recovered, &format!("etcd has a quorum again{whose}."))
                    .await;
            }
            Self::Defrag { confirmation } => {
                let done = "Every member is defragmented, and etcd has no space alarm.".into();
                ("etcd defrag", confirmation, Operation::Defrag, SuccessReason::Defragmented, done)
            }
        };
        Change::of_plane(session, name, confirmation).await?.serve(&operation, reason, &done).await
    }
}
