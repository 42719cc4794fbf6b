//! How a command prints, and how it ends.

use std::io::Write;

use clap::ValueEnum;

use crate::prelude::*;

/// How a command ended. The numbers are API; 1 is any failure and 2 a usage error.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Exit {
    Done = 0,
    /// A wait timed out, or a Risk is not accepted.
    Pending = 3,
    /// The config is Stalled, or an Error blocks.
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
