//! Reading and writing what claims and volumes say of themselves.

use super::{Claim, Object};
use crate::{
    failure::Failure,
    format::{
        DataGeneration, EncryptionState, Installer, Member, MemberState, Ordinal, Phase, PlaneId, Record,
        VolumeMetadata, Writer, names, stored,
    },
    spec::{ETCD, Spec},
};

/// A member that was still joining has a folder that no claim names, and its number must not be used again.
const UNANNOTATED: u32 = 100;

impl VolumeMetadata {
    pub fn read(object: &Object) -> Result<Option<Self>, Failure> {
        let text = object.annotation(names::VOLUME_METADATA).unwrap_or_default();
        stored::read(text.as_bytes(), &format!("the annotation {} on {}", names::VOLUME_METADATA, object.object_ref()))
    }

    /// What `claim` should say. `None` until it has held a member's data.
    pub fn wanted(claim: &Claim, record: &Record, namespace: &str) -> Option<Self> {
        let spec = record.spec()?;
        let before = claim.metadata.as_ref().filter(|metadata| metadata.id == record.id);
        let member =
            claim.ordinal.filter(|_| record.has_data_on(claim)).and_then(|at| record.members.get_key_value(&at));
        let Some((ordinal, member)) = member else {
            return before.map(|metadata| Self {
                current: false,
                protected: record.is_protected(),
                ..metadata.clone()
            });
        };
        let mut generations = before.map(|metadata| metadata.generations.clone()).unwrap_or_default();
        generations.retain(|generation| *generation != member.generation);
        generations.push(member.generation);
        let encryption_keys = record.encryption.as_ref().map(|state| state.in_use.clone()).unwrap_or_default();
        Some(Self {
            format: if encryption_keys.is_empty() { spec.service_cidr.oldest_format() } else { 2 },
            encryption_keys,
            id: record.id.clone(),
            namespace: namespace.to_owned(),
            ordinal: *ordinal,
            generations,
            current: record.installer == Installer::Ctl,
            members: record.members.len() as u32,
            cluster_id: record.cluster_id.clone(),
            // Ahead of the record during an upgrade: were that lost, nothing else would tell how far it got.
            last_run: record.last_run.or_newer(spec),
            protected: record.is_protected(),
            profile: spec.profile,
            service_cidr: spec.service_cidr,
            token_issuer: spec.token_issuer.clone(),
            key_prefix: spec.etcd.key_prefix.clone(),
        })
    }

    /// As much of a lost record as the claims can tell: enough to serve their data again.
    pub fn rebuild_record(id: &PlaneId, claims: &[Claim]) -> Option<Record> {
        let annotated = || {
            claims
                .iter()
                .filter_map(|claim| Some((claim, claim.metadata.as_ref().filter(|metadata| metadata.id == *id)?)))
        };
        let (claim, newest) =
            annotated().filter(|(_, metadata)| metadata.current).max_by_key(|(_, metadata)| metadata.generation())?;
        let mut spec = Spec::defaults(newest.profile);
        // A change of it may have been cut off between two claims.
        spec.protect = annotated().any(|(_, metadata)| metadata.protected);
        spec.service_cidr = newest.service_cidr;
        spec.token_issuer.clone_from(&newest.token_issuer);
        spec.take_versions(&spec.clone(), newest.last_run);
        spec.etcd.key_prefix.clone_from(&newest.key_prefix);
        spec.etcd.pvc_size = claim.size.unwrap_or(spec.etcd.pvc_size);
        spec.etcd.storage_class.clone_from(&claim.class);
        // A plane caught while changing its size can have an even number of members.
        spec.components.edit(&ETCD).replicas = newest.members | 1;
        let member = |ordinal: Ordinal| -> (Ordinal, Member) {
            let found = annotated().find(|(claim, metadata)| {
                claim.ordinal == Some(ordinal) && metadata.current && metadata.cluster_id == newest.cluster_id
            });
            let generation = found.map(|(_, metadata)| metadata.generation()).unwrap_or_default();
            (
                ordinal,
                Member {
                    state: MemberState::Voting,
                    generation,
                    storage_uid: found.map(|(claim, _)| claim.uid().clone()),
                },
            )
        };
        // A key is used only once every claim names it, and is dropped from them only when it is used no more.
        let current = annotated().filter(|(_, metadata)| metadata.current && metadata.cluster_id == newest.cluster_id);
        let in_use = current
            .map(|(_, metadata)| metadata.encryption_keys.clone())
            .reduce(|all, each| &all & &each)
            .unwrap_or_default();
        let writer = in_use.last().map(|key| {
            spec.encryption = Some(Default::default());
            Writer { key: key.clone(), resources: spec.encrypted_resources() }
        });
        let newest_folder = annotated().flat_map(|(_, metadata)| metadata.generations.iter().copied()).max();
        Some(Record {
            encryption: writer.is_some().then_some(EncryptionState { writer, in_use, verified: false }),
            phase: Phase::Retained,
            applied: Some(spec),
            last_run: newest.last_run,
            cluster_id: newest.cluster_id.clone(),
            last_generation: DataGeneration(newest_folder.unwrap_or_default().0 + UNANNOTATED),
            members: Ordinal::first(newest.members).map(member).collect(),
            ..Record::new(id.clone())
        })
    }
}
