//! The only code that touches the terminal. Results go to stdout, and everything else to stderr.

mod page;
pub mod pages;
mod progress;
mod prompt;

use std::{
    error::Error,
    io::{self, IsTerminal, Write},
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, Ordering},
    },
};

use clap::{
    ValueEnum,
    error::{ContextKind, ContextValue},
};
use serde_json::{Value, json};

use self::{page::Canvas, progress::Progress, prompt::Terminal};
pub use self::{page::Page, prompt::Question};
use crate::{
    event::{Event, Events},
    failure::{Failure, Reason},
    render,
    report::{FORMAT_VERSION, SuccessReason},
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
    Yaml,
    /// For `status`.
    Prometheus,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verbosity {
    Quiet,
    Normal,
    Verbose,
}

/// How a command ended, if it did not fail.
pub enum Outcome {
    Report {
        reason: SuccessReason,
        fields: Value,
        page: Page,
    },
    /// Some of many planes have failed.
    Partial {
        failure: Failure,
        fields: Value,
        page: Page,
    },
    /// A file in a format of its own. Only `-o json` wraps it.
    Document {
        text: String,
        fields: Value,
    },
    /// The same for a credential that a change has made.
    Issued {
        text: String,
        fields: Value,
    },
    /// Another program has had the terminal, and ended with this code.
    Exit(u8),
}

impl Outcome {
    pub fn report(reason: SuccessReason, fields: Value, page: Page) -> Self {
        Self::Report { reason, fields, page }
    }
}

pub struct Ui {
    format: Format,
    verbosity: Verbosity,
    progress: Mutex<Progress>,
    terminal: Terminal,
    stdout_is_taken: AtomicBool,
}

impl Ui {
    pub fn new(format: Format, verbosity: Verbosity) -> Arc<Self> {
        Arc::new(Self {
            format,
            verbosity,
            progress: Mutex::new(Progress::new(verbosity)),
            terminal: Terminal::default(),
            stdout_is_taken: AtomicBool::new(false),
        })
    }

    fn progress(&self) -> MutexGuard<'_, Progress> {
        self.progress.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn events(self: &Arc<Self>) -> Events {
        let ui = self.clone();
        Arc::new(move |event: Event| ui.tell(event))
    }

    pub fn tell(&self, event: Event) {
        self.progress().tell(event);
    }

    pub fn show(&self, page: &Page) {
        if self.verbosity > Verbosity::Quiet {
            to_stderr(&page.paint(Canvas::stderr()));
        }
    }

    /// With `-q`, a plan that no question follows is cut down to its warnings.
    pub fn present(&self, plan: &Page, warnings: &[String], before_question: bool) {
        self.tell(Event::Idle);
        if before_question || self.verbosity > Verbosity::Quiet {
            to_stderr(&format!("{}\n", plan.paint(Canvas::stderr())));
        } else {
            warnings.iter().for_each(|warning| self.tell(Event::Warning(warning.clone())));
        }
    }

    /// From now on stdout carries a file, and results go to stderr.
    pub fn take_stdout(&self) -> Result<(), Failure> {
        if io::stdout().is_terminal() {
            return Err(Failure::invalid("a backup is binary, and stdout is a terminal; name a file, or redirect it"));
        }
        self.stdout_is_taken.store(true, Ordering::Relaxed);
        Ok(())
    }

    /// Prints the end of a command, and gives its exit code.
    pub fn finish(&self, ending: Result<Outcome, Failure>) -> u8 {
        self.tell(Event::Idle);
        self.terminal.restore();
        // The terminal has echoed ^C, and no line break.
        if ending.as_ref().is_err_and(|failure| failure.reason == Reason::Interrupted) && self.can_ask() {
            to_stderr("\n");
        }
        let (code, result) = match (ending, self.format) {
            (Ok(Outcome::Exit(code)), _) => (code, String::new()),
            (Ok(Outcome::Document { fields, .. }), Format::Json) => {
                (0, encode(json!(SuccessReason::Rendered), fields, Format::Json))
            }
            (Ok(Outcome::Issued { fields, .. }), Format::Json) => {
                (0, encode(json!(SuccessReason::Issued), fields, Format::Json))
            }
            (Ok(Outcome::Document { text, .. } | Outcome::Issued { text, .. }), _) => (0, text),
            (Ok(Outcome::Report { reason, page, .. }), Format::Text | Format::Prometheus) => {
                (reason.exit_code(), page.paint(Canvas::stdout()))
            }
            (Ok(Outcome::Report { reason, fields, .. }), format) => {
                (reason.exit_code(), encode(json!(reason), fields, format))
            }
            (Ok(Outcome::Partial { failure, page, .. }), Format::Text | Format::Prometheus) => {
                let _ = self.print(&page.paint(Canvas::stdout()));
                self.failed(&failure, json!({}))
            }
            (Ok(Outcome::Partial { failure, fields, .. }), _) => self.failed(&failure, fields),
            (Err(failure), _) => self.failed(&failure, json!({})),
        };
        if self.stdout_is_taken.load(Ordering::Relaxed) {
            to_stderr(&result);
            return code;
        }
        match self.print(&result) {
            // A reader that has seen enough is no failure.
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
                to_stderr(&format!("error: the result cannot be written: {error}\n"));
                code.max(1)
            }
            _ => code,
        }
    }

    /// Says so on stderr, and gives the exit code and the result.
    fn failed(&self, failure: &Failure, mut fields: Value) -> (u8, String) {
        to_stderr(&pages::failure(failure).paint(Canvas::stderr()));
        let code = failure.reason.exit_code();
        (fields["message"], fields["hint"], fields["exitCode"]) =
            (json!(failure.message), json!(failure.hint), json!(code));
        (code, encode(json!(failure.reason), fields, self.format))
    }

    fn print(&self, text: &str) -> io::Result<()> {
        crate::world::files::write_to_stdout(&mut text.as_bytes()).map(drop)
    }

    /// One line of a log, at once.
    pub fn log_line(&self, source: Option<&str>, text: &str) -> io::Result<()> {
        let lead = source.map(|source| format!("{} ", console::style(page::escaped(source)).dim())).unwrap_or_default();
        self.print(&format!("{lead}{}\n", page::escaped(text)))
    }

    /// For help, and for mistakes on the command line, which clap words and colours itself.
    pub fn finish_parsing(&self, error: &clap::Error, help: &str) -> u8 {
        if !error.use_stderr() || error.kind() == clap::error::ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand {
            let _ = error.print();
            return error.exit_code().unsigned_abs() as u8;
        }
        self.finish(Err(reworded(error, help)))
    }
}

/// `help` is the command that shows the help.
fn reworded(error: &clap::Error, help: &str) -> Failure {
    let text = error.render().to_string();
    let (message, rest) = text.trim_start_matches("error: ").split_once("\n\n").unwrap_or((&text, ""));
    // Most of ctl's own parsers quote the value, and clap would quote it again.
    let own = |(flag, why): (&ContextValue, String)| why.starts_with('"').then(|| format!("{flag}: {why}"));
    let own = error.get(ContextKind::InvalidArg).zip(error.source().map(ToString::to_string)).and_then(own);
    let tips = rest.lines().filter_map(|line| line.trim().strip_prefix("tip: ")).map(str::to_owned);
    tips.chain([format!("see: {help}")])
        .fold(Failure::invalid(own.unwrap_or_else(|| message.trim().to_owned())), Failure::and_hint)
}

fn encode(reason: Value, mut value: Value, format: Format) -> String {
    (value["formatVersion"], value["reason"]) = (json!(FORMAT_VERSION), reason);
    // JSON leaves DEL and the C1 controls bare, and terminals act on them.
    let escape = |c: char| if c.is_control() && c != '\n' { format!("\\u{:04x}", u32::from(c)) } else { c.to_string() };
    match format {
        Format::Text | Format::Prometheus => String::new(),
        Format::Json => format!("{value:#}\n").chars().map(escape).collect(),
        Format::Yaml => render::yaml(&value),
    }
}

/// Losing stderr must not stop a change halfway.
fn to_stderr(text: &str) {
    let _ = io::stderr().write_all(text.as_bytes());
}
