//! The host's nodes, and which of them a pod or a volume can use.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{NodeAddress, NodeSelector, NodeSelectorRequirement, Taint, Toleration};

use super::Object;
use crate::spec::{FailureTolerance, Settings};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    pub name: String,
    pub ready: bool,
    pub cordoned: bool,
    labels: BTreeMap<String, String>,
    taints: Vec<Taint>,
    addresses: Vec<NodeAddress>,
}

/// What has become of the node whose address a NodePort plane gave to its clients.
#[derive(Clone, Debug, PartialEq)]
pub enum LostAddress {
    NotReady(String),
    Gone,
}

impl From<&Object> for Node {
    fn from(object: &Object) -> Self {
        let is_ready = |found: &serde_json::Value| found["type"] == "Ready" && found["status"] == "True";
        Self {
            name: object.name().to_owned(),
            ready: object.items("/status/conditions").iter().any(is_ready),
            cordoned: object.part("/spec/unschedulable"),
            labels: object.meta.labels.clone().unwrap_or_default(),
            taints: object.part("/spec/taints"),
            addresses: object.part("/status/addresses"),
        }
    }
}

impl Node {
    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.get(key).map(String::as_str)
    }

    pub fn zone(&self) -> Option<&str> {
        self.label(FailureTolerance::Zone.topology_key()?)
    }

    pub fn has_address(&self, address: &str) -> bool {
        self.addresses.iter().any(|own| own.address == address)
    }

    /// `kind` is ExternalIP or InternalIP.
    pub fn address(&self, kind: &str) -> Option<&str> {
        Some(&self.addresses.iter().find(|address| address.type_ == kind)?.address)
    }

    pub fn matches(&self, selector: &NodeSelector) -> bool {
        selector.node_selector_terms.iter().any(|term| {
            term.match_expressions.iter().flatten().all(|wanted| meets(self.label(&wanted.key), wanted))
                && term.match_fields.iter().flatten().all(|wanted| meets(Some(&self.name), wanted))
        })
    }

    /// By the node selector and the required node affinity.
    pub fn is_selected_by(&self, settings: &Settings) -> bool {
        let affinity = settings.affinity.as_ref().and_then(|affinity| affinity.node_affinity.as_ref());
        let required =
            affinity.and_then(|affinity| affinity.required_during_scheduling_ignored_during_execution.as_ref());
        settings.node_selector.iter().all(|(key, value)| self.label(key) == Some(value))
            && required.is_none_or(|selector| self.matches(selector))
    }

    /// Why a new pod with these settings would not start here.
    pub fn obstacle(&self, settings: &Settings) -> Option<String> {
        let is_tolerated = |taint: &Taint| {
            taint.effect == "PreferNoSchedule"
                || settings.tolerations.iter().any(|toleration| tolerates(toleration, taint))
        };
        let why = match self.taints.iter().find(|taint| !is_tolerated(taint)) {
            _ if !self.ready => "is not ready".into(),
            _ if self.cordoned => "is cordoned".into(),
            taint => format!("has the taint {}", taint?.key),
        };
        Some(format!("node {} {why}", self.name))
    }
}

fn meets(value: Option<&str>, wanted: &NodeSelectorRequirement) -> bool {
    let values = wanted.values.as_deref().unwrap_or_default();
    let is_listed = values.iter().any(|listed| Some(listed.as_str()) == value);
    let order = || Some(value?.parse::<i64>().ok()?.cmp(&values.first()?.parse().ok()?));
    match wanted.operator.as_str() {
        "In" => is_listed,
        "NotIn" => !is_listed,
        "Exists" => value.is_some(),
        "DoesNotExist" => value.is_none(),
        "Gt" => order().is_some_and(std::cmp::Ordering::is_gt),
        "Lt" => order().is_some_and(std::cmp::Ordering::is_lt),
        _ => false,
    }
}

fn tolerates(toleration: &Toleration, taint: &Taint) -> bool {
    let is_unset_or =
        |own: &Option<String>, other: &str| own.as_deref().is_none_or(|own| own.is_empty() || own == other);
    is_unset_or(&toleration.key, &taint.key)
        && is_unset_or(&toleration.effect, &taint.effect)
        && (toleration.operator.as_deref() == Some("Exists")
            || toleration.value.as_deref().unwrap_or_default() == taint.value.as_deref().unwrap_or_default())
}
