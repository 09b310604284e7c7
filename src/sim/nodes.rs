//! Four nodes in three zones, the scheduler, and the volumes that are bound to a node.

use std::sync::LazyLock;

use serde_json::{Value, json};

use super::{
    Sim,
    api::body,
    controllers::{claim_name, ordinal},
};
use crate::observed::{Kind, Node, Object};

const NODES: [(&str, &str); 4] = [("a", "east"), ("b", "west"), ("c", "north"), ("d", "north")];
pub const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";
const HOSTNAME: &str = "kubernetes.io/hostname";

pub fn zone(node: &str) -> &'static str {
    NODES.iter().find(|(name, _)| *name == node).unwrap().1
}

pub fn node_of(pod: &Object) -> Option<&'static str> {
    let name = pod.body["spec"]["nodeName"].as_str()?;
    NODES.iter().map(|(own, _)| *own).find(|own| *own == name)
}

pub fn affinity(node: &str) -> Value {
    json!({"required": {"nodeSelectorTerms": [{"matchExpressions": [{"key": HOSTNAME, "operator": "In", "values": [node]}]}]}})
}

impl Sim {
    pub fn nodes(&self) -> Vec<Node> {
        static ALL: LazyLock<[Node; 4]> = LazyLock::new(|| {
            NODES.map(|(name, zone)| {
                let metadata = json!({"name": name, "labels": {HOSTNAME: name, "topology.kubernetes.io/zone": zone}});
                Node::from(&Object::new(Kind::Node, json!({"metadata": metadata})).unwrap())
            })
        });
        let mut nodes = ALL.to_vec();
        nodes.iter_mut().for_each(|node| node.ready = !self.dead_nodes.contains(&*node.name));
        nodes
    }

    pub fn is_on_dead_node(&self, pod: &Object) -> bool {
        node_of(pod).is_some_and(|node| self.dead_nodes.contains(node))
    }

    /// The only node that can reach the volume, if it has one.
    pub fn home_of(&self, volume: &str) -> Option<String> {
        let volume = self.api.get(Kind::Volume, volume)?;
        let term = &volume.body["spec"]["nodeAffinity"]["required"]["nodeSelectorTerms"][0];
        term["matchExpressions"][0]["values"][0].as_str().map(str::to_owned)
    }

    pub fn is_reachable(&self, volume: &str) -> bool {
        self.home_of(volume).is_none_or(|node| !self.dead_nodes.contains(&*node))
    }

    /// The emptiest node that the pod's volume and its spread constraint allow.
    fn choose_node(&self, pod: &Object) -> Option<&'static str> {
        let home = ordinal(pod.name()).and_then(|at| self.home_of(&self.volume_of(at)?));
        let constraint = &pod.body["spec"]["topologySpreadConstraints"][0];
        let selector = constraint["labelSelector"]["matchLabels"].as_object();
        let is_its_kind = |other: &Object| {
            other.component() == pod.component()
                && !other.is_terminating()
                && selector.into_iter().flatten().all(|(key, value)| other.label(key) == value.as_str())
        };
        let others = Vec::from_iter(
            self.api.of(Kind::Pod).filter(|other| is_its_kind(other)).filter_map(|other| node_of(other)),
        );
        let on_node = |node: &str| others.iter().filter(|other| **other == node).count();
        let in_zone = |node: &str| others.iter().filter(|other| zone(other) == zone(node)).count();
        let fits = |node: &&str| {
            let beside = if constraint["topologyKey"] == HOSTNAME { on_node(node) } else { in_zone(node) };
            !self.dead_nodes.contains(*node)
                && home.as_ref().is_none_or(|home| home == node)
                && constraint["maxSkew"].as_u64().is_none_or(|most| (beside as u64) < most)
        };
        NODES.into_iter().map(|(name, _)| name).filter(fits).min_by_key(|node| on_node(node) * 2 + in_zone(node))
    }

    /// A local claim waits for its first consumer.
    fn select_node(&mut self, at: u32, node: Option<&str>) {
        let Some(claim) = self.api.get(Kind::Claim, &claim_name(at)) else { return };
        if claim.body["spec"]["storageClassName"] == "local" && claim.body["spec"]["volumeName"].is_null() {
            self.api.edit(&claim, |claim| {
                claim
                    .meta
                    .annotations
                    .get_or_insert_default()
                    .extend(node.map(|node| (SELECTED_NODE.into(), node.into())));
            });
        }
    }

    /// Gives the ordinal of the claim that it mounts.
    pub fn schedule_helper(&mut self, pod: &Value) -> u32 {
        let at = ordinal(pod["spec"]["volumes"][0]["persistentVolumeClaim"]["claimName"].as_str().unwrap()).unwrap();
        let required = &pod["spec"]["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
        let allowed = required["nodeSelectorTerms"][0]["matchExpressions"][0]["values"].as_array();
        let fits = |(name, zone): &(&str, &str)| {
            !self.dead_nodes.contains(name)
                && allowed.is_none_or(|allowed| allowed.iter().any(|place| place == name || place == zone))
        };
        self.select_node(at, NODES.into_iter().find(fits).map(|(name, _)| name));
        at
    }

    pub fn scheduler(&mut self) {
        for pod in self.api.list(Kind::Pod).into_iter().filter(|pod| node_of(pod).is_none() && !pod.is_terminating()) {
            let at = ordinal(pod.name());
            match self.choose_node(&pod) {
                Some(node) if at.is_none_or(|at| self.can_mount(at)) => self.api.edit(&pod, |pod| {
                    (body(pod)["spec"]["nodeName"], body(pod)["status"]) = (json!(node), json!({}));
                }),
                // The next pod's choice depends on where this one goes.
                Some(node) => {
                    // Whatever kept it from a node before, only its claim does now.
                    if pod.body["status"]["conditions"].is_array() {
                        self.api.edit(&pod, |pod| body(pod)["status"] = json!({}));
                    }
                    let before = self.api.version;
                    self.select_node(at.unwrap(), Some(node));
                    if self.api.version != before {
                        return;
                    }
                }
                None => self.api.edit(&pod, |pod| {
                    body(pod)["status"] = json!({"conditions": [{"type": "PodScheduled", "status": "False", "message": "no node fits"}]});
                }),
            }
        }
    }

    /// The host notices at once. No more than two are ever off.
    pub fn stop_node(&mut self, at: u32, is_evicted: bool) {
        let node = self.api.get(Kind::Pod, &format!("etcd-{at}")).and_then(|pod| node_of(&pod));
        self.dead_nodes.extend(node.filter(|_| self.dead_nodes.len() < 2));
        self.kubelet();
        for pod in
            self.api.list(Kind::Pod).into_iter().filter(|pod| is_evicted && node.is_some() && node_of(pod) == node)
        {
            self.api.delete(&pod.object_ref(), crate::reconcile::DeleteMode::Cascade).unwrap();
        }
    }

    pub fn start_nodes(&mut self) {
        self.dead_nodes.clone_from(&self.lost_nodes);
    }
}
