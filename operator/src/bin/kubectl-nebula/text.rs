//! Text that fits a terminal.

use std::io::{IsTerminal, Write};

use anyhow::Result;
use nebula_crds::Finding;
use serde::Serialize;

pub(crate) const WIDTH: usize = 100;
pub(crate) const ERASE_LINE: &str = "\r\x1b[K";

#[derive(Clone, Copy)]
pub(crate) enum Colour {
    Bold = 1,
    Dim = 2,
    Red = 31,
    Green = 32,
    Yellow = 33,
}

/// A table cell.
pub(crate) type Cell = (String, Option<Colour>);

#[derive(Default)]
pub(crate) struct Page {
    pub(crate) text: String,
    coloured: bool,
}

impl Page {
    pub(crate) fn for_stdout() -> Self {
        let is_set = |name| std::env::var_os(name).is_some_and(|value| !value.is_empty());
        Self { text: String::new(), coloured: is_screen() && !is_set("NO_COLOR") }
    }

    pub(crate) fn paint(&self, colour: Colour, text: &str) -> String {
        if self.coloured { format!("\x1b[{}m{text}\x1b[0m", colour as u8) } else { text.into() }
    }

    pub(crate) fn line(&mut self, line: impl AsRef<str>) {
        self.text.push_str(line.as_ref().trim_end());
        self.text.push('\n');
    }

    /// Wraps `body` after `lead`, and indents its further lines.
    pub(crate) fn paragraph(&mut self, lead: &str, colour: Option<Colour>, body: &str) {
        let indent = width(lead).min(6);
        let mut line = colour.map_or_else(|| lead.to_owned(), |colour| self.paint(colour, lead));
        let mut used = width(lead);
        // Messages quote other programs, whose control characters must not reach the terminal.
        let words = body.split(|c: char| c.is_whitespace() || c.is_control());
        for word in words.filter(|word| !word.is_empty()) {
            if used + width(word) > WIDTH {
                self.line(std::mem::replace(&mut line, " ".repeat(indent)));
                used = indent;
            }
            line.push_str(word);
            line.push(' ');
            used += width(word) + 1;
        }
        self.line(line);
    }

    pub(crate) fn findings(&mut self, findings: &[Finding]) {
        for finding in findings {
            let (mark, colour) = match finding.severity.as_str() {
                "Degraded" => ('!', Colour::Red),
                "Progressing" => ('>', Colour::Yellow),
                _ => ('-', Colour::Dim),
            };
            self.paragraph(&format!("{mark} {}: ", finding.reason), Some(colour), &finding.message);
        }
    }

    /// If the table is too wide, its widest columns lose the middle of their text.
    pub(crate) fn table(&mut self, heads: &[&str], rows: Vec<Vec<Cell>>) {
        let heads = heads.iter().map(|head| ((*head).to_owned(), Some(Colour::Dim))).collect();
        let rows: Vec<Vec<Cell>> = [heads].into_iter().chain(rows).collect();
        let widest = |column: usize| rows.iter().map(|row| width(&row[column].0)).max();
        let mut widths: Vec<_> = (0..rows[0].len()).filter_map(widest).collect();
        while widths.iter().map(|width| width + 2).sum::<usize>() > WIDTH + 2 {
            widths.iter_mut().max().into_iter().for_each(|widest| *widest -= 1);
        }
        for row in &rows {
            let cells = row.iter().zip(&widths).map(|((text, colour), room)| {
                let text = shortened(text, *room);
                let padding = " ".repeat(room + 2 - width(&text));
                colour.map_or_else(|| text.clone(), |colour| self.paint(colour, &text)) + &padding
            });
            self.line(cells.collect::<String>());
        }
    }

    pub(crate) fn print(&self) -> Result<()> {
        print(&self.text)
    }
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum Format {
    Json,
    Yaml,
}

impl Format {
    pub(crate) fn print(self, value: &impl Serialize) -> Result<()> {
        print(&match self {
            Self::Json => serde_json::to_string_pretty(value)? + "\n",
            Self::Yaml => serde_yaml::to_string(value)?,
        })
    }
}

/// Whether the output goes to a terminal that takes escape codes.
pub(crate) fn is_screen() -> bool {
    std::io::stdout().is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
}

/// A reader that stops early, such as `head`, is no error.
pub(crate) fn print(text: &str) -> Result<()> {
    let mut out = std::io::stdout();
    match out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

fn width(text: &str) -> usize {
    text.chars().count()
}

fn shortened(text: &str, room: usize) -> String {
    if width(text) <= room {
        return text.into();
    }
    let (head, tail) = (room / 2, room.saturating_sub(room / 2 + 1));
    text.chars().take(head).chain(['…']).chain(text.chars().skip(width(text) - tail)).collect()
}

/// `part` of `whole` in that many cells. Anything above nothing shows.
pub(crate) fn bar(part: u32, whole: u32, cells: usize) -> String {
    let full = (part.min(whole) as usize * cells).div_ceil(whole.max(1) as usize);
    "█".repeat(full) + &"░".repeat(cells - full)
}
