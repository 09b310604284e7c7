//! Every flag is used or refused.

use super::{Draft, Operation, Purpose, RuleInput};
use crate::{
    failure::{Failure, Reason},
    format::{Authority, Keys},
    observed::{Claim, HostFacts},
    pki,
    spec::{Storage, Version},
};

const EXTERNAL_FILES: [(&str, &str); 3] = [
    (Keys::EXTERNAL_TRUST, "--external-etcd-ca-cert-path"),
    (Keys::EXTERNAL_CERTIFICATE, "--external-etcd-client-cert-path"),
    (Keys::EXTERNAL_KEY, "--external-etcd-client-key-path"),
];

/// An authority is taken only by an operation that makes new keys.
pub fn supplied_files_are_used(draft: &mut Draft, input: &RuleInput) -> Result<(), Failure> {
    let Some(settings) = input.settings() else { return Ok(()) };
    let authority = |keys: &Keys| keys.trust(Authority::Plane).map(pki::certificates).ok();
    // During a rotation, a file may name the old authority or the new one.
    let is_known = |given: Vec<Vec<u8>>| {
        authority(&draft.keys).is_some_and(|own| own.starts_with(&given) || own.ends_with(&given))
    };
    if authority(&settings.supplied).is_some_and(|given| given.is_empty() || !is_known(given)) {
        return Err(match input.operation {
            Some(Operation::InitFromBackup(_)) => {
                Failure::refused("the backup has another authority than --ca-cert-file")
                    .hint("add --new-keys to give the new plane that one, or leave the flag out")
            }
            _ => {
                Failure::refused("the plane has another authority than --ca-cert-file, and only a rotation changes it")
                    .hint("leave that flag out, or give it to rotate start")
            }
        });
    }
    let mut missing = Vec::new();
    for (file, flag) in EXTERNAL_FILES {
        match settings.supplied.0.get(file) {
            Some(text) if matches!(draft.purpose, Purpose::Serve) => {
                drop(draft.keys.0.insert(file.to_owned(), text.clone()))
            }
            Some(text) if draft.keys.0.get(file) != Some(text) => {
                let failure =
                    Failure::refused(format!("the plane has another file than {flag}, and this would not change it"));
                return Err(failure.hint(format!("to change it, run: {}", settings.as_upgrade)));
            }
            _ if draft.keys.0.contains_key(file) => {}
            _ => missing.push(format!("an external etcd needs {flag}")),
        }
    }
    let is_external = draft.target().is_some_and(|spec| spec.storage() == Storage::External);
    if settings.take_over && !is_external && draft.target().is_some() {
        draft.preview.warnings.push("--external-etcd-take-over has no meaning without an external etcd".into());
    }
    Failure::all_of(Reason::InvalidInput, if is_external { missing } else { Vec::new() })
}

/// A new plane takes the claims that are there as they are.
pub fn storage_flags_are_used(draft: &mut Draft, input: &RuleInput) -> Result<(), Failure> {
    let Some(etcd) = draft.target().map(|spec| &spec.etcd).filter(|_| draft.initial_record.applied.is_none()) else {
        return Ok(());
    };
    let problem = |claim: &Claim| {
        let (name, class) = (claim.name(), claim.class.as_deref().unwrap_or_default());
        let asked = etcd.storage_class.as_ref().filter(|asked| input.names("etcd.storageClass") && *asked != class);
        let small = claim.size.filter(|size| input.names("etcd.pvcSize") && *size < etcd.pvc_size);
        let of_class = asked.map(|asked| format!("claim {name} is there already, in class {class} and not {asked}"));
        of_class.or(small.map(|size| format!("claim {name} is there already, with {size} and not {}", etcd.pvc_size)))
    };
    Failure::all_of(Reason::CheckFailed, draft.members_claims(&input.seen).filter_map(problem).collect())
        .map_err(|failure| failure.hint("leave that setting out, or choose another namespace with -n"))
}

pub fn controllers_resume_if_asked(draft: &mut Draft, input: &RuleInput) -> Result<(), Failure> {
    let is_asked = input.settings().is_some_and(|settings| settings.resume_controllers)
        || matches!(&input.operation, Some(Operation::Restore(asked)) if asked.resume_controllers);
    draft.initial_record.controllers_paused &= !(is_asked && matches!(draft.purpose, Purpose::Serve));
    Ok(())
}

/// The release of Karmada whose CRDs were named, or are neither in the data nor with the keys.
pub fn crds_to_fetch(draft: &Draft, input: &RuleInput) -> Option<Version> {
    let version = draft.target()?.karmada.as_ref()?.version;
    let in_data =
        draft.initial_record.restore().map_or(draft.initial_record.last_run, |restore| restore.last_run).karmada;
    let is_named = input.settings().is_some_and(|settings| settings.names_crds);
    (is_named || (in_data != Some(version) && draft.keys.crds(version).is_none())).then_some(version)
}

pub fn crds_go_with_the_keys(draft: &mut Draft, input: &RuleInput, host_facts: &HostFacts) -> Result<(), Failure> {
    if let Some((version, archive)) = crds_to_fetch(draft, input).zip(host_facts.crds.as_ref()) {
        draft.keys.set_crds(version, archive, draft.initial_record.last_run.karmada);
    }
    Ok(())
}
