//! `rotate start` and `rotate finish`.

use std::collections::BTreeSet;

use super::{Context, draft::Draft};
use crate::{
    failure::Failure,
    format::{Authority, KeyKind, Keys, Phase, RotationStage},
    pki,
    reconcile::health,
    spec::Storage,
    words::listed,
};

#[derive(Clone, Debug, Default)]
pub struct Start {
    /// Empty for all that the plane has.
    pub only: BTreeSet<KeyKind>,
    /// An authority of the user's.
    pub supplied: Keys,
}

fn names(kinds: &BTreeSet<KeyKind>) -> String {
    listed(kinds.iter().map(|kind| kind.name()))
}

/// Every member restarts, or is defragmented.
fn require_health(context: &Context<'_>) -> Result<(), Failure> {
    let record = context.record()?;
    match health::of_etcd(record, context.seen).into_iter().next().filter(|_| record.phase == Phase::Ready) {
        Some(problem) => Err(Failure::from(problem).or_hint(context.seen.scope.see_status())),
        None => Ok(()),
    }
}

pub(super) fn start(asked: &Start, context: &Context<'_>) -> Result<Draft, Failure> {
    let (seen, mut draft) = (context.seen, context.in_place("")?);
    let encrypts =
        draft.target().is_some_and(|spec| spec.encryption.is_some()) && !draft.keys.keyring().keys.is_empty();
    let mut kinds = if asked.only.is_empty() { KeyKind::ALL.into() } else { asked.only.clone() };
    if !encrypts && kinds.remove(&KeyKind::EncryptionKey) && !asked.only.is_empty() {
        let hint = format!("to encrypt its Secrets, run: {}", seen.scope.command("upgrade --encrypt-secrets"));
        return Err(Failure::refused("the plane has no encryption key").hint(hint));
    }
    if !asked.supplied.0.is_empty() && !kinds.contains(&KeyKind::Authorities) {
        return Err(Failure::invalid("--ca-cert-file has no meaning unless the authorities are rotated"));
    }
    let new = context.new_identity.keys.clone().with(&asked.supplied);
    let has_ended = |authority: Authority| {
        draft.keys.trust(authority).ok().and_then(pki::expiry).is_some_and(|end| end <= seen.now)
    };
    if kinds.contains(&KeyKind::Authorities) && Authority::ALL.into_iter().any(has_ended) {
        let authorities = [KeyKind::Authorities];
        draft.keys =
            draft.keys.with_next(&authorities.into(), &new, &context.new_identity.encryption_key).promoted(authorities);
        draft.preview.summary = "Replace the authorities at once, because they have expired".into();
        draft.preview.steps = vec!["stop the plane, and start it under new authorities".into()];
        draft
            .preview
            .warnings
            .push("every kubeconfig has to be made anew, and there is nothing to finish afterwards".into());
        return Ok(draft);
    }
    let (record, begun) = (context.record()?, draft.keys.rotating());
    let authority = |keys: &Keys| {
        keys.clone().promoted(KeyKind::ALL).trust(Authority::Plane).map(pki::certificates).unwrap_or_default()
    };
    let is_the_same =
        begun.is_superset(&kinds) && (asked.supplied.0.is_empty() || authority(&draft.keys) == authority(&new));
    if !record.retiring.is_empty() || !(begun.is_empty() || is_the_same) {
        let failure = Failure::refused(format!("a rotation of {} is under way", names(&(&begun | &record.retiring))));
        return Err(failure.hint(format!("finish it first: {}", seen.scope.command("rotate finish"))));
    }
    require_health(context)?;
    if begun.is_empty() {
        if kinds.contains(&KeyKind::Authorities) {
            draft.preview.warnings.extend(check_authority(&draft.keys, &new, asked)?);
        }
        draft.keys = draft.keys.with_next(&kinds, &new, &context.new_identity.encryption_key);
        draft.initial_record.rotation = None;
    }
    let kinds = draft.keys.rotating();
    let restarts =
        kinds.contains(&KeyKind::Authorities) && draft.target().is_some_and(|spec| spec.storage() != Storage::External);
    draft.preview.summary = format!("Start rotating {}", names(&kinds));
    let steps = [
        (restarts, "restart etcd's members one at a time, so that they accept the new authority too"),
        (true, "roll the API servers, so that they accept the old keys and the new"),
        (true, "roll them again, and the controllers, so that they use the new ones"),
        (kinds.contains(&KeyKind::EncryptionKey), "rewrite what is encrypted, and check it in etcd"),
    ];
    draft.preview.steps = steps.into_iter().filter(|(due, _)| *due).map(|(_, step)| step.to_owned()).collect();
    draft.preview.notes.push("Old and new credentials both work until rotate finish.".into());
    Ok(draft)
}

/// Gives a warning, if there is cause for one.
fn check_authority(old: &Keys, new: &Keys, asked: &Start) -> Result<Option<String>, Failure> {
    if old.authority_id() == new.authority_id() {
        return Err(Failure::refused("--ca-key-file is the key that the plane's authority has now")
            .hint("name a new authority"));
    }
    let (before, after) = (old.trust(Authority::Plane)?, pki::certificates(new.trust(Authority::Plane)?));
    Ok(if pki::certificates(before).iter().any(|shared| after.contains(shared)) {
        Some(
            "--ca-cert-file shares a certificate with the old bundle, so all that chains to that one stays accepted"
                .into(),
        )
    } else {
        (asked.supplied.0.is_empty() && !old.has_generated_authority()).then(|| {
            "the plane's authority was not made by ctl, and the new one is; name one of your own with --ca-cert-file and --ca-key-file".into()
        })
    })
}

pub(super) fn finish(only: &BTreeSet<KeyKind>, context: &Context<'_>) -> Result<Draft, Failure> {
    let (record, seen, mut draft) = (context.record()?, context.seen, context.in_place("")?);
    let mut kinds = draft.keys.rotating();
    // The record of a finish is written before the keys are.
    kinds.retain(|kind| (only.is_empty() || only.contains(kind)) && !record.retiring.contains(kind));
    if kinds.is_empty() && record.retiring.is_empty() {
        return Ok(Draft::nothing(record, seen));
    }
    if !kinds.is_empty() && record.rotation.as_ref().is_none_or(|rotation| rotation.stage != RotationStage::Started) {
        let failure = Failure::refused("not every pod uses the new keys yet");
        return Err(failure.hint(format!(
            "first run: {}",
            seen.scope.command(&health::rotation_command("start", &draft.keys.rotating()))
        )));
    }
    require_health(context)?;
    draft.initial_record.retiring.extend(kinds);
    let kinds = &draft.initial_record.retiring;
    draft.preview.summary = format!("Finish rotating {}", names(kinds));
    draft.preview.steps =
        vec!["delete the old keys".into(), "restart every server that accepts them, one pod at a time".into()];
    draft.preview.warnings.extend(kinds.iter().filter_map(|kind| match kind {
        KeyKind::Authorities => {
            Some("every kubeconfig and certificate from before rotate start stops working".to_owned())
        }
        KeyKind::TokenKey => Some(
            "every service account token from before rotate start stops working; token Secrets get new ones, and bootstrap tokens end".to_owned(),
        ),
        KeyKind::EncryptionKey => None,
    }));
    draft.preview.notes.push("Backups and snapshots from before keep the old keys, and still restore.".into());
    Ok(draft)
}
