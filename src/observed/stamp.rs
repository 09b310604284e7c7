//! Reading and writing what claims and volumes say of themselves.

use super::{Claim, Object};
use crate::{
    failure::Failure,
    format::{Life, Maker, Member, MemberState, Ordinal, Phase, PlaneId, Record, Stamp, names, stored},
    spec::{ETCD, Spec},
};

impl Stamp {
    pub fn read(object: &Object) -> Result<Option<Self>, Failure> {
        let text = object.annotation(names::STAMP).unwrap_or_default();
        stored::read(text.as_bytes(), Self::FORMAT.into(), &format!("the stamp on {}", object.handle()))
    }

    /// What `claim` should say. `None` until it has held a member's data.
    pub fn wanted(claim: &Claim, record: &Record, namespace: &str) -> Option<Self> {
        let spec: &Spec = record.spec()?;
        let before: Option<&Self> = claim.stamp.as_ref().filter(|stamp| stamp.id == record.id);
        let member =
            claim.ordinal.filter(|_| record.has_data_on(claim)).and_then(|at| record.members.get_key_value(&at));
        let Some((ordinal, member)) = member else {
            return before.map(|stamp| Self { current: false, protected: record.is_protected(), ..stamp.clone() });
        };
        let mut lives: Vec<Life> = before.map(|stamp| stamp.lives.clone()).unwrap_or_default();
        lives.retain(|life| *life != member.life);
        lives.push(member.life);
        Some(Self {
            format: Self::FORMAT,
            id: record.id.clone(),
            namespace: namespace.to_owned(),
            ordinal: *ordinal,
            lives,
            current: record.maker == Maker::Ctl,
            members: record.members.len() as u32,
            cluster_id: record.cluster_id.clone(),
            ran: record.ran,
            protected: record.is_protected(),
            profile: spec.profile,
            service_cidr: spec.service_cidr,
            token_issuer: spec.token_issuer.clone(),
            key_prefix: spec.etcd.key_prefix.clone(),
        })
    }

    /// As much of a lost record as the claims can tell: enough to serve their data again.
    pub fn rebuild_record(id: &PlaneId, claims: &[Claim]) -> Option<Record> {
        let stamped =
            || claims.iter().filter_map(|claim| Some((claim, claim.stamp.as_ref().filter(|stamp| stamp.id == *id)?)));
        let (claim, newest): (&Claim, &Self) =
            stamped().filter(|(_, stamp)| stamp.current).max_by_key(|(_, stamp)| stamp.life())?;
        let mut spec: Spec = Spec::defaults(newest.profile);
        spec.protect = newest.protected;
        spec.service_cidr = newest.service_cidr;
        spec.token_issuer.clone_from(&newest.token_issuer);
        spec.take_versions(&spec.clone(), newest.ran);
        spec.etcd.key_prefix.clone_from(&newest.key_prefix);
        spec.etcd.pvc_size = claim.size.unwrap_or(spec.etcd.pvc_size);
        spec.etcd.storage_class.clone_from(&claim.class);
        // A plane caught while changing its size can have an even number of members.
        spec.components.edit(&ETCD).replicas = newest.members | 1;
        let member = |ordinal: Ordinal| -> (Ordinal, Member) {
            let found = stamped().find(|(claim, stamp)| {
                claim.ordinal == Some(ordinal) && stamp.current && stamp.cluster_id == newest.cluster_id
            });
            let life: Life = found.map(|(_, stamp)| stamp.life()).unwrap_or_default();
            (ordinal, Member { state: MemberState::Voting, life, store: found.map(|(claim, _)| claim.uid().clone()) })
        };
        Some(Record {
            phase: Phase::Retained,
            applied: Some(spec),
            ran: newest.ran,
            cluster_id: newest.cluster_id.clone(),
            last_life: stamped().flat_map(|(_, stamp)| stamp.lives.iter().copied()).max().unwrap_or_default(),
            members: Ordinal::first(newest.members).map(member).collect(),
            ..Record::new(id.clone())
        })
    }
}
