//! etcd's objects. They follow the record's members, which trail the spec while the size changes.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow};
use serde_json::{Value, json};

use super::{Renderer, engine};
use crate::{
    format::{DataGeneration, Member, MemberState, Ordinal, PlaneId, names},
    observed::Manifest,
    spec::{ETCD, Minor, Policy, Size, Storage, etcd_args},
};

pub const MOUNT: &str = "/var/lib/etcd";

pub fn data_folder(id: &PlaneId, generation: DataGeneration) -> String {
    format!("{MOUNT}/{id}/{}", generation.0)
}

impl Renderer<'_> {
    pub fn etcd_services(&self) -> Result<Vec<Manifest>> {
        let members: Vec<_> =
            Ordinal::first(self.record.set_size().max(self.spec.members())).map(Ordinal::name).collect();
        self.manifests("etcd/services.yaml", &ETCD, json!({"members": members}))
    }

    pub fn etcd_config(&self) -> Result<Manifest> {
        let configured = self.record.members.iter().filter(|(_, member)| member.state != MemberState::Vacant);
        let files: BTreeMap<String, String> = configured
            .map(|(ordinal, member)| Ok((ordinal.name(), self.member_file(*ordinal, member)?)))
            .collect::<Result<_>>()?;
        let metadata: Value = json!({"name": names::ETCD_CONFIG, "labels": self.record.id.labels(ETCD.name)});
        Ok(Manifest::new(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": files}))?)
    }

    pub fn etcd_set(&self, replicas: u32, policy: Option<Policy>) -> Result<Manifest> {
        let fields = |policy: Policy| json!({"when_deleted": policy.when_deleted, "when_scaled": policy.when_scaled});
        let values = json!({"replicas": replicas, "policy": policy.map(fields)});
        let mut set = self.workload(&ETCD, values)?;
        // Certificates are not part of this: etcd reads them at every handshake. Whom it trusts, it reads only at start.
        let mut also = vec![
            json!(self.record.bootstrap_generation),
            json!(self.spec.etcd.quota),
            json!(self.spec.components.of(&ETCD).extra_args),
        ];
        also.extend(self.record.rotation_of_authorities().map(|rotation| json!(rotation.since)));
        Self::mark_pods(&mut set, json!(also));
        // Nor is the spread: a member that is where it should be need not restart for it.
        self.spread(&mut set, &ETCD);
        Ok(Manifest::new(set)?)
    }

    /// The policy that the StatefulSet carries. On 1.21, applying the field at all would fail.
    pub fn set_policy(&self) -> Option<Policy> {
        (self.context.native_retention && self.spec.storage() == Storage::Claims).then(|| self.spec.enforced_policy())
    }

    fn member_file(&self, ordinal: Ordinal, member: &Member) -> Result<String> {
        let namespace: &str = &self.context.namespace;
        let in_etcd =
            self.record.members.iter().filter(|(_, other)| other.state != MemberState::Vacant).map(|(other, _)| *other);
        let is_lone_on_empty_dir = self.spec.storage() == Storage::EmptyDir && self.record.members.len() == 1;
        let (state, peers): (&str, Vec<Ordinal>) = match member.state {
            MemberState::Bootstrapping => ("new", in_etcd.collect()),
            MemberState::Joining => ("existing", in_etcd.collect()),
            _ if is_lone_on_empty_dir => ("new", vec![ordinal]),
            // With data, etcd ignores both. Without, it finds nobody to join and exits: a lost volume
            // comes back neither as an empty plane nor as a voter that has forgotten its votes.
            _ => ("existing", vec![ordinal]),
        };
        let peers: Vec<_> = peers.into_iter().map(|peer| format!("{peer}={}", peer.peer_url(namespace))).collect();
        let values = json!({
            "member": ordinal.name(),
            "folder": data_folder(&self.record.id, member.generation),
            "initial_cluster": peers.join(","),
            "initial_state": state,
            "token": format!("{}-{}", self.record.id, member.generation.0),
            "peer_url": ordinal.peer_url(namespace),
            "client_url": ordinal.client_url(namespace),
            "quota": self.spec.etcd.quota.0,
            "feature_gates": self.spec.etcd.version.line >= Minor(3, 6),
        });
        let mut file = engine::document("etcd/member.yaml", &values)?;
        for (key, value) in &self.spec.components.of(&ETCD).extra_args {
            file[key] = etcd_args::to_config(key, value).map_err(|problem| anyhow!(problem))?;
        }
        Ok(super::yaml(&file))
    }
}

/// A claim that `ctl` makes itself. With `volume`, it is for that one alone.
pub fn claim(
    id: &PlaneId,
    name: &str,
    size: Size,
    class: Option<&str>,
    volume: Option<&str>,
    annotations: Value,
) -> Result<Manifest> {
    // Without a class, a claim for a classless volume would be given the host's default one.
    let class = class.or(volume.map(|_| ""));
    let values = json!({"name": name, "labels": id.labels(ETCD.name), "annotations": annotations, "size": size, "class": class, "volume": volume});
    Ok(Manifest::new(engine::document("etcd/claim.yaml", &values)?)?)
}

pub fn sweeper(id: &PlaneId) -> Result<Manifest> {
    Ok(Manifest::new(engine::document(
        "etcd/sweeper.yaml",
        &json!({"labels": id.labels(names::HELPER), "etcd": id.labels(ETCD.name)}),
    )?)?)
}
