//! The settings that `verify` serves a backup with.

use crate::{
    format::Contents,
    observed::Kind,
    spec::{ETCD, FailureTolerance, Mount, Settings, Spec},
};

/// The backup's versions and keys. Its images come from where those of the plane `beside` it do, and it is placed
/// like that plane's etcd, since the backup may be from another host.
pub fn spec(contents: &Contents, beside: Option<&Spec>) -> Spec {
    let mut spec = Spec { failure_tolerance: FailureTolerance::None, ..contents.spec.clone() };
    let etcd = spec.components.edit(&ETCD);
    match beside {
        Some(beside) => {
            *etcd = beside.components.of(&ETCD).clone();
            (spec.images, spec.security) = (beside.images.clone(), beside.security.clone());
        }
        None => {
            *etcd = Settings {
                node_selector: Default::default(),
                affinity: None,
                priority_class_name: None,
                ..etcd.clone()
            }
        }
    }
    spec.take_versions(&contents.spec, contents.last_run);
    spec
}

pub(super) fn object(mount: &Mount) -> Option<(Kind, String)> {
    mount
        .secret
        .clone()
        .map(|name| (Kind::Secret, name))
        .or(mount.config_map.clone().map(|name| (Kind::ConfigMap, name)))
}

/// What the API server mounts.
pub fn mounts(spec: &Spec) -> Vec<(Kind, String)> {
    spec.components.of(spec.profile.api_server()).extra_mounts.iter().filter_map(object).collect()
}

/// The drill goes on without these, and so shows what cannot be read without them.
pub fn leave_out(missing: &[(Kind, String)], spec: &mut Spec) {
    let settings = spec.components.edit(spec.profile.api_server());
    for mount in
        settings.extra_mounts.extract_if(.., |mount| object(mount).is_some_and(|object| missing.contains(&object)))
    {
        settings.extra_args.retain(|_, value| !value.starts_with(&mount.mount_path));
    }
}
