//! Lays a component's own settings over its rendered workload, so no template has to.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::spec::Settings;

pub fn apply(workload: &mut Value, settings: &Settings) {
    let metadata = json!({"labels": settings.labels, "annotations": settings.annotations});
    json_patch::merge(&mut workload["metadata"], &metadata);
    json_patch::merge(&mut workload["spec"]["template"]["metadata"], &metadata);
    let pod = &mut workload["spec"]["template"]["spec"];
    let given = json!(settings);
    for key in ["nodeSelector", "tolerations", "topologySpreadConstraints", "priorityClassName"] {
        if let Some(value) = given.get(key) {
            pod[key] = value.clone();
        }
    }
    for (part, rules) in given["affinity"].as_object().into_iter().flatten() {
        pod["affinity"][part] = rules.clone();
    }
    if let Some(resources) = given.get("resources") {
        pod["containers"][0]["resources"] = resources.clone();
    }
    for (name, path, mut volume) in mounts(settings) {
        volume["name"] = json!(name);
        push(&mut pod["volumes"], volume);
        push(&mut pod["containers"][0]["volumeMounts"], json!({"name": name, "mountPath": path, "readOnly": true}));
    }
}

/// The name, the path and the volume's source of each extra mount.
pub fn mounts(settings: &Settings) -> impl Iterator<Item = (String, &str, Value)> {
    settings.extra_mounts.iter().enumerate().map(|(index, mount)| {
        let source = match &mount.secret {
            Some(secret) => json!({"secret": {"secretName": secret}}),
            None => json!({"configMap": {"name": mount.config_map}}),
        };
        (format!("extra-{index}"), mount.mount_path.as_str(), source)
    })
}

/// Each extra argument replaces the default of its name. One without a value is a bare flag.
pub fn arguments(workload: &mut Value, extra: &BTreeMap<String, String>) {
    let Some(command) = workload["spec"]["template"]["spec"]["containers"][0]["command"].as_array_mut() else { return };
    let name = |argument: &Value| -> Option<String> {
        Some(argument.as_str()?.strip_prefix("--")?.split('=').next()?.to_owned())
    };
    command.retain(|argument| name(argument).is_none_or(|name| !extra.contains_key(&name)));
    command.extend(
        extra.iter().map(|(name, value)| {
            json!(if value.is_empty() { format!("--{name}") } else { format!("--{name}={value}") })
        }),
    );
}

fn push(list: &mut Value, item: Value) {
    if let Some(items) = list.as_array_mut() {
        items.push(item);
    }
}
