//! Backups in a store: their format, and how they are written, read and deleted.
//!
//! ```text
//! <prefix>/<namespace>/<cluster>/v1/
//!     pieces/<xx>/<sha256>             up to 8 MiB of some file, shared by all backups
//!     backups/<name>/<member>.jsonl    one metad's or storaged's files, each with its pieces
//!     backups/<name>/manifest.json     written last: the backup now exists
//!     locks/<kind>-<id>                see `locks`
//! ```
//!
//! This code runs in Jobs, and never in the operator's own process. It knows nothing of Kubernetes.

mod checkpoints;
mod cleanup;
mod commit;
mod download;
mod find;
mod format;
mod locks;
mod open;
mod problem;
mod upload;

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering},
};

use bytes::Bytes;
pub use checkpoints::{checkpoint_folder, remove_checkpoints};
pub use find::{LATEST, Listed, check_name};
pub use format::{Contents, Member, PIECE_BYTES, SpaceInfo};
use futures::TryStreamExt;
pub use locks::Access;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt, path::Path};
pub use open::{
    Location, Patience, SECRETS_FOLDER, VOLUME_FOLDER, check_settings, choose_tls_library,
};
pub use problem::{Cause, Problem};
pub use upload::Uploaded;

type Result<T> = std::result::Result<T, Problem>;

/// The backups of one cluster.
pub struct Store {
    objects: Arc<dyn ObjectStore>,
    prefix: Path,
    root: Path,
    /// How many pieces are in memory at once.
    concurrency: usize,
    progress: Arc<Progress>,
}

/// Bytes, for the report that a Job prints each second.
#[derive(Default)]
pub struct Progress {
    done: AtomicU64,
    total: AtomicU64,
}

impl Progress {
    /// The bytes that are done, and all that are known of.
    pub fn read(&self) -> (u64, u64) {
        (self.done.load(Ordering::Relaxed), self.total.load(Ordering::Relaxed))
    }

    fn expect(&self, bytes: u64) {
        self.total.fetch_add(bytes, Ordering::Relaxed);
    }

    fn finish(&self, bytes: u64) {
        self.done.fetch_add(bytes, Ordering::Relaxed);
    }
}

impl Store {
    pub fn over(
        objects: Arc<dyn ObjectStore>,
        prefix: Path,
        location: &Location,
        progress: Arc<Progress>,
    ) -> Self {
        let root = prefix.clone().join(&*location.namespace).join(&*location.cluster).join("v1");
        let concurrency = match location.concurrency {
            Some(wanted @ 1..) => wanted.min(64).unsigned_abs() as usize,
            _ => 5,
        };
        Self { objects, prefix, root, concurrency, progress }
    }

    fn path<'a>(&self, parts: impl IntoIterator<Item = &'a str>) -> Path {
        parts.into_iter().fold(self.root.clone(), |path, part| path.join(part))
    }

    async fn put(&self, path: &Path, bytes: impl Into<Bytes>) -> Result<()> {
        self.objects.put(path, bytes.into().into()).await?;
        Ok(())
    }

    /// `None` if there is no such object. One that is larger than `most` is not read at all.
    async fn get(&self, path: &Path, most: u64) -> Result<Option<Bytes>> {
        match self.objects.get(path).await {
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            Ok(found) if found.meta.size > most => Err(Cause::Damaged.because(format_args!(
                "{path} has {} bytes, and should have at most {most}",
                found.meta.size
            ))),
            found => Ok(Some(found?.bytes().await?)),
        }
    }

    /// `None` if there is no such object.
    async fn size_of(&self, path: &Path) -> Result<Option<u64>> {
        match self.objects.head(path).await {
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            found => Ok(Some(found?.size)),
        }
    }

    async fn list(&self, folder: &Path) -> Result<Vec<ObjectMeta>> {
        Ok(self.objects.list(Some(folder)).try_collect().await?)
    }

    async fn delete(&self, path: &Path) -> Result<()> {
        match self.objects.delete(path).await {
            Err(object_store::Error::NotFound { .. }) => Ok(()),
            outcome => Ok(outcome?),
        }
    }
}

/// Runs work on files or checksums beside the network's.
async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|error| Cause::Interrupted.because(error))?
}
