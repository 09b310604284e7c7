//! A host with the nodes a, b and c in three zones, which one test at a time has to itself.

use std::sync::{Mutex, MutexGuard, PoisonError};

use super::{Host, Plane, eventually, testbed};

const NODES: [(&str, &str); 3] = [("a", "east"), ("b", "west"), ("c", "north")];

pub struct Nodes {
    pub host: &'static Host,
    _turn: MutexGuard<'static, ()>,
}

impl Nodes {
    /// Puts right whatever the test before has done to them. The first node takes no pods.
    pub fn of(host: &'static Host) -> Self {
        static TURN: Mutex<()> = Mutex::new(());
        let nodes = Self { host, _turn: TURN.lock().unwrap_or_else(PoisonError::into_inner) };
        for (name, zone) in NODES {
            if host.kubeconfig.with_file_name("nodes").join(name).exists() {
                nodes.act("start", name);
                nodes.act("heal", name);
            } else {
                testbed(&["node", "add", &host.name, name, zone]);
            }
            host.kubectl(&format!("label node {name} --overwrite topology.kubernetes.io/zone={zone}"));
            nodes.until_ready(name, true);
        }
        host.kubectl("uncordon a b c");
        host.kubectl("cordon node");
        nodes
    }

    /// stop, start, cut, heal or remove.
    pub fn act(&self, action: &str, node: &str) {
        testbed(&["node", action, &self.host.name, node]);
    }

    pub fn until_ready(&self, node: &str, wanted: bool) {
        eventually("the host to judge the node", || {
            let node = self.host.get(&format!("node {node}"));
            let conditions = node["status"]["conditions"].as_array().unwrap();
            let is_ready = conditions.iter().any(|found| found["type"] == "Ready" && found["status"] == "True");
            is_ready == wanted && node["spec"]["taints"].to_string().contains("unreachable") != wanted
        });
    }

    pub fn power_off(&self, nodes: &[&str]) {
        nodes.iter().for_each(|node| self.act("stop", node));
        nodes.iter().for_each(|node| self.until_ready(node, false));
    }

    /// Its clients come in through the first node, which never dies.
    pub fn install(&self, flags: &str) -> Plane {
        let address = self.host.kubectl("get node node -o jsonpath={.status.addresses[0].address}");
        Plane::install(self.host, &format!("--port auto --advertise-address {address} {flags}"))
    }
}
