//! `--config FILE`. The file is read under the guidance of the spec's own schema, which tells text from
//! numbers (an unquoted `1.30` stays as written) and puts a line number on every mistake.

use std::{cell::Cell, fmt};

use serde::de::{self, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value, json};

use super::{Spec, layer::Layer};

pub const API_VERSION: &str = "ctl.internal/v1";
pub const KIND: &str = "Plane";
pub const LARGEST: u64 = 256 << 10;
/// Counted after aliases are expanded.
const MOST_VALUES: u32 = 20_000;
const MOST_TEXT: usize = 1 << 20;
const DEEPEST: usize = 32;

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
            let description: Option<Value> =
                property.as_object_mut().and_then(|property| property.remove("description"));
            *property = json!({"anyOf": [property.take(), {"type": "null"}]});
            description.into_iter().for_each(|description| property["description"] = description);
        }
    }
    let mut root: Value = schemars::schema_for!(Spec).to_value();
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
fn resolved<'a>(root: &'a Value, schema: &'a Value) -> &'a Value {
    let referred: Option<&Value> = schema["$ref"].as_str().and_then(|target| root.pointer(target.strip_prefix('#')?));
    referred.or(schema["anyOf"].get(0)).map_or(schema, |schema| resolved(root, schema))
}

/// The spec as a file that gives the same spec again.
pub fn document(spec: &Spec) -> Value {
    let mut whole: Value = json!(spec);
    (whole["apiVersion"], whole["kind"]) = (json!(API_VERSION), json!(KIND));
    whole
}

/// UTF-8 or UTF-16, with or without a byte-order mark.
pub fn decode(bytes: &[u8]) -> Result<String, String> {
    if bytes.len() as u64 > LARGEST {
        return Err(format!("it is larger than {} KiB", LARGEST >> 10));
    }
    let wide = |read: fn([u8; 2]) -> u16| -> Option<String> {
        let (pairs, rest): (&[[u8; 2]], &[u8]) = bytes.as_chunks();
        String::from_utf16(&pairs.iter().copied().map(read).collect::<Vec<u16>>()).ok().filter(|_| rest.is_empty())
    };
    let text: Option<String> = match bytes {
        [0xff, 0xfe, ..] | [1..=255, 0, ..] => wide(u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, 1..=255, ..] => wide(u16::from_be_bytes),
        _ => String::from_utf8(bytes.to_vec()).ok(),
    };
    let text: String = text.ok_or("it is not text in UTF-8 or UTF-16; save it as UTF-8")?;
    // The parser takes time by the square of the depth, before it applies any limit.
    let mut depths = text.chars().scan(0_usize, |depth, character| {
        *depth = depth
            .saturating_add(usize::from("[{".contains(character)))
            .saturating_sub(usize::from("]}".contains(character)));
        Some(*depth)
    });
    if depths.any(|depth| depth > DEEPEST) {
        return Err(format!("it is nested more than {DEEPEST} deep"));
    }
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

#[derive(Default, serde::Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Heading {
    pub api_version: Option<String>,
    pub kind: Option<String>,
}

/// Gives the one document that is not empty.
fn only<'a>(text: &'a str) -> Result<(Heading, serde_yaml::Deserializer<'a>), String> {
    let mut found: Option<(Heading, usize)> = None;
    for (index, document) in serde_yaml::Deserializer::from_str(text).enumerate() {
        let heading: Option<Heading> =
            de::Deserialize::deserialize(document).map_err(|error| match error.to_string() {
                message if message.contains("expected struct") => "it is not a mapping of settings".to_owned(),
                message => message,
            })?;
        if heading.is_some_and(|heading| found.replace((heading, index)).is_some()) {
            return Err("it has more than one document; keep one".into());
        }
    }
    let (heading, index): (Heading, usize) = found.ok_or("it is empty")?;
    Ok((heading, serde_yaml::Deserializer::from_str(text).nth(index).ok_or("it is empty")?))
}

pub fn heading(text: &str) -> Result<Heading, String> {
    only(text).map(|(heading, _)| heading)
}

pub fn parse(text: &str) -> Result<Layer, String> {
    let heading: Heading = heading(text)?;
    let is = |found: &Option<String>, wanted: &str| -> bool {
        found.as_ref().is_some_and(|found| found.eq_ignore_ascii_case(wanted))
    };
    if !is(&heading.api_version, API_VERSION) || !is(&heading.kind, KIND) {
        return Err(format!("it must say apiVersion: {API_VERSION} and kind: {KIND}"));
    }
    let mut settings: Value = read(text, &schema())?;
    settings
        .as_object_mut()
        .into_iter()
        .for_each(|settings| settings.retain(|key, _| key != "apiVersion" && key != "kind"));
    Ok(Layer(settings))
}

pub fn read(text: &str, schema: &Value) -> Result<Value, String> {
    let budget: Budget = Budget { values: Cell::new(MOST_VALUES), text: Cell::new(MOST_TEXT) };
    Node { root: schema, schema, budget: &budget }.deserialize(only(text)?.1).map_err(|error| error.to_string())
}

struct Budget {
    values: Cell<u32>,
    text: Cell<usize>,
}

#[derive(Clone, Copy)]
struct Node<'a> {
    root: &'a Value,
    schema: &'a Value,
    budget: &'a Budget,
}

impl<'a> Node<'a> {
    fn child(self, schema: &'a Value) -> Self {
        Self { schema, ..self }
    }

    fn kind(self) -> &'a str {
        let named: &Value = &self.schema["type"];
        named.as_str().or(named[0].as_str()).unwrap_or("string")
    }

    fn spend<E: de::Error>(self, text: usize) -> Result<(), E> {
        let left: Option<(u32, usize)> =
            self.budget.values.get().checked_sub(1).zip(self.budget.text.get().checked_sub(text));
        let (values, text): (u32, usize) = left.ok_or_else(|| {
            E::custom(format!(
                "with its aliases expanded, the file has more than {MOST_VALUES} values or 1 MiB of text"
            ))
        })?;
        self.budget.values.set(values);
        self.budget.text.set(text);
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for Node<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<Value, D::Error> {
        self.spend(0)?;
        input.deserialize_option(self.child(resolved(self.root, self.schema)))
    }
}

impl<'de> Visitor<'de> for Node<'_> {
    type Value = Value;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self.kind() {
            "object" => "a mapping",
            "array" => "a list",
            "boolean" => "true or false",
            "integer" => "a whole number",
            _ => "a single value",
        })
    }

    fn visit_none<E: de::Error>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_some<D: Deserializer<'de>>(self, input: D) -> Result<Value, D::Error> {
        match self.kind() {
            "object" => input.deserialize_map(self),
            "array" => input.deserialize_seq(self),
            _ => input.deserialize_str(self),
        }
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Value, E> {
        self.spend(text.len())?;
        let wrong = || E::invalid_value(de::Unexpected::Str(text), &self);
        match (self.kind(), text.to_ascii_lowercase().as_str()) {
            ("boolean", "true" | "yes" | "on") => Ok(json!(true)),
            ("boolean", "false" | "no" | "off") => Ok(json!(false)),
            ("boolean", _) => Err(wrong()),
            ("integer", _) => text.parse::<i64>().map(Value::from).map_err(|_| wrong()),
            _ => Ok(json!(text)),
        }
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| items.next_element_seed(self.child(&self.schema["items"])).transpose()).collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let (mut own, mut merged): (Map<String, Value>, Map<String, Value>) = (Map::new(), Map::new());
        while let Some(key) = entries.next_key_seed(Key { of: self, taken: &own })? {
            let schema: &Value = self.schema["properties"].get(&key).unwrap_or(&self.schema["additionalProperties"]);
            match key.as_str() {
                "<<" => merged = entries.next_value_seed(Merge(self))?,
                _ if schema.is_object() => drop(own.insert(key, entries.next_value_seed(self.child(schema))?)),
                _ => drop(entries.next_value::<IgnoredAny>()?),
            }
        }
        merged.extend(own);
        Ok(Value::Object(merged))
    }
}

/// Refused while it is read, so that the error has the key's own line.
struct Key<'a> {
    of: Node<'a>,
    taken: &'a Map<String, Value>,
}

impl<'de> DeserializeSeed<'de> for Key<'_> {
    type Value = String;

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<String, D::Error> {
        input.deserialize_str(self)
    }
}

impl Visitor<'_> for Key<'_> {
    type Value = String;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("a key")
    }

    fn visit_str<E: de::Error>(self, key: &str) -> Result<String, E> {
        self.of.spend(key.len())?;
        let known: Option<&Map<String, Value>> = self.of.schema["properties"].as_object();
        let likeness =
            |name: &&String| (strsim::jaro_winkler(&name.to_lowercase(), &key.to_lowercase()) * 1000.0) as u32;
        // As in Compose files, `x-` keys are a place for anchors.
        match known
            .filter(|known| !known.contains_key(key) && key != "<<" && !key.starts_with("x-"))
            .and_then(|known| known.keys().max_by_key(likeness))
        {
            Some(nearest) => Err(E::custom(format!("unknown key {key:?} (did you mean {nearest}?)"))),
            None if self.taken.contains_key(key) => Err(E::custom(format!("the key {key:?} is given twice"))),
            None => Ok(key.to_owned()),
        }
    }
}

/// The value of `<<`: a mapping, or a list of them in which the first wins.
struct Merge<'a>(Node<'a>);

impl<'de> DeserializeSeed<'de> for Merge<'_> {
    type Value = Map<String, Value>;

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<Self::Value, D::Error> {
        self.0.spend(0)?;
        input.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Merge<'_> {
    type Value = Map<String, Value>;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("a mapping to merge")
    }

    fn visit_map<A: MapAccess<'de>>(self, entries: A) -> Result<Self::Value, A::Error> {
        Ok(self.0.visit_map(entries)?.as_object().cloned().unwrap_or_default())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self::Value, A::Error> {
        let mut all: Self::Value = Map::new();
        while let Some(mut next) = items.next_element_seed(Merge(self.0))? {
            next.extend(all);
            all = next;
        }
        Ok(all)
    }
}
