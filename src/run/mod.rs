//! The loop: observe, ask `plan::next`, act or watch.

mod act;
pub mod chores;
pub mod disks;
mod external;
mod observer;
pub mod snapshots;
mod waits;

use std::{collections::BTreeSet, time::Duration};

use futures::future::join_all;

pub use self::observer::{Depth, Observer};
use self::{act::Setback, waits::Waits};
use crate::{
    archive::{Archive, Sink},
    failure::{Failure, Reason},
    host::{Host, Lock},
    plan::{self, Action, Intent, Step, Wait, guard},
    render::Renderer,
    state::{Deed, Kind, Manifest, Observed, Record, names},
};

/// How often to look at what no watch reports: etcd, the plane's API, volumes and the namespace.
const TICK: Duration = Duration::from_millis(200);

/// The user's files that a run reads or writes.
#[derive(Default)]
pub struct Files {
    pub archive: Option<Archive>,
    pub sink: Option<Sink>,
}

pub struct Run<'a> {
    pub observer: &'a mut Observer,
    pub lock: &'a Lock,
    pub files: &'a Files,
    pub timeout: Duration,
}

impl Run<'_> {
    /// The checks that need a pod, and so the lock. They come before anything is stored or stopped.
    pub async fn vet(&self, intent: &Intent, seen: &Observed) -> Result<(), Failure> {
        let (host, record): (&Host, &Record) = (&self.observer.host, &intent.opening);
        let Some((serving, spec)) = intent.serving().zip(record.spec()) else { return Ok(()) };
        let refused = |failure: Failure| {
            if matches!(failure.reason, Reason::Stuck | Reason::TimedOut) {
                Failure { reason: Reason::CheckFailed, ..failure }
            } else {
                failure
            }
        };
        if record.enters_external_etcd() {
            chores::persist(host, "checking the external etcd", async || {
                external::check_prefix(host, serving, record).await
            })
            .await
            .map_err(refused)?;
        }
        if record.seed().is_some_and(|seed| !seed.planted) && seen.is_running() {
            let pod: Manifest = Renderer { spec, record, site: &serving.site }.rehearsal()?;
            let hint = |failure: Failure| {
                failure.or_hint(format!(
                    "nothing was stopped; name an image that the host can pull: {}",
                    seen.scope.command("upgrade --helper-image IMAGE")
                ))
            };
            chores::persist(host, "checking that the helper's images can be pulled", async || {
                chores::run_to_its_end(host, &pod).await
            })
            .await
            .map_err(refused)
            .map_err(hint)?;
        }
        Ok(())
    }

    /// Stores the intent, unless the record is no longer the `basis` that the plan was made from.
    async fn open(&mut self, intent: &Intent, basis: Option<&Record>) -> Result<(), Failure> {
        if self.observer.id.replace(intent.id().clone()).is_some_and(|before| before != *intent.id()) {
            self.observer.refresh().await?;
        }
        self.observer.deeds.clear();
        if !intent.stores_record() {
            return Ok(());
        }
        loop {
            let stored = self.observer.host.get(Kind::ConfigMap, names::RECORD).await?;
            let found: Option<Record> = stored.as_ref().map(Record::read).transpose()?.flatten();
            if found.as_ref() == Some(&intent.opening) {
                return self.observer.reread([Kind::ConfigMap].into()).await;
            }
            if stored.as_ref().is_some_and(|stored| stored.plane().is_none()) {
                return Err(Failure::refused(format!("ConfigMap {} is in the way, and is not ctl's", names::RECORD)));
            }
            if found.as_ref() != basis {
                return Err(Failure::new(Reason::Locked, "another run changed the plane after this one made its plan")
                    .hint("run this command again"));
            }
            self.lock.held().await?;
            match self.observer.host.store(Kind::ConfigMap, intent.opening.to_object(), stored.as_ref()).await {
                Err(error) if !error.is_stale() || error.code() == Some(404) => return Err(error.into()),
                _ => {}
            }
        }
    }

    /// Gives the last look, on which the goal was seen to be reached.
    pub async fn pursue(&mut self, intent: &Intent, basis: Option<&Record>) -> Result<Observed, Failure> {
        self.open(intent, basis).await?;
        self.drive(intent).await
    }

    async fn drive(&mut self, intent: &Intent) -> Result<Observed, Failure> {
        let depth: Depth = if intent.looks_inside() { Depth::Plane } else { Depth::Host };
        let mut waits: Waits = Waits::new(self.observer.host.clone(), self.timeout);
        let mut fresh: bool = false;
        loop {
            let seen: Observed = self.observer.look(depth).await?;
            let step: Step = plan::next(intent, &seen);
            let is_final: bool = match &step {
                Step::Do(actions) => actions.iter().any(Action::is_final),
                Step::Wait(_) => false,
                Step::Done | Step::Stuck(_) => true,
            };
            if is_final && !std::mem::replace(&mut fresh, true) {
                self.observer.refresh().await?;
                continue;
            }
            fresh = false;
            let etcd_stands: bool = depth == Depth::Plane && step.leaves_etcd_alone();
            match step {
                Step::Done => return Ok(seen),
                Step::Stuck(failure) => return Err(failure),
                Step::Do(actions) => self.act(intent, &seen, &actions, &mut waits).await?,
                Step::Wait(wait) => self.wait(&seen, &wait, &mut waits).await?,
            }
            if etcd_stands {
                self.observer.keep_etcd(seen.etcd);
            }
        }
    }

    async fn wait(&mut self, seen: &Observed, wait: &Wait, waits: &mut Waits) -> Result<(), Failure> {
        // A namespace that is being deleted has taken the lock with it.
        if seen.namespace.as_ref().is_none_or(|namespace| !namespace.is_terminating()) {
            self.lock.held().await?;
        }
        if waits.gives_up(wait, seen).await? {
            self.observer.deeds.insert(Deed::GaveUp(wait.what.clone()));
        }
        self.observer.change(TICK).await;
        let unwatched = wait.suspects.iter().map(|suspect| suspect.kind).filter(|kind| !kind.is_namespaced());
        self.observer.reread(unwatched.collect()).await
    }

    async fn act(
        &mut self,
        intent: &Intent,
        seen: &Observed,
        actions: &[Action],
        waits: &mut Waits,
    ) -> Result<(), Failure> {
        actions.iter().try_for_each(|action| guard::check(intent, seen, action))?;
        self.lock.held().await?;
        let repeated: bool = waits.announce(actions);
        let all = join_all(actions.iter().map(|action| act::perform(self.observer, self.files, intent, seen, action)));
        let outcomes: Vec<Result<Option<Deed>, Setback>> = tokio::select! {
            outcomes = all => outcomes,
            () = self.lock.lapse() => Vec::new(),
        };
        let mut causes: Vec<String> = Vec::new();
        for (action, outcome) in actions.iter().zip(outcomes) {
            match outcome {
                Ok(deed) => self.observer.deeds.extend(deed),
                Err(Setback::Passing(cause)) => causes.push(cause),
                Err(Setback::Lasting(failure)) => {
                    return Err(Failure { message: format!("{action}: {}", failure.message), ..failure });
                }
            }
        }
        let touched: BTreeSet<Kind> = actions.iter().filter_map(Action::touches).collect();
        if touched.contains(&Kind::Namespace) && causes.is_empty() {
            self.lock.let_go();
        }
        if let Some(first) = actions.first().filter(|_| repeated || !causes.is_empty()) {
            waits.retry(first, causes)?;
            self.observer.change(TICK).await;
            self.observer.refresh().await?;
        }
        self.observer.reread(touched).await
    }
}
