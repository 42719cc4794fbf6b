//! A document for people, as plain text or as Markdown. Whatever is put into it stays text.

use std::time::Duration;

use clap::ValueEnum;
use serde_json::Value;

use super::output::{Format, print, table};

/// The forms of output of a command whose result can go into a ticket.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum DocumentFormat {
    Text,
    Json,
    Yaml,
    Markdown,
}

impl DocumentFormat {
    /// Prints `value`, or what `write` makes for people. That is told whether to use Markdown.
    pub fn print(self, value: &Value, write: impl FnOnce(bool) -> String) -> anyhow::Result<()> {
        match self {
            Self::Json => Format::Json.print(value, String::new),
            Self::Yaml => Format::Yaml.print(value, String::new),
            _ => print(&write(self == Self::Markdown)),
        }
    }
}

/// The blocks written so far.
pub struct Document {
    is_markdown: bool,
    blocks: Vec<String>,
}

impl Document {
    pub fn new(is_markdown: bool, title: &str) -> Self {
        let mut document = Self { is_markdown, blocks: Vec::new() };
        document.line("# ", title);
        document
    }

    /// One line, in which no character is markup, a link, a mention or an order to a terminal.
    fn literal(&self, text: &str) -> String {
        let text = text
            .replace(|c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}'), " ");
        if !self.is_markdown {
            return text;
        }
        let escaped = text.chars().flat_map(|c| "\\`*_[]<>|&~#$@".contains(c).then_some('\\').into_iter().chain([c]));
        String::from_iter(escaped).replace("://", "\\://").replace("www.", "www\\.")
    }

    fn line(&mut self, mark: &str, text: &str) {
        self.blocks.push(format!("{}{}", if self.is_markdown { mark } else { "" }, self.literal(text)));
    }

    /// Begins a section.
    pub fn heading(&mut self, text: &str) {
        self.line("## ", text);
    }

    /// Adds a paragraph, which must begin with podnet's own words.
    pub fn paragraph(&mut self, text: &str) {
        self.line("", text);
    }

    /// Adds a table, unless it has no row, and says how many rows were left out.
    pub fn table<const N: usize>(
        &mut self,
        headings: [&str; N],
        rows: impl IntoIterator<Item = [String; N]>,
        omitted: usize,
    ) {
        let rows = Vec::from_iter(rows.into_iter().map(|row| row.map(|cell| self.literal(&cell))));
        if !rows.is_empty() {
            let block = if self.is_markdown { markdown_table(headings, &rows) } else { table(headings, rows) };
            self.blocks.push(block);
        }
        if omitted > 0 {
            self.paragraph(&format!("Not listed: {omitted} more."));
        }
    }

    /// Adds YAML to copy. Each line of it must begin with podnet's own words.
    pub fn yaml(&mut self, text: &str) {
        self.blocks.push(if self.is_markdown { format!("```yaml\n{text}```") } else { text.trim_end().into() });
    }

    pub fn finish(self) -> String {
        self.blocks.join("\n\n") + "\n"
    }
}

/// A length of time, such as `1h 5m`.
pub fn span(seconds: i64) -> String {
    humantime::format_duration(Duration::from_secs(seconds.try_into().unwrap_or(0))).to_string()
}

fn markdown_table<const N: usize>(headings: [&str; N], rows: &[[String; N]]) -> String {
    let mut lines = vec![headings.join(" | "), ["---"; N].join(" | ")];
    lines.extend(rows.iter().map(|row| row.join(" | ")));
    Vec::from_iter(lines.iter().map(|line| format!("| {line} |"))).join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn markup_and_line_breaks_stay_text() {
        let hostile = "a|b\n# c <img src=x> [d](http://e) `f` @g \\| \u{1b}[2J";
        let [text, markdown] = [false, true].map(|is_markdown| {
            let mut document = Document::new(is_markdown, "Title");
            document.table(["A", "B"], [[hostile.into(), "x".into()]], 2);
            document.finish()
        });
        let row = r"| a\|b \# c \<img src=x\> \[d\](http\://e) \`f\` \@g \\\|  \[2J | x |";
        assert_eq!(markdown, format!("# Title\n\n| A | B |\n| --- | --- |\n{row}\n\nNot listed: 2 more.\n"));
        assert!(text.contains("a|b # c <img") && !text.contains('\u{1b}'), "{text}");
    }
}
