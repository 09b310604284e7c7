//! The course of every command that changes something: look, propose, show, ask, lock, run.

use std::{path::PathBuf, rc::Rc};

use serde_json::{Value, json};

use super::{Session, options::Confirmation};
use crate::{
    download::Wanted,
    event::Event,
    failure::{Failure, Reason},
    host::{Host, Lock, Write, access, survey, unless_stale},
    pki::Keys,
    plan::{
        Intent,
        propose::{Consent, Draft, Fresh, Preview, Proposal, checks},
        retreat,
    },
    report::{Status, Verdict},
    run::{Depth, Files, Observer, Run},
    state::{Kind, Object, Observed, PlaneId, Record, Survey},
    ui::{Outcome, Page, Question, pages},
    words::quoted_path,
};

/// What a command says besides its settings.
#[derive(Clone, Default)]
pub struct Extras {
    pub crds: Wanted,
    pub take_over: bool,
    pub resume_controllers: bool,
}

pub struct Change<'a> {
    pub session: &'a Session,
    pub confirmation: Confirmation,
    pub observer: Observer,
    /// The look that the plan is made from.
    pub seen: Observed,
    pub files: Files,
    pub extras: Extras,
    /// The lock that a dead run left.
    pub abandoned: Option<Object>,
    /// A backup to name if the change fails.
    pub safety: Option<PathBuf>,
    /// The plan that the user has seen already.
    pub shown: bool,
    name: &'static str,
}

pub fn fresh() -> Result<Fresh, Failure> {
    Ok(Fresh { id: PlaneId(crate::host::random_name()?), keys: Keys::generate(jiff::Timestamp::now())? })
}

impl<'a> Change<'a> {
    pub async fn begin(
        session: &'a Session,
        name: &'static str,
        confirmation: Confirmation,
        host: Host,
        depth: Depth,
    ) -> Result<Self, Failure> {
        let abandoned: Option<Object> = if confirmation.dry_run { None } else { Lock::vacancy(&host).await? };
        let mut observer: Observer = session.observer(host);
        let seen: Observed = match observer.examine(depth).await {
            Ok(seen) => seen,
            Err(failure) if failure.reason != Reason::Failed => return Err(failure),
            Err(failure) => {
                let denied = access::denied(&observer.host, &[checks::to_read(), checks::to_remove()].concat())
                    .await
                    .unwrap_or_default();
                return Err(Failure::all_of(Reason::CheckFailed, checks::denials(&denied.unwrap_or_default()))
                    .err()
                    .unwrap_or(failure));
            }
        };
        Ok(Self {
            session,
            confirmation,
            observer,
            seen,
            files: Files::default(),
            extras: Extras::default(),
            abandoned,
            safety: None,
            shown: false,
            name,
        })
    }

    /// For a command that needs a plane to be there.
    pub async fn of_plane(
        session: &'a Session,
        name: &'static str,
        confirmation: Confirmation,
    ) -> Result<Self, Failure> {
        let change: Self = Self::begin(session, name, confirmation, session.locate(None).await?, Depth::Plane).await?;
        if change.seen.id.is_none() { Err(session.not_found(change.host()).await) } else { Ok(change) }
    }

    pub fn host(&self) -> &Host {
        &self.observer.host
    }

    pub async fn complete(&self, mut draft: Draft) -> Result<Proposal, Failure> {
        draft.take_over = self.extras.take_over;
        draft.opening.held &= !self.extras.resume_controllers;
        let named = draft.spec.karmada.as_ref().map(|karmada| karmada.version).filter(|_| self.extras.crds.is_named());
        if let Some(version) = named.or(draft.lacks_crds()) {
            draft.keys.set_crds(
                version,
                &self.extras.crds.get(version, &self.session.ui.events()).await?,
                draft.opening.ran.karmada,
            );
        }
        let survey: Survey = survey::take(self.host(), &self.seen, &checks::questions(&draft, &self.seen)?).await?;
        draft.complete(&self.seen, &survey)
    }

    pub fn outcome(&self, verdict: Verdict, preview: Option<&Preview>, mut fields: Value, page: Page) -> Outcome {
        let host: &Host = self.host();
        json_patch::merge(
            &mut fields,
            &json!({"context": host.context, "server": host.api.server, "namespace": host.namespace}),
        );
        fields["plan"] = json!(preview);
        Outcome::report(verdict, fields, page)
    }

    /// Also clears away the lock of a run that was killed after its last other write.
    pub async fn unchanged(&self, page: Page) -> Result<Outcome, Failure> {
        if let Some(id) = self.abandoned.as_ref().and_then(Object::plane) {
            self.lock(&id).await?;
        }
        Ok(self.outcome(
            Verdict::Unchanged,
            None,
            json!({"status": self.seen.id.as_ref().map(|_| Status::of(&self.seen))}),
            page,
        ))
    }

    /// Shows the plan and gets consent. Gives the outcome of a dry run, which ends there.
    pub async fn agree(&self, proposal: &Proposal) -> Result<Option<Outcome>, Failure> {
        let page: Page = pages::preview(&proposal.preview, self.host());
        if self.confirmation.dry_run {
            return Ok(Some(self.outcome(
                Verdict::Planned,
                Some(&proposal.preview),
                json!({}),
                page.gap().line(pages::DRY_RUN),
            )));
        }
        let question: Option<Question> = match &proposal.consent {
            Consent::Implied => None,
            Consent::YesOrNo => Some(Question::YesOrNo),
            Consent::Typed(word) => Some(Question::Typed { word: word.clone(), what: "the namespace's name" }),
        };
        let question: Option<Question> = question.filter(|_| !self.confirmation.yes);
        if !self.shown {
            self.session.ui.present(&page, &proposal.preview.warnings, question.is_some());
        }
        match question {
            Some(question) => self.session.ui.confirm(question).await.map(|()| None),
            None => Ok(None),
        }
    }

    pub async fn lock(&self, id: &PlaneId) -> Result<Rc<Lock>, Failure> {
        if let Some(lock) = self.session.lock.borrow().clone() {
            return Ok(lock);
        }
        let host: &Host = self.host();
        let lock: Rc<Lock> = Rc::new(Lock::new(host, self.name));
        if self.seen.namespace.as_ref().is_some_and(Object::is_terminating) {
            return Ok(lock);
        }
        self.session.lock.replace(Some(lock.clone()));
        if self.seen.namespace_is_absent {
            let namespace: Value =
                json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": host.namespace}});
            unless_stale(host.create(Kind::Namespace, namespace, Write::Real).await)?;
        }
        lock.acquire(id, self.abandoned.as_ref()).await.map(|()| lock)
    }

    /// Runs the confirmed intents, and gives the look on which the last was seen to be reached.
    pub async fn carry_out(&mut self, intents: &[Intent]) -> Result<Observed, Failure> {
        let mut last: Observed = self.seen.clone();
        let mut basis: Option<Record> = self.observer.stored_record();
        for intent in intents {
            let lock: Rc<Lock> = self.lock(intent.id()).await?;
            let mut run: Run<'_> =
                Run { observer: &mut self.observer, lock: &lock, files: &self.files, timeout: self.session.timeout() };
            run.vet(intent, &last).await?;
            last = match run.pursue(intent, basis.as_ref()).await {
                Ok(seen) => seen,
                // Refused before its first write.
                Err(failure) if self.observer.stored_record() == basis && failure.reason.exit_code() != 1 => {
                    return Err(failure);
                }
                Err(failure) => {
                    let failure: Failure = self.retreat(intent, &lock, failure).await;
                    return Err(self.with_next_steps(failure));
                }
            };
            basis = last.record.clone();
        }
        Ok(last)
    }

    /// Puts the last working state back where that is safe, and says where things stand.
    async fn retreat(&mut self, failed: &Intent, lock: &Lock, failure: Failure) -> Failure {
        if !retreat::is_possible(failed, &failure) {
            return failure;
        }
        let mut run: Run<'_> =
            Run { observer: &mut self.observer, lock, files: &self.files, timeout: self.session.timeout() };
        let Ok(now) = run.observer.look(Depth::Plane).await else { return failure };
        let Some(back) = retreat::way_back(failed, self.seen.keys().map(Keys::from), &now) else {
            return retreat::stranded(failure, &now);
        };
        self.session.ui.tell(Event::Stall(failure.message.lines().take(2).collect::<Vec<&str>>().join("\n")));
        self.session.ui.tell(Event::Doing("putting the last working state back".into()));
        retreat::retreated(failure, run.pursue(&back, now.record.as_ref()).await, &now)
    }

    fn with_next_steps(&self, failure: Failure) -> Failure {
        let restore = |path: &PathBuf| {
            format!("the backup from before: {}", self.seen.scope.command(&format!("restore {}", quoted_path(path))))
        };
        // A plane that was put back has all of its data, and a restore would lose the writes since.
        let is_needed: bool = failure.reason != Reason::RolledBack;
        self.safety
            .iter()
            .filter(|_| is_needed)
            .map(restore)
            .fold(failure.or_hint("mend the cause, then run the same command again"), Failure::and_hint)
    }

    /// From a draft to a plane that serves.
    pub async fn serve(mut self, draft: Draft, verdict: Verdict, done: &str) -> Result<Outcome, Failure> {
        let proposal: Proposal = self.complete(draft).await?;
        match self.agree(&proposal).await? {
            Some(outcome) => Ok(outcome),
            None => self.finish(&proposal, verdict, done).await,
        }
    }

    pub async fn finish(&mut self, proposal: &Proposal, verdict: Verdict, done: &str) -> Result<Outcome, Failure> {
        let after: Observed = self.carry_out(&proposal.intents).await?;
        let status: Status = Status::of(&after);
        let mut page: Page =
            Page::new(done).then(pages::outliving(&crate::report::outliving(&proposal.preview, &after), &after.scope));
        if verdict == Verdict::Installed || status.address != self.seen.address() {
            page = page.field("address", status.address.as_ref());
        }
        if verdict == Verdict::Installed {
            page =
                page.gap().command("Use it", format!("{} -- kubectl get namespaces", after.scope.command("connect")));
        }
        if status.controllers_held {
            page = page.command(
                "Let Karmada's controllers act on the member clusters",
                after.scope.command("upgrade --resume-controllers"),
            );
        }
        Ok(self.outcome(verdict, Some(&proposal.preview), json!({"status": status, "backup": self.safety}), page))
    }
}
