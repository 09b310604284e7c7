use std::path::PathBuf;

use clap::Args;
use serde_json::json;

use super::{Session, backup, change::Change, options::Confirmation};
use crate::{
    failure::Failure,
    format::Destination,
    observed::{Depth, Object},
    operation::{Operation, deinit::Deinit},
    report::{self, SuccessReason, VolumeReport},
    spec::{Policy, Profile},
    ui::{Outcome, Page, pages},
};

/// Remove a plane, and delete or keep its data
///
/// It stops the plane in safe order, and reports success only once all that should go was seen to be gone.
#[derive(Args)]
#[command(after_help = "Examples:
  ctl deinit --dry-run
  ctl deinit --etcd-pvc-delete-policy=Delete --backup last.tar")]
pub struct Arguments {
    /// Delete or Retain, this once
    ///
    /// It overrides the recorded policy. Data that was retained earlier goes only when this says Delete.
    #[arg(long, alias = "etcd-sts-pvc-delete-policy", value_name = "POLICY")]
    etcd_pvc_delete_policy: Option<Policy>,
    /// Back up after the last write; etcd must have a quorum
    #[arg(long, value_name = "FILE")]
    backup: Option<PathBuf>,
    /// Replace the backup's file if it exists
    #[arg(long, requires = "backup", hide_short_help = true)]
    overwrite: bool,
    /// Delete the namespace too
    ///
    /// Refused while that would take retained data, or someone else's workloads, claims or Secrets.
    #[arg(long)]
    purge_namespace: bool,
    /// Succeed if there is no plane
    #[arg(long)]
    ignore_not_found: bool,
    #[command(flatten)]
    confirmation: Confirmation,
    /// karmadactl's spelling of --yes; without -n it means karmada-system only
    #[arg(short, long, hide_short_help = true)]
    force: bool,
}

impl Arguments {
    pub async fn run(self, session: &Session) -> Result<Outcome, Failure> {
        let host = match self.force && session.namespace().is_none() {
            true => session.named_or(Profile::Karmada.default_namespace()).await?,
            false => session.locate(None).await?,
        };
        let confirmation = Confirmation { yes: self.confirmation.yes || self.force, ..self.confirmation };
        let backup = self.backup.map(|path| backup::destination(session, &path, self.overwrite)).transpose()?;
        let depth = if backup.is_some() { Depth::Plane } else { Depth::Host };
        let mut change = Change::begin(session, "deinit", confirmation, host, depth).await?;
        // A run that was killed near its end leaves nothing but its lock.
        change.seen.id = change.seen.id.take().or(change.world.abandoned.as_ref().and_then(Object::plane));
        let namespace = change.host().namespace.clone();
        match &change.seen.id {
            None if self.ignore_not_found => {
                return change
                    .unchanged(Page::new(format!("Namespace {namespace} holds no plane; nothing to do.")))
                    .await;
            }
            None => return Err(session.not_found(change.host()).await),
            Some(_) => {}
        }
        let asked = Deinit { policy: self.etcd_pvc_delete_policy, purge_namespace: self.purge_namespace, backup };
        let proposal = change.propose(&Operation::Deinit(asked)).await?;
        let stopped = Page::new(format!("The plane in {namespace} is stopped already."))
            .then(pages::retained(&change.seen, None));
        if let Some(outcome) = change.agree(&proposal, stopped).await? {
            return Ok(outcome);
        }

        let after = change.execute(&proposal).await?;
        let (leftover_volumes, backup) =
            (report::leftover_volumes(&proposal.preview, &after), proposal.backup().map(Destination::name));
        let (reason, page) = match after.record {
            Some(_) => {
                let page = Page::new(format!("The plane in {namespace} is removed, and its data is kept."));
                (SuccessReason::Retained, page.then(pages::retained(&after, backup.as_deref())))
            }
            None => (
                SuccessReason::Deleted,
                pages::deleted(&proposal.preview, &change.seen, self.purge_namespace).field("backup", backup.as_ref()),
            ),
        };
        let page = page
            .then(pages::leftover_volumes(&leftover_volumes, &after.scope))
            .then(pages::local_backups(&proposal.local_backups));
        let fields = json!({
            "kept": VolumeReport::of_plane(&after), "outlivingVolumes": leftover_volumes, "backup": backup, "localBackups": proposal.local_backups,
        });
        Ok(change.outcome(reason, Some(&proposal.preview), fields, page))
    }
}
