//! What `ctl` sees of the model: the host's objects, etcd's answers and the plane's own.

use std::sync::Arc;

use super::{
    Sim,
    api::{Api, NAMESPACE},
    controllers::ordinal,
    kubelet::{CONTROLLER_MANAGER, version},
    workers::SCHEDULER,
};
use crate::{
    failure::Failure,
    format::Scope,
    observed::{
        Alarm, Claim, Kind, Leadership, MemberHealth, MemberId, Object, Observed, PlaneApiStatus, Volume, secret_files,
    },
    pki,
    spec::{Minor, OptionalKind, Version},
};

impl Sim {
    pub fn observe_host(&mut self, api: &Api) -> Result<Observed, Failure> {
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

    pub fn ask_etcd(&self, seen: &mut Observed) {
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

    pub fn ask_api_server(&self) -> Result<PlaneApiStatus, String> {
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
}
