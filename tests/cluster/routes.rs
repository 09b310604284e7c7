//! Many planes behind one address. `CTL_TEST_GATEWAY_API` names a folder with the Gateway API's CRDs.

use std::fs;

use serde_json::json;

use crate::{
    security,
    support::{Plane, Server, eventually, examples, on_new},
};

/// What an ingress controller makes of a plane's Ingress.
fn backend(plane: &Plane) -> (String, String) {
    let ingress = plane.get("ingress kube-apiserver");
    assert!(
        ingress["metadata"]["annotations"]["haproxy.org/ssl-passthrough"] == "true"
            && ingress["spec"]["ingressClassName"] == "haproxy"
    );
    let rule = &ingress["spec"]["rules"][0];
    let service = &rule["http"]["paths"][0]["backend"]["service"];
    let address = plane.kubectl(&format!("get service {} -o jsonpath={{.spec.clusterIP}}", service["name"]));
    (rule["host"].as_str().unwrap().to_owned(), format!("{address}:{}", service["port"]["number"]))
}

#[test]
#[ignore = "runs with --all"]
fn two_planes_answer_through_one_proxy() {
    let (one, two) = (Plane::new(on_new()), Plane::install(on_new(), ""));
    one.ctl(&examples::install_behind_ingress())
        .ok()
        .says("no ingress class haproxy")
        .says("https://team-a.example.com:443");
    two.ctl("upgrade --hostname Team-B.example.com --ingress-class haproxy --yes").ok();

    let address = Server::free_address(one.host);
    let routes = String::from_iter([&one, &two].map(backend).map(|(name, to)| {
        format!("  use-server {name} if {{ req.ssl_sni -i {name} }}\n  server {name} {to} weight 0\n")
    }));
    let listen = format!(
        "global\n  maxconn 100\nlisten planes\n  mode tcp\n  bind {address}\n  tcp-request inspect-delay 5s\n  tcp-request content accept if {{ req.ssl_hello_type 1 }}\n"
    );
    fs::write(one.file("haproxy.cfg"), listen + &routes).unwrap();
    let _proxy = Server::start(one.host, one.home.path(), "/usr/sbin/haproxy -db -f haproxy.cfg");
    // These two flags stand in for DNS.
    let ask = |plane: &Plane, name: &str| {
        security::with(plane, "config", &format!("--server https://{address} --tls-server-name {name} get configmaps"))
    };
    for (plane, name, has_marker) in [(&one, "team-a.example.com", false), (&two, "team-b.example.com", true)] {
        plane.ctl("kubeconfig --file config").ok().says(&format!("https://{name}:443"));
        eventually("the proxy", || ask(plane, name).is_ok());
        assert_eq!(ask(plane, name).unwrap().contains("marker"), has_marker);
    }
    assert!(ask(&one, "team-b.example.com").unwrap_err().contains("unknown authority"));

    two.kubectl("delete ingress kube-apiserver");
    two.ctl("status").exits(6).says("Ingress kube-apiserver is missing");
    two.ctl("init --yes").ok();
    assert_eq!(backend(&two).0, "team-b.example.com");
    two.ctl("upgrade --no-hostname --yes").ok();
    one.ctl("deinit --yes").ok();
    assert!(one.uids("ingresses").is_empty() && two.uids("ingresses").is_empty() && two.record()["format"] == 1);
}

#[test]
#[ignore = "needs CTL_TEST_GATEWAY_API"]
fn the_gateway_api_accepts_the_route() {
    let crds = std::env::var("CTL_TEST_GATEWAY_API").expect("CTL_TEST_GATEWAY_API is not set");
    let plane = Plane::install(on_new(), "");
    let upgrade = format!("{} --yes", examples::route_through_gateway());
    plane.without_writes(&upgrade).exits(3).says("does not serve TLSRoutes");
    plane.host.kubectl(&format!("create -f {crds}"));
    plane.host.kubectl(&format!("wait --for=condition=Established -f {crds}"));
    // kubectl may remember another version from an earlier run.
    plane.host.kubectl("api-resources");

    plane.ctl(&upgrade).ok().says("there is no Gateway edge/planes");
    let route = plane.get("tlsroute kube-apiserver");
    assert_eq!(
        (&route["spec"]["hostnames"], &route["spec"]["rules"][0]["backendRefs"][0]["port"]),
        (&json!(["team-a.example.com"]), &json!(6443))
    );
    plane.without_writes(&upgrade).ok();

    let refusal = json!({"type": "Accepted", "status": "False", "reason": "NotAllowedByListeners", "message": "another namespace", "lastTransitionTime": "2026-01-01T00:00:00Z"});
    let parent = json!({"parentRef": route["spec"]["parentRefs"][0], "controllerName": "example.com/gateway", "conditions": [refusal]});
    plane.kubectl(&format!(
        "patch tlsroute kube-apiserver --subresource status --type merge -p '{}'",
        json!({"status": {"parents": [parent]}})
    ));
    plane.ctl("status").exits(6).says("NotAllowedByListeners");
    plane.ctl("upgrade --ingress-class haproxy --yes").ok();
    assert!(plane.uids("tlsroutes").is_empty() && plane.uids("ingresses").len() == 1);
    plane.ctl(&upgrade).ok();
    plane.host.kubectl(&format!("delete -f {crds}"));
    plane.ctl("deinit --yes").ok();
}
