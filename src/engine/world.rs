//! All that the engine can see and do. It has no client and no clock of its own.

use std::time::Duration;

use crate::{
    event::Event,
    failure::Failure,
    format::PlaneId,
    observed::{CompletedStep, Depth, EtcdView, HostFacts, HostQuery, ObjectRef, Observed},
    operation::Preflight,
    reconcile::{Action, Intent},
};

/// How current an observation has to be.
pub enum Read {
    /// Everything is read anew.
    Fresh,
    /// Watches may lag, but it shows this run's own writes.
    Cached,
    /// And etcd is not asked again: this was its last answer.
    WithEtcd(EtcdView),
}

pub enum ActionError {
    /// Observe again, and try again if it is still due.
    Retryable(String),
    Fatal(Failure),
}

pub type Outcome = Result<Option<CompletedStep>, ActionError>;

/// The real host, or the simulator's.
pub trait World {
    /// Since some fixed moment. It never goes back.
    fn now(&self) -> Duration;

    fn tell(&self, event: Event);

    /// From now on, observations are of this intent's plane and volumes.
    fn follow(&mut self, intent: &Intent);

    async fn observe(&mut self, depth: Depth, read: Read) -> Result<Observed, Failure>;

    async fn host_facts(&mut self, seen: &Observed, query: &HostQuery) -> Result<HostFacts, Failure>;

    /// Makes the namespace too, if it is missing.
    async fn lock(&mut self, id: &PlaneId, seen: &Observed) -> Result<(), Failure>;

    /// Runs them together.
    async fn preflight(&mut self, checks: &[Preflight]) -> Result<(), Failure>;

    /// Runs them together, and only while the lock is held. Gives what only the world knows of their outcome.
    async fn perform(&mut self, actions: &[Action], intent: &Intent, seen: &Observed) -> Result<Vec<Outcome>, Failure>;

    /// Returns when something may have changed. Fails if the lock is lost.
    async fn wait(&mut self, seen: &Observed, objects: &[ObjectRef]) -> Result<(), Failure>;

    async fn sleep(&mut self, time: Duration);

    /// What events, logs and users of these objects say.
    async fn diagnose(&self, seen: &Observed, objects: &[ObjectRef]) -> Vec<String>;
}
