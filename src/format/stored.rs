//! Reading a stored format. What is not wholly understood is refused, because writing it back would drop the rest.

use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::failure::{Failure, Reason};

pub const NEWEST_FORMAT: u64 = 2;

/// `None` for what is not JSON: that is damage, and no release wrote it. `what` names it in a message.
pub fn read<T: Serialize + DeserializeOwned>(text: &[u8], what: &str) -> Result<Option<T>, Failure> {
    let Ok(stored) = serde_json::from_slice::<Value>(text) else { return Ok(None) };
    if let Some(format) = stored["format"].as_u64().filter(|format| *format > NEWEST_FORMAT) {
        let message = format!("{what} has format {format}, and this ctl knows up to {NEWEST_FORMAT}");
        return Err(Failure::new(Reason::NewerFormat, message).hint("use a newer ctl"));
    }
    let parsed: T = serde_path_to_error::deserialize(&stored).map_err(|error| {
        let path = error.path().to_string();
        // The parser's message quotes the value.
        let why = if path.starts_with("keys") { path } else { error.to_string() };
        not_understood(what, &why)
    })?;
    match dropped_field(&stored, &json!(parsed)) {
        Some(path) => Err(not_understood(what, &format!("unknown field {path}"))),
        None => Ok(Some(parsed)),
    }
}

pub fn not_understood(what: &str, why: &str) -> Failure {
    Failure::new(Reason::NewerFormat, format!("{what} is not wholly understood, and is left as it is: {why}"))
        .hint("use a newer ctl, or undo the edit if it was made by hand")
}

/// Kubernetes' own types skip unknown fields silently, so the two sides are compared.
fn dropped_field(stored: &Value, rewritten: &Value) -> Option<String> {
    let is_empty = |value: &Value| value.is_null() || *value == json!([]) || *value == json!({});
    match stored {
        Value::Object(fields) => fields.iter().find_map(|(name, value)| match rewritten.get(name) {
            Some(counterpart) => Some(format!("{name}.{}", dropped_field(value, counterpart)?)),
            None => (!is_empty(value)).then(|| name.clone()),
        }),
        Value::Array(items) => {
            items.iter().enumerate().find_map(|(index, item)| dropped_field(item, &rewritten[index]))
        }
        _ => None,
    }
}
