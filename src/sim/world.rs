//! The model as the engine meets it, with what can go wrong between the two.

use std::{cell::RefCell, collections::BTreeSet, time::Duration};

use super::{Sim, act::retry, api::Api, controllers::ordinal};
use crate::{
    engine::{Outcome, Read, World},
    event::Event,
    failure::{Failure, Reason},
    format::PlaneId,
    observed::{BackupFile, Depth, HostFacts, HostQuery, Kind, ObjectRef, Observed, StorageClass},
    operation::Preflight,
    reconcile::{Action, Intent},
    render::RenderContext,
    spec::{Minor, OptionalKind},
};

/// One run of `ctl`.
#[derive(Clone, Default)]
pub struct Session {
    /// It is killed as soon as it has made this many writes.
    pub kill_at: Option<usize>,
    /// Controllers lag, watches are behind, and replies get lost.
    pub is_rough: bool,
    /// The path of the backup that it has opened.
    pub archive: Option<String>,
    pub lost_nodes: BTreeSet<&'static str>,
    pub writes: usize,
    pub has_changed_the_host: bool,
    pub trace: Option<RefCell<Vec<String>>>,
    observations: usize,
    has_lock: bool,
    pub optional_kinds: BTreeSet<OptionalKind>,
    pub id: Option<PlaneId>,
    pub volumes: BTreeSet<String>,
    /// What watches that lag still show.
    stale: Option<Api>,
    /// The last observation of the host's objects, and the version that it is of.
    pub parsed: Option<(u64, Observed)>,
}

impl Sim {
    pub fn is_killed(&self) -> bool {
        self.session.kill_at.is_some_and(|at| self.session.writes >= at) || self.oracle.violation.is_some()
    }

    /// A dead process neither sees nor rolls back anything.
    fn require_alive(&self) -> Result<(), Failure> {
        if self.is_killed() { Err(Failure::new(Reason::LockLost, "killed")) } else { Ok(()) }
    }

    fn react(&mut self) {
        if self.session.is_rough {
            self.session.stale = self.random.one_in(3).then(|| self.api.clone());
            self.tick(true);
        } else {
            self.settle();
        }
        self.client_writes();
    }
}

impl World for Sim {
    fn now(&self) -> Duration {
        self.api.clock
    }

    fn tell(&self, event: Event) {
        if let (Some(trace), Event::Doing(text) | Event::Detail(text) | Event::Waiting(text)) =
            (&self.session.trace, event)
        {
            let mut trace = trace.borrow_mut();
            trace.push(text);
            trace.dedup();
        }
    }

    fn follow(&mut self, intent: &Intent) {
        self.session.id = Some(intent.id().clone());
        self.session.volumes.extend(intent.volumes().iter().map(|volume| volume.object_ref.name.clone()));
        self.session.parsed.take_if(|_| !intent.volumes().is_empty());
    }

    async fn observe(&mut self, depth: Depth, read: Read) -> Result<Observed, Failure> {
        self.require_alive()?;
        self.api.clock += Duration::from_millis(20);
        self.session.observations += 1;
        self.check(self.session.observations < 1_500, || "the run never ends".into());
        let stale = self.session.stale.take().filter(|_| !matches!(read, Read::Fresh));
        let mut seen = self.observe_host(&stale.unwrap_or_else(|| self.api.clone()))?;
        if depth == Depth::Plane && seen.keys().is_some() {
            match read {
                Read::WithEtcd(view) => seen.etcd = view,
                Read::Fresh | Read::Cached => self.ask_etcd(&mut seen),
            }
            match seen.starting_plane() {
                Some(_) => seen.nearly_ready = self.served().is_some(),
                None => seen.plane_api = seen.ready_plane().map(|_| self.ask_api_server()),
            }
        }
        Ok(seen)
    }

    async fn host_facts(&mut self, seen: &Observed, query: &HostQuery) -> Result<HostFacts, Failure> {
        let class = |name: &str| StorageClass { name: name.into(), default: name == "standard", grows: true };
        let existing = query.unused.iter().filter_map(|(kind, name)| self.api.get(*kind, name));
        let mut facts = HostFacts {
            version: Some(if self.api.takes_policy { Minor(1, 34) } else { Minor(1, 25) }),
            native_retention: self.api.takes_policy,
            ids: Some(RenderContext::DEFAULT_IDS),
            classes: query.classes.then(|| ["standard", "retained", "local", "broken"].map(class).into()),
            nodes: query.nodes.then(|| self.nodes()),
            grants: self
                .served()
                .filter(|_| query.grants)
                .map(|cluster| self.etcd.clusters[cluster].committed.grants.clone()),
            tokens: self
                .served()
                .filter(|_| query.tokens)
                .map(|cluster| self.etcd.clusters[cluster].committed.tokens.clone()),
            workers: query.workers.then(|| self.workers()).flatten(),
            foreign: existing
                .filter(|found| seen.id.is_none() || found.plane() != seen.id)
                .map(|found| found.object_ref())
                .collect(),
            mounted_claims: self.api.of(Kind::Pod).flat_map(|pod| pod.mounted_claims()).map(str::to_owned).collect(),
            backup_file: match query.backup_file.as_ref().and_then(|to| self.files.get(&to.name())) {
                Some((backup, _)) if query.reads_backup_file => BackupFile::Backup(backup.clone().into()),
                Some(_) => BackupFile::Other,
                None => BackupFile::Absent,
            },
            ..HostFacts::default()
        };
        self.other_facts.iter().for_each(|change| change(&mut facts));
        Ok(facts)
    }

    async fn lock(&mut self, _: &PlaneId, _: &Observed) -> Result<(), Failure> {
        self.session.has_lock = true;
        Ok(())
    }

    async fn preflight(&mut self, checks: &[Preflight]) -> Result<(), Failure> {
        for check in checks {
            let Preflight::FreeSpace { claim, .. } = check else { continue };
            if self.volume_of(ordinal(claim).unwrap()).is_some_and(|volume| !self.is_reachable(&volume)) {
                return Err(Failure::refused("gave up waiting for the helper pod"));
            }
            self.has_room(claim).map_err(|failure| Failure::refused(failure.message))?;
        }
        Ok(())
    }

    async fn perform(&mut self, actions: &[Action], intent: &Intent, seen: &Observed) -> Result<Vec<Outcome>, Failure> {
        self.check(self.session.has_lock || !intent.takes_lock(), || "a write was made without the lock".into());
        let mut outcomes: Vec<_> = actions.iter().map(|_| Ok(None)).collect();
        // They are sent together, so any of them may be the first to arrive.
        let first = if self.session.is_rough { self.random.below(actions.len()) } else { 0 };
        for index in (first..actions.len()).chain(0..first) {
            self.require_alive()?;
            self.check_action(&actions[index], intent);
            outcomes[index] = self.act(&actions[index], seen);
            self.session.writes += 1;
            self.session.has_changed_the_host |= !matches!(actions[index], Action::Backup(_));
            // The real client repeats a request until it has an answer, and then finds its own write in the way.
            if self.session.is_rough && self.random.one_in(10) && actions[index].touches().is_some() {
                outcomes[index] = Err(retry("the reply was lost"));
            }
        }
        self.require_alive()?;
        self.react();
        self.check_schedule();
        self.check_keys();
        Ok(outcomes)
    }

    async fn wait(&mut self, _: &Observed, _: &[ObjectRef]) -> Result<(), Failure> {
        self.session.stale = None;
        let is_busy = (self.session.is_rough && self.tick(true)) || self.tick(false);
        self.api.clock += Duration::from_millis(if is_busy { 100 } else { 4_000 });
        if !self.session.is_rough {
            self.settle();
        }
        self.require_alive()
    }

    async fn sleep(&mut self, time: Duration) {
        let is_busy = self.tick(false);
        self.api.clock += if is_busy { time } else { Duration::from_secs(10) };
    }

    async fn diagnose(&self, _: &Observed, _: &[ObjectRef]) -> Vec<String> {
        Vec::new()
    }
}
