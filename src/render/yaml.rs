//! YAML that kubectl reads as it was meant.

use serde_json::Value;

/// serde_yaml writes YAML 1.2 and kubectl reads 1.1, where these bare strings are booleans or numbers.
fn is_misread(text: &str) -> bool {
    let numeric = text.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c))
        && text.contains(['_', ':'])
        && text.chars().all(|c| c.is_ascii_hexdigit() || "+-._:xo".contains(c));
    numeric || ["y", "n", "yes", "no", "on", "off", "<<"].contains(&text.to_ascii_lowercase().as_str())
}

fn has_misread(value: &Value) -> bool {
    match value {
        Value::String(text) => is_misread(text),
        Value::Array(items) => items.iter().any(has_misread),
        Value::Object(fields) => fields.iter().any(|(key, value)| is_misread(key) || has_misread(value)),
        _ => false,
    }
}

/// A document with such a string is written as JSON, which is YAML too.
pub fn yaml(value: &Value) -> String {
    serde_yaml::to_string(value).ok().filter(|_| !has_misread(value)).unwrap_or_else(|| format!("{value:#}\n"))
}
