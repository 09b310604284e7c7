//! Puts together one observation of a plane: the host's objects, etcd's answers and the plane's own.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use anyhow::Context;
use futures::future::try_join_all;
use tokio::time::Instant;

use super::host::{diagnose, nodes};
use crate::{
    engine::Read,
    failure::Failure,
    format::{Installer, Keys, Ordinal, PlaneId, Record, Scope, names},
    observed::{Claim, Damage, Depth, EtcdView, Kind, LostAddress, Node, Object, Observed, Pod, Volume, Worker},
    reconcile::{Intent, prefix},
    spec::{OptionalKind, ServiceType, Spec},
    world::{
        etcd::{Client, Identity, Members},
        host::{
            ApiError, Host, WatchCache, karmadactl,
            plane_api::{Expected, PlaneApi},
            unless_forbidden,
        },
    },
};

/// Watches can fall silent without ending, and some of what is observed has none.
const REFRESH_EVERY: Duration = Duration::from_secs(5);

/// A node's readiness changes slowly, and no watch reports it.
const NODES_EVERY: Duration = Duration::from_secs(2);
/// An API server can hang for ten seconds on a member that has just died, and a verdict does not depend on it then.
const PLANE_API_WITH_A_NODE_DOWN: Duration = Duration::from_secs(2);

pub struct Observer {
    pub host: Host,
    pub scope: Scope,
    /// Set once a command has decided which plane it is about.
    id: Option<PlaneId>,
    pub members: Option<Members>,
    pub plane: Option<PlaneApi>,
    watch_cache: WatchCache,
    optional_kinds: BTreeSet<OptionalKind>,
    keys: Option<Keys>,
    /// What etcd said at the last observation, if that is to stand for the next.
    etcd: Option<EtcdView>,
    /// Whether nothing was found missing inside the plane since everything was last read.
    is_intact: bool,
    /// Those that no claim may name.
    named_volumes: BTreeSet<String>,
    foreign_claims: Vec<Claim>,
    /// What karmadactl made, for as long as it lacks a plane's labels. No watch reports on it.
    adopted: Vec<Object>,
    /// `None` once the host has said that the user may not read them.
    volumes: Option<Vec<Volume>>,
    asked_volumes: BTreeSet<String>,
    /// `None` once the host has said that the user may not read them.
    nodes: Option<Vec<Node>>,
    asked_nodes: Option<(Instant, BTreeSet<String>)>,
    /// The outer `None` is a namespace that the user may not read.
    namespace: Option<Option<Object>>,
    refreshed: Option<Instant>,
}

impl Observer {
    pub fn new(host: Host, scope: Scope) -> Self {
        Self {
            watch_cache: WatchCache::new(host.clone()),
            host,
            scope,
            id: None,
            is_intact: false,
            named_volumes: BTreeSet::new(),
            members: None,
            plane: None,
            optional_kinds: BTreeSet::new(),
            keys: None,
            etcd: None,
            foreign_claims: Vec::new(),
            adopted: Vec::new(),
            volumes: Some(Vec::new()),
            asked_volumes: BTreeSet::new(),
            nodes: Some(Vec::new()),
            asked_nodes: None,
            namespace: None,
            refreshed: None,
        }
    }

    pub fn follow(&mut self, intent: &Intent) {
        if self.id.replace(intent.id().clone()).as_ref() != Some(intent.id()) {
            self.refreshed = None;
        }
        self.named_volumes = intent.volumes().iter().map(|volume| volume.object_ref.name.clone()).collect();
    }

    /// Reads everything anew.
    async fn refresh(&mut self) -> Result<(), Failure> {
        let ((), namespace) =
            tokio::try_join!(self.watch_cache.refresh(self.watch_cache.kinds()), self.read_namespace())?;
        (self.namespace, self.etcd, self.is_intact) = (namespace, None, false);
        let is_settled = self.stored_record().is_some_and(|record| {
            record.installer == Installer::Ctl && record.predecessor.is_none() && !record.is_retained()
        });
        self.adopted = if is_settled { Vec::new() } else { karmadactl::find(&self.host).await? };
        let seen = self.sort()?;
        let unclaimed: Vec<_> = Ordinal::first(Ordinal::MOST)
            .filter(|ordinal| seen.claim(*ordinal).is_none())
            .map(Ordinal::claim)
            .collect();
        let found = try_join_all(unclaimed.iter().map(|name| self.host.get(Kind::Claim, name))).await?;
        // One that was made since the list is the plane's own.
        self.foreign_claims = found
            .iter()
            .flatten()
            .filter(|claim| seen.id.is_none() || claim.plane() != seen.id)
            .map(Claim::from)
            .collect();
        self.asked_volumes.clear();
        self.refreshed = Some(Instant::now());
        Ok(())
    }

    /// Reads what was just written, so that the next observation shows it.
    pub async fn reread(&mut self, kinds: BTreeSet<Kind>) -> Result<(), Failure> {
        if !self.adopted.is_empty() && !kinds.is_empty() {
            self.adopted = karmadactl::find(&self.host).await?;
        }
        if kinds.contains(&Kind::Volume) {
            self.asked_volumes.clear();
        }
        if kinds.contains(&Kind::Namespace) {
            self.namespace = self.read_namespace().await?;
        }
        Ok(self.watch_cache.refresh(kinds).await?)
    }

    pub async fn change(&mut self, longest: Duration) {
        match self.refreshed {
            Some(_) => self.watch_cache.change(longest).await,
            None => tokio::time::sleep(longest).await,
        }
    }

    pub async fn observe(&mut self, depth: Depth, read: Read) -> Result<Observed, Failure> {
        let is_fresh = matches!(read, Read::Fresh);
        let is_stale = is_fresh || self.refreshed.is_none_or(|at| at.elapsed() > REFRESH_EVERY);
        self.etcd = if let Read::WithEtcd(view) = read { Some(view) } else { None };
        let mut seen = match depth {
            Depth::Volumes => {
                self.asked_volumes.clear();
                Observed { scope: self.scope.clone(), now: jiff::Timestamp::now(), ..Observed::default() }
            }
            Depth::Host | Depth::Plane if is_stale => self.refresh().await.and_then(|()| self.sort())?,
            Depth::Host | Depth::Plane => self.sort()?,
        };
        if self.add_optional_kinds(&seen).await? {
            seen = self.sort()?;
        }
        self.read_volumes(&seen).await?;
        seen.set_volumes(self.volumes.clone())?;
        self.read_nodes(&seen, is_fresh).await?;
        seen.set_nodes(self.nodes.clone());
        seen.foreign_claims.clone_from(&self.foreign_claims);
        seen.namespace = self.namespace.clone().flatten();
        seen.namespace_is_absent = matches!(self.namespace, Some(None));
        if depth == Depth::Plane {
            self.probe(&mut seen).await?;
        }
        // Only a plan or a report needs these.
        if depth == Depth::Plane && self.id.is_none() {
            seen.lost_address = self.lost_address(&seen).await?;
            seen.etcd.logged_indexes = self.logged_indexes(&seen).await;
        }
        Ok(seen)
    }

    pub fn plane_api(&self) -> anyhow::Result<&PlaneApi> {
        self.plane.as_ref().context("no API server answers")
    }

    /// Karmada's member clusters, as etcd has them. That needs no API server, and no quorum.
    pub async fn joined(&self, seen: &Observed) -> anyhow::Result<Vec<String>> {
        match seen.spec().and_then(|spec| spec.profile.member_clusters()) {
            Some(folder) => self.names_in(seen, folder).await,
            None => Ok(Vec::new()),
        }
    }

    /// From the API, or else only their names from etcd.
    pub async fn workers(&self, seen: &Observed) -> anyhow::Result<Vec<Worker>> {
        let keys = seen.keys().map(Keys::from).unwrap_or_default();
        if let Ok(workers) = async { self.plane_api()?.workers(&keys).await }.await {
            return Ok(workers);
        }
        Ok(self.names_in(seen, "minions").await?.into_iter().map(|name| Worker { name, ..Worker::default() }).collect())
    }

    async fn names_in(&self, seen: &Observed, folder: &str) -> anyhow::Result<Vec<String>> {
        let prefix = prefix::folder(&seen.spec().context("the plane has no settings")?.etcd.key_prefix);
        let ask = async { self.best_member(seen).await?.names_in(&format!("{prefix}{folder}/")).await };
        tokio::time::timeout(self.host.api.timeout.min(Duration::from_secs(10)), ask).await?
    }

    /// A connection of its own to the leader, which has every acknowledged write, or else to any member.
    pub async fn best_member(&self, seen: &Observed) -> anyhow::Result<Client> {
        let best = seen
            .etcd
            .reports
            .iter()
            .max_by_key(|(_, report)| (report.healthy, report.leads))
            .map(|(ordinal, _)| ordinal);
        let (members, pod) = self
            .members
            .as_ref()
            .zip(best.and_then(|ordinal| seen.member_pod(*ordinal)))
            .context("no etcd member answers")?;
        members.dial(pod).await
    }

    /// The record at the last observation, whichever plane's it is.
    fn stored_record(&self) -> Option<Record> {
        Record::read(self.watch_cache.objects().iter().find(|object| object.is(Kind::ConfigMap, names::RECORD))?)
            .ok()?
    }

    fn sort(&self) -> Result<Observed, Failure> {
        let mut objects = self.watch_cache.objects();
        let unlabelled: Vec<_> = self
            .adopted
            .iter()
            .filter(|adopted| !objects.iter().any(|object| object.uid() == adopted.uid()))
            .cloned()
            .collect();
        objects.extend(unlabelled);
        crate::compat::karmadactl::observe(self.scope.clone(), jiff::Timestamp::now(), self.id.clone(), objects)
    }

    /// Says whether there were any that it had not looked for.
    async fn add_optional_kinds(&mut self, seen: &Observed) -> Result<bool, ApiError> {
        let new = Vec::from_iter(seen.optional_kinds().into_iter().filter(|kind| self.optional_kinds.insert(*kind)));
        let add = async |kind: &Kind| match self.watch_cache.add(*kind).await {
            // Without a record they are only a guess.
            Err(error) if error.code() == Some(404) || (error.code() == Some(403) && seen.record.is_none()) => Ok(()),
            other => other,
        };
        try_join_all(new.iter().flat_map(|kind| Kind::of_optional(*kind)).map(add)).await.map(|added| !added.is_empty())
    }

    async fn read_namespace(&self) -> Result<Option<Option<Object>>, ApiError> {
        unless_forbidden(self.host.get(Kind::Namespace, &self.scope.namespace).await)
    }

    async fn read_volumes(&mut self, seen: &Observed) -> Result<(), ApiError> {
        let known = self.volumes.iter().flatten().map(|volume| volume.object_ref.name.clone());
        let names = BTreeSet::from_iter(seen.named_volumes().chain(self.named_volumes.iter().cloned()).chain(known));
        if self.volumes.is_some() && !names.is_subset(&self.asked_volumes) {
            let found =
                unless_forbidden(try_join_all(names.iter().map(|name| self.host.get(Kind::Volume, name))).await)?;
            self.volumes = found.map(|found| found.iter().flatten().map(Volume::from).collect());
            self.asked_volumes = names;
        }
        Ok(())
    }

    async fn read_nodes(&mut self, seen: &Observed, is_fresh: bool) -> Result<(), ApiError> {
        let Some(known) = &self.nodes else { return Ok(()) };
        let names = BTreeSet::from_iter(seen.pods.iter().filter_map(|pod| pod.node.clone()));
        // Nothing is force-deleted on an old answer.
        let are_ready = names.iter().all(|name| known.iter().any(|node| node.ready && node.name == *name));
        let is_recent =
            |(at, asked): &(Instant, BTreeSet<String>)| at.elapsed() < NODES_EVERY && names.is_subset(asked);
        if !self.asked_nodes.as_ref().is_some_and(is_recent) || (is_fresh && !are_ready) {
            self.nodes = nodes::named(&self.host, &names).await?;
            self.asked_nodes = Some((Instant::now(), names));
        }
        Ok(())
    }

    async fn lost_address(&self, seen: &Observed) -> Result<Option<LostAddress>, ApiError> {
        let is_a_nodes =
            |spec: &Spec| spec.service.kind == ServiceType::NodePort && spec.service.advertise_address.is_none();
        let record = seen.record.as_ref().filter(|record| {
            record.installer == Installer::Ctl && record.applied.iter().chain(&record.target).all(is_a_nodes)
        });
        let Some(address) = record.and_then(|record| record.assigned.address.as_deref()) else { return Ok(None) };
        let nodes = match &seen.nodes {
            Some(known) if !known.iter().any(|node| node.has_address(address)) => {
                nodes::list(&self.host, |node| node.has_address(address)).await?
            }
            known => known.clone(),
        };
        Ok(nodes.and_then(|nodes| match nodes.into_iter().find(|node| node.has_address(address)) {
            Some(node) => (!node.ready).then_some(LostAddress::NotReady(node.name)),
            None => Some(LostAddress::Gone),
        }))
    }

    async fn logged_indexes(&self, seen: &Observed) -> BTreeMap<Ordinal, u64> {
        let is_mute = |ordinal: &Ordinal| seen.etcd.errors.contains_key(ordinal) && !seen.etcd.silent.contains(ordinal);
        let mute =
            seen.running_members().filter(|(ordinal, pod)| !seen.etcd.has_quorum() && !pod.ready && is_mute(ordinal));
        let read =
            async |(ordinal, pod): (Ordinal, &Pod)| Some((ordinal, diagnose::commit_index(&self.host, pod).await?));
        futures::future::join_all(mute.map(read)).await.into_iter().flatten().collect()
    }

    async fn probe(&mut self, seen: &mut Observed) -> Result<(), Failure> {
        let keys = seen.keys().map(Keys::from);
        if keys != self.keys {
            self.members = keys
                .as_ref()
                .and_then(|keys| match seen.installer() {
                    Installer::Ctl => Identity::of_plane(keys).ok(),
                    Installer::Karmadactl => Some(Identity::NONE),
                })
                .map(|identity| Members::new(self.host.clone(), identity));
            (self.keys, self.plane, self.etcd) = (keys, None, None);
        }
        let starting = seen.starting_plane();
        match (seen.ready_plane().or(starting), &self.keys, &seen.id) {
            (Some(profile), Some(keys), Some(id)) if self.plane.is_none() => {
                self.plane = Some(PlaneApi::connect(&self.host, id, profile, keys).await?)
            }
            (Some(_), ..) => {}
            (None, ..) => self.plane = None,
        }
        let is_asked = self.plane.is_some() && starting.is_none() && !self.is_intact;
        let expected = if is_asked { Expected::of(seen)? } else { None };
        let etcd = async {
            match self.etcd.take() {
                Some(kept) => Some(kept),
                None => Some(self.members.as_mut()?.observe(seen.running_members().collect()).await),
            }
        };
        let is_verdict = self.id.is_none();
        let plane_api = async {
            match self.plane.as_ref().zip(seen.spec()) {
                Some((plane, _)) if starting.is_some() => (None, plane.answers("/readyz").await),
                Some((plane, spec)) if is_verdict => (Some(plane.observe(spec, expected.as_ref()).await), false),
                // A pod stays ready through ten failed probes. After a restart of etcd, a change could end just
                // before the API server leaves its Service.
                Some((plane, spec)) => {
                    let (ready, status) = tokio::join!(plane.require_ready(), plane.observe(spec, expected.as_ref()));
                    (Some(ready.and(status)), false)
                }
                None => (None, false),
            }
        };
        let (is_down, deadline) = (tokio::sync::SetOnce::new(), Instant::now() + PLANE_API_WITH_A_NODE_DOWN);
        let etcd = async {
            let view = etcd.await;
            if is_verdict && (seen.has_node_down() || view.as_ref().is_some_and(|view| !view.silent.is_empty())) {
                let _ = is_down.set(());
            }
            view
        };
        let plane_api = async {
            tokio::select! {
                answer = plane_api => answer,
                () = async { is_down.wait().await; tokio::time::sleep(deadline.saturating_duration_since(Instant::now())).await } => (None, false),
            }
        };
        let (etcd, plane_api) = tokio::join!(etcd, plane_api);
        (seen.etcd, (seen.plane_api, seen.nearly_ready)) = (etcd.unwrap_or_default(), plane_api);
        if is_verdict && (!seen.etcd.errors.is_empty() || matches!(seen.plane_api, Some(Err(_)))) {
            self.host.require_answer().await?;
        }
        if let Some(Ok(plane_api)) = seen.plane_api.as_ref().filter(|_| expected.is_some()) {
            self.is_intact = plane_api.setup.is_some() && plane_api.damage == Damage::default();
        }
        Ok(())
    }
}
