//! One change to many planes: one plan and one question, and then each plane under its own lock.

use std::{cell::Cell, num::NonZeroUsize};

use clap::Args;
use futures::StreamExt;
use serde_json::{Value, json};

use super::{Each, Fleet, HEADING, Selection, gone};
use crate::{
    cli::{change::Change, options::Confirmation, session::Session},
    event::Event,
    failure::Failure,
    format::Phase,
    observed::{Depth, Object},
    operation::{Consent, Operation, Preview},
    report::SuccessReason,
    ui::{Outcome, Page, Question, pages},
    words::count,
    world::{download::Wanted, host::Host},
};

#[derive(Args)]
pub struct Rollout {
    #[command(flatten)]
    pub selection: Selection,
    /// How many planes to change at a time [default: 1]
    #[arg(long, value_name = "N", requires = "Selection", help_heading = HEADING, hide_short_help = true)]
    max_parallel: Option<NonZeroUsize>,
    /// Begin the other planes although one has failed
    #[arg(long, requires = "Selection", help_heading = HEADING, hide_short_help = true)]
    keep_going: bool,
}

/// What a command asks of each plane.
pub struct Request {
    name: &'static str,
    operation: Operation,
    reason: SuccessReason,
    confirmation: Confirmation,
    pub crds: Wanted,
}

/// An observation is large, and would be old by the plane's turn, so only this much is kept.
struct Plan {
    preview: Preview,
    consent: Consent,
    /// `None` if the plane is to be changed.
    left: Option<(SuccessReason, &'static str)>,
    has_drifted: bool,
    abandoned: Option<Object>,
}

impl Request {
    pub fn new(name: &'static str, operation: Operation, reason: SuccessReason, confirmation: Confirmation) -> Self {
        Self { name, operation, reason, confirmation, crds: Wanted::default() }
    }

    /// Alone such a plane would be refused. Among many, it is not what the user means.
    fn passes_over(&self, phase: Option<Phase>) -> Option<&'static str> {
        match (phase?, &self.operation) {
            (Phase::Retained, _) => Some("only its data is left"),
            (Phase::Paused, Operation::Renew(_) | Operation::Snapshot) => Some("paused"),
            _ => None,
        }
    }

    async fn plan(&self, session: &Session, host: Host, phase: Option<Phase>) -> Result<Plan, Failure> {
        if let Some(why) = self.passes_over(phase) {
            let left = Some((SuccessReason::Skipped, why));
            return Ok(Plan {
                preview: Preview::default(),
                consent: Consent::Implied,
                left,
                has_drifted: false,
                abandoned: None,
            });
        }
        let mut change = Change::begin(session, self.name, self.confirmation.clone(), host, Depth::Plane).await?;
        change.seen.id.as_ref().ok_or_else(gone)?;
        change.world.crds = self.crds.clone();
        let proposal = change.propose(&self.operation).await?;
        let left = proposal.intents().is_empty().then_some((SuccessReason::Unchanged, "as asked already"));
        if left.is_some() {
            proposal
                .preview
                .warnings
                .iter()
                .for_each(|warning| (change.host().api.events)(Event::Warning(warning.clone())));
            change.unchanged(Page::default()).await?;
            session.release(&change.world.lock, None).await;
        }
        let (has_drifted, mut preview) = (proposal.has_drifted(), proposal.preview.clone());
        // The file gets its name only at the plane's turn.
        if let Some((to, folder)) = proposal.backup().and_then(|to| Some((to.name(), to.path()?.parent()?))) {
            preview.steps.iter_mut().for_each(|step| *step = step.replace(&to, &folder.to_string_lossy()));
        }
        Ok(Plan { preview, consent: proposal.consent, left, has_drifted, abandoned: change.world.abandoned })
    }

    /// Plans anew, and goes on only within what was confirmed.
    async fn carry_out(
        &self,
        session: &Session,
        host: Host,
        confirmed: Plan,
    ) -> Result<(SuccessReason, Value), Failure> {
        let mut world = session.world(host, self.name);
        (world.abandoned, world.crds) = (confirmed.abandoned, self.crds.clone());
        let mut change =
            Change::observe(session, Confirmation { yes: true, ..self.confirmation.clone() }, world, Depth::Plane)
                .await?;
        change.seen.id.as_ref().ok_or_else(gone)?;
        let proposal = change.propose(&self.operation).await?;
        if !confirmed.preview.covers(&proposal.preview) {
            return Err(
                Failure::refused("the plane has changed since the plan was made").hint("run this command again")
            );
        }
        change.shown = true;
        let outcome = change.finish(&proposal, self.reason, "").await;
        session.release(&change.world.lock, outcome.as_ref().err().map(|failure| failure.reason)).await;
        Ok(match outcome? {
            Outcome::Report { reason, fields, .. } => (reason, fields),
            _ => (self.reason, json!({})),
        })
    }
}

fn word<T>(ending: &Result<(SuccessReason, T), Failure>) -> String {
    match ending {
        Ok((SuccessReason::BackedUp, _)) => "Saved".into(),
        Ok((reason, _)) => format!("{reason:?}"),
        Err(_) => "Failed".into(),
    }
}

impl Rollout {
    /// `done` is what to say of a single plane.
    pub async fn run(&self, session: &Session, request: Request, done: &str) -> Result<Outcome, Failure> {
        match self.selection.fleet(session).await? {
            Some(fleet) => self.run_on(&fleet, session, &request).await,
            None => {
                let change = Change::of_plane(session, request.name, request.confirmation).await?;
                change.serve(&request.operation, request.reason, done).await
            }
        }
    }

    async fn run_on(&self, fleet: &Fleet, session: &Session, request: &Request) -> Result<Outcome, Failure> {
        let (confirmation, mut due) = (&request.confirmation, Vec::new());
        let (mut endings, mut left, mut has_drifted): (Each<_>, _, _) = (Vec::new(), Vec::new(), false);
        for (namespace, plan) in fleet.each(async |host, phase| request.plan(session, host, phase).await).await {
            has_drifted |= plan.as_ref().is_ok_and(|plan| plan.has_drifted);
            match plan {
                Ok(Plan { left: Some((reason, why)), has_drifted, .. }) => {
                    left.push((namespace.clone(), why.to_owned()));
                    endings.push((namespace, Ok((confirmation.verdict(has_drifted, reason), json!({"plan": null})))));
                }
                Ok(plan) => due.push((namespace, plan)),
                Err(failure) => {
                    left.push((namespace.clone(), failure.message.lines().next().unwrap_or_default().to_owned()));
                    endings.push((namespace, Err(failure)));
                }
            }
        }
        if due.is_empty() {
            let page =
                pages::fleet::results(endings.iter().map(|(namespace, ending)| (namespace.as_str(), word(ending))));
            return Ok(super::outcome(endings, confirmation.verdict(has_drifted, SuccessReason::Unchanged), page));
        }
        let previews = Vec::from_iter(due.iter().map(|(namespace, plan)| (namespace.as_str(), &plan.preview)));
        let title = format!("Change {} of {}", due.len(), count(fleet.planes.len(), "plane"));
        let page = pages::fleet::plan(&title, &previews, &left, &fleet.host);
        if confirmation.dry_run {
            let reason = confirmation.verdict(true, SuccessReason::Planned);
            endings.extend(
                due.into_iter().map(|(namespace, plan)| (namespace, Ok((reason, json!({"plan": plan.preview}))))),
            );
            return Ok(super::outcome(endings, reason, page.gap().line(pages::DRY_RUN)));
        }
        confirm(session, &due, &page, confirmation).await?;
        endings.extend(self.carry_out(fleet, session, request, due).await);
        let page = pages::fleet::results(endings.iter().map(|(namespace, ending)| (namespace.as_str(), word(ending))));
        Ok(super::outcome(endings, request.reason, page))
    }

    /// In the order in which they end.
    async fn carry_out(
        &self,
        fleet: &Fleet,
        session: &Session,
        request: &Request,
        due: Vec<(String, Plan)>,
    ) -> Each<(SuccessReason, Value)> {
        let has_failed = Cell::new(false);
        let one = async |(namespace, plan): (String, Plan)| {
            if has_failed.get() && !self.keep_going {
                return (namespace, Ok((SuccessReason::Skipped, json!({"plan": plan.preview}))));
            }
            let host = fleet.host_of(&namespace);
            (host.api.events)(Event::Doing("beginning".into()));
            let ending = request.carry_out(session, host.clone(), plan).await;
            has_failed.update(|has_failed| has_failed || ending.is_err());
            (host.api.events)(Event::Idle);
            session.ui.tell(Event::Doing(format!("{namespace}: {}", word(&ending).to_lowercase())));
            (namespace, ending)
        };
        let at_a_time = self.max_parallel.map_or(1, NonZeroUsize::get);
        futures::stream::iter(due).map(|plane| Box::pin(one(plane))).buffer_unordered(at_a_time).collect().await
    }
}

/// As strictly as any one of the planes would ask.
async fn confirm(
    session: &Session,
    due: &[(String, Plan)],
    page: &Page,
    confirmation: &Confirmation,
) -> Result<(), Failure> {
    let consents = || due.iter().map(|(_, plan)| &plan.consent);
    let question = match () {
        () if confirmation.yes || consents().all(|consent| *consent == Consent::Implied) => None,
        () if consents().any(|consent| matches!(consent, Consent::Typed(_))) => {
            Some(Question::Typed { word: due.len().to_string(), what: "the number of planes" })
        }
        () => Some(Question::YesOrNo),
    };
    let warnings = due.iter().flat_map(|(namespace, plan)| {
        plan.preview.warnings.iter().map(move |warning| format!("{namespace}: {warning}"))
    });
    session.ui.present(page, &Vec::from_iter(warnings), question.is_some());
    match question {
        Some(question) => session.ui.confirm(question).await,
        None => Ok(()),
    }
}
