//! The temporary folder that holds one cluster's data, credentials and logs.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::supervised::Watchdog;

/// When set, the folder stays after the cluster is dropped, for its logs.
const KEEP_VARIABLE: &str = "NEBULA_KEEP_LOGS";

pub(crate) struct Folder {
    root: TempDir,
    _sweeper: Watchdog,
}

impl Folder {
    pub(crate) fn create() -> Result<Self> {
        let root = tempfile::Builder::new()
            .prefix("nebula-local-cluster-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir()
            .context("cannot create a temporary folder; check TMPDIR")?;
        // The first try can race with servers that are being killed at the same moment.
        let sweep = r#"rm -rf -- "$1" || { sleep 1; rm -rf -- "$1"; }"#;
        let sweeper = Watchdog::spawn(sweep, Some(root.path()))?;
        Ok(Self { root, _sweeper: sweeper })
    }

    pub(crate) fn path(&self) -> &Path {
        self.root.path()
    }

    pub(crate) fn etcd_data(&self) -> PathBuf {
        self.path().join("etcd")
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        if std::env::var_os(KEEP_VARIABLE).is_some() {
            self.root.disable_cleanup(true);
            // Over 100 MB even when empty, and of no use without the servers.
            let _ = fs::remove_dir_all(self.etcd_data());
            eprintln!("The local cluster's logs are in {}", self.path().display());
        }
    }
}
