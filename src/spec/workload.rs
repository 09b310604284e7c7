//! What can be set for each component's pods.

use std::{borrow::Cow, collections::BTreeMap, sync::LazyLock};

use k8s_openapi::api::core::v1::{
    Affinity, Container, EnvVar, ResourceRequirements, Toleration, TopologySpreadConstraint,
};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{ArgumentValues, Component, ExtraVolume, Profile};

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Settings {
    /// An image named in full. It wins over the registry and the version.
    pub image: Option<String>,
    pub replicas: u32,
    /// Arguments by name, without dashes. Each replaces the default of that name. A list repeats the argument.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub extra_args: BTreeMap<String, ArgumentValues>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub extra_mounts: Vec<Mount>,
    /// Variables for the component's own container.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub extra_env: Vec<EnvVar>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub extra_volumes: Vec<ExtraVolume>,
    /// More containers for each pod.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub extra_containers: Vec<Container>,
    /// Replaces the default requests.
    pub resources: Option<ResourceRequirements>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub node_selector: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tolerations: Vec<Toleration>,
    /// Each of its three parts replaces the default of that name.
    pub affinity: Option<Affinity>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub topology_spread_constraints: Vec<TopologySpreadConstraint>,
    pub priority_class_name: Option<String>,
    /// For the workload and its pods.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
}

/// A Secret or a ConfigMap of the namespace, mounted read-only.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Mount {
    pub mount_path: String,
    pub secret: Option<String>,
    pub config_map: Option<String>,
}

static PLAIN: LazyLock<Settings> = LazyLock::new(|| Settings {
    image: None,
    replicas: 1,
    extra_args: BTreeMap::new(),
    extra_mounts: Vec::new(),
    extra_env: Vec::new(),
    extra_volumes: Vec::new(),
    extra_containers: Vec::new(),
    resources: None,
    node_selector: BTreeMap::new(),
    tolerations: Vec::new(),
    affinity: None,
    topology_spread_constraints: Vec::new(),
    priority_class_name: None,
    labels: BTreeMap::new(),
    annotations: BTreeMap::new(),
});

/// Settings by `Component::key`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Components(pub BTreeMap<String, Settings>);

impl Components {
    pub fn defaults(profile: Profile) -> Self {
        Self(profile.components().map(|component| (component.key.to_owned(), PLAIN.clone())).collect())
    }

    pub fn of(&self, component: &Component) -> &Settings {
        self.0.get(component.key).unwrap_or(&PLAIN)
    }

    pub fn edit(&mut self, component: &Component) -> &mut Settings {
        self.0.entry(component.key.to_owned()).or_insert_with(|| PLAIN.clone())
    }
}

impl JsonSchema for Components {
    fn schema_name() -> Cow<'static, str> {
        "Components".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let settings = generator.subschema_for::<Settings>();
        let properties: BTreeMap<&str, &Schema> = Profile::ALL
            .into_iter()
            .flat_map(Profile::possible_components)
            .map(|component| (component.key, &settings))
            .collect();
        json_schema!({"type": "object", "properties": properties, "additionalProperties": false})
    }
}
