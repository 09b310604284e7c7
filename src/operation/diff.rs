//! What differs: between two specs, between their manifests, and between a manifest and the host.

use serde_json::{Value, json};
use similar::TextDiff;

use crate::{
    format::names,
    observed::{Kind, Manifest, Object, sha256},
    render,
    spec::{
        ETCD, Settings, Spec,
        layer::{Difference, differences},
        quantity,
    },
};

const MASK: &str = "(hidden)";

/// Errs on the side of hiding. A path or the name of a Secret is no secret.
fn is_secret(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let refers = ["file", "path", "dir", "issuer", "prefix", "pullsecrets", "secretname", "topologykey"]
        .iter()
        .any(|end| name.ends_with(end));
    !refers
        && name != "key"
        && name != "secret"
        && ["token", "secret", "password", "key", "credential"].iter().any(|word| name.contains(word))
}

fn mask(name: &str, value: &mut Value) {
    match value {
        Value::Object(fields) => fields.iter_mut().for_each(|(name, value)| mask(name, value)),
        Value::Array(items) => items.iter_mut().for_each(|item| mask("", item)),
        Value::String(text) => match text.strip_prefix("--").and_then(|flag| flag.split_once('=')) {
            _ if is_secret(name) => *text = MASK.into(),
            Some((flag, value)) if is_secret(flag) && !["true", "false"].contains(&value) => {
                *text = format!("--{flag}={MASK}")
            }
            _ => {}
        },
        _ => {}
    }
}

pub fn settings(from: &Spec, to: &Spec) -> Vec<Difference> {
    let masked = |mut difference: Difference| -> Difference {
        let name = difference.path.rsplit('.').next().unwrap_or_default();
        mask(name, &mut difference.from);
        mask(name, &mut difference.to);
        for value in [&mut difference.from, &mut difference.to] {
            if let Some(text) = value.as_str().filter(|text| text.contains('\n')) {
                *value = json!(format!("({} lines, {:.8})", text.lines().count(), sha256(text.as_bytes())));
            }
        }
        difference
    };
    differences(from, to).into_iter().map(masked).collect()
}

/// etcd's configuration is left out: the settings say the same in fewer words.
pub fn manifests(from: &[Manifest], to: &[Manifest]) -> String {
    let text = |manifest: &Manifest| {
        let mut body = manifest.body.clone();
        for pointer in ["/metadata", "/spec/template/metadata", "/spec/jobTemplate/spec/template/metadata"] {
            if let Some(annotations) =
                body.pointer_mut(&format!("{pointer}/annotations")).and_then(Value::as_object_mut)
            {
                annotations.retain(|key, _| ![names::REVISION, names::BACKUP_CONTENTS].contains(&key.as_str()));
            }
        }
        mask("", &mut body);
        render::yaml(&body)
    };
    let counterpart = |of: &Manifest, among: &[Manifest]| -> Option<String> {
        among.iter().find(|other| (other.kind, &other.name) == (of.kind, &of.name)).map(text)
    };
    let mut shown = String::new();
    for manifest in to.iter().filter(|manifest| manifest.kind != Kind::ConfigMap) {
        let Some(before) = counterpart(manifest, from) else {
            shown += &format!("+ {manifest}\n");
            continue;
        };
        let hunks = TextDiff::from_lines(&before, text(manifest)).unified_diff().context_radius(0).to_string();
        if !hunks.is_empty() {
            shown += &format!("~ {manifest}\n");
            shown.extend(
                hunks
                    .lines()
                    .filter(|line| !line.starts_with("@@"))
                    .map(|line| format!("  {} {}\n", &line[..1], line[1..].trim_start())),
            );
        }
    }
    shown.extend(
        from.iter().filter(|manifest| counterpart(manifest, to).is_none()).map(|manifest| format!("- {manifest}\n")),
    );
    shown
}

pub fn restarts_etcd(from: &Spec, to: &Spec) -> bool {
    let pods = |spec: &Spec| {
        let settings = Settings { replicas: 1, ..spec.components.of(&ETCD).clone() };
        let pulling = (spec.images.pull_policy, spec.images.pull_secrets.clone());
        (render::images::of(&ETCD, spec), settings, spec.etcd.quota, pulling, spec.security.clone())
    };
    pods(from) != pods(to)
}

/// The fields of an applied manifest that someone has changed since. What they only added is left alone.
pub fn hand_edits(manifest: &Manifest, live: &Object) -> Vec<String> {
    let mut found = Vec::new();
    for part in ["spec", "data"].into_iter().filter(|_| manifest.is_applied_to(live)) {
        differing_fields(part, &manifest.body[part], &live.body[part], &mut found);
    }
    found
}

fn differing_fields(path: &str, wanted: &Value, live: &Value, found: &mut Vec<String>) {
    let same = match (wanted, live) {
        (Value::Object(fields), _) => {
            return fields
                .iter()
                .for_each(|(key, value)| differing_fields(&format!("{path}.{key}"), value, &live[key], found));
        }
        (Value::Array(items), Value::Array(others)) if items.iter().all(|item| item["name"].is_string()) => {
            for item in items {
                let other = others.iter().find(|other| other["name"] == item["name"]).unwrap_or(&Value::Null);
                differing_fields(&format!("{path}[{}]", item["name"].as_str().unwrap_or_default()), item, other, found);
            }
            true
        }
        (Value::Array(items), Value::Array(others)) if items.len() == others.len() => {
            let mut within = Vec::new();
            items.iter().zip(others).for_each(|(item, other)| differing_fields(path, item, other, &mut within));
            within.is_empty()
        }
        // The API leaves out what is empty, and writes quantities in a form of its own.
        (Value::Null, _) => true,
        (_, Value::Null) => {
            *wanted == false || *wanted == 0 || *wanted == "" || wanted.as_array().is_some_and(Vec::is_empty)
        }
        (Value::String(text), Value::String(other)) if path.contains(".resources.") => {
            quantity(text) == quantity(other)
        }
        _ => wanted == live,
    };
    found.extend((!same).then(|| path.to_owned()));
}
