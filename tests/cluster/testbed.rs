//! What the other tests rely on in the testbed itself.

use serde_json::Value;

use crate::support::{eventually, on_new, testbed};

#[test]
fn the_pods_gateway_has_a_hardware_address_of_its_own() {
    let addresses = |which: &str| -> Vec<Value> {
        let links = testbed(&["exec", &on_new().name, "ip", "-json", "link", "show", which, "cni0"]);
        serde_json::from_str::<Vec<Value>>(&links).unwrap().iter().map(|link| link["address"].clone()).collect()
    };
    eventually("a pod on the bridge", || !addresses("master").is_empty());
    assert!(!addresses("master").contains(&addresses("dev")[0]));
}
