//! `kind: KarmadaInitConfig`. Each field is read by the schema of the setting that it fills.

use serde_json::{Value, json};

use super::{
    table::{COMPONENTS, Effect, TABLE},
    take_effect,
};
use crate::{
    cli::Session,
    spec::{Profile, file, file::KeyCase, layer::Layer, schema},
};

pub fn is_config(text: &str) -> bool {
    file::heading(text)
        .is_ok_and(|heading| heading.kind.is_some_and(|kind| kind.eq_ignore_ascii_case("KarmadaInitConfig")))
}

fn schema() -> Value {
    let own = schema::schema();
    let text = || json!({"type": "string"});
    let mut root = json!({"$defs": own["$defs"], "type": "object"});
    let mut declare = |field: &str, schema: Value| {
        *field.split('.').fold(&mut root, |node, key| {
            node["type"] = json!("object");
            &mut node["properties"][key]
        }) = schema;
    };
    for row in TABLE.iter().filter(|row| !row.field.is_empty()) {
        let schema = match &row.effect {
            Effect::Set(path) | Effect::Pairs(path) => schema::schema_at(&own, path).cloned(),
            Effect::Arguments(_) => Some(
                json!({"type": "array", "items": {"type": "object", "properties": {"name": text(), "value": text()}}}),
            ),
            _ => None,
        };
        declare(&format!("spec.{}", row.field), schema.unwrap_or_else(text));
    }
    for (_, place, _) in COMPONENTS {
        ["repository", "tag"].into_iter().for_each(|part| declare(&format!("spec.{place}.{part}"), text()));
    }
    ["apiVersion", "kind"].into_iter().for_each(|field| declare(field, text()));
    declare("metadata", json!({"type": "object"}));
    root
}

pub fn read_config(text: &str, session: &Session) -> Result<Layer, String> {
    let mut given = file::read(text, &schema(), KeyCase::Any)?["spec"].take();
    if given["etcd"]["local"].is_object() && given["etcd"]["external"].take().is_object() {
        session.warn("etcd.external has no meaning beside etcd.local, as in karmadactl");
    }
    let field = |path: &str| path.split('.').fold(&given, |node, key| &node[key]).clone();
    let mut layer = Layer::default();
    layer.set("profile", Some(Profile::Karmada));
    for row in TABLE.iter().filter(|row| !row.field.is_empty()) {
        let value: Value = match (&row.effect, field(&row.field)) {
            (Effect::Arguments(_), Value::Array(arguments)) => super::by_name(arguments.iter().map(|argument| {
                (argument["name"].as_str().unwrap_or_default(), argument["value"].as_str().unwrap_or_default())
            })),
            (_, zero) if zero == "0" => Value::Null,
            (_, value) => value,
        };
        take_effect(&row.effect, &row.field, value, &mut layer, session).map_err(|failure| failure.message)?;
    }
    for (_, place, key) in COMPONENTS {
        let part = |name: &str| -> Option<String> {
            field(&format!("{place}.{name}")).as_str().filter(|text| !text.is_empty()).map(str::to_owned)
        };
        match (part("repository"), part("tag")) {
            (Some(repository), Some(tag)) => {
                layer.set(&format!("components.{key}.image"), Some(format!("{repository}:{tag}")))
            }
            (None, None) => {}
            _ => session.warn(format!("{place} has a repository or a tag, which have no meaning without each other")),
        }
    }
    Ok(layer)
}
