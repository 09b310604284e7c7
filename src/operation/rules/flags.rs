//! Every flag is used or refused.

use super::{Aim, Case, Draft, Operation};
use crate::{
    failure::{Failure, Reason},
    format::{Authority, Keys},
    observed::{Claim, Survey},
    pki,
    spec::{Storage, Version},
};

const EXTERNAL_FILES: [(&str, &str); 3] = [
    (Keys::EXTERNAL_TRUST, "--external-etcd-ca-cert-path"),
    (Keys::EXTERNAL_CERTIFICATE, "--external-etcd-client-cert-path"),
    (Keys::EXTERNAL_KEY, "--external-etcd-client-key-path"),
];

/// An authority is taken only by an operation that makes new keys.
pub fn supplied_files_are_used(draft: &mut Draft, case: &Case) -> Result<(), Failure> {
    let Some(settings) = case.settings() else { return Ok(()) };
    let authority = |keys: &Keys| keys.trust(Authority::Plane).map(pki::certificates).ok();
    if authority(&settings.supplied).is_some_and(|given| Some(given) != authority(&draft.keys)) {
        return Err(match case.operation {
            Some(Operation::InitFromBackup(_)) => {
                Failure::refused("the backup has another authority than --ca-cert-file")
                    .hint("add --new-keys to give the new plane that one, or leave the flag out")
            }
            _ => Failure::refused("the plane has another authority than --ca-cert-file, and it is fixed at install")
                .hint("leave that flag out"),
        });
    }
    let mut lacking = Vec::new();
    for (file, flag) in EXTERNAL_FILES {
        match settings.supplied.0.get(file) {
            Some(text) if matches!(draft.aim, Aim::Serve) => drop(draft.keys.0.insert(file.to_owned(), text.clone())),
            Some(text) if draft.keys.0.get(file) != Some(text) => {
                let failure =
                    Failure::refused(format!("the plane has another file than {flag}, and this would not change it"));
                return Err(failure.hint(format!("to change it, run: {}", settings.as_upgrade)));
            }
            _ if draft.keys.0.contains_key(file) => {}
            _ => lacking.push(format!("an external etcd needs {flag}")),
        }
    }
    let is_external = draft.target().is_some_and(|spec| spec.storage() == Storage::External);
    if settings.take_over && !is_external && draft.target().is_some() {
        draft.preview.warnings.push("--external-etcd-take-over has no meaning without an external etcd".into());
    }
    Failure::all_of(Reason::InvalidInput, if is_external { lacking } else { Vec::new() })
}

/// A new plane takes the claims that are there as they are.
pub fn storage_flags_are_used(draft: &mut Draft, case: &Case) -> Result<(), Failure> {
    let Some(etcd) = draft.target().map(|spec| &spec.etcd).filter(|_| draft.opening.applied.is_none()) else {
        return Ok(());
    };
    let problem = |claim: &Claim| {
        let (name, class) = (claim.name(), claim.class.as_deref().unwrap_or_default());
        let asked = etcd.storage_class.as_ref().filter(|asked| case.names("etcd.storageClass") && *asked != class);
        let small = claim.size.filter(|size| case.names("etcd.pvcSize") && *size < etcd.pvc_size);
        let of_class = asked.map(|asked| format!("claim {name} is there already, in class {class} and not {asked}"));
        of_class.or(small.map(|size| format!("claim {name} is there already, with {size} and not {}", etcd.pvc_size)))
    };
    Failure::all_of(Reason::CheckFailed, draft.members_claims(&case.seen).filter_map(problem).collect())
        .map_err(|failure| failure.hint("leave that setting out, or choose another namespace with -n"))
}

pub fn controllers_resume_if_asked(draft: &mut Draft, case: &Case) -> Result<(), Failure> {
    let is_asked = case.settings().is_some_and(|settings| settings.resume_controllers)
        || matches!(&case.operation, Some(Operation::Restore(asked)) if asked.resume_controllers);
    draft.opening.held &= !(is_asked && matches!(draft.aim, Aim::Serve));
    Ok(())
}

/// The release of Karmada whose CRDs were named, or are neither in the data nor with the keys.
pub fn crds_to_fetch(draft: &Draft, case: &Case) -> Option<Version> {
    let version = draft.target()?.karmada.as_ref()?.version;
    let in_data = draft.opening.seed().map_or(draft.opening.ran, |seed| seed.ran).karmada;
    let is_named = case.settings().is_some_and(|settings| settings.names_crds);
    (is_named || (in_data != Some(version) && draft.keys.crds(version).is_none())).then_some(version)
}

pub fn crds_go_with_the_keys(draft: &mut Draft, case: &Case, survey: &Survey) -> Result<(), Failure> {
    if let Some((version, archive)) = crds_to_fetch(draft, case).zip(survey.crds.as_ref()) {
        draft.keys.set_crds(version, archive, draft.opening.ran.karmada);
    }
    Ok(())
}
