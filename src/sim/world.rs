//! The model as the engine meets it, with what can go wrong between the two.

use std::{
    cell::RefCell,
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use serde_json::Value;

use super::{
    Sim,
    api::{Api, EPOCH, NAMESPACE, Refusal},
    controllers::ordinal,
    etcd::Data,
    kubelet::{CONTROLLER_MANAGER, version},
    workers::SCHEDULER,
};
use crate::{
    engine::{ActionError, Outcome, Read, World},
    event::Event,
    failure::{Failure, Reason},
    format::{Backup, Destination, Keys, PlaneId, Scope},
    observed::{
        Alarm, BackupFile, Claim, CompletedStep, Depth, HostFacts, HostQuery, Kind, Leadership, Manifest, MemberHealth,
        MemberId, Object, ObjectRef, Observed, PlaneApiStatus, StorageClass, Volume, secret_files,
    },
    operation::Preflight,
    pki::{self, Credentials},
    reconcile::{self, Action, Intent, PlaneApiChange},
    render::RenderContext,
    spec::{Minor, OptionalKind, Version},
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
    optional_kinds: BTreeSet<OptionalKind>,
    id: Option<PlaneId>,
    volumes: BTreeSet<String>,
    /// What watches that lag still show.
    stale: Option<Api>,
    /// The last observation of the host's objects, and the version that it is of.
    parsed: Option<(u64, Observed)>,
}

impl From<Refusal> for ActionError {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Stale => Self::Retryable("the object has changed".into()),
            Refusal::Invalid(why) => Self::Fatal(Failure::new(Reason::Failed, why)),
        }
    }
}

fn retry(why: &str) -> ActionError {
    ActionError::Retryable(why.into())
}

/// Signing would take most of the simulator's time.
fn issue(credentials: &Credentials, keys: &Keys, id: &PlaneId) -> Manifest {
    thread_local!(static ISSUED: RefCell<HashMap<String, Manifest>> = RefCell::default());
    let key = format!("{id} {} {}", credentials.revision(), keys.0["ca.crt"]);
    ISSUED
        .with_borrow_mut(|issued| issued.entry(key).or_insert_with(|| credentials.issue(keys, EPOCH).unwrap()).clone())
}

fn arguments(container: &Value) -> Vec<&str> {
    container["command"].as_array().unwrap().iter().skip(4).filter_map(Value::as_str).collect()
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

    fn observe_host(&mut self, api: &Api) -> Result<Observed, Failure> {
        let is_same = |(version, seen): &&(u64, Observed)| {
            *version == api.version && (self.session.id.is_none() || seen.id == self.session.id)
        };
        if let Some((_, seen)) = self.session.parsed.as_ref().filter(is_same) {
            return Ok(Observed { now: self.api.now(), ..seen.clone() });
        }
        let scope = Scope { program: "ctl", namespace: NAMESPACE.into(), host_flags: String::new() };
        // As on a real host, an optional kind is looked for once a record has named it, or if there is none.
        let record = api.get(Kind::ConfigMap, "ctl-record");
        let named = record.as_ref().and_then(|record| record.body["data"]["record.json"].as_str());
        let is_named = |kind: &OptionalKind| named.is_none_or(|text| text.contains(&format!("\"{kind:?}\"")));
        self.session.optional_kinds.extend(OptionalKind::ALL.into_iter().filter(is_named));
        let is_listed = |kind: Kind| kind.optional().is_none_or(|kind| self.session.optional_kinds.contains(&kind));
        let labelled = api
            .all()
            .filter(|object| object.kind.is_namespaced() && object.plane().is_some() && is_listed(object.kind));
        let mut seen = Observed::new(
            scope,
            self.api.now(),
            self.session.id.clone(),
            labelled.map(|object| Object::clone(object)).collect(),
        )?;
        let is_foreign =
            |claim: &&Arc<Object>| ordinal(claim.name()).is_some() && (seen.id.is_none() || claim.plane() != seen.id);
        seen.foreign_claims = api.of(Kind::Claim).filter(is_foreign).map(|claim| Claim::from(&**claim)).collect();
        self.session.volumes.extend(seen.named_volumes());
        let volumes = self.session.volumes.iter().filter_map(|name| api.get(Kind::Volume, name));
        seen.set_volumes(Some(volumes.map(|volume| Volume::from(&*volume)).collect()))?;
        seen.set_nodes(Some(self.nodes()));
        self.session.parsed = Some((api.version, seen.clone()));
        Ok(seen)
    }

    fn ask_etcd(&self, seen: &mut Observed) {
        let secret = self.api.get(Kind::Secret, "etcd-certs");
        let certificate =
            secret.map(|secret| pki::certificates(&secret_files(&secret)["tls.crt"]).remove(0)).unwrap_or_default();
        for at in seen.running_members().map(|(at, _)| at).collect::<Vec<_>>() {
            let Some((folder, (id, data))) =
                self.folder_at(at.0).and_then(|folder| Some((folder, self.etcd.read(folder)?)))
            else {
                seen.etcd.errors.insert(at, format!("{at} does not answer"));
                continue;
            };
            let (cluster, healthy) = (&self.etcd.clusters[data.cluster], self.has_quorum_at(folder));
            let says_more = self.api.get(Kind::Pod, &at.name()).is_some_and(|pod| version(&pod).line >= Minor(3, 6));
            let report = MemberHealth {
                cluster_id: format!("{:x}", data.cluster),
                id: MemberId(*id),
                leads: healthy && cluster.leader == Some(*id),
                healthy: healthy && !data.corrupt.contains(&MemberId(*id)),
                raft_index: data.writes.len() as u64,
                corrupt: data.corrupt.clone(),
                version: self.api.get(Kind::Pod, &at.name()).map(|pod| version(&pod)),
                storage_version: data.etcd.filter(|_| says_more).map(|line| Version { line, patch: 0 }),
                downgrading: says_more && data.is_downgrading,
                size: 1 << 20,
                size_in_use: 1 << 20,
                alarms: data.corrupt.iter().map(|_| Alarm::Corrupt).collect(),
                certificate: certificate.clone(),
            };
            seen.etcd.reports.insert(at, report);
            seen.etcd.member_list = healthy.then(|| cluster.members.clone()).or(seen.etcd.member_list.take());
        }
    }

    fn ask_api_server(&self) -> Result<PlaneApiStatus, String> {
        let data = &self.etcd.clusters[self.served().ok_or("it does not answer")?].committed;
        let mut status =
            PlaneApiStatus { setup: data.setup.clone(), features: data.features.clone(), ..PlaneApiStatus::default() };
        for controller in [CONTROLLER_MANAGER, SCHEDULER] {
            let leader = self.pods_of(controller).find(|pod| self.is_running(pod));
            let held = leader.map(|pod| Leadership { holder: pod.name().into(), version: "1".into() });
            status.leases.extend(held.map(|held| (controller.into(), held)));
        }
        status.damage.missing.extend(data.lacks_admins.then(|| "ClusterRoleBinding ctl:admins".into()));
        Ok(status)
    }

    /// From the leader, or else from any member that answers.
    pub fn back_up(&mut self, seen: &Observed, to: &Destination) -> Result<String, ActionError> {
        let (at, _) = seen
            .etcd
            .reports
            .iter()
            .max_by_key(|(_, report)| (report.healthy, report.leads))
            .ok_or(retry("no member answers"))?;
        let (_, data) =
            self.folder_at(at.0).and_then(|folder| self.etcd.read(folder)).ok_or(retry("no member answers"))?;
        let snapshot = format!("{}-{}", data.cluster, data.writes.len());
        let contents = reconcile::backup_contents(seen, data.writes.len() as u64, Vec::new())
            .map_err(|error| retry(&error.to_string()))?;
        if matches!(to, Destination::New(_)) && self.files.contains_key(&to.name()) {
            return Err(ActionError::Fatal(Failure::new(Reason::Failed, "the file exists")));
        }
        let data = data.clone();
        self.check_keys_open(&contents.keys.0, &data.encrypted, "a backup");
        self.files.insert(
            to.name(),
            (Backup { contents, snapshot: snapshot.clone(), size: 1 << 20, repository: None }, data),
        );
        Ok(snapshot)
    }

    /// It goes by the helper pod's arguments, as the real one does.
    fn load_data(&mut self, pod: &Value) -> Result<(), ActionError> {
        let at = self.schedule_helper(pod);
        let volume =
            self.volume_of(at).filter(|volume| self.is_reachable(volume)).ok_or(retry("the pod cannot start"))?;
        let first = &pod["spec"]["initContainers"][0];
        let from_file = |path: &str| {
            let (backup, data) = &self.files[path];
            Data { snapshot: Some(backup.snapshot.clone()), ..data.clone() }
        };
        let data = match first["name"].as_str().unwrap() {
            "copy" => {
                let missing = ActionError::Fatal(Failure::stuck("the member's folder has no database"));
                self.etcd.read(&(volume.clone(), arguments(first)[1].into())).ok_or(missing)?.1.clone()
            }
            "fetch" => from_file(&format!("restic:{}", arguments(first)[1])),
            _ => from_file(self.session.archive.as_ref().unwrap()),
        };
        let folder = (volume, arguments(&pod["spec"]["containers"][0])[1].to_owned());
        self.check_loading(&folder);
        let cluster = self.etcd.new_cluster("", &[at], data);
        self.oracle.loaded.insert(cluster);
        self.etcd.join(cluster, at, &folder).unwrap();
        Ok(())
    }

    fn prune_data_dirs(&mut self, pod: &Value) {
        let at = ordinal(pod["spec"]["volumes"][0]["persistentVolumeClaim"]["claimName"].as_str().unwrap()).unwrap();
        let (words, volume) = (arguments(&pod["spec"]["containers"][0]), self.volume_of(at).unwrap());
        let is_kept =
            |path: &String| path.strip_prefix(&format!("{}/", words[0])).is_none_or(|name| words[1..].contains(&name));
        let before = self.etcd.disks[&volume].clone();
        self.etcd.disks.get_mut(&volume).unwrap().folders.retain(|path, _| is_kept(path));
        self.check_pruning(&before, &volume, at);
    }

    fn act(&mut self, action: &Action, seen: &Observed) -> Outcome {
        let live = |manifest: &Manifest| seen.find(manifest.kind, &manifest.name);
        let no_answer = || retry("the plane does not answer");
        match action {
            Action::SaveRecord(record) => match seen.stored_record() {
                Some(read) => self.api.replace(record.to_object(), read)?,
                None => drop(self.api.create(record.to_object())?),
            },
            Action::Apply(manifest) | Action::ApplyEtcdSet { manifest, .. } => {
                self.api.apply(&manifest.body, live(manifest))?
            }
            Action::Create(manifest) => drop(self.api.create(manifest.body.clone())?),
            Action::Issue(credentials) => {
                let secret = issue(credentials, &Keys::from(seen.keys().unwrap()), seen.id.as_ref().unwrap());
                self.api.apply(&secret.body, live(&secret))?;
            }
            Action::Patch(target, patch) => self.api.patch(target, &patch.to_json(target), "ctl")?,
            Action::Delete(target, mode) => drop(self.api.delete(target, *mode)),
            Action::RestartApiServer(pod) => self.api.delete(pod, reconcile::DeleteMode::Cascade)?,
            Action::Etcd { via, change } => self.change_etcd(via.0, *change).ok_or(retry("etcd refuses"))?,
            Action::PlaneApi(PlaneApiChange::SetUp(setup)) => {
                self.commit(|data| {
                    (data.setup, data.features, data.lacks_admins) =
                        (Some(setup.digest.clone()), setup.features.clone(), false)
                })
                .ok_or_else(no_answer)?;
            }
            Action::PlaneApi(PlaneApiChange::ReadAll(_)) => {
                if !self.is_readable(self.reached().ok_or_else(no_answer)?) {
                    return Err(ActionError::Fatal(Failure::stuck("the backup's secrets cannot be read here")));
                }
            }
            Action::PlaneApi(
                PlaneApiChange::FreeLease { .. } | PlaneApiChange::ResetTrust(_) | PlaneApiChange::RenewTokens(_),
            ) => {}
            Action::PlaneApi(PlaneApiChange::Grant(grant)) => {
                self.commit(|data| data.grants = vec![grant.clone()]).ok_or_else(no_answer)?
            }
            Action::PlaneApi(PlaneApiChange::Revoke(_)) => {
                self.commit(|data| data.grants.clear()).ok_or_else(no_answer)?
            }
            Action::PlaneApi(PlaneApiChange::CreateToken(token, _)) => {
                self.commit(|data| data.tokens = vec![token.clone()]).ok_or_else(no_answer)?
            }
            Action::PlaneApi(PlaneApiChange::DeleteToken(_)) => {
                self.commit(|data| data.tokens.clear()).ok_or_else(no_answer)?
            }
            Action::Rewrite { writer, .. } => {
                let writers = self.writers();
                self.commit(|data| data.freed.extend(std::mem::replace(&mut data.encrypted, writers.clone())))
                    .ok_or_else(no_answer)?;
                if writers != [writer.as_ref().map(|writer| writer.key.clone()).unwrap_or_default()].into() {
                    return Err(retry("some are still stored the old way"));
                }
            }
            Action::Backup(to) => return Ok(Some(CompletedStep::BackedUp(self.back_up(seen, to)?))),
            Action::Snapshot(pod) => {
                let saved = self.save_snapshot(&pod.body).ok_or(retry("the pod fails"))?;
                return Ok(Some(CompletedStep::SavedSnapshot(saved)));
            }
            Action::LoadData { pod, .. } => self.load_data(&pod.body)?,
            Action::PruneDataDirs { pod, .. } => self.prune_data_dirs(&pod.body),
            Action::Provision(pod) => _ = self.schedule_helper(&pod.body),
            Action::Compare(_) | Action::MarkPrefix(_) => unreachable!("no command here names an external etcd"),
        }
        Ok(None)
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
            match self.volume_of(ordinal(claim).unwrap()) {
                Some(volume) if !self.is_reachable(&volume) => {
                    return Err(Failure::refused("gave up waiting for the helper pod"));
                }
                Some(volume) if self.etcd.disks[&volume].is_full => {
                    return Err(Failure::refused(format!("claim {claim} has too little room")));
                }
                _ => {}
            }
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
