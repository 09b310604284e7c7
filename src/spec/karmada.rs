//! Karmada's version, its add-ons and its scheduler estimators.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{
    Component, Spec, Version, features,
    keyword::keywords,
    validate::{is_dns_label, is_dns_name},
};

keywords!(
    #[derive(PartialOrd, Ord)]
    Addon, "an add-on": Descheduler = "descheduler", Search = "search", MetricsAdapter = "metrics-adapter";
    "scheduler-estimator" => "each scheduler estimator needs its member's Secret, so list them under karmada.estimators in --config"
);

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Karmada {
    pub version: Version,
    /// A path or URL of the release's crds.tar.gz. The archive is kept with the plane's keys, and its place is not recorded.
    pub crds: Option<String>,
    pub crds_sha256: Option<String>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub addons: BTreeSet<Addon>,
    /// A scheduler estimator for each of these member clusters.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub estimators: Vec<Estimator>,
}

impl Default for Karmada {
    fn default() -> Self {
        Self {
            version: Version::new(1, 18, 2),
            crds: None,
            crds_sha256: None,
            addons: BTreeSet::new(),
            estimators: Vec::new(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Estimator {
    /// The member cluster's name in Karmada.
    pub cluster: String,
    /// Your own Secret in the namespace, whose key `kubeconfig` leads to that cluster.
    pub secret: String,
}

impl Spec {
    pub fn estimators(&self) -> impl Iterator<Item = &Estimator> {
        self.karmada.iter().flat_map(|karmada| &karmada.estimators)
    }

    pub fn estimator_of(&self, component: &Component) -> Option<&Estimator> {
        self.estimators().find(|each| features::estimator(&each.cluster) == component)
    }

    pub(super) fn estimator_problems(&self) -> Vec<String> {
        let mut clusters = BTreeSet::new();
        let problem = |Estimator { cluster, secret }: &Estimator| {
            if !is_dns_label(cluster) || !is_dns_label(features::estimator(cluster).name) {
                Some(format!(
                    "no estimator can be named after {cluster:?}; a cluster's name must be up to 35 lower-case letters, digits and dashes"
                ))
            } else if !is_dns_name(secret) {
                Some(format!("{secret:?} is not the name of a Secret; use lower-case letters, digits, dashes and dots"))
            } else {
                (!clusters.insert(cluster.clone()))
                    .then(|| format!("cluster {cluster} has two estimators; list it once"))
            }
        };
        self.estimators().filter_map(problem).collect()
    }
}
