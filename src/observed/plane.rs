//! One observation of a plane.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::{Claim, EtcdView, Kind, Object, PlaneApiStatus, Pod, Volume};
use crate::{
    failure::Failure,
    format::{
        Installer, Keyring, Keys, LastSnapshot, MemberState, Ordinal, Phase, PlaneId, Record, Scope, Uid,
        VolumeMetadata, names,
    },
    observed::{LostAddress, Node},
    spec::{Milestone, OptionalKind, Profile, SNAPSHOT, Spec},
};

#[derive(Clone, Default)]
pub struct Observed {
    pub scope: Scope,
    pub now: Timestamp,
    pub id: Option<PlaneId>,
    /// Everything with the plane's identity label, and nothing else.
    pub objects: Vec<Object>,
    /// Objects with the label of another plane.
    pub others: Vec<Object>,
    pub record: Option<Record>,
    pub claims: Vec<Claim>,
    pub pods: Vec<Pod>,
    /// Claims with a member's name and without the label. The StatefulSet goes by name alone.
    pub foreign_claims: Vec<Claim>,
    /// The volumes of present claims, and of those that were deleted. `None` if the user may not read volumes.
    pub volumes: Option<Vec<Volume>>,
    /// Those of the plane's pods. `None` if the user may not read nodes.
    pub nodes: Option<Vec<Node>>,
    pub lost_address: Option<LostAddress>,
    pub namespace: Option<Object>,
    /// Known not to exist, as opposed to hidden from the user.
    pub namespace_is_absent: bool,
    pub etcd: EtcdView,
    /// Why not, if no API server answers.
    pub plane_api: Option<Result<PlaneApiStatus, String>>,
    /// A first API server says that it is ready, and the kubelet has yet to notice.
    pub nearly_ready: bool,
    pub completed: BTreeSet<CompletedStep>,
}

/// How much of a plane to observe.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Depth {
    /// Only the volumes that were asked for, which are in no namespace.
    Volumes,
    /// The host's objects.
    Host,
    /// Also what etcd and the API server say.
    Plane,
}

/// What this run has done that leaves nothing to observe. Each is safe to do again in the next run.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum CompletedStep {
    Applied(Kind, String),
    /// A wait that the outcome does not depend on timed out.
    TimedOut(String),
    /// The user may not edit volumes.
    DeniedVolumes,
    DeniedRevisions,
    LoadedData,
    /// The claim's old data folders are gone.
    PrunedDataDirs(Uid),
    /// Old data folders could not be removed. They cost space, and nothing else.
    KeptDataDirs,
    /// With the SHA-256 of the snapshot.
    BackedUp(String),
    SavedSnapshot(LastSnapshot),
    SetUp,
    RestartedApiServer,
    /// With the members in these pods, every voter keeps refusing a change of membership.
    RefusedAsUnhealthy(BTreeSet<Uid>),
    ReadRestoredData,
    /// The external etcd holds what the plane's own does.
    Compared,
    MarkedPrefix,
    Compacted,
    Defragmented(Ordinal),
    /// etcd holds every value as the API servers write it now.
    Rewritten,
    RenewedTokens,
    /// The change inside the plane that is the whole goal.
    ChangedInside,
}

impl Observed {
    /// Sorts the labelled objects of a namespace. Without `id`, the plane is that of the most telling object.
    pub fn new(scope: Scope, now: Timestamp, id: Option<PlaneId>, objects: Vec<Object>) -> Result<Self, Failure> {
        let rank = |object: &&Object| -> [bool; 5] {
            let is_claim = object.kind == Kind::Claim;
            // While a predecessor's claims are being labelled, the rest of them belong to the new plane too.
            let is_inherited = is_claim
                && VolumeMetadata::read(object)
                    .ok()
                    .flatten()
                    .is_some_and(|metadata| Some(metadata.id) != object.plane());
            [
                object.is(Kind::ConfigMap, names::RECORD),
                object.kind == Kind::StatefulSet,
                object.is(Kind::Secret, names::KEYS),
                is_inherited,
                is_claim,
            ]
        };
        let id = id.or_else(|| objects.iter().max_by_key(rank)?.plane());
        let (objects, others): (Vec<Object>, Vec<Object>) =
            objects.into_iter().partition(|object| object.plane() == id);
        let of = |kind: Kind| objects.iter().filter(move |object| object.kind == kind);
        let stored = of(Kind::ConfigMap).find(|object| object.name() == names::RECORD);
        of(Kind::Claim).try_for_each(|claim| VolumeMetadata::read(claim).map(drop))?;
        let seen = Self {
            record: stored.map(Record::read).transpose()?.flatten(),
            claims: of(Kind::Claim).map(Claim::from).collect(),
            pods: of(Kind::Pod).map(Pod::from).collect(),
            scope,
            now,
            id,
            objects,
            others,
            ..Self::default()
        };
        Ok(seen)
    }

    pub fn set_volumes(&mut self, volumes: Option<Vec<Volume>>) -> Result<(), Failure> {
        self.volumes = volumes;
        self.volumes.iter().flatten().find_map(|volume| volume.unreadable.clone()).map_or(Ok(()), Err)
    }

    /// What a node says of itself overrules what its pods suggest.
    pub fn set_nodes(&mut self, nodes: Option<Vec<Node>>) {
        // The host deletes a pod that has ended without asking its node.
        let needs_node = |pod: &&mut Pod| {
            pod.node.is_some() && !(pod.ended && [names::HELPER, SNAPSHOT.name].contains(&pod.component.as_str()))
        };
        for (pod, nodes) in self.pods.iter_mut().filter(needs_node).zip(nodes.iter().cycle()) {
            pod.unreachable = !nodes.iter().any(|node| node.ready && Some(&node.name) == pod.node.as_ref());
            pod.ready &= !pod.unreachable;
        }
        self.nodes = nodes;
    }

    pub fn node_of(&self, pod: &Pod) -> Option<&Node> {
        self.nodes.iter().flatten().find(|node| Some(&node.name) == pod.node.as_ref())
    }

    /// The volume of the member at `ordinal`, if only some nodes can reach it.
    pub fn node_bound_volume(&self, ordinal: Ordinal) -> Option<&Volume> {
        self.volume_of(self.claim(ordinal)?).filter(|volume| volume.node_affinity.is_some())
    }

    /// Whether a node of the plane's is down, or seems to be.
    pub fn has_node_down(&self) -> bool {
        !self.etcd.silent.is_empty()
            || self.pods.iter().any(|pod| pod.unreachable && (pod.ordinal.is_some() || !pod.terminating))
    }

    /// The namespace as a plane that is yet to come sees it: whatever is there belongs to others.
    pub fn as_new_plane(&self, id: &PlaneId) -> Self {
        let members_claims = self.claims.iter().filter(|claim| claim.ordinal.is_some());
        Self {
            id: Some(id.clone()),
            objects: Vec::new(),
            others: [&self.objects[..], &self.others[..]].concat(),
            record: None,
            claims: Vec::new(),
            pods: Vec::new(),
            foreign_claims: members_claims.chain(&self.foreign_claims).cloned().collect(),

            ..self.clone()
        }
    }

    /// The objects of a retained plane that this one has begun to take over, and has yet to label. Also the copy of
    /// this one's own keys, where a successor made that and then lost its record.
    pub fn left_by_predecessor(&self) -> impl Iterator<Item = &Object> {
        let is_predecessor = |id: PlaneId| match &self.record {
            Some(record) if record.spec().is_some() => record.predecessor.as_ref().is_some_and(|old| old.id == id),
            // Without the record, the copy of its keys names it.
            record => {
                record.iter().flat_map(|record| &record.predecessor).any(|old| old.id == id)
                    || self.find(Kind::Secret, &id.keys_archive()).is_some()
            }
        };
        let is_own_copy =
            |object: &Object| self.id.as_ref().is_some_and(|id| object.is(Kind::Secret, &id.keys_archive()));
        self.others
            .iter()
            .filter(move |object| object.plane().is_some_and(|id| is_predecessor(id) || is_own_copy(object)))
    }

    /// The names of the volumes to read: those of its claims, of a predecessor's, and those that the record names.
    pub fn named_volumes(&self) -> impl Iterator<Item = String> {
        let inherited = self.left_by_predecessor().filter(|object| object.kind == Kind::Claim).map(Claim::from);
        let deleted = self.record.iter().flat_map(|record| record.to_delete.values()).map(|claim| claim.volume.clone());
        let moving = self.record.iter().flat_map(Record::moves).map(|moving| moving.volume.clone());
        self.claims.iter().cloned().chain(inherited).map(|claim| claim.volume).chain(deleted).flatten().chain(moving)
    }

    /// With those as the plane's own. Their keys may be among its objects already, so a removal takes all or nothing.
    pub fn with_predecessor(&self) -> Self {
        let (mut whole, left) = (self.clone(), Vec::from_iter(self.left_by_predecessor().cloned()));
        whole.others.retain(|other| !left.contains(other));
        whole.foreign_claims.retain(|claim| left.iter().all(|object| object.uid() != *claim.uid()));
        whole.claims.extend(left.iter().filter(|object| object.kind == Kind::Claim).map(Claim::from));
        whole.objects.extend(left);
        whole
    }

    /// The record, or else as much of it as the claims can tell.
    pub fn best_record(&self) -> Option<Record> {
        let id = self.id.as_ref()?;
        let is_telling = |record: &&Record| record.spec().is_some() || record.phase == Phase::Purging;
        let stored = self.record.as_ref();
        // A claim and its volume are annotated together, and either write can be the one that is lost.
        let annotated = |claim: &Claim| {
            let volume = self.volume_of(claim).filter(|volume| volume.claim.as_ref() == Some(claim.uid()));
            Claim { metadata: claim.metadata.clone().or_else(|| volume?.metadata.clone()), ..claim.clone() }
        };
        let rebuilt = || VolumeMetadata::rebuild_record(id, &Vec::from_iter(self.claims.iter().map(annotated)));
        stored
            .filter(is_telling)
            .cloned()
            .or_else(rebuilt)
            .or(stored.cloned())
            .or_else(|| Some(Record::new(id.clone())))
    }

    pub fn installer(&self) -> Installer {
        self.record.as_ref().map(|record| record.installer).unwrap_or_default()
    }

    pub fn of(&self, kind: Kind) -> impl Iterator<Item = &Object> {
        self.objects.iter().filter(move |object| object.kind == kind)
    }

    pub fn find(&self, kind: Kind, name: &str) -> Option<&Object> {
        self.objects.iter().find(|object| object.is(kind, name))
    }

    pub fn set(&self) -> Option<&Object> {
        self.find(Kind::StatefulSet, names::ETCD_SET)
    }

    /// The folder on a node that holds etcd's data, if that is where it is.
    pub fn host_path(&self) -> Option<&str> {
        self.set()?.items("/spec/template/spec/volumes").iter().find_map(|volume| volume["hostPath"]["path"].as_str())
    }

    pub fn keys(&self) -> Option<&Object> {
        self.find(
            Kind::Secret,
            if self.installer() == Installer::Karmadactl { names::KARMADACTL_KEYS } else { names::KEYS },
        )
    }

    /// The API server's Secret, while it has the last copy of the encryption keys.
    pub fn spare_keyring(&self) -> Option<&Object> {
        self.of(Kind::Secret).find(|secret| {
            self.keys().is_none()
                && secret.name().ends_with("-certs")
                && secret.body["data"].get(Keys::KEYRING).is_some()
        })
    }

    pub fn keyring(&self) -> Keyring {
        self.keys().or(self.spare_keyring()).map(|secret| Keys::from(secret).keyring()).unwrap_or_default()
    }

    /// Whichever plane's it is: a namespace has room for one.
    pub fn stored_record(&self) -> Option<&Object> {
        self.objects.iter().chain(&self.others).find(|object| object.is(Kind::ConfigMap, names::RECORD))
    }

    pub fn claim(&self, ordinal: Ordinal) -> Option<&Claim> {
        self.claims.iter().find(|claim| claim.ordinal == Some(ordinal))
    }

    pub fn volume_of(&self, claim: &Claim) -> Option<&Volume> {
        self.volume(claim.volume.as_ref()?)
    }

    pub fn volume(&self, name: &str) -> Option<&Volume> {
        self.volumes.iter().flatten().find(|volume| volume.object_ref.name == name)
    }

    pub fn spec(&self) -> Option<&Spec> {
        self.record.as_ref()?.spec()
    }

    /// Where clients reach the plane, unless only its data is left.
    pub fn address(&self) -> Option<String> {
        let record = self.record.as_ref().filter(|record| record.phase != Phase::Retained)?;
        record.outside_url().or_else(|| Some(record.spec()?.inside_url(&self.scope.namespace)))
    }

    /// Whether any of the plane's workloads or pods exist.
    pub fn is_running(&self) -> bool {
        self.objects.iter().any(|object| matches!(object.kind, Kind::Deployment | Kind::StatefulSet | Kind::Pod))
    }

    /// Whether `pause` has stopped the plane, or has begun to.
    pub fn is_paused(&self) -> bool {
        self.record.as_ref().is_some_and(Record::is_paused)
    }

    /// Whether someone has scaled every workload to zero, and the data is still whole.
    pub fn is_scaled_to_zero(&self) -> bool {
        let workloads = Vec::from_iter(self.of(Kind::Deployment).chain(self.set()));
        let is_whole = |record: &Record| {
            record.phase == Phase::Ready
                && self.lost_members(record).is_empty()
                && self.terminating_claims(record).next().is_none()
        };
        self.installer() == Installer::Ctl
            && !workloads.is_empty()
            && workloads.iter().all(|workload| workload.count("/spec/replicas") == 0)
            && self.record.as_ref().is_some_and(is_whole)
    }

    /// The command that starts a plane which was stopped.
    pub fn start_command(&self) -> String {
        self.scope.command(if self.is_paused() { "resume" } else { "init" })
    }

    /// The optional kinds to look for. Without a record, it can be any.
    pub fn optional_kinds(&self) -> BTreeSet<OptionalKind> {
        match &self.record {
            Some(record) => record.optional_kinds.clone(),
            None => OptionalKind::ALL.into_iter().filter(|_| !self.objects.is_empty()).collect(),
        }
    }

    pub fn cron_job(&self) -> Option<&Object> {
        self.find(Kind::CronJob, SNAPSHOT.name)
    }

    /// The one that was noted on Service `etcd-client`.
    pub fn noted_snapshot(&self) -> Option<LastSnapshot> {
        serde_json::from_str(self.find(Kind::Service, names::ETCD_CLIENT)?.annotation(names::LAST_SNAPSHOT)?).ok()
    }

    pub fn last_snapshot(&self) -> Option<LastSnapshot> {
        let scheduled = self.pods_of(SNAPSHOT.name).filter_map(Pod::snapshot).max();
        let time =
            || Some(LastSnapshot { time: self.cron_job()?.part::<Option<_>>("/status/lastSuccessfulTime")?, id: None });
        scheduled.or_else(time).max(self.noted_snapshot())
    }

    pub fn member_pod(&self, ordinal: Ordinal) -> Option<&Pod> {
        self.pods.iter().find(|pod| pod.ordinal == Some(ordinal))
    }

    /// The members that can answer. A bootstrapping one takes connections long before it does, and would hold up every observation.
    pub fn running_members(&self) -> impl Iterator<Item = (Ordinal, &Pod)> {
        let is_bootstrapping = |ordinal: Ordinal| {
            self.record.iter().any(|record| {
                record.in_state(MemberState::Bootstrapping).any(|initial_member| initial_member == ordinal)
            })
        };
        let running = self.pods.iter().filter(|pod| pod.is_up());
        running
            .filter_map(|pod| Some((pod.ordinal?, pod)))
            .filter(move |(ordinal, pod)| pod.ready || !is_bootstrapping(*ordinal))
    }

    /// The profile, if an API server can answer. Without its etcd one stays ready for a while, and hangs.
    pub fn ready_plane(&self) -> Option<Profile> {
        let spec = self.spec().filter(|_| self.installer() == Installer::Ctl)?;
        let has_store = spec.members() == 0 || self.running_members().next().is_some();
        (has_store && self.pods_of(spec.profile.api_server().name).any(|pod| pod.ready)).then_some(spec.profile)
    }

    /// The profile, if components wait to be launched until an API server that is starting is ready.
    pub fn starting_plane(&self) -> Option<Profile> {
        let spec = self.spec().filter(|_| self.installer() == Installer::Ctl)?;
        let profile = spec.profile;
        let servers = || self.pods_of(profile.api_server().name);
        let is_awaited = spec.deployments().any(|component| {
            component.starts_after == Milestone::ApiServer && self.find(Kind::Deployment, component.name).is_none()
        });
        (is_awaited && servers().any(|pod| pod.is_up()) && !servers().any(|pod| pod.ready)).then_some(profile)
    }

    pub fn pods_of<'a>(&'a self, component: &'a str) -> impl Iterator<Item = &'a Pod> {
        self.pods.iter().filter(move |pod| pod.component == component)
    }
}
