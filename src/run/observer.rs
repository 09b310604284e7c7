//! Puts together one look at a plane: the host's objects, etcd's answers and the plane's own.

use std::{collections::BTreeSet, time::Duration};

use anyhow::Context;
use futures::future::try_join_all;
use tokio::time::Instant;

use crate::{
    etcd::{Client, Identity, Members},
    failure::Failure,
    host::{ApiError, Host, Mirror, inside::PlaneApi, karmadactl, unless_forbidden},
    pki::Keys,
    plan::{health, prefix},
    spec::Profile,
    state::{
        Claim, Deed, EtcdView, Kind, Maker, Object, Observed, Ordinal, PlaneId, Record, Scope, Task, Volume, names,
    },
};

/// Watches can fall silent without ending, and some of what is observed has none.
const REFRESH_EVERY: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Depth {
    /// The host's objects.
    Host,
    /// Also what etcd and the API server say.
    Plane,
}

pub struct Observer {
    pub host: Host,
    pub scope: Scope,
    /// Set once a command has decided which plane it is about.
    pub id: Option<PlaneId>,
    pub deeds: BTreeSet<Deed>,
    pub members: Option<Members>,
    pub plane: Option<PlaneApi>,
    mirror: Mirror,
    keys: Option<Keys>,
    /// What etcd said at the last look, if that is to stand for the next.
    etcd: Option<EtcdView>,
    lookalikes: Vec<Claim>,
    /// What karmadactl made, for as long as it lacks a plane's labels. No watch reports on it.
    adopted: Vec<Object>,
    /// `None` once the host has said that the user may not read them.
    volumes: Option<Vec<Volume>>,
    asked_volumes: BTreeSet<String>,
    /// The outer `None` is a namespace that the user may not read.
    namespace: Option<Option<Object>>,
    refreshed: Option<Instant>,
}

impl Observer {
    pub fn new(host: Host, scope: Scope) -> Self {
        Self {
            mirror: Mirror::new(host.clone()),
            host,
            scope,
            id: None,
            deeds: BTreeSet::new(),
            members: None,
            plane: None,
            keys: None,
            etcd: None,
            lookalikes: Vec::new(),
            adopted: Vec::new(),
            volumes: Some(Vec::new()),
            asked_volumes: BTreeSet::new(),
            namespace: None,
            refreshed: None,
        }
    }

    /// Reads everything anew.
    pub async fn refresh(&mut self) -> Result<(), Failure> {
        let ((), namespace) = tokio::try_join!(self.mirror.refresh(Kind::OF_A_PLANE), self.read_namespace())?;
        (self.namespace, self.etcd) = (namespace, None);
        let is_settled: bool = self
            .stored_record()
            .is_some_and(|record| record.maker == Maker::Ctl && record.predecessor.is_none() && !record.is_retained());
        self.adopted = if is_settled { Vec::new() } else { karmadactl::find(&self.host).await? };
        let seen: Observed = self.sort()?;
        let unclaimed: Vec<String> = Ordinal::first(Ordinal::MOST)
            .filter(|ordinal| seen.claim(*ordinal).is_none())
            .map(Ordinal::claim)
            .collect();
        let found: Vec<Option<Object>> =
            try_join_all(unclaimed.iter().map(|name| self.host.get(Kind::Claim, name))).await?;
        // One that was made since the list is the plane's own.
        self.lookalikes = found
            .iter()
            .flatten()
            .filter(|claim| seen.id.is_none() || claim.plane() != seen.id)
            .map(Claim::from)
            .collect();
        self.asked_volumes.clear();
        self.refreshed = Some(Instant::now());
        Ok(())
    }

    /// Reads what was just written, so that the next look shows it.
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
        Ok(self.mirror.refresh(kinds).await?)
    }

    /// Spares the next look its questions to etcd, unless everything is read anew before it.
    pub fn keep_etcd(&mut self, view: EtcdView) {
        self.etcd = Some(view);
    }

    pub async fn change(&mut self, longest: Duration) {
        self.mirror.change(longest).await;
    }

    pub async fn look(&mut self, depth: Depth) -> Result<Observed, Failure> {
        if self.refreshed.is_none_or(|at| at.elapsed() > REFRESH_EVERY) {
            self.refresh().await?;
        }
        let mut seen: Observed = self.sort()?;
        self.read_volumes(&seen).await?;
        seen.volumes.clone_from(&self.volumes);
        seen.lookalikes.clone_from(&self.lookalikes);
        seen.namespace = self.namespace.clone().flatten();
        seen.namespace_is_absent = matches!(self.namespace, Some(None));
        seen.deeds.clone_from(&self.deeds);
        if depth == Depth::Plane {
            self.probe(&mut seen).await?;
        }
        Ok(seen)
    }

    /// For a verdict that rests on one look: a ready pod that does not answer is asked again.
    pub async fn examine(&mut self, depth: Depth) -> Result<Observed, Failure> {
        let started: Instant = Instant::now();
        let mut attempts: u32 = 0;
        loop {
            let seen: Observed = self.look(depth).await?;
            attempts += 1;
            if !health::is_in_doubt(&seen, attempts)
                || depth == Depth::Host
                || attempts == 12
                || started.elapsed() > self.host.api.patience.min(Duration::from_secs(20))
            {
                return Ok(seen);
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    /// Karmada's member clusters, as etcd has them. That needs no API server, and no quorum.
    pub async fn joined(&self, seen: &Observed) -> anyhow::Result<Vec<String>> {
        let Some((spec, folder)) = seen.spec().and_then(|spec| Some((spec, spec.profile.member_clusters()?))) else {
            return Ok(Vec::new());
        };
        let ask = async {
            self.best_member(seen).await?.names_in(&format!("{}{folder}/", prefix::folder(&spec.etcd.key_prefix))).await
        };
        tokio::time::timeout(self.host.api.patience.min(Duration::from_secs(10)), ask).await?
    }

    /// A connection of its own to the leader, which has every acknowledged write, or else to any member.
    pub async fn best_member(&self, seen: &Observed) -> anyhow::Result<Client> {
        let best: Option<&Ordinal> = seen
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

    /// Looks at the namespace as a plane that is yet to come: whatever is there belongs to others.
    pub async fn look_as(&mut self, id: &PlaneId) -> Result<Observed, Failure> {
        self.id = Some(id.clone());
        self.refresh().await?;
        self.look(Depth::Host).await
    }

    /// The record at the last look, whichever plane's it is.
    pub fn stored_record(&self) -> Option<Record> {
        Record::read(self.mirror.objects().iter().find(|object| object.is(Kind::ConfigMap, names::RECORD))?).ok()?
    }

    fn sort(&self) -> Result<Observed, Failure> {
        let mut objects: Vec<Object> = self.mirror.objects();
        let unlabelled: Vec<Object> = self
            .adopted
            .iter()
            .filter(|adopted| !objects.iter().any(|object| object.uid() == adopted.uid()))
            .cloned()
            .collect();
        objects.extend(unlabelled);
        Observed::new(self.scope.clone(), jiff::Timestamp::now(), self.id.clone(), objects)
    }

    async fn read_namespace(&self) -> Result<Option<Option<Object>>, ApiError> {
        unless_forbidden(self.host.get(Kind::Namespace, &self.scope.namespace).await)
    }

    async fn read_volumes(&mut self, seen: &Observed) -> Result<(), ApiError> {
        let doomed =
            seen.record.iter().flat_map(|record| record.doomed.values()).filter_map(|doomed| doomed.volume.clone());
        let aside = seen.record.iter().filter_map(|record| match &record.task {
            Some(Task::Replace { aside, .. }) => Some(aside.as_ref()?.volume.clone()),
            _ => None,
        });
        let doomed = doomed.chain(aside);
        let known = self.volumes.iter().flatten().map(|volume| volume.handle.name.clone());
        let names: BTreeSet<String> =
            seen.claims.iter().filter_map(|claim| claim.volume.clone()).chain(doomed).chain(known).collect();
        if self.volumes.is_some() && !names.is_subset(&self.asked_volumes) {
            let found =
                unless_forbidden(try_join_all(names.iter().map(|name| self.host.get(Kind::Volume, name))).await)?;
            self.volumes = found.map(|found| found.iter().flatten().map(Volume::from).collect());
            self.asked_volumes = names;
        }
        Ok(())
    }

    async fn probe(&mut self, seen: &mut Observed) -> Result<(), Failure> {
        let keys: Option<Keys> = seen.keys().map(Keys::from);
        if keys != self.keys {
            self.members = keys
                .as_ref()
                .and_then(|keys| match seen.maker() {
                    Maker::Ctl => Identity::of_plane(keys).ok(),
                    Maker::Karmadactl => Some(Identity::NONE),
                })
                .map(|identity| Members::new(self.host.clone(), identity));
            (self.keys, self.plane, self.etcd) = (keys, None, None);
        }
        let starting: Option<Profile> = seen.starting_plane();
        match (seen.askable_plane().or(starting), &self.keys, &seen.id) {
            (Some(profile), Some(keys), Some(id)) if self.plane.is_none() => {
                self.plane = Some(PlaneApi::connect(&self.host, id, profile, keys).await?)
            }
            (Some(_), ..) => {}
            (None, ..) => self.plane = None,
        }
        let etcd = async {
            match self.etcd.take() {
                Some(kept) => Some(kept),
                None => Some(self.members.as_mut()?.observe(seen.askable_members().collect()).await),
            }
        };
        let inside = async {
            match &self.plane {
                Some(plane) if starting.is_some() => (None, plane.is_ready().await),
                Some(plane) => (Some(plane.observe().await), false),
                None => (None, false),
            }
        };
        let (etcd, inside) = tokio::join!(etcd, inside);
        (seen.etcd, (seen.inside, seen.nearly_ready)) = (etcd.unwrap_or_default(), inside);
        Ok(())
    }
}
