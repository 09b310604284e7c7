//! YAML that kubectl reads as it was meant.

use serde_json::Value;

/// serde_yaml writes YAML 1.2 and kubectl reads 1.1, where these bare strings are booleans or numbers.
fn is_misread(text: &str) -> bool {
    let numeric = text.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c))
        && text.contains(['_', ':'])
        && text.chars().all(|c| c.is_ascii_hexdigit() || "+-._:xo".contains(c));
    numeric || ["y", "n", "yes", "no", "on", "off", "<<"].contains(&text.to_ascii_lowercase().as_str())
}

/// It has serde_yaml put a string in double quotes.
const MARK: char = '\u{1}';

fn marked(value: &Value, marks: &mut usize) -> Value {
    let mark = |text: &String, marks: &mut usize| match is_misread(text) {
        true => {
            *marks += 1;
            format!("{MARK}{text}")
        }
        false => text.clone(),
    };
    match value {
        Value::String(text) => mark(text, marks).into(),
        Value::Array(items) => items.iter().map(|item| marked(item, marks)).collect(),
        Value::Object(fields) => fields.iter().map(|(key, value)| (mark(key, marks), marked(value, marks))).collect(),
        other => other.clone(),
    }
}

/// Such strings get quotes. A document that holds the mark itself is written in flow style, with escapes.
pub fn yaml(value: &Value) -> String {
    let mut marks = 0;
    let text =
        serde_yaml::to_string(&marked(value, &mut marks)).ok().filter(|text| text.matches(r"\x01").count() == marks);
    text.map_or_else(|| super::engine::quote(value) + "\n", |text| text.replace(r"\x01", ""))
}
