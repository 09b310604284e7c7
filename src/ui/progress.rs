//! Progress: one live line on a terminal, or one for each of many planes, and plain lines in a log.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use console::Style;
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

use super::{
    Page, Verbosity,
    page::{Canvas, escaped},
    to_stderr,
};
use crate::event::Event;

const SPINNER: &str = "{spinner} {wide_msg} {elapsed}";
const BAR: &str = "{msg} [{wide_bar}] {bytes}/{total_bytes}";

pub struct Progress {
    verbosity: Verbosity,
    live: bool,
    /// The live line, and what it is about.
    line: Option<(String, ProgressBar)>,
    planes: BTreeMap<String, ProgressBar>,
    /// Of `planes`.
    lines: MultiProgress,
    /// What a log has been told since the last action.
    told: BTreeSet<String>,
    started: Instant,
}

impl Progress {
    pub fn new(verbosity: Verbosity) -> Self {
        let live = console::Term::stderr().is_term() && std::env::var("TERM").is_ok_and(|term| term != "dumb");
        Self {
            verbosity,
            live,
            line: None,
            planes: BTreeMap::new(),
            lines: MultiProgress::new(),
            told: BTreeSet::new(),
            started: Instant::now(),
        }
    }

    pub fn tell(&mut self, event: Event) {
        match event {
            Event::Idle => {
                self.clear();
                std::mem::take(&mut self.planes).values().for_each(ProgressBar::finish_and_clear);
            }
            Event::Of(namespace, event) => self.tell_of(namespace, *event),
            Event::Warning(text) => self.print(&Page::default().led("warning: ", Style::new().yellow(), text)),
            _ if self.verbosity == Verbosity::Quiet => {}
            Event::Detail(_) if self.verbosity < Verbosity::Verbose => {}
            Event::Detail(text) => self.step(&text),
            Event::Doing(text) => {
                self.clear();
                self.told.clear();
                self.step(&text);
            }
            Event::Stall(text) => self.print(&Page::default().led("       ! ", Style::new().yellow(), text)),
            Event::Waiting(what) if self.live => drop(self.line(format!("waiting for {what}"), SPINNER)),
            Event::Waiting(what) => self.once(format!("waiting for {what}")),
            Event::Transfer { what, done, total } if self.live => {
                let bar = self.line(what.to_owned(), BAR);
                bar.set_length(total);
                bar.set_position(done);
            }
            Event::Transfer { total: ..50_000_000, .. } => {}
            Event::Transfer { what, done, total } => self.once(format!("{what}: {}%", done * 4 / total * 25)),
        }
    }

    fn tell_of(&mut self, namespace: String, event: Event) {
        let named = |text: &str| format!("{namespace}: {text}");
        let text = match event {
            Event::Idle | Event::Of(..) => {
                return self.planes.remove(&namespace).iter().for_each(ProgressBar::finish_and_clear);
            }
            Event::Warning(text) => return self.tell(Event::Warning(named(&text))),
            Event::Stall(text) => return self.tell(Event::Stall(named(&text))),
            Event::Detail(text) => return self.tell(Event::Detail(named(&text))),
            Event::Doing(text) => {
                self.tell(Event::Detail(named(&text)));
                named(&text)
            }
            Event::Waiting(what) => named(&format!("waiting for {what}")),
            Event::Transfer { what, .. } => named(what),
        };
        if self.live && self.verbosity > Verbosity::Quiet {
            let line = self
                .planes
                .entry(namespace)
                .or_insert_with(|| animated(self.lines.add(ProgressBar::new_spinner()), SPINNER));
            line.set_message(escaped(text));
        }
    }

    fn once(&mut self, text: String) {
        if self.told.insert(text.clone()) {
            self.step(&text);
        }
    }

    fn step(&self, text: &str) {
        self.print(&Page::default().led(
            &format!("{:>6.1}s  ", self.started.elapsed().as_secs_f32()),
            Style::new().dim(),
            text,
        ));
    }

    fn print(&self, page: &Page) {
        let text = page.paint(Canvas::stderr());
        match &self.line {
            Some((_, bar)) => bar.suspend(|| to_stderr(&text)),
            None => self.lines.suspend(|| to_stderr(&text)),
        }
    }

    fn line(&mut self, text: String, template: &str) -> &ProgressBar {
        if self.line.as_ref().is_some_and(|(shown, _)| *shown != text) {
            self.clear();
        }
        let (_, bar) = self.line.get_or_insert_with(|| {
            let bar = animated(ProgressBar::new_spinner().with_message(escaped(&text)), template);
            (text, bar)
        });
        bar
    }

    fn clear(&mut self) {
        if let Some((_, bar)) = self.line.take() {
            bar.finish_and_clear();
        }
    }
}

fn animated(bar: ProgressBar, template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_spinner());
    bar.set_style(style.progress_chars("=> "));
    bar.enable_steady_tick(Duration::from_millis(100));
    bar
}
