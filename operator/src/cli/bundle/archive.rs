//! The bundle's file. All that goes into it is filtered on the way.

use std::fs::File;
use std::path::Path;

use anyhow::Context;
use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::Value;

use super::safe::Filter;

pub struct Archive {
    tar: tar::Builder<GzEncoder<File>>,
    filter: Filter,
    /// What could not be had, and why.
    missing: Vec<String>,
}

impl Archive {
    /// Refuses to replace a file.
    pub fn create(path: &Path) -> anyhow::Result<Self> {
        let file = File::create_new(path)
            .with_context(|| format!("cannot create {}: choose another --output", path.display()))?;
        let tar = tar::Builder::new(GzEncoder::new(file, Compression::default()));
        Ok(Self { tar, filter: Filter::new()?, missing: Vec::new() })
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
        self.missing.push(self.filter.text(&format!("{name}: {why:#}")).replace('\n', " "));
    }

    /// Adds a log, or notes why there is none.
    pub fn add_text(&mut self, name: &str, bytes: anyhow::Result<Vec<u8>>) -> anyhow::Result<()> {
        self.add(name, bytes, Filter::text)
    }

    /// Adds a listing of a host, or notes why there is none.
    pub fn add_listing(&mut self, name: &str, bytes: anyhow::Result<Vec<u8>>) -> anyhow::Result<()> {
        self.add(name, bytes, Filter::listing)
    }

    fn add(
        &mut self,
        name: &str,
        bytes: anyhow::Result<Vec<u8>>,
        clean: fn(&Filter, &str) -> String,
    ) -> anyhow::Result<()> {
        match bytes {
            Ok(bytes) => self.write(name, &clean(&self.filter, &String::from_utf8_lossy(&bytes)))?,
            Err(error) => self.miss(name, error),
        }
        Ok(())
    }

    /// Adds files of objects, each with its name and their kind. A secret that one of them holds is removed from all.
    pub fn add_objects(&mut self, lists: Vec<(String, &str, Vec<Value>)>) -> anyhow::Result<()> {
        let mut files = Vec::new();
        for (name, kind, objects) in lists {
            files.push((name, Value::from_iter(objects.into_iter().map(|object| self.filter.object(kind, object)))));
        }
        for (name, mut list) in files {
            self.filter.clean_messages(&mut list);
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
