//! Text for people: built as blocks, and painted for a terminal or a log. Every string passes `escaped`
//! on its way in, since names, events and logs come from outside.

use std::fmt::Display;

use comfy_table::{ContentArrangement, Table, presets};
use console::{Alignment, Style, Term, measure_text_width, pad_str};

#[derive(Default)]
pub struct Page(Vec<Block>);

enum Block {
    /// Prose, folded under its lead.
    Text {
        lead: String,
        style: Style,
        text: String,
    },
    /// Never folded, so that it can be copied.
    Verbatim(Style, String),
    Table(Vec<Vec<String>>),
}

#[derive(Clone, Copy)]
pub struct Canvas {
    /// `None` for a log, where a long line is easier to search.
    pub width: Option<usize>,
    colours: bool,
}

impl Canvas {
    fn of(terminal: &Term, colours: bool) -> Self {
        let width =
            terminal.size_checked().filter(|_| terminal.is_term()).map(|(_, columns)| usize::from(columns).max(40));
        Self { width, colours: colours && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()) }
    }

    pub fn stdout() -> Self {
        Self::of(&Term::stdout(), console::colors_enabled())
    }

    pub fn stderr() -> Self {
        Self::of(&Term::stderr(), console::colors_enabled_stderr())
    }
}

/// Shows as escapes whatever a terminal would act on, or would reorder text by.
pub fn escaped(text: impl Display) -> String {
    let acts =
        |c: char| (c.is_control() && c != '\n') || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.to_string()
        .replace('\t', " ")
        .chars()
        .map(|c| if acts(c) { c.escape_unicode().to_string() } else { c.to_string() })
        .collect()
}

impl Page {
    pub fn new(title: impl Display) -> Self {
        Self::default().line(title)
    }

    pub fn line(self, text: impl Display) -> Self {
        self.led("", Style::new(), text)
    }

    pub fn led(mut self, lead: &str, style: Style, text: impl Display) -> Self {
        self.0.push(Block::Text { lead: lead.to_owned(), style, text: escaped(text) });
        self
    }

    pub fn each<T: Display>(self, lead: &str, style: &Style, items: impl IntoIterator<Item = T>) -> Self {
        items.into_iter().fold(self, |page, item| page.led(lead, style.clone(), item))
    }

    pub fn field(self, name: &str, value: Option<impl Display>) -> Self {
        self.each(&format!("  {name:<14}"), &Style::new().dim(), value)
    }

    pub fn verbatim(mut self, style: Style, text: impl Display) -> Self {
        self.0.push(Block::Verbatim(style, escaped(text)));
        self
    }

    /// What to run for `purpose`.
    pub fn command(self, purpose: &str, command: impl Display) -> Self {
        self.line(format!("{purpose}:")).verbatim(Style::new().cyan(), format!("  {command}"))
    }

    /// An empty line, unless one is there or nothing follows.
    pub fn gap(self) -> Self {
        self.verbatim(Style::new(), "")
    }

    /// Nothing without rows.
    pub fn table<const N: usize>(mut self, head: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> Self {
        let rows: Vec<_> =
            [head.map(str::to_owned)].into_iter().chain(rows).map(|row| row.map(escaped).into()).collect();
        self.0.extend((rows.len() > 1).then_some(Block::Table(rows)));
        self
    }

    pub fn then(mut self, more: Self) -> Self {
        self.0.extend(more.0);
        self
    }

    pub fn paint(&self, canvas: Canvas) -> String {
        let mut lines: Vec<_> = self.0.iter().map(|block| block.paint(canvas)).collect();
        lines.dedup_by(|line, before| line.is_empty() && before.is_empty());
        let text = lines.join("\n");
        if text.trim().is_empty() { String::new() } else { format!("{}\n", text.trim_matches('\n')) }
    }
}

impl Block {
    fn paint(&self, canvas: Canvas) -> String {
        let styled = |style: &Style, text: &str| {
            style.clone().force_styling(canvas.colours && !text.is_empty()).apply_to(text).to_string()
        };
        match self {
            Self::Verbatim(style, text) => styled(style, text),
            Self::Text { lead, style, text } => {
                let width = canvas.width.map_or(usize::MAX / 2, |width| width.min(100).saturating_sub(lead.len()));
                let options = textwrap::Options::new(width)
                    .break_words(false)
                    .word_splitter(textwrap::WordSplitter::NoHyphenation);
                let fold = |line: &str| {
                    textwrap::wrap(
                        line,
                        options.clone().subsequent_indent(if line.starts_with(['-', ' ']) { "  " } else { "" }),
                    )
                    .join("\n")
                };
                let folded = text.lines().map(fold).collect::<Vec<String>>().join("\n");
                styled(style, lead) + &folded.replace('\n', &format!("\n{}", " ".repeat(lead.len())))
            }
            Self::Table(rows) => table(rows, canvas.width),
        }
    }
}

fn table(rows: &[Vec<String>], width: Option<usize>) -> String {
    const GAP: u16 = 2;
    let draw = |rows: &[Vec<String>], width: Option<usize>| {
        let mut table = Table::new();
        table.load_style(presets::NOTHING).add_rows(rows);
        if let Some(width) = width {
            table.set_content_arrangement(ContentArrangement::Dynamic).set_width(width as u16);
        }
        table.column_iter_mut().for_each(|column| _ = column.set_padding((0, GAP)));
        table.trim_fmt()
    };
    let rest: Vec<_> = rows.iter().map(|row| row.iter().skip(1).cloned().collect()).collect();
    let rest = draw(&rest, None);
    let taken = rest.lines().map(measure_text_width).max().unwrap_or_default() + usize::from(GAP);
    let room = width.map_or(usize::MAX, |width| width.saturating_sub(taken));
    let names: Vec<_> = rows.iter().filter_map(|row| row.first().map(String::as_str)).collect();
    if rest.lines().count() != rows.len() || names.first().is_some_and(|head| head.len() > room) {
        return draw(rows, width);
    }
    // A name must stay whole to be copied, so one that has no room gets a line of its own.
    let column =
        names.iter().map(|name| measure_text_width(name)).filter(|needs| *needs <= room).max().unwrap_or_default();
    let row = |(name, rest): (&&str, &str)| {
        let (above, beside): (String, &str) =
            if measure_text_width(name) > column { (format!("{name}\n"), "") } else { (String::new(), name) };
        format!("{above}{}{rest}", pad_str(beside, column + usize::from(GAP), Alignment::Left, None))
    };
    names.iter().zip(rest.lines()).map(row).collect::<Vec<String>>().join("\n")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn no_value_reaches_the_terminal_as_a_control(text in "(\\PC|[\\x00-\\x1f\\x7f-\\x9f]|\\x1b\\[2J){0,40}", width in prop::option::of(40usize..120)) {
            let page = Page::new(&text).field("name", Some(&text)).command("Run", &text).table(["A"], [[text.clone()]]);
            let painted = page.paint(Canvas { width, colours: false });
            prop_assert!(!painted.contains(|c: char| c.is_control() && c != '\n'));
        }
    }

    #[test]
    fn a_name_is_never_broken_to_fit() {
        let rows =
            ["etcd-0", "etcd-data-etcd-1-detached-db1c3c47"].map(|name| [name.to_owned(), "retained".to_owned()]);
        let paint =
            |width| Page::default().table(["CLAIM", "CLASS"], rows.clone()).paint(Canvas { width, colours: false });
        assert_eq!(
            paint(Some(40)),
            "CLAIM   CLASS\netcd-0  retained\netcd-data-etcd-1-detached-db1c3c47\n        retained\n"
        );
        assert_eq!(paint(Some(44)).lines().count(), 3);
        assert_eq!(paint(None), paint(Some(44)));
    }
}
