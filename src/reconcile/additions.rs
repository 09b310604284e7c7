//! What other people have added to a workload's pods. An apply leaves that in place.
//!
//! Only `managedFields` tells it from what the host defaults, and from what a webhook adds.

use std::fmt;

use serde_json::{Map, Value, json};

use crate::{
    format::names,
    observed::{Manifest, Object},
};

/// The host fills these in, and credits them to whoever restores the object from a dump.
const DEFAULTED: [&str; 11] = [
    "apiVersion",
    "defaultMode",
    "dnsPolicy",
    "imagePullPolicy",
    "protocol",
    "restartPolicy",
    "schedulerName",
    "scheme",
    "successThreshold",
    "terminationGracePeriodSeconds",
    "terminationMessage",
];

/// A path below the workload's spec.
#[derive(Clone, Debug, PartialEq)]
pub struct Addition(Vec<Segment>);

#[derive(Clone, Debug, PartialEq)]
enum Segment {
    Field(String),
    /// The item of a list that has these values.
    Item(Map<String, Value>),
}

impl Segment {
    /// From a key of `managedFields`.
    fn parse(key: &str) -> Option<Self> {
        match key.split_once(':')? {
            ("f", name) => Some(Self::Field(name.to_owned())),
            ("k", values) => serde_json::from_str(values).ok().map(Self::Item),
            _ => None,
        }
    }

    /// A manifest leaves out a port's protocol.
    fn position(values: &Map<String, Value>, list: &Value) -> Option<usize> {
        let has = |item: &Value| values.iter().all(|(key, value)| item.get(key).is_none_or(|own| own == value));
        list.as_array()?.iter().position(has)
    }

    fn of<'a>(&self, parent: &'a Value) -> &'a Value {
        match self {
            Self::Field(name) => &parent[name],
            Self::Item(values) => Self::position(values, parent).map_or(&Value::Null, |at| &parent[at]),
        }
    }
}

impl Addition {
    pub fn all(manifest: &Manifest, live: &Object) -> Vec<Self> {
        let others =
            live.meta.managed_fields.iter().flatten().filter(|entry| entry.manager.as_deref() != Some(names::MANAGER));
        let mut owned = json!({});
        others.filter_map(|entry| entry.fields_v1.as_ref()).for_each(|fields| json_patch::merge(&mut owned, &fields.0));
        let pod =
            if live.body["spec"]["jobTemplate"].is_null() { "template.spec" } else { "jobTemplate.spec.template.spec" };
        let (mut owned, mut wanted, mut has) = (&owned["f:spec"], &manifest.body["spec"], &live.body["spec"]);
        let mut found = Vec::from_iter((has["paused"] == true).then(|| Self(vec![Segment::Field("paused".into())])));
        for name in pod.split('.') {
            (owned, wanted, has) = (&owned[format!("f:{name}")], &wanted[name], &has[name]);
        }
        let path = Vec::from_iter(pod.split('.').map(|name| Segment::Field(name.to_owned())));
        Self::find(&path, [owned, wanted, has], &mut found);
        found
    }

    fn find(path: &[Segment], [owned, wanted, live]: [&Value; 3], found: &mut Vec<Self>) {
        for (segment, owned) in
            owned.as_object().into_iter().flatten().filter_map(|(key, owned)| Some((Segment::parse(key)?, owned)))
        {
            let (wanted, live) = (segment.of(wanted), segment.of(live));
            let is_default =
                matches!(&segment, Segment::Field(name) if DEFAULTED.iter().any(|start| name.starts_with(start)));
            let has_parts = owned.as_object().is_some_and(|parts| parts.keys().any(|key| key != "."));
            // A field with parts is only where they are kept.
            let is_added = wanted.is_null() && (matches!(segment, Segment::Item(_)) || !has_parts);
            let path = [path, &[segment]].concat();
            match is_added {
                _ if is_default || live.is_null() || *live == json!({}) => {}
                true => found.push(Self(path)),
                false => Self::find(&path, [owned, wanted, live], found),
            }
        }
    }

    /// The merge patch that takes them out of the spec of `live`. `None` once they are gone.
    pub fn removal(additions: &[Self], live: &Object) -> Option<Value> {
        let mut spec = live.body["spec"].clone();
        additions.iter().for_each(|addition| _ = remove(&addition.0, &mut spec));
        (spec != live.body["spec"]).then(|| merge_patch(&live.body["spec"], &spec))
    }
}

/// Also removes what it has left empty, which the host might refuse.
fn remove(path: &[Segment], parent: &mut Value) -> Option<()> {
    let (segment, rest) = path.split_first()?;
    let is_empty = |value: &Value| *value == json!({}) || *value == json!([]);
    match segment {
        Segment::Field(name) => {
            let goes = rest.is_empty() || remove(rest, parent.get_mut(name)?).is_some_and(|()| is_empty(&parent[name]));
            goes.then(|| parent.as_object_mut()?.remove(name).map(drop))?
        }
        Segment::Item(values) => {
            let at = Segment::position(values, parent)?;
            if rest.is_empty() {
                parent.as_array_mut().map(|items| drop(items.remove(at)))
            } else {
                remove(rest, &mut parent[at])
            }
        }
    }
}

/// For a `to` that only lacks some of `from`.
fn merge_patch(from: &Value, to: &Value) -> Value {
    match from.as_object().filter(|_| to.is_object()) {
        Some(fields) => fields
            .iter()
            .filter(|(key, value)| to[key] != **value)
            .map(|(key, value)| (key.clone(), merge_patch(value, &to[key])))
            .collect(),
        None => to.clone(),
    }
}

impl fmt::Display for Addition {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("spec")?;
        self.0.iter().try_for_each(|segment| match segment {
            Segment::Field(name) => write!(out, ".{name}"),
            Segment::Item(values) => {
                let first = values.values().next().unwrap_or(&Value::Null);
                write!(out, "[{}]", first.as_str().map_or_else(|| first.to_string(), str::to_owned))
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::observed::Kind;

    #[test]
    fn only_what_another_manager_has_added_counts_and_is_removed() {
        let own = json!({"name": "own", "env": [{"name": "A"}], "ports": [{"containerPort": 1}]});
        let workload =
            |pod: Value| json!({"kind": "Deployment", "metadata": {"name": "x"}, "spec": {"template": {"spec": pod}}});
        let manifest = Manifest::new(workload(json!({"containers": [own]}))).unwrap();
        let has = json!({
            "name": "own", "env": [{"name": "A"}, {"name": "B"}, {"name": "FROM_A_WEBHOOK"}], "terminationMessagePolicy": "File",
            "ports": [{"containerPort": 1, "protocol": "TCP"}], "resources": {"limits": {"cpu": "1"}},
        });
        let mut live = workload(json!({"containers": [has, {"name": "side"}], "dnsPolicy": "ClusterFirst"}));
        let fields = json!({"f:dnsPolicy": {}, "f:containers": {
            r#"k:{"name":"side"}"#: {".": {}, "f:name": {}},
            r#"k:{"name":"own"}"#: {
                "f:env": {r#"k:{"name":"A"}"#: {}, r#"k:{"name":"B"}"#: {}},
                "f:ports": {r#"k:{"containerPort":1,"protocol":"TCP"}"#: {"f:protocol": {}}},
                "f:resources": {"f:limits": {".": {}, "f:cpu": {}}},
                "f:terminationMessagePolicy": {},
            },
        }});
        live["metadata"]["managedFields"] =
            json!([{"manager": "kubectl", "fieldsV1": {"f:spec": {"f:template": {"f:spec": fields}}}}]);
        let additions = Addition::all(&manifest, &Object::new(Kind::Deployment, live.clone()).unwrap());
        let paths = Vec::from_iter(
            additions.iter().map(|addition| addition.to_string().replace("spec.template.spec.containers", "")),
        );
        assert_eq!(paths, ["[own].env[B]", "[own].resources.limits.cpu", "[side]"]);

        let removal =
            |live: &Value| Addition::removal(&additions, &Object::new(Kind::Deployment, live.clone()).unwrap());
        let patch = removal(&live).unwrap();
        json_patch::merge(&mut live["spec"], &patch);
        let containers = &live["spec"]["template"]["spec"]["containers"];
        assert_eq!(containers[0]["env"], json!([{"name": "A"}, {"name": "FROM_A_WEBHOOK"}]));
        assert_eq!((&containers[0]["resources"], &containers[1], removal(&live)), (&Value::Null, &Value::Null, None));
    }
}
