//! A computer with stock kubeadm, which joins a plane.

use std::process::Command;

use serde_json::json;

use super::{Host, Plane, TESTBED, testbed};
use crate::binary::{self, Ran};

pub struct Machine {
    host: &'static Host,
    pub name: String,
    address: String,
}

impl Machine {
    pub fn new(plane: &Plane, letter: char, version: &str) -> Self {
        let name = format!("{}-{letter}", plane.namespace);
        let address = testbed(&["machine", &plane.host.name, &name, version]).trim().to_owned();
        Self { host: plane.host, name, address }
    }

    pub fn run(&self, script: &str) -> Ran {
        binary::run(Command::new(TESTBED).args(["machine", "exec", &self.host.name, &self.name, "sh", "-ec", script]))
    }

    /// A machine of the testbed fails kubeadm's checks of the kernel.
    pub fn join(&self, line: &str) {
        self.run(&format!("{} --ignore-preflight-errors=all", line.trim())).ok();
    }

    /// The user's CNI: a bridge on each machine, and a route to each other one.
    pub fn connect(plane: &Plane, machines: &[Self]) {
        let range = |machine: &Self| {
            let node = format!("node/{}", machine.name);
            plane.inside(&format!("wait --for=jsonpath={{.spec.podCIDR}} {node} --timeout=120s")).ok();
            plane.inside(&format!("get {node} -o jsonpath={{.spec.podCIDR}}")).ok().stdout
        };
        let ranges = Vec::from_iter(machines.iter().map(range));
        for (machine, own) in machines.iter().zip(&ranges) {
            let ipam = json!({"type": "host-local", "subnet": own, "routes": [{"dst": "0.0.0.0/0"}]});
            let bridge = json!({"type": "bridge", "bridge": "cni0", "isGateway": true, "ipMasq": true, "hairpinMode": true, "ipam": ipam});
            let config = json!({"cniVersion": "0.4.0", "name": "pods", "plugins": [bridge]});
            let others = machines.iter().zip(&ranges).filter(|(_, range)| *range != own);
            let routes =
                String::from_iter(others.map(|(other, range)| format!("ip route add {range} via {}\n", other.address)));
            machine.run(&format!("{routes}echo '{config}' >/etc/cni/net.d/10-pods.conflist")).ok();
        }
        plane.inside("wait --for=condition=Ready nodes --all --timeout=120s").ok();
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        let _ = Command::new(TESTBED).args(["machine", "remove", &self.host.name, &self.name]).output();
    }
}
