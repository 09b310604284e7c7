//! etcd's data folders, members, quorum and leader. It goes by the configuration files that `ctl` renders.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{
    Sim,
    controllers::ordinal,
    kubelet::{API_SERVER, version},
};
use crate::{
    format::{Ordinal, Uid},
    observed::{Kind, ListedMember, MemberId, Object},
    reconcile::EtcdChange,
    spec::{Minor, Version},
};

/// What a database holds.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Data {
    pub cluster: usize,
    /// The numbers of the acknowledged writes.
    pub writes: Arc<BTreeSet<u64>>,
    /// The newest versions that have opened it.
    pub kubernetes: Option<Minor>,
    pub etcd: Option<Minor>,
    pub is_downgrading: bool,
    pub setup: Option<String>,
    pub lacks_admins: bool,
    /// The members that a CORRUPT alarm names. It stops every write.
    pub corrupt: BTreeSet<MemberId>,
    /// The snapshot that it was loaded from.
    pub snapshot: Option<String>,
    /// The keys that its Secrets are under, and those of old values that its file still holds.
    pub encrypted: BTreeSet<String>,
    pub freed: BTreeSet<String>,
    pub grants: Vec<crate::format::Grant>,
    pub features: BTreeSet<crate::spec::Feature>,
    pub tokens: Vec<crate::format::Token>,
    pub workers: Vec<super::workers::Machine>,
}

#[derive(Clone, Default)]
pub struct Disk {
    /// By path, each with its member's ID.
    pub folders: BTreeMap<String, (u64, Data)>,
    pub is_full: bool,
}

/// A volume, and a path on it.
pub type Folder = (String, String);

#[derive(Clone, Default)]
pub struct Cluster {
    token: String,
    pub members: Vec<ListedMember>,
    pub leader: Option<u64>,
    pub committed: Data,
}

#[derive(Clone, Default)]
pub struct Etcd {
    pub disks: BTreeMap<String, Disk>,
    pub clusters: Vec<Cluster>,
    /// Counts changes, and so gives IDs and the numbers of writes.
    pub version: u64,
    /// The UIDs of two pods whose members take each other for inactive, for as long as both run.
    pub inactive_peers: Option<[Uid; 2]>,
}

impl Etcd {
    pub fn read(&self, (volume, path): &Folder) -> Option<&(u64, Data)> {
        self.disks.get(volume)?.folders.get(path)
    }

    pub fn write(&mut self, (volume, path): &Folder, member: u64, data: Data) {
        self.version += 1;
        self.disks.get_mut(volume).unwrap().folders.insert(path.clone(), (member, data));
    }

    /// One that was removed exits, and so does one whose folder has vanished.
    pub fn is_member(&self, folder: &Folder) -> bool {
        self.read(folder)
            .is_some_and(|(id, data)| self.clusters[data.cluster].members.iter().any(|member| member.id.0 == *id))
    }

    fn new_member(&mut self, ordinal: u32, learner: bool) -> ListedMember {
        self.version += 1;
        ListedMember { id: MemberId(self.version), ordinal: Some(Ordinal(ordinal)), started: false, learner }
    }

    pub fn new_cluster(&mut self, token: &str, ordinals: &[u32], data: Data) -> usize {
        let (id, members) = (self.clusters.len(), ordinals.iter().map(|at| self.new_member(*at, false)).collect());
        self.clusters.push(Cluster {
            token: token.into(),
            members,
            leader: None,
            committed: Data { cluster: id, ..data },
        });
        id
    }

    /// Gives a member that has not started yet its folder.
    pub fn join(&mut self, cluster: usize, ordinal: u32, folder: &Folder) -> Option<()> {
        let cluster = &mut self.clusters[cluster];
        let member =
            cluster.members.iter_mut().find(|member| member.ordinal == Some(Ordinal(ordinal)) && !member.started)?;
        member.started = true;
        let (id, data) = (member.id.0, cluster.committed.clone());
        self.write(folder, id, data);
        Some(())
    }
}

impl Sim {
    /// Each running member's pod, ID and folder.
    pub fn members_of(&self, cluster: usize) -> impl Iterator<Item = (&Arc<Object>, u64, &Folder)> {
        self.pods_of("etcd").filter_map(move |pod| {
            let folder = self.process(pod)?.folder.as_ref()?;
            let (id, _) = self.etcd.read(folder).filter(|(_, data)| data.cluster == cluster)?;
            Some((pod, *id, folder))
        })
    }

    pub fn voters(&self, cluster: usize) -> impl Iterator<Item = u64> {
        self.etcd.clusters[cluster].members.iter().filter(|member| !member.learner).map(|member| member.id.0)
    }

    pub fn has_quorum(&self, cluster: usize) -> bool {
        let up = self.members_of(cluster).filter(|(_, id, _)| self.voters(cluster).any(|voter| voter == *id));
        up.count() * 2 > self.voters(cluster).count()
    }

    /// Whether the member on this folder is a voter in a quorum.
    pub fn has_quorum_at(&self, folder: &Folder) -> bool {
        self.etcd.read(folder).is_some_and(|(id, data)| {
            self.voters(data.cluster).any(|voter| voter == *id) && self.has_quorum(data.cluster)
        })
    }

    pub fn folder_at(&self, ordinal: u32) -> Option<&Folder> {
        self.process(self.api.get(Kind::Pod, &format!("etcd-{ordinal}"))?.as_ref())?.folder.as_ref()
    }

    /// The cluster that a client reaches through this member, if it has a quorum.
    pub fn cluster_at(&self, ordinal: u32) -> Option<usize> {
        let folder = self.folder_at(ordinal).filter(|folder| self.has_quorum_at(folder))?;
        Some(self.etcd.read(folder)?.1.cluster)
    }

    /// `None` if etcd exits.
    pub fn start_member(&mut self, at: u32, version: Version) -> Option<Folder> {
        let config = self.api.get(Kind::ConfigMap, "etcd-config")?;
        let file = config.body["data"][format!("etcd-{at}")].as_str()?;
        let setting = |key: &str| file.lines().find_map(|line| line.strip_prefix(key)).unwrap();
        let folder = (self.volume_of(at)?, setting("data-dir: ").to_owned());
        if self.etcd.read(&folder).is_none() {
            let peers: Vec<_> =
                setting("initial-cluster: ").split(',').filter_map(|peer| ordinal(peer.split('=').next()?)).collect();
            let token = setting("initial-cluster-token: ");
            let cluster = match setting("initial-cluster-state: ") {
                "existing" => peers
                    .iter()
                    .find_map(|peer| self.cluster_at(*peer))
                    .filter(|found| self.etcd.clusters[*found].members.len() == peers.len())?,
                _ => match self.etcd.clusters.iter().rposition(|cluster| cluster.token == token) {
                    // Only a running peer can tell it that it has been bootstrapped before.
                    Some(known) if self.members_of(known).next().is_some() || !self.has_started(known, at) => known,
                    _ => self.etcd.new_cluster(token, &peers, Data::default()),
                },
            };
            self.etcd.join(cluster, at, &folder)?;
        }
        let newest = self.etcd.read(&folder)?.1.etcd;
        self.check(newest <= Some(version.line), || {
            format!("etcd {version} was started on data of {}", newest.unwrap())
        });
        self.etcd.is_member(&folder).then_some(folder)
    }

    fn has_started(&self, cluster: usize, at: u32) -> bool {
        self.etcd.clusters[cluster].members.iter().any(|member| member.ordinal == Some(Ordinal(at)) && member.started)
    }

    /// Elects leaders, raises the cluster's version once all members have it, and replicates.
    pub fn raft(&mut self) {
        for id in self.running_clusters() {
            let running: Vec<_> =
                self.members_of(id).map(|(pod, member, folder)| (member, folder.clone(), version(pod).line)).collect();
            if !self.has_quorum(id) {
                continue;
            }
            let is_up = |voter: &u64| running.iter().any(|(member, ..)| member == voter);
            let leader =
                self.voters(id).filter(is_up).max_by_key(|voter| Some(*voter) == self.etcd.clusters[id].leader);
            let cluster = &mut self.etcd.clusters[id];
            cluster.leader = leader;
            if cluster.members.iter().all(|member| is_up(&member.id.0)) {
                let (data, lines) = (&mut cluster.committed, || running.iter().map(|(.., line)| *line));
                data.is_downgrading &= lines().max() > data.etcd;
                data.etcd = data.etcd.max(lines().min().filter(|_| !data.is_downgrading));
            }
            let committed = cluster.committed.clone();
            for (member, folder, _) in running {
                if self.etcd.read(&folder).is_some_and(|(_, data)| *data != committed) {
                    self.etcd.write(&folder, member, committed.clone());
                }
            }
        }
    }

    fn running_clusters(&self) -> BTreeSet<usize> {
        self.processes
            .values()
            .filter_map(|process| Some(self.etcd.read(process.folder.as_ref()?)?.1.cluster))
            .collect()
    }

    /// The cluster behind an API server.
    fn cluster_of(&self, server: &Object) -> Option<usize> {
        let words = server.body["spec"]["containers"][0]["command"].as_array()?;
        let servers = words.iter().find_map(|word| word.as_str()?.strip_prefix("--etcd-servers="))?;
        servers.split(',').find_map(|url| self.cluster_at(ordinal(url.split('.').next()?)?))
    }

    pub fn is_readable(&self, cluster: usize) -> bool {
        self.etcd.clusters[cluster]
            .committed
            .snapshot
            .as_ref()
            .is_none_or(|snapshot| !self.unreadable.contains(snapshot))
    }

    /// Says whether the API server is ready.
    pub fn open_data(&mut self, server: &Object) -> bool {
        let Some(cluster) =
            self.cluster_of(server).filter(|cluster| self.is_readable(*cluster) && self.can_decrypt(server, *cluster))
        else {
            return false;
        };
        self.check_opening(cluster, version(server));
        let committed = &mut self.etcd.clusters[cluster].committed;
        committed.kubernetes = committed.kubernetes.max(Some(version(server).line));
        true
    }

    /// The cluster that a running API server reaches.
    pub fn reached(&self) -> Option<usize> {
        self.pods_of(API_SERVER).filter(|pod| self.is_running(pod)).find_map(|pod| self.cluster_of(pod))
    }

    /// The cluster that clients are served from.
    pub fn served(&self) -> Option<usize> {
        let mut ready = self.pods_of(API_SERVER).filter(|pod| self.process(pod).is_some_and(|process| process.ready));
        ready.find_map(|pod| self.cluster_of(pod))
    }

    /// A change inside the plane, if it serves. It is acknowledged once a quorum has it.
    pub fn commit(&mut self, change: impl FnOnce(&mut Data)) -> Option<()> {
        let cluster = self.served().filter(|cluster| self.etcd.clusters[*cluster].committed.corrupt.is_empty())?;
        self.etcd.version += 1;
        change(&mut self.etcd.clusters[cluster].committed);
        self.raft();
        Some(())
    }

    pub fn client_writes(&mut self) {
        let number = self.etcd.version;
        let writers = self.writers();
        self.commit(|data| {
            Arc::make_mut(&mut data.writes).extend([number]);
            data.encrypted.extend(writers);
        });
    }

    /// It is enough that one voter who stays has all of its peers.
    pub fn refuses_as_unhealthy(&self, via: u32, change: EtcdChange) -> bool {
        let Some((pair, cluster)) = self.etcd.inactive_peers.as_ref().zip(self.cluster_at(via)) else { return false };
        let removed = match change {
            EtcdChange::AddLearner(_) => None,
            EtcdChange::Remove(_, member) => Some(member.0),
            _ => return false,
        };
        let staying = self.members_of(cluster).filter(|(_, id, _)| Some(*id) != removed);
        BTreeSet::from_iter(staying.map(|(pod, ..)| pod.uid())) == pair.clone().into()
    }

    /// `None` if etcd refuses.
    pub fn change_etcd(&mut self, via: u32, change: EtcdChange) -> Option<()> {
        let id = self.cluster_at(via)?;
        let up: Vec<_> = self.members_of(id).map(|(_, member, _)| MemberId(member)).collect();
        let learner = self.etcd.new_member(0, true);
        let cluster = &mut self.etcd.clusters[id];
        match change {
            EtcdChange::AddLearner(at) => {
                // etcd wants all of its members connected, and allows one learner.
                let is_in_the_way =
                    |member: &ListedMember| member.learner || member.ordinal == Some(at) || !up.contains(&member.id);
                (!cluster.members.iter().any(is_in_the_way))
                    .then(|| cluster.members.push(ListedMember { ordinal: Some(at), ..learner }))
            }
            EtcdChange::Promote(_, id) => cluster
                .members
                .iter_mut()
                .find(|member| member.id == id && member.learner && up.contains(&id))
                .map(|member| member.learner = false),
            EtcdChange::Remove(_, id) => {
                cluster.members.iter().position(|member| member.id == id).map(|at| _ = cluster.members.remove(at))
            }
            EtcdChange::MoveLeader(_, id) => up.contains(&id).then(|| cluster.leader = Some(id.0)),
            EtcdChange::EnableDowngrade(line) => (cluster.committed.etcd == Some(line.next())).then(|| {
                (cluster.committed.etcd, cluster.committed.is_downgrading) = (Some(line), true);
            }),
            EtcdChange::CancelDowngrade => std::mem::take(&mut cluster.committed.is_downgrading).then_some(()),
            EtcdChange::ClearCorruptAlarm(id) => cluster.committed.corrupt.remove(&id).then_some(()),
            EtcdChange::CompactAndDefragment(_) => {
                cluster.committed.freed.clear();
                Some(())
            }
            EtcdChange::Compact | EtcdChange::Defragment(_) | EtcdChange::ClearSpaceAlarm => Some(()),
        }
    }
}
