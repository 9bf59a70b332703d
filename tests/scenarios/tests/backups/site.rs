//! A stage on which Jobs run, and the files on a cluster's volumes.

use std::{collections::BTreeMap, fs, path::PathBuf};

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::{batch::v1::Job, core::v1::PersistentVolumeClaim};
use kube::ResourceExt;
use nebula_crds::Component::{Metad, Storaged};
use nebula_local_cluster::wait_for;
use nebula_scenarios::{Bucket, Cluster, Manifest, Stage, patience};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

/// The one space of each cluster is the first that it creates.
pub(crate) const SPACE: i32 = 1;

pub(crate) struct Site {
    pub(crate) bucket: Bucket,
    pub(crate) stage: Stage,
}

impl Site {
    pub(crate) async fn start() -> Result<Self> {
        let stage = Stage::with_backups(60).await?;
        let address = (stage.local.api_address().ip(), 9000).into();
        Ok(Self { bucket: Bucket::start(stage.local.folder(), address, None).await?, stage })
    }

    /// Creates a namespace under the restricted Pod Security level, with the bucket's keys.
    pub(crate) async fn namespace(&self, name: &str) -> Result<()> {
        self.stage.local.create_namespace(name).await?;
        let labels = json!({ "pod-security.kubernetes.io/enforce": "restricted" });
        let metadata = json!({ "name": name, "labels": labels });
        self.stage
            .apply(&json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": metadata }))
            .await?;
        self.stage.apply(&Bucket::secret(name)).await
    }

    pub(crate) async fn secret(&self, namespace: &str, name: &str, content: &Value) -> Result<()> {
        let metadata = json!({ "name": name, "namespace": namespace });
        self.stage.apply(&json!({ "apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": content })).await
    }

    /// A Ready cluster in a new namespace, with one space and one small file on each data volume.
    pub(crate) async fn cluster(&self, namespace: &str, manifest: Manifest) -> Result<Cluster> {
        self.namespace(namespace).await?;
        self.fill(manifest.in_namespace(namespace)).await
    }

    pub(crate) async fn fill(&self, manifest: Manifest) -> Result<Cluster> {
        let cluster = self.stage.ready(&manifest).await?;
        let hosts = cluster.pods(Storaged).await?.len();
        cluster.create_space("people", 8, if hosts < 3 { 1 } else { 3 }).await?;
        self.write_everywhere(&cluster, "000001.sst", 50_000).await?;
        Ok(cluster)
    }

    pub(crate) fn handle(&self, namespace: &str, name: &str) -> Cluster {
        Cluster::new(&self.stage.local, namespace, name)
    }

    /// The data path on each data claim, by the claim's name without the cluster's.
    async fn data_paths(&self, cluster: &Cluster) -> Result<BTreeMap<String, PathBuf>> {
        let mut paths = BTreeMap::new();
        for (component, folder) in [(Metad, "meta"), (Storaged, "storage")] {
            for claim in cluster.list::<PersistentVolumeClaim>(component).await? {
                let name = claim.name_any().replace(&format!("-{}-{component}", cluster.name), "");
                let volume =
                    claim.spec.and_then(|spec| spec.volume_name).filter(|_| name.contains("-data"));
                let Some(volume) = volume else { continue };
                let mount = if name.starts_with("storaged-data-1-") { "data1" } else { "data" };
                paths.insert(
                    name,
                    self.stage.local.volume_folder(&volume)?.join(mount).join(folder),
                );
            }
        }
        Ok(paths)
    }

    /// Gives each storaged volume a file of that name, each with other content, in place of any
    /// that it has. Returns the bytes in all.
    pub(crate) async fn write_everywhere(
        &self,
        cluster: &Cluster,
        file: &str,
        bytes: usize,
    ) -> Result<i64> {
        let mut written = 0;
        for (claim, path) in
            self.data_paths(cluster).await?.iter().filter(|it| it.0.starts_with("storaged"))
        {
            let folder = path.join(format!("nebula/{SPACE}/data"));
            fs::create_dir_all(&folder)?;
            let seed = Sha256::digest(format!("{}{claim}{file}{bytes}", cluster.namespace));
            let mut content = vec![0; bytes];
            fastrand::Rng::with_seed(u64::from_le_bytes(seed[..8].try_into()?)).fill(&mut content);
            fs::write(folder.join("new"), content)?;
            fs::rename(folder.join("new"), folder.join(file))?;
            written += i64::try_from(bytes)?;
        }
        Ok(written)
    }

    /// The checksum of each file that a test has written, by claim and name.
    pub(crate) async fn files(&self, cluster: &Cluster) -> Result<BTreeMap<String, String>> {
        let mut files = BTreeMap::new();
        for (claim, path) in
            self.data_paths(cluster).await?.iter().filter(|it| it.0.starts_with("storaged"))
        {
            for file in fs::read_dir(path.join(format!("nebula/{SPACE}/data")))? {
                let path = file?.path();
                if path.extension().is_some_and(|it| it == "sst") {
                    let name = path.file_name().context("no name")?.display();
                    files.insert(
                        format!("{claim}/{name}"),
                        format!("{:x}", Sha256::digest(fs::read(&path)?)),
                    );
                }
            }
        }
        ensure!(!files.is_empty(), "the volumes have no files");
        Ok(files)
    }

    /// The checkpoints on a cluster's volumes.
    pub(crate) async fn checkpoints(&self, cluster: &Cluster) -> Result<Vec<PathBuf>> {
        let mut found = Vec::new();
        for path in self.data_paths(cluster).await?.values() {
            for space in [0, SPACE] {
                let all = fs::read_dir(path.join(format!("nebula/{space}/checkpoints")));
                found.extend(all.into_iter().flatten().flatten().map(|entry| entry.path()));
            }
        }
        Ok(found)
    }

    /// Fails if a write is blocked, or a checkpoint or a Job that mounts a data volume is left.
    pub(crate) async fn ensure_nothing_is_left(&self, cluster: &Cluster) -> Result<()> {
        cluster.model(|model| {
            ensure!(model.blocked_hosts().is_empty(), "{:?} refuse writes", model.blocked_hosts());
            Ok(())
        })?;
        let checkpoints = self.checkpoints(cluster).await?;
        ensure!(checkpoints.is_empty(), "{checkpoints:?} are left");
        let mut jobs = jobs_in(cluster).await?;
        jobs.retain(|job| {
            ["-upload-", "-clean-", "-checkpoint", "-fill-"].iter().any(|it| job.contains(it))
        });
        ensure!(jobs.is_empty(), "the Jobs {jobs:?} are left");
        Ok(())
    }
}

pub(crate) async fn jobs_in(cluster: &Cluster) -> Result<Vec<String>> {
    Ok(cluster
        .api::<Job>()
        .list(&Default::default())
        .await?
        .iter()
        .map(ResourceExt::name_any)
        .collect())
}

pub(crate) async fn until<F: Future<Output = Result<bool>>>(
    what: &str,
    holds: impl Fn() -> F,
) -> Result<()> {
    wait_for(what, patience(), || async { holds().await?.then_some(()).context("not yet") }).await
}
