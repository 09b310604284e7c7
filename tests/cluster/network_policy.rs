//! `--network-policy`.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::support::{Plane, Store, examples, on_new, testbed};

fn selects(selector: &Value, labels: &Value) -> bool {
    let mut expressions = selector["matchExpressions"].as_array().into_iter().flatten();
    selector["matchLabels"].as_object().into_iter().flatten().all(|(key, value)| labels[key] == *value)
        && expressions.all(|rule| {
            rule["values"].as_array().unwrap().contains(&labels[rule["key"].as_str().unwrap()])
                == (rule["operator"] == "In")
        })
}

/// As Kubernetes defines it, for two pods of one namespace.
fn allows(policies: &Value, from: &Value, to: &Value, port: u64) -> bool {
    let specs = policies["items"].as_array().unwrap().iter().map(|policy| &policy["spec"]);
    let applying = Vec::from_iter(specs.filter(|spec| selects(&spec["podSelector"], to)));
    let admits = |rule: &Value| {
        rule["from"].as_array().unwrap().iter().any(|peer| selects(&peer["podSelector"], from))
            && rule["ports"].as_array().is_none_or(|ports| ports.iter().any(|entry| entry["port"] == port))
    };
    applying.is_empty() || applying.iter().flat_map(|spec| spec["ingress"].as_array().unwrap()).any(admits)
}

/// The testbed enforces no policy, so they are held against the connections that its node has seen during `work`.
/// Gives those, as components and a port.
pub fn assert_policies_allow(plane: &Plane, work: impl FnOnce() + Send) -> BTreeSet<String> {
    let (mut pods, mut seen) = (BTreeMap::new(), BTreeSet::new());
    std::thread::scope(|scope| {
        let work = scope.spawn(work);
        while !work.is_finished() {
            for pod in plane.get("pods")["items"].as_array().unwrap() {
                pods.extend(
                    pod["status"]["podIP"]
                        .as_str()
                        .map(|address| (address.to_owned(), pod["metadata"]["labels"].clone())),
                );
            }
            for line in testbed(&["exec", &plane.host.name, "cat", "/proc/net/nf_conntrack"]).lines() {
                // The reply's source is the pod behind a Service.
                let field = |name: &str| {
                    Vec::from_iter(line.split(' ').filter_map(|word| word.strip_prefix(name)).map(str::to_owned))
                };
                if let ([from, to], [_, port]) = (&field("src=")[..], &field("sport=")[..]) {
                    seen.insert((from.clone(), to.clone(), port.parse::<u64>().unwrap()));
                }
            }
            std::thread::sleep(std::time::Duration::from_millis(700));
        }
    });
    let (policies, component) = (plane.get("networkpolicies"), |labels: &Value| {
        labels["app.kubernetes.io/component"].as_str().unwrap().to_owned()
    });
    let mut connections = BTreeSet::new();
    for (from, to, port) in seen.iter().filter_map(|(from, to, port)| Some((pods.get(from)?, pods.get(to)?, *port))) {
        assert!(allows(&policies, from, to, port), "{from} may not reach {to} on {port}");
        assert!(component(to).ends_with("-apiserver") || !allows(&policies, &json!({}), to, port));
        connections.insert(format!("{} {} {port}", component(from), component(to)));
    }
    connections
}

#[test]
#[ignore = "runs with --all"]
fn network_policies_allow_every_connection_that_the_plane_makes() {
    let plane = Plane::in_namespace(on_new());
    let store = Store::of(&plane);
    let init = format!("init --etcd-replicas 3 --snapshot-schedule @yearly {}", store.flags());
    let connections = assert_policies_allow(&plane, || {
        plane.ctl(&init).ok();
        plane.ctl(&format!("{} --yes", examples::add_network_policy())).ok();
        plane.ctl("snapshots create").ok();
        plane.kubectl("create job now --from cronjob/snapshot");
        plane.kubectl("wait --for=condition=Complete job/now --timeout=180s");
        plane.ctl("restore --snapshot latest --yes").ok();
    });
    for made in [
        "etcd etcd 2380",
        "kube-apiserver etcd 2379",
        "helper etcd 2379",
        "snapshot etcd 2379",
        "kube-controller-manager kube-apiserver 6443",
    ] {
        assert!(connections.contains(made), "{made} is not among {connections:?}");
    }
    let labels = |component: &str| {
        plane.get(&format!("pods -l app.kubernetes.io/component={component}"))["items"][0]["metadata"]["labels"].clone()
    };
    let (policies, manager) = (plane.get("networkpolicies"), labels("kube-controller-manager"));
    assert!(!allows(&policies, &manager, &labels("etcd"), 2379) && !allows(&policies, &json!({}), &manager, 10257));
    plane.ctl("upgrade --no-network-policy --yes").ok();
    assert!(plane.uids("networkpolicies").is_empty());
    plane.ctl("upgrade --network-policy --yes").ok();
    plane.ctl("deinit --yes").ok();
    assert!(plane.uids("networkpolicies").is_empty());
}
