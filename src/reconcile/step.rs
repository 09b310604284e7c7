//! What `next` can answer.

use std::time::Duration;

use super::Action;
use crate::{
    failure::Failure,
    format::Record,
    observed::{CompletedStep, Kind, Object, ObjectRef, Observed, Pod},
};

#[derive(Debug, PartialEq)]
pub enum Step {
    /// These do not depend on each other.
    Do(Vec<Action>),
    Wait(Wait),
    Done,
    Stuck(Failure),
}

/// `Ok` once this part of the work is behind us. Stages are chained with `?`, from the top on every observation.
pub type Stage<T = ()> = Result<T, Step>;

#[derive(Debug, Default, PartialEq)]
pub struct Wait {
    /// Completes "waiting for".
    pub what: String,
    /// What is known to be wrong.
    pub causes: Vec<String>,
    /// Objects whose events, logs or users may say more.
    pub objects: Vec<ObjectRef>,
    /// Set if the outcome does not depend on it: the run goes on after this long.
    pub timeout: Option<Duration>,
    /// Set while something fails: once that has lasted this long, more waiting will not help.
    pub grace: Option<Duration>,
    /// It is for an API server or a controller, so asking etcd again would only add load.
    pub above_etcd: bool,
}

impl Step {
    /// Whether it cannot be taken back, and so must not rest on a watch that lags.
    pub fn needs_fresh_read(&self) -> bool {
        match self {
            Self::Do(actions) => actions.iter().any(Action::needs_fresh_read),
            Self::Wait(_) => false,
            Self::Done | Self::Stuck(_) => true,
        }
    }

    /// Whether etcd's answers from before this step are as good after it.
    pub fn leaves_etcd_alone(&self) -> bool {
        let is_aside =
            |action: &Action| !action.needs_fresh_read() && action.touches().is_some_and(|kind| kind != Kind::Pod);
        match self {
            Self::Do(actions) => actions.iter().all(is_aside),
            Self::Wait(wait) => wait.above_etcd,
            Self::Done | Self::Stuck(_) => false,
        }
    }
}

impl Wait {
    pub fn new(what: impl Into<String>) -> Self {
        Self { what: what.into(), ..Self::default() }
    }

    pub fn on(mut self, objects: impl IntoIterator<Item = ObjectRef>) -> Self {
        self.objects.extend(objects);
        self
    }

    /// Waits while there are objects to wait for, but goes on after the timeout.
    pub fn for_at_most(self, timeout: Duration, seen: &Observed) -> Stage {
        let is_over = self.objects.is_empty() || seen.completed.contains(&CompletedStep::TimedOut(self.what.clone()));
        until(is_over, || Self { timeout: Some(timeout), ..self })
    }

    pub fn because(mut self, causes: impl IntoIterator<Item = String>) -> Self {
        self.causes.extend(causes);
        self
    }

    pub fn on_pods<'a>(self, pods: impl IntoIterator<Item = &'a Pod>) -> Self {
        pods.into_iter().fold(self, |wait, pod| wait.on([pod.object_ref.clone()]).because(pod.message()))
    }
}

impl From<Wait> for Step {
    fn from(wait: Wait) -> Self {
        Self::Wait(wait)
    }
}

impl From<Failure> for Step {
    fn from(failure: Failure) -> Self {
        Self::Stuck(failure)
    }
}

impl From<anyhow::Error> for Step {
    fn from(error: anyhow::Error) -> Self {
        Self::Stuck(error.into())
    }
}

/// A stage that is behind us once it has no action left.
pub fn perform(actions: impl IntoIterator<Item = Action>) -> Stage {
    let actions: Vec<_> = actions.into_iter().collect();
    if actions.is_empty() { Ok(()) } else { Err(Step::Do(actions)) }
}

pub fn save(record: &Record, change: impl FnOnce(&mut Record)) -> Stage {
    let changed = record.with(change);
    perform((changed != *record).then(|| Action::SaveRecord(Box::new(changed))))
}

pub fn until(holds: bool, wait: impl FnOnce() -> Wait) -> Stage {
    if holds { Ok(()) } else { Err(wait().into()) }
}

/// Waits until none of `objects` is left, naming the finalizers that are not Kubernetes' own.
pub fn until_gone<'a>(what: &str, objects: impl IntoIterator<Item = &'a Object>) -> Stage {
    let left: Vec<_> = objects.into_iter().collect();
    let held = left.iter().filter(|object| object.is_terminating()).flat_map(|object| {
        let foreign = object
            .finalizers()
            .iter()
            .filter(|name| !["kubernetes.io/pvc-protection", "orphan"].contains(&name.as_str()));
        foreign.map(|finalizer| format!("{} is held by the finalizer {finalizer}", object.object_ref()))
    });
    until(left.is_empty(), || Wait::new(what).because(held).on(left.iter().map(|object| object.object_ref())))
}
