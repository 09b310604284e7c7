//! A program on a host's first node, where both its pods and this machine reach it.

use std::{
    net::{SocketAddr, TcpListener},
    path::Path,
    process::{Child, Command, Stdio},
};

use super::{Host, TESTBED};

pub struct Server(Child);

impl Server {
    /// The port is below those that the node gives out for connections and for Services.
    pub fn free_address(host: &Host) -> SocketAddr {
        let node = host.kubectl("get node node -o jsonpath={.status.addresses[0].address}");
        let random = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        SocketAddr::new(node.parse().unwrap(), 20_000 + random % 10_000)
    }

    pub fn start(host: &Host, folder: &Path, line: &str) -> Self {
        // A signal would end only the wrapper that leads into the node.
        let script = format!("cd {} || exit; {line} </dev/null & read -r _; kill $!", folder.display());
        let mut command = Command::new(TESTBED);
        Self(
            command
                .args(["exec", &host.name, "sh", "-c", &script])
                .stdin(Stdio::piped())
                .stderr(Stdio::null())
                .spawn()
                .unwrap(),
        )
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.0.wait();
    }
}
