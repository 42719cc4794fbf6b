//! The bundle's file. All that goes into it is redacted on the way.

use std::fs::File;
use std::path::Path;

use anyhow::Context;
use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::Value;

use super::redact::Redactor;

pub struct Archive {
    tar: tar::Builder<GzEncoder<File>>,
    redactor: Redactor,
    /// What could not be had, and why.
    missing: Vec<String>,
}

impl Archive {
    /// Refuses to replace a file.
    pub fn create(path: &Path) -> anyhow::Result<Self> {
        let file = File::create_new(path)
            .with_context(|| format!("cannot create {}: choose another --output", path.display()))?;
        let tar = tar::Builder::new(GzEncoder::new(file, Compression::default()));
        Ok(Self { tar, redactor: Redactor::new()?, missing: Vec::new() })
    }

    fn write(&mut self, name: &str, text: &str) -> anyhow::Result<()> {
        let mut header = tar::Header::new_gnu();
        header.set_size(text.len() as u64);
        header.set_mode(0o600);
        header.set_mtime(chrono::Utc::now().timestamp().unsigned_abs());
        self.tar
            .append_data(&mut header, format!("podnet-support/{name}"), text.as_bytes())
            .context("cannot write the archive")
    }

    /// Notes that something could not be had.
    pub fn miss(&mut self, name: &str, why: impl std::fmt::Display) {
        self.missing.push(self.redactor.text(&format!("{name}: {why:#}")).replace('\n', " "));
    }

    /// Adds a log or a listing, or notes why there is none.
    pub fn add_text(&mut self, name: &str, bytes: anyhow::Result<Vec<u8>>) -> anyhow::Result<()> {
        match bytes {
            Ok(bytes) => self.write(name, &self.redactor.text(&String::from_utf8_lossy(&bytes)))?,
            Err(error) => self.miss(name, error),
        }
        Ok(())
    }

    /// Adds lists of objects. A secret that one of them names is removed from all.
    pub fn add_objects(&mut self, mut lists: Vec<(String, Value)>) -> anyhow::Result<()> {
        lists.iter_mut().for_each(|(_, list)| self.redactor.object(list));
        for (name, mut list) in lists {
            self.redactor.object(&mut list);
            self.write(&name, &format!("{list:#}\n"))?;
        }
        Ok(())
    }

    /// Ends it with the list of what is missing, and returns that.
    pub fn finish(mut self) -> anyhow::Result<Vec<String>> {
        self.write("missing.txt", &String::from_iter(self.missing.iter().map(|line| format!("{line}\n"))))?;
        self.tar.into_inner()?.finish()?;
        Ok(self.missing)
    }
}
