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
