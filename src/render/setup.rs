//! The objects to make inside the plane.

use std::collections::BTreeSet;

use anyhow::Result;
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use super::{Renderer, engine, images, yaml};
use crate::{
    format::{Authority, Keys, names},
    observed::digest,
    spec::{Feature, Minor, Release},
};

impl Renderer<'_> {
    pub fn setup(&self, keys: &Keys) -> Result<Vec<Value>> {
        let values = self.setup_values(keys)?;
        let own = self.spec.profile.setup().iter().map(|template| engine::documents(template, &values));
        Ok(own.chain([self.setup_of(&self.spec.features(), keys)]).collect::<Result<Vec<_>>>()?.concat())
    }

    /// The objects of these features alone, whether they are on or not.
    pub fn setup_of(&self, features: &BTreeSet<Feature>, keys: &Keys) -> Result<Vec<Value>> {
        if features.is_empty() {
            return Ok(Vec::new());
        }
        let mut values = self.setup_values(keys)?;
        values["workers"] = self.worker_values(keys)?;
        let chosen = self.spec.profile.features().iter().filter(|definition| features.contains(&definition.feature));
        let each =
            chosen.filter_map(|definition| definition.setup).map(|template| engine::documents(template, &values));
        Ok(each.collect::<Result<Vec<_>>>()?.concat())
    }

    fn server(&self) -> String {
        self.record.outside_url().unwrap_or_else(|| self.spec.inside_url(&self.context.namespace))
    }

    fn setup_values(&self, keys: &Keys) -> Result<Value> {
        let bundle = BASE64_STANDARD.encode(keys.trust(Authority::Plane)?);
        let cluster = json!({"name": "", "cluster": {"server": self.server(), "certificate-authority-data": bundle}});
        Ok(json!({
            "admins": names::ADMINS,
            "admin": names::ADMIN,
            "namespace": self.context.namespace,
            "bundle": bundle,
            "cluster_info": yaml(&json!({"apiVersion": "v1", "kind": "Config", "clusters": [cluster]})),
        }))
    }

    fn worker_values(&self, keys: &Keys) -> Result<Value> {
        let (version, server) = (self.spec.running_version(Release::Kubernetes), self.server());
        let endpoint = self.record.endpoint();
        Ok(json!({
            "bootstrappers": self.spec.profile.bootstrappers(),
            "server": server,
            "host_and_port": server.trim_start_matches("https://"),
            "version": format!("v{version}"),
            "kubeadm_api": if version.line >= Minor::KUBEADM_V1BETA4 { "v1beta4" } else { "v1beta3" },
            "pod_cidr": self.spec.workers.clone().unwrap_or_default().pod_cidr,
            "service_cidr": self.spec.service_cidr,
            "dns_address": self.spec.dns_address(),
            "endpoint_ip": endpoint.map(|endpoint| endpoint.ip()),
            "endpoint_port": endpoint.map(|endpoint| endpoint.port()),
            "endpoint_family": if endpoint.is_some_and(|endpoint| endpoint.is_ipv6()) { "IPv6" } else { "IPv4" },
            "kube_proxy_image": images::kube_proxy(self.spec),
            "core_dns_image": images::core_dns(self.spec),
            "authorities": keys.trust(Authority::Plane)?,
            "token_key": keys.signing(self.record.rotation.as_ref()).token_key_id(),
        }))
    }
}

/// Stands for all that is set up inside a plane.
pub fn setup_digest(objects: &[Value], crds: Option<&[u8]>) -> String {
    digest(&json!([objects, crds.map(crate::observed::sha256)]))
}

/// `wanted` without the fields that another manager has set on `live`, so that applying it leaves those alone.
pub fn without_edited_fields(wanted: &Value, live: &Value) -> Value {
    let mut wanted = wanted.clone();
    let entries = live["metadata"]["managedFields"].as_array().into_iter().flatten();
    for entry in entries.filter(|entry| entry["manager"] != names::MANAGER) {
        remove(&mut wanted, &entry["fieldsV1"], &Value::Null);
    }
    wanted["metadata"]["resourceVersion"] = live["metadata"]["resourceVersion"].clone();
    wanted
}

/// In `fields`, `f:NAME` is a field, and `k:JSON` the item of a list with that `key`.
fn remove(value: &mut Value, fields: &Value, key: &Value) {
    for (step, inner) in fields.as_object().into_iter().flatten() {
        match (step.split_once(':'), &mut *value) {
            (Some(("f", name)), Value::Object(map)) if *inner == json!({}) && key.get(name).is_none() => {
                drop(map.remove(name))
            }
            (Some(("f", name)), Value::Object(map)) => {
                map.get_mut(name).into_iter().for_each(|field| remove(field, inner, &Value::Null))
            }
            (Some(("k", key)), Value::Array(items)) => {
                let key: Value = serde_json::from_str(key).unwrap_or_default();
                let has_key = |item: &&mut Value| {
                    key.as_object().is_some_and(|key| key.iter().all(|(name, value)| item[name] == *value))
                };
                items.iter_mut().filter(has_key).for_each(|item| remove(item, inner, &key));
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_fields_of_other_managers_are_left_out() {
        let wanted = json!({"metadata": {"name": "a"}, "spec": {"replicas": 2, "paused": false,
            "containers": [{"name": "one", "image": "new", "args": ["x"]}, {"name": "two", "image": "new"}]}});
        let theirs = json!({"f:spec": {"f:replicas": {}, "f:absent": {},
            "f:containers": {r#"k:{"name":"one"}"#: {".": {}, "f:name": {}, "f:image": {}}}}});
        let entries = json!([{"manager": "ctl", "fieldsV1": {"f:spec": {"f:paused": {}}}}, {"manager": "kubectl", "fieldsV1": theirs}]);
        assert_eq!(
            without_edited_fields(&wanted, &json!({"metadata": {"resourceVersion": "7", "managedFields": entries}})),
            json!({"metadata": {"name": "a", "resourceVersion": "7"}, "spec": {"paused": false,
                "containers": [{"name": "one", "args": ["x"]}, {"name": "two", "image": "new"}]}})
        );
    }
}
