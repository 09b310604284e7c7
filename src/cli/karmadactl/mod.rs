//! karmadactl's flags and its `KarmadaInitConfig`. Each takes effect, or says why it has no meaning here.
//! Those that are only another name for one of `ctl`'s own flags are aliases in `settings`.

mod file;
mod table;

use std::{collections::BTreeMap, ffi::OsString, time::Duration};

use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches};
use serde_json::{Value, json};

pub use self::file::{is_config, read_config};
use self::table::{Effect, TABLE};
use super::Session;
use crate::{
    failure::Failure,
    spec::{ArgumentValues, HumanDuration, layer::Layer},
};

/// The values given, by flag.
#[derive(Default)]
pub struct Flags(BTreeMap<String, Vec<String>>);

impl Args for Flags {
    fn augment_args(command: Command) -> Command {
        TABLE.iter().filter(|row| !row.flag.is_empty()).fold(command, |command, row| {
            let flag = Arg::new(&row.flag)
                .long(&row.flag)
                .value_name("VALUE")
                .action(ArgAction::Append)
                .help(row.effect.help());
            let flag = flag
                .allow_hyphen_values(matches!(row.effect, Effect::Arguments(_)))
                .help_heading("karmadactl's flags")
                .hide_short_help(true);
            command.arg(if row.flag == "karmada-data" { flag.short('d') } else { flag })
        })
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for Flags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given =
            |flag: &String| Some((flag.clone(), matches.try_get_many::<String>(flag).ok()??.cloned().collect()));
        Ok(Self(TABLE.iter().filter_map(|row| given(&row.flag)).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|flags| *self = flags)
    }
}

impl Flags {
    pub fn lay_into(&self, layer: &mut Layer, session: &Session) -> Result<(), Failure> {
        for (row, values) in TABLE.iter().filter_map(|row| Some((row, self.0.get(&row.flag)?))) {
            let last = values.last().map_or("", String::as_str);
            let value: Value = match row.effect {
                Effect::Arguments(_) => arguments(values),
                Effect::Pairs(_) => last
                    .split(',')
                    .filter_map(|pair| pair.split_once('='))
                    .map(|(key, value)| (key.to_owned(), json!(value)))
                    .collect(),
                _ => json!(last),
            };
            take_effect(&row.effect, &format!("--{}", row.flag), value, layer, session)?;
        }
        Ok(())
    }
}

/// Split at commas, where a piece without leading dashes belongs to the one before.
fn arguments(values: &[String]) -> Value {
    let each = values
        .iter()
        .flat_map(|value| value.trim_start_matches('-').split(",--"))
        .filter(|argument| !argument.is_empty());
    by_name(each.map(|argument| argument.split_once('=').unwrap_or((argument, ""))))
}

/// The values of each name, in order.
fn by_name<'a>(arguments: impl Iterator<Item = (&'a str, &'a str)>) -> Value {
    let mut all = BTreeMap::<&str, ArgumentValues>::new();
    arguments.for_each(|(name, value)| all.entry(name).or_default().0.push(value.to_owned()));
    json!(all)
}

/// As in karmadactl, an empty value is one that was not given.
fn take_effect(
    effect: &Effect,
    name: &str,
    mut value: Value,
    layer: &mut Layer,
    session: &Session,
) -> Result<(), Failure> {
    if value.is_null() || value == "" {
        return Ok(());
    }
    let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let number =
        || text.parse::<u32>().map_err(|_| Failure::invalid(format!("{name} cannot be {text:?}; give a whole number")));
    let mut options = session.options.borrow_mut();
    match effect {
        Effect::Set(path) | Effect::Pairs(path) => layer.set(path, Some(value)),
        Effect::Count(path) => layer.set(path, Some(number()?).filter(|count| *count > 0)),
        Effect::Arguments(path) => {
            layer
                .set("etcd.quota", value.as_object_mut().and_then(|arguments| arguments.remove("quota-backend-bytes")));
            layer.set(path, Some(value));
        }
        Effect::Domain => layer.set("tokenIssuer", Some(format!("https://kubernetes.default.svc.{text}"))),
        Effect::Country if text == "cn" => {
            layer.set("images.kubeRegistry", Some("registry.cn-hangzhou.aliyuncs.com/google_containers"))
        }
        Effect::Country if text == "global" => layer.set("images.kubeRegistry", Some("registry.k8s.io")),
        Effect::Country => session.warn(format!("{name} {text} has no meaning: the mirrors are cn and global")),
        Effect::Timeout => {
            let seconds =
                Some(number()?.into()).filter(|seconds| *seconds > 0).unwrap_or(HumanDuration::days(1).0.as_secs());
            options.timeout.get_or_insert(HumanDuration(Duration::from_secs(seconds)));
        }
        Effect::Namespace => drop(options.namespace.get_or_insert(
            super::options::namespace(&text).map_err(|why| Failure::invalid(format!("{name}: {why}")))?,
        )),
        Effect::Context => drop(options.context.get_or_insert(text)),
        Effect::Kubeconfig => drop(options.kubeconfig.get_or_insert(text.into())),
        Effect::Nothing(why) => session.warn(format!("{name} has no meaning here: {why}")),
    }
    Ok(())
}

/// Go's flag parser takes `--force=true`, and a level after `-v`.
pub fn respell(arguments: Vec<OsString>) -> Vec<OsString> {
    let is_level = |text: &str| text.parse::<u8>().is_ok();
    let takes_level = arguments.iter().any(|word| {
        ["init", "deinit", "install", "uninstall", "upgrade", "render", "images"].iter().any(|own| word == own)
    });
    let mut respelt = Vec::new();
    let mut rest = arguments.into_iter();
    for word in rest.by_ref() {
        let text = word.to_str().unwrap_or_default();
        let after_verbose = respelt.last().is_some_and(|last| last == "-v");
        match text.split_once('=').unwrap_or((text, "")) {
            ("--", "") => {
                respelt.push(word);
                break;
            }
            (flag @ ("--force" | "-f" | "--dry-run" | "--purge-namespace"), value @ ("true" | "false")) => {
                respelt.extend((value == "true").then(|| flag.into()))
            }
            ("-v" | "--v", level) if level.is_empty() || is_level(level) => respelt.push("-v".into()),
            (attached, "") if attached.strip_prefix("-v").is_some_and(is_level) => respelt.push("-v".into()),
            (level, "") if takes_level && after_verbose && is_level(level) => {}
            _ => respelt.push(word),
        }
    }
    respelt.into_iter().chain(rest).collect()
}
