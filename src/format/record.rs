//! The record: what the host keeps about a plane that cannot be observed. A stored format.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::SocketAddr,
};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use serde_with::skip_serializing_none;

use super::{
    EncryptionState, History, KeyKind, Ordinal, Origin, PlaneId, RestoreTask, Rotation, RotationStage, Task, Uid,
    VolumeMetadata, VolumeMove, names, stored,
};
use crate::{
    failure::Failure,
    format::Migration,
    spec::{Component, OptionalKind, ServiceType, Spec, skew::LastRunVersions},
};

const KEY: &str = "record.json";
const HISTORY_KEY: &str = "history.json";

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    /// 1 in memory. What is written follows from the fields in use.
    pub format: u64,
    pub id: PlaneId,
    #[serde(rename = "maker")]
    pub installer: Installer,
    pub phase: Phase,
    /// The last spec that served.
    pub applied: Option<Spec>,
    /// The spec being moved to.
    pub target: Option<Spec>,
    #[serde(rename = "ran")]
    pub last_run: LastRunVersions,
    pub assigned: Assigned,
    pub cluster_id: Option<String>,
    #[serde(rename = "lastLife")]
    pub last_generation: DataGeneration,
    /// The data generation of the first members. An install that is corrected to another size starts a new one.
    #[serde(rename = "founded")]
    pub bootstrap_generation: DataGeneration,
    /// The revision that the last restore or recovery started from. The next must start above it.
    pub revision_floor: u64,
    pub members: BTreeMap<Ordinal, Member>,
    /// Raised to have every certificate issued anew.
    pub certificate_generation: u32,
    /// The claims whose destruction was confirmed and is not yet verified.
    #[serde(rename = "doomed")]
    pub to_delete: BTreeMap<Uid, ClaimToDelete>,
    /// The controllers that act on member clusters stay stopped until the user says otherwise.
    #[serde(rename = "held")]
    pub controllers_paused: bool,
    pub task: Option<Task>,
    pub origin: Option<Origin>,
    /// A retained plane whose claims and keys this one has yet to take into its care.
    pub predecessor: Option<Box<Record>>,
    /// Format 2. Whichever command comes next finishes them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub volume_moves: Vec<VolumeMove>,
    /// Format 2. The pods that run now serve other data than the members', and must all stop first.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub needs_restart: bool,
    /// Format 2.
    pub migration: Option<Migration>,
    /// Format 2. Those of which objects may exist, also from settings that were given up.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub optional_kinds: BTreeSet<OptionalKind>,
    /// Format 2. It is there for as long as the plane has an encryption key.
    pub encryption: Option<EncryptionState>,
    /// Format 2.
    pub rotation: Option<Rotation>,
    /// Format 2. The old keys whose end was confirmed, and that some pod may still accept.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub retiring: BTreeSet<KeyKind>,
    #[serde(skip)]
    pub history: History,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Phase {
    Installing,
    Ready,
    Changing,
    Retaining,
    Retained,
    Purging,
    /// Both are format 2.
    Pausing,
    Paused,
}

/// Who laid the data out. `ctl` can remove and back up what karmadactl made, but not serve it in place.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Installer {
    #[default]
    Ctl,
    Karmadactl,
}

/// What the host chose, kept so that a plane comes back at the same address.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Assigned {
    pub node_port: Option<u16>,
    pub address: Option<String>,
    pub cluster_ip: Option<String>,
}

/// The number that names a data folder. Every start from nothing takes the next one, so nothing is wiped in place.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct DataGeneration(pub u32);

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Member {
    pub state: MemberState,
    #[serde(rename = "life")]
    pub generation: DataGeneration,
    /// The UID of what holds its data: its claim, or with emptyDir its pod.
    #[serde(rename = "store")]
    pub storage_uid: Option<Uid>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum MemberState {
    /// One of the first members, not yet seen to serve.
    #[serde(rename = "founding")]
    Bootstrapping,
    /// Added as a learner.
    Joining,
    Voting,
    /// To be removed from etcd.
    Leaving,
    /// Not in etcd, and without a configuration, so its pod cannot start.
    Vacant,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ClaimToDelete {
    pub claim: String,
    pub volume: Option<String>,
}

impl Record {
    pub fn new(id: PlaneId) -> Self {
        Self {
            format: 1,
            id,
            phase: Phase::Installing,
            applied: None,
            target: None,
            last_run: LastRunVersions::default(),
            assigned: Assigned::default(),
            cluster_id: None,
            last_generation: DataGeneration::default(),
            members: BTreeMap::new(),
            certificate_generation: 0,
            to_delete: BTreeMap::new(),
            bootstrap_generation: DataGeneration::default(),
            revision_floor: 0,
            installer: Installer::Ctl,
            controllers_paused: false,
            task: None,
            origin: None,
            predecessor: None,
            volume_moves: Vec::new(),
            needs_restart: false,
            migration: None,
            optional_kinds: BTreeSet::new(),
            encryption: None,
            rotation: None,
            retiring: BTreeSet::new(),
            history: History::default(),
        }
    }

    /// One that is not JSON counts as missing, so that `deinit` works from any state.
    pub fn parse(data: &Value, label: Option<PlaneId>, namespace: &str) -> Result<Option<Self>, Failure> {
        let what = format!("the record in namespace {namespace}");
        let text = |key: &str| data[key].as_str().unwrap_or_default().as_bytes();
        let Some(record) = stored::read::<Self>(text(KEY), &what)? else { return Ok(None) };
        if label.as_ref() != Some(&record.id) {
            return Err(stored::not_understood(&what, &format!("it is of plane {}, and its label is not", record.id)));
        }
        let history = stored::read(text(HISTORY_KEY), &what)?.unwrap_or_default();
        Ok(Some(Self { format: 1, history, ..record }))
    }

    /// The oldest format that holds all of it. A release that knows only format 1 would drop the rest.
    fn oldest_format(&self) -> u64 {
        let is_plain = self.volume_moves.is_empty()
            && !self.needs_restart
            && self.migration.is_none()
            && self.optional_kinds.is_empty()
            && self.encryption.is_none()
            && self.rotation.is_none()
            && self.retiring.is_empty()
            && !self.is_paused();
        let own = if is_plain { 1 } else { 2 };
        let specs = self.applied.iter().chain(&self.target).map(Spec::oldest_format);
        specs.chain(self.predecessor.iter().map(|old| old.oldest_format())).fold(own, u64::max)
    }

    pub fn to_object(&self) -> Value {
        let mut data = json!({KEY: format!("{:#}\n", json!(Self { format: self.oldest_format(), ..self.clone() }))});
        if self.history != History::default() {
            data[HISTORY_KEY] = json!(format!("{:#}\n", json!(self.history)));
        }
        let mut labels = json!(self.labels());
        json_patch::merge(&mut labels, &self.id.labels("record"));
        let metadata = json!({"name": names::RECORD, "labels": labels});
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data})
    }

    /// The spec that the plane has, or is on its way to.
    pub fn spec(&self) -> Option<&Spec> {
        self.target.as_ref().or(self.applied.as_ref())
    }

    /// The user's own. The record's ConfigMap carries them, so that the host can select by them.
    pub fn labels(&self) -> BTreeMap<String, String> {
        self.spec().map(|spec| spec.metadata.labels.clone()).unwrap_or_default()
    }

    /// The spec that last served, or before any has the first one.
    pub fn present_spec(&self) -> Option<&Spec> {
        self.applied.as_ref().or(self.target.as_ref())
    }

    /// Whether the plane has served, and has not been stopped since.
    pub fn is_installed(&self) -> bool {
        matches!(self.phase, Phase::Ready | Phase::Changing)
    }

    /// Where clients outside the host reach the plane, if they can.
    pub fn outside_url(&self) -> Option<String> {
        let spec = self.spec()?;
        let routed = spec.route.as_ref().and_then(|route| Some((route.hostname.as_ref()?, route.port())));
        let (address, port) = routed.or_else(|| self.service_addresses().next())?;
        Some(if address.contains(':') {
            format!("https://[{address}]:{port}")
        } else {
            format!("https://{address}:{port}")
        })
    }

    /// Where the API server's Service is reached from outside, each with its port.
    fn service_addresses(&self) -> impl Iterator<Item = (&String, u16)> {
        self.spec().into_iter().flat_map(|spec| {
            let assigned = self.assigned.address.as_ref().filter(|_| spec.service.kind != ServiceType::ClusterIp);
            let port = match spec.service.kind {
                ServiceType::NodePort => self.assigned.node_port,
                ServiceType::ClusterIp | ServiceType::LoadBalancer => Some(spec.service_port()),
            };
            spec.service.advertise_address.iter().chain(assigned).filter_map(move |address| Some((address, port?)))
        })
    }

    /// What Service `kubernetes` leads the workers' pods to.
    pub fn endpoint(&self) -> Option<SocketAddr> {
        let own =
            || self.service_addresses().find_map(|(address, port)| Some(SocketAddr::new(address.parse().ok()?, port)));
        self.spec()?.workers.as_ref()?.endpoint.or_else(own)
    }

    /// The node port to ask the host for: the chosen one, or the one that it assigned before.
    pub fn node_port(&self) -> Option<u16> {
        let service = self.spec().map(|spec| &spec.service).filter(|service| service.kind == ServiceType::NodePort)?;
        service.port.number().or(self.assigned.node_port)
    }

    pub fn replicas(&self, spec: &Spec, component: &Component) -> u32 {
        if self.controllers_paused && component.acts_on_member_clusters {
            0
        } else {
            spec.components.of(component).replicas
        }
    }

    /// Whether clients may have written to the plane.
    pub fn has_served(&self) -> bool {
        self.applied.is_some() || self.last_run.kubernetes.is_some()
    }

    /// Whether the plane is about to use an external etcd for the first time.
    pub fn enters_external_etcd(&self) -> bool {
        self.target.as_ref().is_some_and(|spec| spec.etcd.external.is_some())
            && (!self.has_served() || !self.members.is_empty())
    }

    /// Protection holds until its removal has been applied.
    pub fn is_protected(&self) -> bool {
        self.applied.iter().chain(&self.target).any(|spec| spec.protect)
    }

    pub fn next_generation(&mut self) -> DataGeneration {
        self.last_generation.0 += 1;
        self.last_generation
    }

    pub fn in_state(&self, state: MemberState) -> impl Iterator<Item = Ordinal> {
        self.members.iter().filter(move |(_, member)| member.state == state).map(|(ordinal, _)| *ordinal)
    }

    /// The size of the StatefulSet, which has no gaps.
    pub fn set_size(&self) -> u32 {
        self.members.keys().next_back().map_or(0, |last| last.0 + 1)
    }

    pub fn with(&self, change: impl FnOnce(&mut Self)) -> Self {
        let mut changed = self.clone();
        change(&mut changed);
        changed
    }

    pub fn set_state(&mut self, ordinal: Ordinal, state: MemberState) {
        self.members.entry(ordinal).and_modify(|member| member.state = state);
    }

    /// Makes a member a voter whose data is in `store`.
    pub fn admit(&mut self, ordinal: Ordinal, store: Option<Uid>) {
        self.members.entry(ordinal).and_modify(|member| {
            *member = Member { state: MemberState::Voting, generation: member.generation, storage_uid: store }
        });
    }

    /// Makes `count` members the initial members of a new, empty cluster.
    pub fn bootstrap(&mut self, count: u32) {
        let generation = self.next_generation();
        self.members = Ordinal::first(count)
            .map(|ordinal| (ordinal, Member { state: MemberState::Bootstrapping, generation, storage_uid: None }))
            .collect();
        (self.cluster_id, self.bootstrap_generation) = (None, generation);
    }

    /// The target has been reached.
    pub fn settle(&mut self) {
        self.phase = Phase::Ready;
        self.applied = self.target.take().or(self.applied.take());
        self.to_delete.clear();
        (self.task, self.migration) = (None, None);
        self.retiring.clear();
        if let Some(rotation) = self.rotation.as_mut().filter(|rotation| rotation.stage == RotationStage::Signing) {
            rotation.stage = RotationStage::Started;
        }
        self.optional_kinds = self.applied.iter().flat_map(Spec::optional_kinds).collect();
    }

    /// The rotation for which etcd trusts two authorities.
    pub fn rotation_of_authorities(&self) -> Option<&Rotation> {
        self.rotation.as_ref().filter(|rotation| rotation.keys.contains(&KeyKind::Authorities))
    }

    pub fn restore(&self) -> Option<&RestoreTask> {
        match &self.task {
            Some(Task::Restore(restore)) => Some(restore),
            _ => None,
        }
    }

    /// Whether etcd's data has gone back to the target's minor, and members of the newer one may still run on it.
    pub fn is_downgrading_etcd(&self) -> bool {
        let line =
            |spec: &Option<Spec>| spec.as_ref().map(|spec| spec.running_version(crate::spec::Release::Etcd).line);
        let data = self.last_run.etcd.map(|version| version.line);
        data.is_some() && line(&self.target) == data && data < line(&self.applied) && self.restore().is_none()
    }

    /// Whether every pod has to stop on the way to the target.
    pub fn stops_all(&self) -> bool {
        self.needs_restart
            || self.restore().is_some_and(|restore| !restore.loaded)
            || (self.enters_external_etcd() && !self.members.is_empty())
    }

    /// Whether the plane was stopped on purpose, with its data kept.
    pub fn is_retained(&self) -> bool {
        matches!(self.phase, Phase::Retaining | Phase::Retained)
    }

    /// Also while its pods have yet to stop.
    pub fn is_paused(&self) -> bool {
        matches!(self.phase, Phase::Pausing | Phase::Paused)
    }

    /// Those of `volume_moves`, and that of `etcd replace --keep-pvc`.
    pub fn moves(&self) -> impl Iterator<Item = &VolumeMove> {
        let detach = match &self.task {
            Some(Task::Replace { detach, .. }) => detach.as_ref(),
            Some(Task::Restore(_) | Task::Backup { .. }) | None => None,
        };
        self.volume_moves.iter().chain(detach)
    }

    /// Whether `metadata` describes the present data of the member at `ordinal`.
    pub fn matches(&self, ordinal: Ordinal, metadata: &VolumeMetadata) -> bool {
        (&metadata.id, metadata.ordinal, &metadata.cluster_id) == (&self.id, ordinal, &self.cluster_id)
            && self.members.get(&ordinal).is_some_and(|member| member.generation == metadata.generation())
    }

    /// Whether the API server has yet to read the data of the last restore.
    pub fn has_unproven_restore(&self) -> bool {
        self.history.last_restore.as_ref().is_some_and(|restore| !restore.verified)
    }

    /// The last two data folders, and the one from before the last restore's first run.
    pub fn generations_to_keep(&self, metadata: &VolumeMetadata) -> Vec<DataGeneration> {
        let restore = self.history.last_restore.as_ref();
        let earlier = metadata
            .generations
            .iter()
            .rev()
            .filter(|generation| restore.is_some_and(|restore| **generation < restore.first));
        let replaced =
            Vec::from_iter(earlier.take(if restore.is_some_and(|restore| restore.keeps_all) { usize::MAX } else { 1 }));
        let last_two = &metadata.generations[metadata.generations.len().saturating_sub(2)..];
        metadata
            .generations
            .iter()
            .filter(|generation| last_two.contains(generation) || replaced.contains(generation))
            .copied()
            .collect()
    }
}

impl PlaneId {
    /// The Secret in which a successor keeps this plane's keys and record.
    pub fn keys_archive(&self) -> String {
        format!("{}-{self}", names::KEYS)
    }

    pub fn labels(&self, component: &str) -> Value {
        json!({names::MANAGED_BY: names::MANAGER, names::COMPONENT: component, names::PLANE_ID: self})
    }
}

impl std::fmt::Display for Phase {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(&format!("{self:?}").to_lowercase())
    }
}
