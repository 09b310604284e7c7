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
    spec.all_mounts_of(spec.profile.api_server()).filter_map(|mount| object(&mount)).collect()
}

/// The drill goes on without these, and so shows what cannot be read without them.
pub fn leave_out(missing: &[(Kind, String)], spec: &mut Spec) {
    let settings = spec.components.edit(spec.profile.api_server());
    let is_missing = |mount: &Mount| object(mount).is_some_and(|object| missing.contains(&object));
    let volumes = Vec::from_iter(
        settings.extra_volume_mounts().filter(|mount| is_missing(mount) && !mount.mount_path.is_empty()),
    );
    settings
        .extra_volumes
        .retain(|extra| volumes.iter().all(|mount| Some(&mount.mount_path) != extra.mount_path.as_ref()));
    for mount in settings.extra_mounts.extract_if(.., |mount| is_missing(mount)).chain(volumes) {
        settings.extra_args.retain(|_, values| !values.0.iter().any(|value| value.starts_with(&mount.mount_path)));
    }
}
