use anyhow::Context;
use clap::Subcommand;

use super::{
    Session,
    change::Change,
    connect::{self, Connection, Program},
    options::Confirmation,
};
use crate::{
    failure::Failure,
    format::{Authority, Installer, Keys, Ordinal, names},
    observed::Depth,
    operation::{Operation, etcd::OldVolume},
    pki::Subject,
    report::SuccessReason,
    spec::{ETCD, HumanDuration},
    ui::Outcome,
    world::host::tunnel::Gateway,
};

/// Replace a member, recover a quorum, defragment, or connect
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
    /// Run etcdctl, or a shell, against the plane's etcd
    ///
    /// ETCDCTL_ENDPOINTS leads through the host's API to each member that runs, and the other ETCDCTL_ variables name a
    /// certificate with full access. It exits as connect does.
    #[command(after_help = "Examples:\n  ctl etcd connect -- etcdctl endpoint status -w table")]
    Connect {
        /// Only this member
        #[arg(long, value_name = "N", value_parser = member)]
        member: Option<Ordinal>,
        #[command(flatten)]
        program: Program,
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
            Self::Connect { member, program } => return program.run(session, open(session, member)).await,
            Self::Defrag { confirmation } => {
                let done = "Every member is defragmented, and etcd has no space alarm.".into();
                ("etcd defrag", confirmation, Operation::Defrag, SuccessReason::Defragmented, done)
            }
        };
        Change::of_plane(session, name, confirmation).await?.serve(&operation, reason, &done).await
    }
}

async fn open(session: &Session, only: Option<Ordinal>) -> Result<Connection, Failure> {
    let (observer, seen) = session.plane(Depth::Host).await?;
    let down = |why: &str| connect::unreachable(why, &seen);
    if seen.installer() == Installer::Karmadactl || seen.spec().is_some_and(|spec| spec.members() == 0) {
        return Err(
            Failure::refused("the plane's etcd is not one that ctl runs").hint("reach it with its own certificates")
        );
    }
    let (id, keys) = seen.id.as_ref().zip(seen.keys()).ok_or_else(|| down("its keys are missing"))?;
    let mut gateways = Vec::new();
    for (ordinal, _) in seen.running_members().filter(|(ordinal, _)| only.is_none_or(|only| only == *ordinal)) {
        let selector = format!("{}={id},statefulset.kubernetes.io/pod-name={ordinal}", names::PLANE_ID);
        gateways.push(Gateway::to(&observer.host, selector, ETCD.port).await.context("listening on loopback")?);
    }
    if gateways.is_empty() {
        return Err(down(
            &only.map_or_else(|| "no member of etcd runs".into(), |ordinal| format!("{ordinal} does not run")),
        ));
    }
    let keys = Keys::from(keys);
    let signing = keys.signing(seen.record.as_ref().and_then(|record| record.rotation.as_ref()));
    let pair =
        signing.issue(Authority::Etcd, &Subject::client(names::ADMIN, None), seen.now, HumanDuration::days(1))?;
    let endpoints = Vec::from_iter(gateways.iter().map(|gateway| format!("https://127.0.0.1:{}", gateway.port)));
    let (mut variables, mut files) = (vec![("ETCDCTL_ENDPOINTS", endpoints.join(",").into())], Vec::new());
    for (name, text) in [
        ("ETCDCTL_CACERT", keys.trust(Authority::Etcd)?),
        ("ETCDCTL_CERT", &pair.certificate),
        ("ETCDCTL_KEY", &pair.key),
    ] {
        let file = connect::temporary("ctl-etcd-", text)?;
        variables.push((name, file.path().into()));
        files.push(file);
    }
    Ok(Connection { variables, greeting: "etcdctl reaches the plane's etcd", _kept: Box::new((gateways, files)) })
}
