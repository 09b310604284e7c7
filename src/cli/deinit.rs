use std::{path::PathBuf, time::Duration};

use clap::Args;
use serde_json::json;

use super::{Session, backup, change::Change, options::Confirmation};
use crate::{
    archive::{Archive, Sink},
    failure::Failure,
    host::{Host, inventory, karmadactl, survey},
    plan::propose::{
        Proposal,
        deinit::{self, Asked, BackupDue, BackupFile},
    },
    report::{self, Holding, Verdict},
    run::Depth,
    spec::{Policy, Profile},
    state::{Contents, Kind, Object, Observed, Survey},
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
    /// Back up after the last write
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
        let host: Host = match self.force && session.namespace().is_none() {
            true => session.host().await?.within(Profile::Karmada.default_namespace()),
            false => session.locate(None).await?,
        };
        let confirmation: Confirmation = Confirmation { yes: self.confirmation.yes || self.force, ..self.confirmation };
        let depth: Depth = if self.backup.is_some() { Depth::Plane } else { Depth::Host };
        let mut change: Change<'_> = Change::begin(session, "deinit", confirmation, host, depth).await?;
        // A run that was killed near its end leaves nothing but its lock.
        change.seen.id = change.seen.id.take().or(change.abandoned.as_ref().and_then(Object::plane));
        let namespace: String = change.host().namespace.clone();
        match &change.seen.id {
            None if self.ignore_not_found => {
                return change
                    .unchanged(Page::new(format!("Namespace {namespace} holds no plane; nothing to do.")))
                    .await;
            }
            None => return Err(session.not_found(change.host()).await),
            Some(_) => self.let_the_set_catch_up(&mut change, depth).await?,
        }
        let add_ons: Vec<String> = self.ask_karmada(&mut change).await?;
        change.files.sink = self.sink(session, &change.seen).await?;
        let at_stake: &[Kind] = if self.purge_namespace { &deinit::VALUABLE } else { &[] };
        let asked: Asked = Asked {
            policy: self.etcd_pvc_delete_policy,
            purge_namespace: self.purge_namespace,
            backup: change.files.sink.as_ref().map(Sink::name),
            strangers: inventory::sample(change.host(), at_stake, |object| deinit::is_stranger(object, &change.seen))
                .await?,
            add_ons,
        };
        let survey: Survey = survey::take(change.host(), &change.seen, &deinit::questions(&asked)).await?;
        let proposal: Proposal = deinit::propose(&asked, &change.seen, &survey)?;
        if proposal.intents.is_empty() {
            return change
                .unchanged(
                    Page::new(format!("The plane in {namespace} is stopped already."))
                        .then(pages::retained(&change.seen, None)),
                )
                .await;
        }
        if let Some(outcome) = change.agree(&proposal).await? {
            return Ok(outcome);
        }
        let after: Observed = change.carry_out(&proposal.intents).await?;
        let outliving: Vec<report::Outliving> = report::outliving(&proposal.preview, &after);
        let (verdict, page): (Verdict, Page) = match after.record {
            Some(_) => (
                Verdict::Retained,
                Page::new(format!("The plane in {namespace} is removed, and its data is kept."))
                    .then(pages::retained(&after, asked.backup.as_deref())),
            ),
            None => (
                Verdict::Deleted,
                pages::deleted(&proposal.preview, &change.seen, self.purge_namespace)
                    .field("backup", asked.backup.as_ref()),
            ),
        };
        let page: Page = page.then(pages::outliving(&outliving, &after.scope));
        let fields = json!({"kept": Holding::of_plane(&after), "outlivingVolumes": outliving, "backup": asked.backup});
        Ok(change.outcome(verdict, Some(&proposal.preview), fields, page))
    }

    /// A StatefulSet that was just made has yet to make the claims that the plan must name.
    async fn let_the_set_catch_up(&self, change: &mut Change<'_>, depth: Depth) -> Result<(), Failure> {
        for _ in 0..25 {
            if change.seen.set().is_none_or(|set| set.is_synced() || set.is_terminating()) {
                break;
            }
            tokio::time::sleep(Duration::from_millis(200)).await;
            change.observer.refresh().await?;
            change.seen = change.observer.look(depth).await?;
        }
        Ok(())
    }

    async fn sink(&self, session: &Session, seen: &Observed) -> Result<Option<Sink>, Failure> {
        let Some(path) = &self.backup else { return Ok(None) };
        let file: BackupFile = match (path.is_file(), self.overwrite) {
            (false, _) => BackupFile::Absent,
            (true, false) => BackupFile::Present,
            (true, true) => BackupFile::Replaceable,
        };
        match deinit::backup_due(&std::path::absolute(path).unwrap_or_default().to_string_lossy(), file, seen) {
            BackupDue::New => backup::sink(session, path, false).map(Some),
            BackupDue::Again => backup::sink(session, path, true).map(Some),
            BackupDue::Taken => {
                let found: Contents = Archive::open(path, &session.ui.events()).await?.backup.contents;
                if Some(&found.id) != seen.id.as_ref() {
                    return Err(Failure::refused(format!(
                        "{} exists already, and is of another plane",
                        path.display()
                    )));
                }
                session.warn(format!("no new backup is taken: {} is the one of {:.0}", path.display(), found.taken));
                Ok(None)
            }
        }
    }

    /// Finds the member clusters, and gives the add-ons.
    async fn ask_karmada(&self, change: &mut Change<'_>) -> Result<Vec<String>, Failure> {
        if change.seen.spec().is_none_or(|spec| spec.profile.member_clusters().is_none()) {
            return Ok(Vec::new());
        }
        change.seen = change.observer.examine(Depth::Plane).await?;
        change.seen.joined = change.observer.joined(&change.seen).await.ok();
        Ok(karmadactl::add_ons(change.host()).await?)
    }
}
