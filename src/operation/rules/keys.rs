//! The rules on keys: the data always has one that opens it, and the plan says whose credentials end or come back.

use std::collections::BTreeSet;

use super::RuleInput;
use crate::{
    failure::{Failure, Reason},
    format::{KeyKind, Keys, Rotation, RotationStage, Source},
    observed::HostFacts,
    operation::{
        Consent, Operation,
        draft::{Draft, Purpose},
        init::Init,
        restore::{Authorities, Unreadable},
    },
    pki::access::{self, GrantState},
    reconcile::PlaneApiChange,
    spec::{Encryption, Storage},
    words::listed,
};

/// `init --keys-from`. Keys that are there stay, and get only the encryption keys that they lack.
pub fn keys_come_from_a_backup(draft: &mut Draft, input: &RuleInput) -> Result<(), Failure> {
    let Some(Operation::Init(Init { keys_from: Some(contents), .. })) = &input.operation else { return Ok(()) };
    let Some(record) = input.served(draft) else {
        let failure = Failure::refused("the namespace holds no data for those keys");
        return Err(
            failure.hint(format!("look for its volumes first: {}", input.seen.scope.command("volumes recover")))
        );
    };
    let opens = record.encryption.iter().any(|state| !state.in_use.is_disjoint(&contents.keys.keyring().names()));
    if contents.id != record.id && record.origin.as_ref().is_none_or(|origin| origin.id != contents.id) && !opens {
        return Err(Failure::refused(format!(
            "the backup is of plane {}, and this is plane {}",
            contents.id, record.id
        )));
    }
    if input.seen.keys().is_none() {
        draft.keys = contents.keys.clone();
        draft.preview.warnings.retain(|warning| warning != crate::operation::init::NEW_KEYS);
        draft.preview.warnings.push(format!("the plane gets its keys of {:.0}, so the credentials of that time work again, also if they were rotated since", contents.taken));
    } else if draft.target().is_some() {
        draft.keys.set_keyring(draft.keys.keyring().with_older(contents.keys.keyring()));
        draft.preview.notes.push("The plane has its keys, so only encryption keys are taken from the backup.".into());
    }
    Ok(())
}

/// The record is written before the keys, and either can be lost.
pub fn the_rotation_follows_the_keys(draft: &mut Draft, input: &RuleInput) -> Result<(), Failure> {
    if draft.target().is_none() {
        return Ok(());
    }
    let record = &mut draft.initial_record;
    draft.keys = std::mem::take(&mut draft.keys).promoted(record.retiring.iter().copied());
    let keys = draft.keys.rotating();
    let has_the_same = input.seen.keys().is_some_and(|live| Keys::from(live).rotating().is_superset(&keys));
    record.rotation = match record.rotation.take() {
        _ if keys.is_empty() => None,
        Some(rotation) if rotation.keys.is_superset(&keys) && has_the_same => Some(Rotation { keys, ..rotation }),
        _ => Some(Rotation { keys, stage: RotationStage::Trusting, since: input.seen.now }),
    };
    let is_lone = record.spec().is_some_and(|spec| spec.storage() == Storage::EmptyDir && spec.members() == 1);
    if is_lone && input.served(draft).is_some() && draft.changes_etcds_trust(&input.seen) {
        return Err(Failure::refused("etcd's only member keeps its data in its pod, which new authorities restart")
            .hint(format!("grow it first: {}", input.seen.scope.command("upgrade --etcd-replicas 3"))));
    }
    Ok(())
}

/// No draft drops an encryption key. Only the loop does, once etcd has shown that nothing is under it.
pub fn a_key_opens_the_data(draft: &mut Draft, input: &RuleInput) -> Result<(), Failure> {
    let (seen, is_same_plane) = (&input.seen, input.seen.id.as_ref() == Some(&draft.initial_record.id));
    let present = if is_same_plane { seen.keyring() } else { Default::default() };
    let record = &mut draft.initial_record;
    let is_loading =
        record.restore().is_some_and(|restore| !restore.loaded && matches!(restore.source, Source::Snapshot(_)));
    let Some(spec) = record.target.as_mut().filter(|_| matches!(draft.purpose, Purpose::Serve)) else { return Ok(()) };
    let restored = input.loaded().map(|contents| contents.keys.keyring()).unwrap_or_default();
    let mut keyring = present.clone().with_older(draft.keys.keyring()).with_older(restored);
    if draft.keys.rotating().contains(&KeyKind::EncryptionKey) {
        keyring = draft.keys.keyring().with_older(keyring);
    }
    if let Some(state) = record.encryption.as_mut().filter(|_| !is_loading) {
        let missing = &state.in_use - &keyring.names();
        if !missing.is_empty() {
            draft.preview.warnings.push(go_on_without(&missing, input)?);
            (state.in_use, state.verified) = (&state.in_use - &missing, false);
        }
    }
    if is_same_plane && seen.spec().is_none() && !keyring.keys.is_empty() && !input.names("encryption") {
        spec.encryption = Some(Encryption { resources: Vec::from_iter(keyring.resources.clone()) });
    }
    if spec.encryption.is_some() && keyring.keys.is_empty() {
        keyring.keys.extend(draft.new_encryption_key.clone());
    }
    if keyring.keys.is_empty() {
        return Ok(());
    }
    if spec.components.of(spec.profile.api_server()).extra_args.contains_key("encryption-provider-config") {
        return Err(Failure::refused(
            "the data may be encrypted with ctl's key, which an encryption-provider-config of your own would hide",
        )
        .hint(format!("decrypt it first: {}", seen.scope.command("upgrade --no-encrypt-secrets"))));
    }
    let has_own = |spec: &crate::spec::Spec| {
        spec.components.of(spec.profile.api_server()).extra_args.contains_key("encryption-provider-config")
    };
    if present.keys.is_empty()
        && record.applied.iter().chain(input.loaded().map(|contents| &contents.spec)).any(has_own)
    {
        return Err(Failure::refused(
            "the data may be encrypted with an encryption-provider-config of your own, which ctl's key would hide",
        )
        .hint("decrypt it and take that argument out first, and then add --encrypt-secrets"));
    }
    keyring.resources.extend(spec.encrypted_resources());
    let state = record.encryption.get_or_insert_default();
    state.writer.take_if(|writer| !keyring.names().contains(&writer.key));
    state.verified &= !is_loading && state.writer == keyring.writer_for(spec);
    draft.keys.set_keyring(keyring);
    Ok(())
}

/// Gives the warning. The volumes name a key until its last value is rewritten and a moment longer, so only the user
/// can know that the data does not need it.
fn go_on_without(missing: &BTreeSet<String>, input: &RuleInput) -> Result<String, Failure> {
    let (keys, command) = (listed(missing), |words: &str| input.seen.scope.command(words));
    if matches!(input.operation, Some(Operation::Init(Init { unreadable: Unreadable::Allow, .. }))) {
        return Ok(format!(
            "what is still encrypted with {keys} cannot be read, and the API server does not get ready while a Secret is"
        ));
    }
    Err(Failure::refused(format!("the data is encrypted, and its key {keys} is missing")).hint(format!(
        "take it from a backup that has it: {}\nor go on without it, if the data has been decrypted: {}\nor put a backup's data back too: {}",
        command("init --keys-from FILE"),
        command("init --allow-unreadable"),
        command("restore FILE")
    )))
}

pub fn what_old_data_revives_is_named(draft: &mut Draft, input: &RuleInput) -> Result<(), Failure> {
    if draft.purging().is_some()
        && input.seen.spec().is_some_and(|spec| spec.storage() == Storage::External && spec.encryption.is_some())
    {
        draft
            .preview
            .warnings
            .push("the encryption key goes, so nothing can read the Secrets that stay in the external etcd".into());
    }
    let Some(old) = input.loaded().map(|contents| &contents.keys) else { return Ok(()) };
    let is_accepted = old.token_key_id().is_some_and(|id| draft.keys.token_key_ids().contains(&id));
    let note = match &input.operation {
        Some(Operation::InitFromBackup(asked)) if asked.authorities == Authorities::New => return Ok(()),
        _ if input.seen.keys().is_none() || matches!(input.operation, Some(Operation::InitFromBackup(_))) => {
            "The plane gets the backup's keys, so every kubeconfig and token of that time works on it, also those that were rotated or revoked since."
        }
        _ if is_accepted => {
            "Access that was revoked since the backup works again, as do the tokens of service accounts that were deleted since. Access that was granted since ends."
        }
        _ => {
            "The token key was rotated since the backup, so its tokens stay refused, and every grant needs a new kubeconfig."
        }
    };
    draft.preview.notes.push(note.into());
    let present = input.seen.keys().map(Keys::from).filter(|_| matches!(input.operation, Some(Operation::Restore(_))));
    if present.as_ref().is_some_and(|keys| keys.authority_id() != old.authority_id()) {
        draft
            .preview
            .notes
            .push("The authorities were rotated since the backup, and the old ones stay refused.".into());
    }
    if present.is_some_and(|keys| !keys.keyring().names().is_superset(&old.keyring().names())) {
        draft.preview.notes.push("The backup's encryption key comes back until its data has been rewritten.".into());
    }
    Ok(())
}

pub fn needs_grants(draft: &Draft) -> bool {
    matches!(draft.purpose, Purpose::Inside(PlaneApiChange::Grant(_) | PlaneApiChange::Revoke(_)))
        || (draft.target().is_some() && !draft.initial_record.retiring.is_empty())
}

pub fn grants_are_as_asked(draft: &mut Draft, input: &RuleInput, host_facts: &HostFacts) -> Result<(), Failure> {
    let grants = host_facts.grants.as_deref().unwrap_or_default();
    let named = |name: &str| grants.iter().find(|grant| grant.name == name);
    match &mut draft.purpose {
        Purpose::Inside(_) if host_facts.grants.is_none() && host_facts.tokens.is_none() => {
            return Err(Failure::refused("the plane does not say who has access").hint(input.seen.scope.see_status()));
        }
        Purpose::Inside(PlaneApiChange::Grant(grant)) => {
            let missing = host_facts.missing_inside.iter().map(|what| format!("the plane has no {what}"));
            Failure::all_of(Reason::CheckFailed, missing.collect())?;
            if let Some(earlier) = named(&grant.name) {
                grant.expires = grant.expires.max(earlier.expires);
                draft
                    .preview
                    .notes
                    .push("Its earlier kubeconfigs go on working, with this role. Revoke it first to end them.".into());
                if earlier.rights() != grant.rights() {
                    draft.preview.warnings.push(format!("{} loses the role {}", grant.name, earlier.rights()));
                    draft.consent = Consent::YesOrNo;
                }
            }
        }
        Purpose::Inside(PlaneApiChange::Revoke(name)) if named(name).is_none() => {
            let failure = Failure::new(Reason::NotFound, format!("nobody named {name} has been granted access"));
            return Err(failure.hint(format!("see: {}", input.seen.scope.command("access list"))));
        }
        Purpose::Inside(PlaneApiChange::DeleteToken(id))
            if !host_facts.tokens.iter().flatten().any(|token| token.id == *id) =>
        {
            let failure = Failure::new(Reason::NotFound, format!("the plane has no token {id}"));
            return Err(failure.hint(format!("see: {}", input.seen.scope.command("token list"))));
        }
        _ => {
            let before = input.seen.keys().map(Keys::from).unwrap_or_default();
            let works = |grant, keys: &Keys| {
                matches!(access::state_of(grant, keys, input.seen.now), GrantState::Valid | GrantState::Outdated)
            };
            let ending =
                Vec::from_iter(grants.iter().filter(|grant| works(grant, &before) && !works(grant, &draft.keys)));
            if !ending.is_empty() {
                let names = listed(ending.iter().map(|grant| &grant.name));
                draft.preview.warnings.push(format!(
                    "these have had no new kubeconfig from access grant, and lose their access: {names}"
                ));
            }
        }
    }
    Ok(())
}

/// Which files a program reads only at start is not known, so any change counts.
pub fn a_changed_mount_restarts_its_pods(
    draft: &mut Draft,
    input: &RuleInput,
    host_facts: &HostFacts,
) -> Result<(), Failure> {
    // A restore that could not read its data goes on once the right encryption keys are mounted.
    let is_loaded = draft.initial_record.restore().is_some_and(|restore| restore.loaded);
    let applies = is_loaded || matches!(input.operation, Some(Operation::Upgrade(_)));
    let Some(spec) = draft.target().filter(|_| applies).cloned() else { return Ok(()) };
    for component in spec.workloads() {
        let mounts = spec.all_mounts_of(component).filter_map(|mount| crate::operation::drill::object(&mount));
        let newest = mounts.filter_map(|object| Some((*host_facts.written.get(&object)?, object))).max();
        let Some((written, (kind, name))) = newest else { continue };
        let keeps_data = *component == crate::spec::ETCD && spec.storage() == Storage::EmptyDir && spec.members() == 1;
        if !keeps_data && input.seen.pods_of(component.name).any(|pod| !pod.terminating && pod.created < Some(written))
        {
            let step = format!("restart {}, because {kind} {name} has changed since it started", component.name);
            let steps = &mut draft.preview.steps;
            steps.insert(steps.len().saturating_sub(1), step);
            draft.restart_before.insert(component.name, written);
        }
    }
    Ok(())
}
