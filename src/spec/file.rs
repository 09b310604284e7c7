//! `--config FILE`, as people save it.

use granit_parser::{ErrorKind, Event, Parser, ScalarStyle, StructureStyle};
pub use guided::KeyCase;
use serde::de::{self};
use serde_json::{Value, json};

use super::{Spec, guided, layer::Layer, schema::schema};

pub const API_VERSION: &str = "ctl.internal/v1";
pub const KIND: &str = "Plane";
pub const LARGEST: u64 = 256 << 10;
const DEEPEST: usize = 32;
/// serde_yaml gives up beyond this depth, so as a limit it refuses nothing that could be read.
pub const DEEPEST_READABLE: usize = 128;

/// The spec as a file that gives the same spec again.
pub fn document(spec: &Spec) -> Value {
    let mut whole = json!(spec);
    (whole["apiVersion"], whole["kind"]) = (json!(API_VERSION), json!(KIND));
    whole
}

/// UTF-8 or UTF-16, with or without a byte-order mark.
pub fn decode(bytes: &[u8]) -> Result<String, String> {
    if bytes.len() as u64 > LARGEST {
        return Err(format!("it is larger than {} KiB", LARGEST >> 10));
    }
    let wide = |read: fn([u8; 2]) -> u16| -> Option<String> {
        let (pairs, rest) = bytes.as_chunks();
        String::from_utf16(&pairs.iter().copied().map(read).collect::<Vec<u16>>()).ok().filter(|_| rest.is_empty())
    };
    let text = match bytes {
        [0xff, 0xfe, ..] | [1..=255, 0, ..] => wide(u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, 1..=255, ..] => wide(u16::from_be_bytes),
        _ => String::from_utf8(bytes.to_vec()).ok(),
    };
    let text = text.ok_or("it is not text in UTF-8 or UTF-16; save it as UTF-8")?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

/// Call this before serde_yaml sees text from outside: that takes time by the square of the depth, and only then
/// applies its limit. This parser streams, and stops at the first level too many.
pub fn check_depth(text: &str, deepest: usize) -> Result<(), String> {
    // serde_yaml reads YAML 1.1, where these end a line, and so a comment.
    let text = text.replace(['\u{85}', '\u{2028}', '\u{2029}'], "\n");
    let options =
        granit_parser::options! { emit_comments: false, emit_anchor_events: true, flow_nesting_limit: deepest };
    let too_deep = || format!("it is nested more than {deepest} deep");
    // From where the two parsers may part ways, the count proves nothing. With few brackets serde_yaml cannot be slow,
    // and it gets to judge, being the more lenient.
    let in_doubt =
        |problem: String| if text.matches(['[', '{']).count() <= DEEPEST_READABLE { Ok(()) } else { Err(problem) };
    let is_in_name = |letter: char| letter.is_ascii_alphanumeric() || "-_".contains(letter);
    let mut open = Vec::new();
    for next in Parser::new_from_str_with_options(&text, options) {
        match next {
            Ok((Event::SequenceStart(style, ..) | Event::MappingStart(style, ..), _)) => open.push(style),
            Ok((Event::SequenceEnd | Event::MappingEnd, _)) => _ = open.pop(),
            // YAML 1.1 sees punctuation in these two, after which a quote would open a string.
            Ok((Event::Scalar(value, ScalarStyle::Plain, ..), at))
                if value.starts_with(['?', ':']) && open.contains(&StructureStyle::Flow) =>
            {
                return in_doubt(format!("a value that starts with ? or : needs quotes at line {}", at.start.line()));
            }
            Ok((Event::Anchor(_, name), at)) if !name.chars().all(is_in_name) => {
                return in_doubt(format!(
                    "an anchor may have only letters, digits, - and _ at line {}",
                    at.start.line()
                ));
            }
            Ok(_) => {}
            Err(error) if matches!(error.kind(), ErrorKind::RecursionLimitExceeded) => return Err(too_deep()),
            Err(error) => return in_doubt(error.to_string()),
        }
        if open.len() > deepest {
            return Err(too_deep());
        }
    }
    Ok(())
}

#[derive(Default, serde::Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Heading {
    pub api_version: Option<String>,
    pub kind: Option<String>,
}

/// Gives the one document that is not empty.
fn only<'a>(text: &'a str) -> Result<(Heading, serde_yaml::Deserializer<'a>), String> {
    check_depth(text, DEEPEST)?;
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
    let (heading, index) = found.ok_or("it is empty")?;
    Ok((heading, serde_yaml::Deserializer::from_str(text).nth(index).ok_or("it is empty")?))
}

pub fn heading(text: &str) -> Result<Heading, String> {
    only(text).map(|(heading, _)| heading)
}

pub fn parse(text: &str) -> Result<Layer, String> {
    let heading = heading(text)?;
    let is =
        |found: &Option<String>, wanted: &str| found.as_ref().is_some_and(|found| found.eq_ignore_ascii_case(wanted));
    if !is(&heading.api_version, API_VERSION) || !is(&heading.kind, KIND) {
        return Err(format!("it must say apiVersion: {API_VERSION} and kind: {KIND}"));
    }
    let mut settings = read(text, &schema(), KeyCase::Exact)?;
    settings
        .as_object_mut()
        .into_iter()
        .for_each(|settings| settings.retain(|key, _| key != "apiVersion" && key != "kind"));
    Ok(Layer(settings))
}

pub fn read(text: &str, schema: &Value, case: KeyCase) -> Result<Value, String> {
    guided::read([only(text)?.1, only(text)?.1], schema, case).map_err(|error| error.to_string())
}
