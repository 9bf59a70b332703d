//! Finds the backups in a store.

use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use object_store::path::Path;
use serde::{Deserialize, Serialize};

use super::{Cause, Contents, Result, Store, format::MANIFEST};
use crate::plan::List;

/// In place of a backup's name: the newest complete one.
pub const LATEST: &str = "latest";

/// One row of a listing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Listed {
    pub name: String,
    pub taken_at: Option<Timestamp>,
    pub bytes: u64,
    pub nebula_version: String,
    pub spaces: Vec<String>,
    /// Why it cannot be restored, if its manifest shows that.
    pub problem: Option<String>,
}

impl From<Contents> for Listed {
    fn from(contents: Contents) -> Self {
        Self {
            bytes: contents.bytes(),
            taken_at: Some(contents.taken_at),
            spaces: contents.spaces.into_iter().map(|space| space.name).collect(),
            nebula_version: contents.nebula_version,
            name: contents.name,
            problem: None,
        }
    }
}

/// Fails unless one of our backups could have this name.
pub fn check_name(name: &str) -> Result<()> {
    if name.starts_with("BACKUP_") {
        return Err(Cause::UnknownFormat.because(format_args!(
            "{name:.60} was written by the enterprise edition's backup program, whose format is \
             closed; restore it with that program, and take a new backup"
        )));
    }
    if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-') {
        return Err(Cause::InvalidSpec.because(format_args!(
            "`{name:.60}` is not a backup's name; give a NebulaBackup's status.backupName, or `{LATEST}`"
        )));
    }
    Ok(())
}

impl Store {
    /// The backup of that name. A damaged latest one is an error, and not a reason to take another.
    pub async fn find(&self, wanted: &str) -> Result<Contents> {
        check_name(wanted)?;
        let candidates = if wanted == LATEST { self.names().await? } else { vec![wanted.into()] };
        for name in candidates {
            if let Some(contents) = self.read_contents(&name, MANIFEST).await? {
                return Ok(contents);
            }
        }
        let others = match List(self.names().await?) {
            none if none.0.is_empty() => match self.clusters().await? {
                none if none.0.is_empty() => {
                    "it has none at all, so check the bucket and prefix".into()
                }
                clusters => format!(
                    "it has backups of {clusters}, so set config.clusterNamespace and clusterName to one of those"
                ),
            },
            names => format!("that cluster has {names}"),
        };
        Err(Cause::BackupNotFound.because(format_args!(
            "the store has no complete backup `{wanted}` under {}; {others}",
            self.root
        )))
    }

    /// Whether an earlier backup of the cluster has left anything.
    pub async fn has_backups(&self) -> Result<bool> {
        Ok(!self.names().await?.is_empty())
    }

    /// Every complete backup, newest first.
    pub async fn list_backups(&self) -> Result<Vec<Listed>> {
        let describe = async |name: String| match self.read_contents(&name, MANIFEST).await {
            Err(problem) if matches!(problem.cause, Cause::Damaged | Cause::UnknownFormat) => {
                Ok(Some(Listed { name, problem: Some(problem.message), ..Listed::default() }))
            }
            found => found.map(|contents| contents.map(Listed::from)),
        };
        let rows = stream::iter(self.names().await?).map(describe).buffered(self.concurrency);
        Ok(rows.try_collect::<Vec<_>>().await?.into_iter().flatten().collect())
    }

    /// The names of all backups, complete or not, newest first. A name begins with its time.
    pub(super) async fn names(&self) -> Result<Vec<String>> {
        let mut names = self.folders_in(&self.path(["backups"])).await?;
        names.sort_unstable_by(|one, other| other.cmp(one));
        Ok(names)
    }

    /// Some of the clusters under the prefix, each as namespace/name.
    async fn clusters(&self) -> Result<List> {
        let mut clusters = Vec::new();
        for namespace in self.folders_in(&self.prefix).await?.into_iter().take(10) {
            let folder = self.prefix.clone().join(&*namespace);
            for cluster in self.folders_in(&folder).await?.into_iter().take(10) {
                let backups = folder.clone().join(&*cluster).join("v1").join("backups");
                if !self.folders_in(&backups).await?.is_empty() {
                    clusters.push(format!("{namespace}/{cluster}"));
                }
            }
        }
        Ok(List(clusters))
    }

    async fn folders_in(&self, folder: &Path) -> Result<Vec<String>> {
        let folders = self.objects.list_with_delimiter(Some(folder)).await?.common_prefixes;
        Ok(folders.iter().filter_map(Path::filename).map(str::to_owned).collect())
    }
}
