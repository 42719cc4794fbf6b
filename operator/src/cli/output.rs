//! How a command prints, and how it ends.

use std::io::Write;

use anyhow::anyhow;
use clap::ValueEnum;
use podnet_crds::to_yaml;
use serde_json::Value;

use crate::api::describe;

/// How a command ended. The numbers are API; 1 is any failure and 2 a usage error.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Exit {
    Done = 0,
    /// A wait timed out, or a Risk is not accepted.
    Pending = 3,
    /// The config is Stalled, an Error blocks, or a check has failed.
    Blocked = 4,
}

/// The form of the output.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    Text,
    Json,
    Yaml,
}

impl Format {
    /// Prints `value`, or for people `text`.
    pub fn print(self, value: &Value, text: impl FnOnce() -> String) -> anyhow::Result<()> {
        print(&match self {
            Self::Text => text(),
            Self::Json => format!("{value:#}\n"),
            Self::Yaml => to_yaml(value)?,
        })
    }
}

/// Writes to standard output. Unlike `print!`, it does not panic when the reader has gone.
pub fn print(text: &str) -> anyhow::Result<()> {
    let mut output = std::io::stdout().lock();
    Ok(output.write_all(text.as_bytes()).and_then(|()| output.flush())?)
}

/// A result whose error is for people.
pub fn explained<T>(result: kube::Result<T>) -> anyhow::Result<T> {
    result.map_err(|error| anyhow!(describe(&error)))
}

/// Columns under their headings, without borders.
pub fn table<const N: usize>(headings: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let mut table = comfy_table::Table::new();
    table.load_style(comfy_table::presets::NOTHING).set_header(headings).add_rows(rows);
    for column in table.column_iter_mut() {
        column.set_padding((0, 3));
    }
    table.trim_fmt()
}
