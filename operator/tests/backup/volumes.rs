//! Volumes with checkpoints, and stores to send them to.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use nebula_operator::store::{
    Access, Contents, Location, Member, Problem, Store, checkpoint_folder,
};
use object_store::ObjectStore;
use tempfile::TempDir;

pub(crate) type Files = BTreeMap<String, Vec<u8>>;

pub(crate) fn store_of(objects: Arc<dyn ObjectStore>, cluster: &str) -> Store {
    let location =
        Location { namespace: "db".into(), cluster: cluster.into(), ..Location::default() };
    Store::over(objects, "".into(), &location, Arc::default())
}

pub(crate) fn noise(seed: u64, bytes: usize) -> Vec<u8> {
    let mut content = vec![0; bytes];
    fastrand::Rng::with_seed(seed).fill(&mut content);
    content
}

/// The data path of a cluster's only member, which has one database.
pub(crate) struct Volume(TempDir);

impl Volume {
    pub(crate) fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub(crate) fn with(files: &[(&str, Vec<u8>)]) -> Self {
        let volume = Self::new();
        volume.write("CURRENT", b"MANIFEST-1\n");
        files.iter().for_each(|(name, content)| volume.write(name, content));
        volume
    }

    pub(crate) fn paths(&self) -> [PathBuf; 1] {
        [self.0.path().join("meta")]
    }

    pub(crate) fn database(&self) -> PathBuf {
        self.0.path().join("meta/nebula/0/data")
    }

    /// As RocksDB does, it never changes a file that a checkpoint may link.
    pub(crate) fn write(&self, name: &str, content: &[u8]) {
        fs::create_dir_all(self.database()).unwrap();
        fs::write(self.0.path().join("new"), content).unwrap();
        fs::rename(self.0.path().join("new"), self.database().join(name)).unwrap();
    }

    pub(crate) fn files(&self) -> Files {
        files_under(&self.database())
    }

    pub(crate) fn checkpoint(&self, backup: &str) -> Contents {
        let folder = checkpoint_folder(&self.paths()[0], "0", backup).join("data");
        fs::create_dir_all(&folder).unwrap();
        for name in self.files().keys() {
            fs::hard_link(self.database().join(name), folder.join(name)).unwrap();
        }
        let member =
            Member { name: "metad".into(), data_paths: 1, spaces: vec![0], ..Member::default() };
        Contents { name: backup.into(), members: vec![member], ..Contents::default() }
    }

    /// As the Jobs do it. Returns the bytes that were sent.
    pub(crate) async fn back_up(&self, store: &Store, backup: &str) -> Result<u64, Problem> {
        store.write_draft(&self.checkpoint(backup)).await?;
        let (paths, id) = (self.paths(), self.0.path().to_string_lossy());
        let upload = store.upload(backup, "metad", &id, &paths);
        let uploaded = store.locked(Access::Write, (backup, "upload"), upload).await?;
        store.locked(Access::Write, (backup, "commit"), store.commit(backup)).await?;
        Ok(uploaded.sent)
    }
}

pub(crate) fn files_under(folder: &Path) -> Files {
    let files =
        walkdir::WalkDir::new(folder).into_iter().flatten().filter(|it| it.file_type().is_file());
    let name = |path: &Path| path.strip_prefix(folder).unwrap().to_string_lossy().into_owned();
    files.map(|file| (name(file.path()), fs::read(file.path()).unwrap())).collect()
}

pub(crate) async fn restore(store: &Store, backup: &str) -> Result<Files, Problem> {
    let volume = Volume::new();
    store
        .locked(Access::Read, ("restore", "fill"), store.download(backup, "metad", &volume.paths()))
        .await?;
    Ok(volume.files())
}

pub(crate) async fn delete(store: &Store, backup: &str) -> Result<u64, Problem> {
    store.locked(Access::Cleanup, (backup, "delete"), store.delete_backup(backup)).await
}
