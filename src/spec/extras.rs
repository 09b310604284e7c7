//! What users add to a component's pods: arguments, variables, volumes and containers.

use std::{borrow::Cow, collections::BTreeSet};

use k8s_openapi::api::core::v1::Volume;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_with::{OneOrMany, serde_as, skip_serializing_none};

use super::{Component, Settings, validate::is_dns_label};

/// The names that `ctl`'s own manifests use.
const OWN_VARIABLES: [&str; 2] = ["POD_IP", "POD_NAME"];
const OWN_VOLUMES: [&str; 3] = ["certs", "config", "etcd-data"];
const OWN_PATHS: [&str; 4] = ["/pki", "/config", "/member", "/var/lib/etcd"];

/// One for each time that the argument is given. A single value is stored bare, as in format 1.
#[serde_as]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ArgumentValues(#[serde_as(as = "OneOrMany<_>")] pub Vec<String>);

impl ArgumentValues {
    /// As on a command line. An empty value is a bare flag.
    pub fn flags<'a>(&'a self, name: &'a str) -> impl Iterator<Item = String> {
        self.0.iter().map(move |value| if value.is_empty() { format!("--{name}") } else { format!("--{name}={value}") })
    }
}

impl From<&str> for ArgumentValues {
    fn from(value: &str) -> Self {
        Self(vec![value.to_owned()])
    }
}

impl JsonSchema for ArgumentValues {
    fn schema_name() -> Cow<'static, str> {
        "ArgumentValues".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": ["string", "array"], "items": {"type": "string"}})
    }
}

/// A volume as in a pod. With `mountPath`, the component's own container mounts it.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ExtraVolume {
    pub mount_path: Option<String>,
    pub read_only: Option<bool>,
    #[serde(flatten)]
    pub volume: Volume,
}

fn repeated<'a>(names: impl Iterator<Item = &'a str>) -> BTreeSet<&'a str> {
    let mut seen = BTreeSet::new();
    names.filter(|name| !seen.insert(*name)).collect()
}

impl Settings {
    /// Whether it has something that format 1 does not.
    pub fn has_newer_extras(&self) -> bool {
        self.extra_args.values().any(|values| values.0.len() != 1)
            || !(self.extra_env.is_empty() && self.extra_volumes.is_empty() && self.extra_containers.is_empty())
    }

    /// The Secrets and ConfigMaps that its extra volumes cannot do without.
    pub fn extra_volume_mounts(&self) -> impl Iterator<Item = super::Mount> {
        self.extra_volumes.iter().filter_map(|ExtraVolume { volume, mount_path, .. }| {
            let secret = volume.secret.clone().filter(|source| source.optional != Some(true));
            let config_map = volume.config_map.clone().filter(|source| source.optional != Some(true));
            let (secret, config_map) =
                (secret.and_then(|source| source.secret_name), config_map.map(|source| source.name));
            let mount_path = mount_path.clone().unwrap_or_default();
            (secret.is_some() || config_map.is_some()).then_some(super::Mount { mount_path, secret, config_map })
        })
    }

    /// What the host would refuse only in the middle of a change, or would take in place of `ctl`'s own.
    pub(super) fn extra_problems(&self, component: &Component) -> Vec<String> {
        let variables = || self.extra_env.iter().map(|variable| variable.name.as_str());
        let volumes = || self.extra_volumes.iter().map(|extra| extra.volume.name.as_str());
        let containers = || self.extra_containers.iter().map(|container| container.name.as_str());
        let paths = || self.extra_volumes.iter().filter_map(|extra| extra.mount_path.as_deref());
        let mount_names = Vec::from_iter((0..=self.extra_mounts.len()).map(|index| format!("extra-{index}")));
        let own_volumes = || OWN_VOLUMES.into_iter().chain(mount_names.iter().map(String::as_str));
        let mount_paths =
            BTreeSet::from_iter(self.extra_mounts.iter().map(|mount| mount.mount_path.as_str()).chain(OWN_PATHS));
        let taken = [
            ("variable", repeated(variables().chain(OWN_VARIABLES))),
            ("volume", repeated(volumes().chain(own_volumes()))),
            ("container", repeated(containers().chain([component.name]))),
            ("mount path", repeated(paths().chain(mount_paths))),
        ];
        let mut found = Vec::new();
        for (what, names) in taken {
            found.extend(names.iter().map(|name| format!("has the {what} {name:?} already; choose another")));
        }
        let unnamed = variables().filter(|name| name.is_empty() || name.contains('='));
        found.extend(unnamed.map(|name| format!("cannot have a variable named {name:?}; give a name without =")));
        found.extend(volumes().chain(containers()).filter(|name| !is_dns_label(name)).map(|name| {
            format!("cannot have a volume or a container named {name:?}; use lower-case letters, digits and dashes")
        }));
        found.extend(
            paths()
                .filter(|path| !path.starts_with('/'))
                .map(|path| format!("cannot mount {path:?}; give an absolute path")),
        );
        for container in &self.extra_containers {
            found.extend(
                container.image.is_none().then(|| format!("has no image for its container {:?}", container.name)),
            );
            let mounts = container.volume_mounts.iter().flatten().map(|mount| mount.name.as_str());
            let unknown = mounts.filter(|name| !volumes().chain(own_volumes()).any(|known| known == *name));
            found.extend(unknown.map(|name| format!("has no volume {name:?} to mount; add it to extraVolumes")));
        }
        found.into_iter().map(|problem| format!("{} {problem}", component.name)).collect()
    }
}
