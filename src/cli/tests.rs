//! The generated parts of the manual. `CTL_UPDATE_DOCS=1 cargo test --bins` writes them anew.

use std::{collections::BTreeSet, fmt::Write};

use clap::{Command, CommandFactory};

use super::Cli;

fn assert_current(path: &str, generated: &str) {
    let path = format!("{}/{path}", env!("CARGO_MANIFEST_DIR"));
    if std::env::var_os("CTL_UPDATE_DOCS").is_some() {
        std::fs::write(&path, generated).unwrap();
    }
    assert!(
        std::fs::read_to_string(&path).unwrap() == generated,
        "{path} is out of date; run: CTL_UPDATE_DOCS=1 cargo test --bins"
    );
}

/// Settings are listed at the first command that takes them.
fn describe(command: &Command, name: &str, settings: &mut BTreeSet<String>, page: &mut String) {
    let flat = |text: Option<&clap::builder::StyledStr>| {
        text.map(|text| text.to_string().replace("\n\n", ". ").replace('\n', " ").replace("]. ", "] "))
            .unwrap_or_default()
    };
    writeln!(
        page,
        "\n## `{name}`\n\n{}.",
        flat(command.get_long_about().or(command.get_about())).trim_end_matches('.')
    )
    .unwrap();
    let takes_settings = command.get_arguments().any(|argument| argument.get_id() == "etcd_replicas");
    if takes_settings && !settings.is_empty() {
        page.push_str("It takes the settings of `ctl init` too.\n");
    }
    let is_shared = |argument: &clap::Arg| takes_settings && argument.get_help_heading() != Some("Confirmation");
    let rows: Vec<_> = command
        .get_arguments()
        .filter(|argument| !argument.is_hide_set())
        .filter(|argument| !is_shared(argument) || settings.insert(argument.get_id().to_string()))
        .map(|argument| {
            let spellings = argument.get_short().map(|short| format!("-{short}")).into_iter().chain(
                argument
                    .get_long()
                    .into_iter()
                    .chain(argument.get_all_aliases().unwrap_or_default())
                    .map(|long| format!("--{long}")),
            );
            let value = argument.get_action().takes_values().then(|| {
                argument
                    .get_value_names()
                    .map_or(argument.get_id().as_str().to_uppercase(), |names| names[0].to_string())
            });
            let usage = format!("{} {}", spellings.collect::<Vec<_>>().join(", "), value.unwrap_or_default());
            format!("| `{}` | {} |\n", usage.trim(), flat(argument.get_long_help().or(argument.get_help())))
        })
        .collect();
    if !rows.is_empty() {
        write!(page, "\n| Option | Meaning |\n|---|---|\n{}", rows.concat()).unwrap();
    }
    command
        .get_subcommands()
        .for_each(|inner| describe(inner, &format!("{name} {}", inner.get_name()), settings, page));
}

#[test]
fn the_command_reference_is_current() {
    Cli::command().debug_assert();
    let mut page = String::from(
        "# Commands\n\nThis page is generated from the command line's definition. Exit codes are in [scripting](scripting.md).\n",
    );
    describe(&Cli::command(), "ctl", &mut BTreeSet::new(), &mut page);
    assert_current("docs/commands.md", &page);
}

#[test]
fn the_schema_is_current() {
    assert_current("docs/plane.schema.json", &format!("{}\n", crate::spec::schema::schema()));
}

#[test]
fn every_command_in_the_manual_parses() {
    let folder =
        std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/docs")).unwrap().map(|entry| entry.unwrap().path());
    let pages = folder
        .chain([concat!(env!("CARGO_MANIFEST_DIR"), "/README.md").into()])
        .map(|path| std::fs::read_to_string(path).unwrap());
    let examples = |command: &Command| command.get_after_help().map(ToString::to_string);
    let cli = Cli::command();
    let helps = cli
        .get_subcommands()
        .flat_map(|command| command.get_subcommands().chain([command]))
        .chain([&cli])
        .filter_map(examples);
    let text = pages.chain(helps).collect::<Vec<_>>().join("\n").replace("\\\n", " ");
    let lines: Vec<_> =
        text.lines().map(|line| line.trim().trim_start_matches("$ ")).filter(|line| line.starts_with("ctl ")).collect();
    assert!(lines.len() > 40);
    for line in lines {
        let words =
            shlex::split(line).unwrap().into_iter().take_while(|word| !["|", "||", ">"].contains(&word.as_str()));
        let error = Cli::command().try_get_matches_from(words).err();
        assert!(error.is_none_or(|error| error.kind() == clap::error::ErrorKind::DisplayHelp), "{line}");
    }
}

#[test]
fn every_command_is_in_one_group_of_the_help() {
    let root = Cli::command();
    let mut shown =
        Vec::from_iter(root.get_subcommands().filter(|command| !command.is_hide_set()).map(Command::get_name));
    let mut grouped = super::help::GROUPS.map(|(_, names)| names).concat();
    shown.sort();
    grouped.sort();
    assert_eq!(grouped, shown);
}
