//! What differs: between two specs, between their manifests, and between a manifest and the host.

use serde_json::{Value, json};
use similar::{ChangeTag, TextDiff};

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
        && !["key", "keys", "secret"].contains(&name.as_str())
        && ["token", "secret", "password", "key", "credential"].iter().any(|word| name.contains(word))
}

fn mask(name: &str, value: &mut Value) {
    match value {
        Value::Object(fields) => {
            // A variable's value goes by the variable's name.
            let variable = fields.get("name").and_then(Value::as_str).unwrap_or_default().to_owned();
            fields.iter_mut().for_each(|(name, value)| mask(if name == "value" { &variable } else { name }, value))
        }
        Value::Array(items) => items.iter_mut().for_each(|item| mask(name, item)),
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
        let lines = changed_lines(&before, &text(manifest));
        if !lines.is_empty() {
            shown += &format!("~ {manifest}\n{lines}");
        }
    }
    shown.extend(
        from.iter().filter(|manifest| counterpart(manifest, to).is_none()).map(|manifest| format!("- {manifest}\n")),
    );
    shown
}

/// Each line that differs, under the lines that it is nested in.
fn changed_lines(before: &str, after: &str) -> String {
    // The items of a list are as far in as its key.
    let depth = |line: &str| line.len() - line.trim_start().len() + usize::from(line.trim_start().starts_with("- "));
    let (mut shown, mut unshown) = (String::new(), Vec::<&str>::new());
    for change in TextDiff::from_lines(before, after).iter_all_changes() {
        let line = change.value_ref();
        unshown.retain(|outer| depth(outer) < depth(line));
        match change.tag() {
            ChangeTag::Equal => unshown.push(line),
            tag => {
                shown.extend(unshown.drain(..).map(|outer| format!("    {outer}")));
                shown += &format!("  {tag} {line}");
            }
        }
    }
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

/// The fields of an applied manifest that someone has changed since.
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_diff_shows_where_a_line_is_and_hides_secrets() {
        let deployment = |command: Value, env: Value| {
            let spec = json!({"containers": [{"command": command, "env": env, "image": "same"}], "volumes": []});
            [Manifest::new(json!({"kind": "Deployment", "metadata": {"name": "server"}, "spec": spec})).unwrap()]
        };
        let before = deployment(json!(["server", "--a=1"]), json!([{"name": "A", "value": "1"}]));
        let after = deployment(
            json!(["server", "--a=2"]),
            json!([{"name": "A", "value": "1"}, {"name": "DB_PASSWORD", "value": "hush"}]),
        );
        let expected = "\
~ Deployment server
    spec:
      containers:
      - command:
  -     - --a=1
  +     - --a=2
        env:
  +     - name: DB_PASSWORD
  +       value: (hidden)
";
        assert_eq!(manifests(&before, &after), expected);
    }
}
