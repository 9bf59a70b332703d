//! The log of the simulated nodes, whose tasks have no caller to report to.

use std::fmt::Display;
use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;

#[derive(Clone)]
pub(crate) struct Journal(Arc<File>);

impl Journal {
    pub(crate) fn create(path: &Path) -> Result<Self> {
        Ok(Self(Arc::new(File::options().create(true).append(true).open(path)?)))
    }

    pub(crate) fn note(&self, subject: impl Display, text: impl Display) {
        let line = format!("{:.3} {subject}: {text:#}\n", jiff::Timestamp::now());
        // A full disk will fail the test more clearly elsewhere.
        let _ = (&*self.0).write_all(line.as_bytes());
    }
}
