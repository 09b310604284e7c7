//! The templates, compiled into the binary. Values enter them only through `json` and `flag`, as
//! quoted YAML, so user text stays text.

use std::{fmt::Write, sync::LazyLock};

use anyhow::{Context as _, Result, anyhow};
use serde::Deserialize;
use serde_json::Value;
use tera::{Context, Kwargs, State, Tera, TeraResult};

static TEMPLATES: include_dir::Dir<'static> = include_dir::include_dir!("$CARGO_MANIFEST_DIR/templates");

fn sources() -> impl Iterator<Item = (&'static str, &'static str)> {
    TEMPLATES
        .dirs()
        .flat_map(include_dir::Dir::files)
        .filter_map(|file| Some((file.path().to_str()?, file.contents_utf8()?)))
        .filter(|(path, _)| path.ends_with(".yaml"))
}

static ENGINE: LazyLock<TeraResult<Tera>> = LazyLock::new(|| {
    let mut tera = Tera::new();
    tera.register_filter("json", |value: &tera::Value, _: Kwargs, _: &State| quote(&serde_json::json!(value)));
    tera.register_filter("flag", |value: &tera::Value, arguments: Kwargs, _: &State| -> TeraResult<String> {
        Ok(quote(&Value::from(format!("--{}={value}", arguments.must_get::<&str>("name")?))))
    });
    tera.add_raw_templates(sources())?;
    Ok(tera)
});

/// JSON in printable ASCII. YAML takes some characters for line breaks that JSON leaves bare.
pub fn quote(value: &Value) -> String {
    value.to_string().chars().fold(String::new(), |mut quoted, character| {
        if (' '..='~').contains(&character) {
            quoted.push(character);
        } else {
            let _ = write!(quoted, "\\U{:08x}", u32::from(character));
        }
        quoted
    })
}

#[cfg(not(test))]
pub use self::render as documents;

/// The simulator renders the same few objects millions of times.
#[cfg(test)]
pub fn documents(template: &str, values: &Value) -> Result<Vec<Value>> {
    use std::{cell::RefCell, collections::HashMap};
    thread_local!(static RENDERED: RefCell<HashMap<Value, HashMap<String, Vec<Value>>>> = RefCell::default());
    RENDERED.with_borrow_mut(|cache| {
        if let Some(known) = cache.get(values).and_then(|templates| templates.get(template)) {
            return Ok(known.clone());
        }
        let rendered = render(template, values)?;
        cache.entry(values.clone()).or_default().insert(template.to_owned(), rendered.clone());
        Ok(rendered)
    })
}

pub fn render(template: &str, values: &Value) -> Result<Vec<Value>> {
    let tera = ENGINE.as_ref().map_err(|error| anyhow!("a built-in template is broken: {error}"))?;
    let text = tera.render(template, &Context::from_serialize(values)?)?;
    let documents = serde_yaml::Deserializer::from_str(&text).map(Value::deserialize);
    documents.collect::<Result<_, _>>().with_context(|| format!("the template {template} did not give valid YAML"))
}

pub fn document(template: &str, values: &Value) -> Result<Value> {
    documents(template, values)?.pop().with_context(|| format!("the template {template} gave nothing"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_interpolated_value_is_quoted() {
        let mut seen = 0;
        for (name, source) in sources() {
            for expression in source.split("{{").skip(1).map(|rest| rest.split("}}").next().unwrap()) {
                let filter = expression.rsplit('|').next().unwrap().trim();
                assert!(filter == "json" || filter.starts_with("flag("), "{name}: {expression}");
                seen += 1;
            }
        }
        assert!(seen > 50);
    }
}
