//! Reads a document under the guidance of its schema, which tells text from numbers (an unquoted `1.30`
//! stays as written) and puts a line number on every mistake.

use std::{
    cell::{Cell, RefCell},
    collections::VecDeque,
    fmt,
};

use serde::de::{self, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value, json};

use super::{schema, schema::resolved};

/// Counted after aliases are expanded.
const MOST_VALUES: u32 = 20_000;
const MOST_TEXT: usize = 1 << 20;

/// Go, which karmadactl is written in, takes a key in any letter case.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum KeyCase {
    Exact,
    Any,
}

/// It takes the document twice. serde_yaml can tell a list from a single value only by reading it, and then
/// gives `1.30` as a number. So the first pass notes which are lists, where the schema allows both.
pub fn read<'de, D: Deserializer<'de>>(
    [first, second]: [D; 2],
    schema: &Value,
    case: KeyCase,
) -> Result<Value, D::Error> {
    let read = |input: D, pass: Pass| {
        let state =
            State { values: Cell::new(MOST_VALUES), text: Cell::new(MOST_TEXT), case, pass: RefCell::new(pass) };
        let value = Node { root: schema, schema, state: &state }.deserialize(input)?;
        Ok((value, state.pass.into_inner()))
    };
    let (_, Pass::First(lists) | Pass::Second(lists)) = read(first, Pass::First(VecDeque::new()))?;
    read(second, Pass::Second(lists)).map(|(value, _)| value)
}

/// With whether each value that may be a list is one.
enum Pass {
    First(VecDeque<bool>),
    Second(VecDeque<bool>),
}

struct State {
    /// What is left of the limits.
    values: Cell<u32>,
    text: Cell<usize>,
    case: KeyCase,
    pass: RefCell<Pass>,
}

#[derive(Clone, Copy)]
struct Node<'a> {
    root: &'a Value,
    schema: &'a Value,
    state: &'a State,
}

impl<'a> Node<'a> {
    fn child(self, schema: &'a Value) -> Self {
        Self { schema, ..self }
    }

    fn kind(self) -> &'a str {
        let named = &self.schema["type"];
        named.as_str().or(named[0].as_str()).unwrap_or("string")
    }

    fn spend<E: de::Error>(self, text: usize) -> Result<(), E> {
        let left = self.state.values.get().checked_sub(1).zip(self.state.text.get().checked_sub(text));
        let (values, text) = left.ok_or_else(|| {
            E::custom(format!(
                "with its aliases expanded, the file has more than {MOST_VALUES} values or 1 MiB of text"
            ))
        })?;
        self.state.values.set(values);
        self.state.text.set(text);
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
        if self.schema["type"][1] == "array" {
            let is_list = match &mut *self.state.pass.borrow_mut() {
                Pass::First(_) => None,
                Pass::Second(lists) => lists.pop_front(),
            };
            return match is_list {
                None => input.deserialize_any(Shape(self)).map(|()| Value::Null),
                Some(true) => input.deserialize_seq(self),
                Some(false) => input.deserialize_str(self),
            };
        }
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
            // Such as a probe's port, which is a number or a name.
            _ if self.schema["description"].as_str().is_some_and(|about| about.starts_with("IntOrString")) => {
                Ok(text.parse::<i32>().map_or_else(|_| json!(text), Value::from))
            }
            _ => Ok(json!(text)),
        }
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| items.next_element_seed(self.child(&self.schema["items"])).transpose()).collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let (mut own, mut merged) = (Map::new(), Map::new());
        while let Some(key) = entries.next_key_seed(Key { of: self, taken: &own })? {
            let schema = self.schema["properties"].get(&key).unwrap_or(&self.schema["additionalProperties"]);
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
        let known = self.of.schema["properties"].as_object();
        let mut alike = known.into_iter().flat_map(Map::keys).filter(|name| name.eq_ignore_ascii_case(key));
        let key = alike.next().filter(|_| self.of.state.case == KeyCase::Any).map_or(key, String::as_str);
        // As in Compose files, `x-` keys are a place for anchors.
        match known.filter(|known| !known.contains_key(key) && key != "<<" && !key.starts_with("x-")) {
            Some(known) => {
                Err(E::custom(format!("unknown key {key:?} ({})", schema::suggest(self.of.root, known, key))))
            }
            None if self.taken.contains_key(key) => Err(E::custom(format!("the key {key:?} is given twice"))),
            None => Ok(key.to_owned()),
        }
    }
}

/// Notes whether a value is a list.
struct Shape<'a>(Node<'a>);

impl Shape<'_> {
    fn note<E>(self, is_list: bool) -> Result<(), E> {
        if let Pass::First(lists) = &mut *self.0.state.pass.borrow_mut() {
            lists.push_back(is_list);
        }
        Ok(())
    }
}

macro_rules! single_values {
    ($($visit:ident: $kind:ty),*) => {
        $(fn $visit<E: de::Error>(self, _: $kind) -> Result<(), E> { self.note(false) })*
    };
}

impl<'de> Visitor<'de> for Shape<'_> {
    type Value = ();

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("a single value, or a list of them")
    }

    single_values!(visit_bool: bool, visit_i64: i64, visit_i128: i128, visit_u64: u64, visit_u128: u128, visit_f64: f64, visit_str: &str);

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<(), A::Error> {
        self.0.visit_seq(items)?;
        self.note(true)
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
        let mut all = Map::new();
        while let Some(mut next) = items.next_element_seed(Merge(self.0))? {
            next.extend(all);
            all = next;
        }
        Ok(all)
    }
}
