//! Lays a component's own settings over its rendered workload, so no template has to.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::spec::{ArgumentValues, Settings};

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
    for variable in &settings.extra_env {
        push(&mut pod["containers"][0]["env"], json!(variable));
    }
    for extra in &settings.extra_volumes {
        push(&mut pod["volumes"], json!(extra.volume));
        if let Some(path) = &extra.mount_path {
            let mount =
                json!({"name": extra.volume.name, "mountPath": path, "readOnly": extra.read_only == Some(true)});
            push(&mut pod["containers"][0]["volumeMounts"], mount);
        }
    }
    for container in &settings.extra_containers {
        // Unless it says otherwise, it keeps the pod within Pod Security `restricted`.
        let mut whole =
            json!({"securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}}});
        json_patch::merge(&mut whole, &json!(container));
        if whole["securityContext"]["privileged"] == true {
            whole = json!(container);
        }
        push(&mut pod["containers"], whole);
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

/// Each extra argument replaces the default of its name.
pub fn arguments(workload: &mut Value, extra: &BTreeMap<String, ArgumentValues>) {
    let Some(command) = workload["spec"]["template"]["spec"]["containers"][0]["command"].as_array_mut() else { return };
    let name = |argument: &Value| -> Option<String> {
        Some(argument.as_str()?.strip_prefix("--")?.split('=').next()?.to_owned())
    };
    command.retain(|argument| name(argument).is_none_or(|name| !extra.contains_key(&name)));
    command.extend(extra.iter().flat_map(|(name, values)| values.flags(name)).map(Value::from));
}

fn push(list: &mut Value, item: Value) {
    if let Some(items) = list.as_array_mut() {
        items.push(item);
    }
}
