//! The JSON Schema of `--config FILE`, generated from the spec.

use serde_json::{Map, Value, json};

use super::{
    Spec,
    file::{API_VERSION, KIND},
};

/// The schema of a file, in which every setting may be left out or `null`.
pub fn schema() -> Value {
    fn loosen(schema: &mut Value) {
        if let Some(node) = schema.as_object_mut() {
            node.remove("required");
            node.remove("default");
        }
        for property in
            schema.get_mut("properties").and_then(Value::as_object_mut).into_iter().flat_map(Map::values_mut)
        {
            let description = property.as_object_mut().and_then(|property| property.remove("description"));
            *property = json!({"anyOf": [property.take(), {"type": "null"}]});
            description.into_iter().for_each(|description| property["description"] = description);
        }
    }
    let mut root = schemars::schema_for!(Spec).to_value();
    loosen(&mut root);
    let definitions = root["$defs"].as_object_mut().into_iter().flatten();
    definitions.filter(|(name, _)| !name.starts_with("io.k8s.")).for_each(|(_, definition)| loosen(definition));
    root["title"] = json!("ctl --config");
    root["properties"]["apiVersion"] = json!({"type": "string", "const": API_VERSION});
    root["properties"]["kind"] = json!({"type": "string", "const": KIND});
    root["required"] = json!(["apiVersion", "kind"]);
    root
}

/// The part of `schema()` that describes the setting at a dotted path.
pub fn schema_at<'a>(root: &'a Value, path: &str) -> Option<&'a Value> {
    path.split('.').try_fold(root, |schema, key| resolved(root, schema)["properties"].get(key))
}

/// Follows references, and passes over the alternative of being `null`.
pub fn resolved<'a>(root: &'a Value, schema: &'a Value) -> &'a Value {
    let referred = schema["$ref"].as_str().and_then(|target| root.pointer(target.strip_prefix('#')?));
    referred.or(schema["anyOf"].get(0)).map_or(schema, |schema| resolved(root, schema))
}

/// What to write in place of a key that is not among `siblings`: the nearest of them, else a setting of nearly that
/// name elsewhere, else all of them.
pub fn suggest(root: &Value, siblings: &Map<String, Value>, key: &str) -> String {
    let plain = |name: &str| name.to_lowercase().replace(['-', '_'], "");
    let distance = |name: &str| strsim::damerau_levenshtein(&plain(name), &plain(key));
    let is_near = |name: &str| distance(name) <= key.len().min(name.len()) / 4 + 1;
    let is_part = |name: &str| key.len() > 2 && plain(name).contains(&plain(key));
    let paths = paths(root, root, 4);
    let last = |path: &str| path.rsplit('.').next().unwrap_or_default().to_owned();
    // A flag such as --etcd-pvc-size is a setting's path, or nearly so.
    let mut elsewhere = Vec::from_iter(paths.iter().filter(|path| {
        distance(&last(path)) == 0
            || path
                .rmatch_indices('.')
                .map(|(at, _)| at + 1)
                .chain([0])
                .any(|at| distance(&path[at..].replace('.', "")) == 0)
    }));
    elsewhere.sort_by_key(|path| path.len());
    let nearest = |is_chosen: &dyn Fn(&str) -> bool| {
        siblings.keys().filter(|name| is_chosen(name)).min_by_key(|name| distance(name))
    };
    match nearest(&is_near).or(elsewhere.first().copied()).or(nearest(&is_part)) {
        Some(name) => format!("did you mean {name}?"),
        None => format!("the keys here are {}", crate::words::listed(siblings.keys())),
    }
}

/// The dotted path of each setting, down to `depth` levels.
fn paths(root: &Value, schema: &Value, depth: u8) -> Vec<String> {
    let properties = resolved(root, schema)["properties"].as_object().filter(|_| depth > 0);
    let below = |(key, inner): (&String, &Value)| {
        let deeper = paths(root, inner, depth - 1).into_iter().map(|rest| format!("{key}.{rest}"));
        Vec::from_iter(deeper.chain([key.clone()]))
    };
    properties.into_iter().flatten().flat_map(below).collect()
}
