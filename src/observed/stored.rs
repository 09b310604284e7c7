//! The record and the keys, as they meet the objects on the host.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};

use super::{Claim, Object, Volume};
use crate::{
    failure::Failure,
    format::{Authority, ClaimToDelete, Keys, MemberState, Record, Uid, VolumeMove, names},
    observed::Observed,
    spec::Retention,
};

impl Record {
    pub fn read(object: &Object) -> Result<Option<Self>, Failure> {
        Self::parse(&object.body["data"], object.plane(), object.namespace())
    }

    /// Whether a voter's data is on `claim`. A claim that came back from a cluster backup has a new UID.
    pub fn has_data_on(&self, claim: &Claim) -> bool {
        let Some((ordinal, member)) = claim.ordinal.and_then(|ordinal| self.members.get_key_value(&ordinal)) else {
            return false;
        };
        member.state == MemberState::Voting
            && (member.storage_uid.as_ref() == Some(claim.uid())
                || claim.metadata.as_ref().is_some_and(|metadata| self.matches(*ordinal, metadata)))
    }

    /// Whether `claim` has the data of a member that is out of etcd, or is to be removed from it.
    pub fn is_left_by_its_member(&self, claim: &Claim) -> bool {
        claim.ordinal.and_then(|ordinal| self.members.get(&ordinal)).is_some_and(|member| {
            matches!(member.state, MemberState::Leaving | MemberState::Vacant)
                && member.storage_uid.as_ref() == Some(claim.uid())
        })
    }

    /// Whether the StatefulSet made `claim` in place of one whose volume is being rescued. It has never held data.
    pub fn is_in_the_way(&self, claim: &Claim) -> bool {
        let is_for = |moving: &VolumeMove| moving.to == claim.name() && claim.volume.as_ref() != Some(&moving.volume);
        claim.metadata.is_none() && !self.has_data_on(claim) && self.volume_moves.iter().any(is_for)
    }

    /// The move that takes the volume of `claim` to another claim.
    pub fn move_from(&self, claim: &Claim) -> Option<&VolumeMove> {
        self.moves().find(|moving| moving.from == *claim.uid())
    }

    /// What becomes of `claim`, if a migration is to replace it.
    pub fn migrates(&self, claim: &Claim) -> Option<Retention> {
        self.migration.as_ref()?.claims.get(claim.uid()).copied()
    }

    pub fn is_temporary(&self, claim: &Claim) -> bool {
        self.migration.as_ref().is_some_and(|migration| migration.is_temporary(&ClaimToDelete::entry(claim).1))
    }

    pub fn is_to_delete(&self, claim: &Claim) -> bool {
        self.to_delete.contains_key(claim.uid())
    }
}

impl ClaimToDelete {
    pub fn entry(claim: &Claim) -> (Uid, Self) {
        (claim.uid().clone(), Self { claim: claim.name().to_owned(), volume: claim.volume.clone() })
    }
}

impl VolumeMove {
    pub fn new(volume: &Volume, to: String) -> Self {
        Self {
            from: volume.claim.clone().unwrap_or_default(),
            to,
            volume: volume.object_ref.name.clone(),
            reclaim: volume.reclaim,
            begun: false,
        }
    }

    /// Sets the volume of `claim` aside, under a name that no member uses.
    pub fn detach(claim: &Claim, seen: &Observed) -> Result<Self, Failure> {
        let unreadable =
            || Failure::refused(format!("claim {} is to be set aside, and you may not read its volume", claim.name()));
        let suffix: String = claim.uid().0.chars().take(8).collect();
        Ok(Self::new(seen.volume_of(claim).ok_or_else(unreadable)?, format!("{}-detached-{suffix}", claim.name())))
    }
}

pub fn secret_files(secret: &Object) -> BTreeMap<String, String> {
    let decode = |(name, encoded): (String, String)| {
        Some((name, String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok()?))
    };
    secret.part::<BTreeMap<String, String>>("/data").into_iter().filter_map(decode).collect()
}

impl From<&Object> for Keys {
    fn from(secret: &Object) -> Self {
        let mut files = secret_files(secret);
        if secret.name() == names::KARMADACTL_KEYS {
            // Its administrator's key signs the tokens too, and the API server verifies them by the certificate.
            let renamed = [(Self::TOKEN_KEY, "karmada.key"), (Self::TOKEN_PUBLIC_KEYS, "karmada.crt")]
                .map(|(to, from)| (to.to_owned(), from.to_owned()));
            let same = Authority::ALL
                .into_iter()
                .flat_map(|authority| [authority.bundle_file(), authority.key_file()])
                .map(|name| (name.clone(), name));
            files = same.chain(renamed).filter_map(|(to, from)| Some((to, files.get(&from)?.clone()))).collect();
        }
        Self(files)
    }
}
