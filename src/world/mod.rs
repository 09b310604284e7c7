//! The real world: a host, the plane's etcd and API server, and the user's files.

mod act;
pub mod archive;
pub mod backup;
pub mod download;
pub mod drill;
mod etcd;
mod external;
pub mod files;
pub mod host;
mod host_facts;
mod observer;
mod preflight;
pub mod repository;
mod retry;
mod rewrite;

use std::{cell::RefCell, rc::Rc, time::Duration};

use futures::future::join_all;
use tokio::time::Instant;

pub use self::{host_facts::local_backups, observer::Observer};
use crate::{
    engine::{Outcome, Read, World},
    event::Event,
    failure::Failure,
    format::{PlaneId, Scope},
    observed::{Depth, HostFacts, HostQuery, Kind, Object, ObjectRef, Observed},
    operation::Preflight,
    reconcile::{Action, Intent},
    world::{
        archive::Archive,
        download::Wanted,
        host::{Host, Lock, diagnose},
    },
};

/// How often to look at what no watch reports: etcd, the plane's API, volumes and the namespace.
const TICK: Duration = Duration::from_millis(200);

/// Shared with whoever has to free the lock after a signal.
pub type LockSlot = Rc<RefCell<Option<Rc<Lock>>>>;

pub struct Cluster {
    pub observer: Observer,
    /// The backup to load.
    pub archive: Option<Archive>,
    pub crds: Wanted,
    /// The lock that a dead run left.
    pub abandoned: Option<Object>,
    /// For the lock to name.
    command: &'static str,
    pub lock: LockSlot,
    started: Instant,
}

impl Cluster {
    pub fn new(host: Host, scope: Scope, command: &'static str, lock: LockSlot) -> Self {
        let observer = Observer::new(host, scope);
        Self {
            observer,
            archive: None,
            crds: Wanted::default(),
            abandoned: None,
            command,
            lock,
            started: Instant::now(),
        }
    }

    pub fn host(&self) -> &Host {
        &self.observer.host
    }

    fn held_lock(&self) -> Option<Rc<Lock>> {
        self.lock.borrow().clone()
    }
}

impl World for Cluster {
    fn now(&self) -> Duration {
        self.started.elapsed()
    }

    fn tell(&self, event: Event) {
        (self.host().api.events)(event);
    }

    fn follow(&mut self, intent: &Intent) {
        self.observer.follow(intent);
    }

    async fn observe(&mut self, depth: Depth, read: Read) -> Result<Observed, Failure> {
        self.observer.observe(depth, read).await
    }

    async fn host_facts(&mut self, seen: &Observed, query: &HostQuery) -> Result<HostFacts, Failure> {
        host_facts::take(self, seen, query).await
    }

    async fn lock(&mut self, id: &PlaneId, seen: &Observed) -> Result<(), Failure> {
        if self.held_lock().is_some() {
            return Ok(());
        }
        let (host, lock) = (self.host(), Rc::new(Lock::new(self.host(), self.command)));
        self.lock.replace(Some(lock.clone()));
        if seen.namespace_is_absent {
            host.create_namespace().await?;
        }
        lock.acquire(id, self.abandoned.as_ref()).await
    }

    async fn preflight(&mut self, checks: &[Preflight]) -> Result<(), Failure> {
        // Each runs to its end, and so removes its pod.
        join_all(checks.iter().map(|check| preflight::run(self.host(), &self.observer.scope, check)))
            .await
            .into_iter()
            .collect()
    }

    async fn perform(&mut self, actions: &[Action], intent: &Intent, seen: &Observed) -> Result<Vec<Outcome>, Failure> {
        let all = join_all(actions.iter().map(|action| act::perform(self, intent, seen, action)));
        let outcomes = match self.held_lock() {
            None => all.await,
            Some(lock) => {
                lock.held().await?;
                let outcomes = tokio::select! {
                    outcomes = all => outcomes,
                    () = lock.lapse() => actions.iter().map(|_| Err(anyhow::anyhow!("the lock was not renewed in time").into())).collect(),
                };
                // The Lease goes with its namespace.
                if actions.iter().any(|action| action.touches() == Some(Kind::Namespace))
                    && outcomes.iter().all(Result::is_ok)
                {
                    lock.let_go();
                }
                outcomes
            }
        };
        self.observer.reread(actions.iter().filter_map(Action::touches).collect()).await.map(|()| outcomes)
    }

    async fn wait(&mut self, seen: &Observed, objects: &[ObjectRef]) -> Result<(), Failure> {
        if let Some(lock) = self.held_lock().filter(|_| !seen.namespace.as_ref().is_some_and(Object::is_terminating)) {
            lock.held().await?;
        }
        self.observer.change(TICK).await;
        let unwatched = objects.iter().map(|object| object.kind).filter(|kind| !kind.is_namespaced());
        self.observer.reread(unwatched.collect()).await
    }

    async fn sleep(&mut self, time: Duration) {
        tokio::time::sleep(time).await;
    }

    async fn diagnose(&self, seen: &Observed, objects: &[ObjectRef]) -> Vec<String> {
        diagnose::causes(self.host(), seen, objects).await
    }
}
