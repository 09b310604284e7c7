//! What every command that changes something does at the terminal: show the plan, ask, and report.

use serde_json::{Value, json};

use super::{Session, options::Confirmation};
use crate::{
    engine::{self, World},
    event::Event,
    failure::{Failure, Reason},
    format::{Destination, EncryptionKey, Keys, PlaneId},
    observed::{Depth, Object, Observed},
    operation::{Consent, NewIdentity, Operation, Preview, Proposal, checks},
    reconcile::LostNodes,
    report::{self, Status, SuccessReason},
    ui::{Outcome, Page, Question, pages},
    world::{
        Cluster,
        host::{Host, Lock, access},
    },
};

pub struct Change<'a> {
    pub session: &'a Session,
    pub confirmation: Confirmation,
    pub world: Cluster,
    /// What the plan is made from.
    pub seen: Observed,
    /// The user has seen the plan already.
    pub shown: bool,
}

pub fn new_identity() -> Result<NewIdentity, Failure> {
    Ok(NewIdentity {
        id: PlaneId(crate::world::host::random_name()?),
        keys: Keys::generate(jiff::Timestamp::now())?,
        encryption_key: EncryptionKey::generate(jiff::Timestamp::now())?,
    })
}

impl<'a> Change<'a> {
    pub async fn begin(
        session: &'a Session,
        name: &'static str,
        confirmation: Confirmation,
        host: Host,
        depth: Depth,
    ) -> Result<Self, Failure> {
        let mut world = session.world(host, name);
        if !confirmation.dry_run && depth != Depth::Volumes {
            world.abandoned = Lock::wait_for_holder(world.host()).await?;
        }
        Self::observe(session, confirmation, world, depth).await
    }

    /// For a `world` that has waited for the lock's holder already.
    pub async fn observe(
        session: &'a Session,
        confirmation: Confirmation,
        mut world: Cluster,
        depth: Depth,
    ) -> Result<Self, Failure> {
        match engine::observe_for_a_plan(&mut world, depth, session.timeout()).await {
            Ok(seen) => Ok(Self { session, confirmation, world, seen, shown: false }),
            Err(failure) if failure.reason != Reason::Failed => Err(failure),
            Err(failure) => {
                let denied = access::denied(world.host(), &[checks::to_read(), checks::to_remove()].concat()).await;
                let denials = checks::denials(&denied.unwrap_or_default().unwrap_or_default());
                Err(Failure::all_of(Reason::CheckFailed, denials).err().unwrap_or(failure))
            }
        }
    }

    /// For a command that needs a plane to be there.
    pub async fn of_plane(
        session: &'a Session,
        name: &'static str,
        confirmation: Confirmation,
    ) -> Result<Self, Failure> {
        let change = Self::begin(session, name, confirmation, session.locate(None).await?, Depth::Plane).await?;
        if change.seen.id.is_none() { Err(session.not_found(change.host()).await) } else { Ok(change) }
    }

    pub fn host(&self) -> &Host {
        self.world.host()
    }

    pub async fn propose(&mut self, operation: &Operation) -> Result<Proposal, Failure> {
        let lost_nodes = LostNodes(self.confirmation.lost_node.iter().cloned().collect());
        engine::propose(&mut self.world, operation, &self.seen, new_identity()?, &lost_nodes).await
    }

    pub async fn execute(&mut self, proposal: &Proposal) -> Result<Observed, Failure> {
        engine::execute(&mut self.world, proposal, &self.seen, self.session.timeout()).await
    }

    pub fn outcome(&self, reason: SuccessReason, preview: Option<&Preview>, mut fields: Value, page: Page) -> Outcome {
        let host = self.host();
        json_patch::merge(
            &mut fields,
            &json!({"context": host.context, "server": host.api.server, "namespace": host.namespace}),
        );
        fields["plan"] = json!(preview);
        Outcome::report(reason, fields, page)
    }

    /// Also clears away the lock of a run that was killed after its last other write.
    pub async fn unchanged(&mut self, page: Page) -> Result<Outcome, Failure> {
        if let Some(id) = self.world.abandoned.as_ref().and_then(Object::plane) {
            self.world.lock(&id, &self.seen).await?;
        }
        let status = self.seen.id.as_ref().map(|_| Status::of(&self.seen));
        Ok(self.outcome(SuccessReason::Unchanged, None, json!({"status": status}), page))
    }

    /// Shows the plan and gets consent. Gives the outcome if it ends there: with nothing to do, or in a dry run.
    pub async fn agree(&mut self, proposal: &Proposal, if_nothing: Page) -> Result<Option<Outcome>, Failure> {
        if proposal.intents().is_empty() {
            proposal.preview.warnings.iter().for_each(|warning| self.session.ui.tell(Event::Warning(warning.clone())));
            return match self.confirmation.verdict(proposal.has_drifted(), SuccessReason::Unchanged) {
                SuccessReason::Unchanged => self.unchanged(if_nothing).await.map(Some),
                drifted => {
                    Ok(Some(self.outcome(drifted, Some(&proposal.preview), json!({}), Page::new(pages::DRY_RUN))))
                }
            };
        }
        let page = pages::preview(&proposal.preview, self.host());
        if self.confirmation.dry_run {
            let page = page.gap().line(pages::DRY_RUN);
            return Ok(Some(self.outcome(
                self.confirmation.verdict(true, SuccessReason::Planned),
                Some(&proposal.preview),
                json!({}),
                page,
            )));
        }
        let question = match &proposal.consent {
            _ if self.confirmation.yes => None,
            Consent::Implied => None,
            Consent::YesOrNo => Some(Question::YesOrNo),
            Consent::Typed(word) => Some(Question::Typed { word: word.clone(), what: "the namespace's name" }),
        };
        if !self.shown {
            self.session.ui.present(&page, &proposal.preview.warnings, question.is_some());
        }
        match question {
            Some(question) => self.session.ui.confirm(question).await.map(|()| None),
            None => Ok(None),
        }
    }

    /// From an operation to a plane that serves.
    pub async fn serve(mut self, operation: &Operation, reason: SuccessReason, done: &str) -> Result<Outcome, Failure> {
        let proposal = self.propose(operation).await?;
        self.finish(&proposal, reason, done).await
    }

    pub async fn finish(&mut self, proposal: &Proposal, reason: SuccessReason, done: &str) -> Result<Outcome, Failure> {
        let state = if self.seen.is_paused() { "paused" } else { "as asked" };
        let as_asked = Page::new(format!("The plane in {} is {state}; nothing to do.", self.host().namespace));
        if let Some(outcome) = self.agree(proposal, as_asked).await? {
            return Ok(outcome);
        }
        let after = self.execute(proposal).await?;
        let (status, backup) = (Status::of(&after), proposal.backup().map(Destination::name));
        let snapshot = after.noted_snapshot().filter(|_| proposal.takes_snapshot()).and_then(|saved| saved.id);
        let mut page = Page::new(done)
            .then(pages::leftover_volumes(&report::leftover_volumes(&proposal.preview, &after), &after.scope));
        page = page
            .then(pages::local_backups(&proposal.local_backups))
            .field("backup", backup.as_ref())
            .field("snapshot", snapshot.as_ref());
        if reason == SuccessReason::Installed || status.address != self.seen.address() {
            page = page.field("address", status.address.as_ref());
        }
        if reason == SuccessReason::Installed {
            page =
                page.gap().command("Use it", format!("{} -- kubectl get namespaces", after.scope.command("connect")));
        }
        let takes_workers = |seen: &Observed| seen.spec().is_some_and(|spec| spec.workers.is_some());
        if takes_workers(&after) && !takes_workers(&self.seen) {
            page = page.command("Get the command that joins a machine", after.scope.command("token create"));
        }
        if matches!(reason, SuccessReason::RotationStarted | SuccessReason::Rotated) {
            page = page.then(pages::rotation(&status));
        }
        if reason == SuccessReason::Paused {
            page = page.command("Start it again", after.start_command());
        }
        if status.controllers_held {
            let resume = after.scope.command("upgrade --resume-controllers");
            page = page.command("Let Karmada's controllers act on the member clusters", resume);
        }
        Ok(self.outcome(
            reason,
            Some(&proposal.preview),
            json!({"status": status, "backup": backup, "snapshot": snapshot}),
            page,
        ))
    }
}
