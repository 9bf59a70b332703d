//! Real daemons, an S3 server, and a way to run and measure one program at a time.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use nebula_crds::Component::{self, Metad, Storaged};
use nebula_local_cluster::{GraphClient, LocalCluster, Supervised, wait_for};
use nebula_operator::{
    job::{Checkpoint, Daemon, Report, Task, Work},
    store::{Location, Problem},
};
use nebula_scenarios::{Bucket, Cluster, Manifest, Stage, cargo_build, patience};

pub(crate) struct Rig {
    pub(crate) bucket: Bucket,
    pub(crate) stage: Stage,
    /// The working directory of every program.
    pub(crate) home: PathBuf,
    program: PathBuf,
}

/// A cluster with one space.
pub(crate) struct Database {
    pub(crate) cluster: Cluster,
    pub(crate) graph: GraphClient,
    pub(crate) space: i32,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Cost {
    pub(crate) seconds: f64,
    pub(crate) mebibytes: f64,
}

impl Cost {
    /// Of two programs, one after the other.
    pub(crate) fn and(self, next: Self) -> Self {
        Self { seconds: self.seconds + next.seconds, mebibytes: self.mebibytes.max(next.mebibytes) }
    }
}

impl Rig {
    pub(crate) async fn start() -> Result<Self> {
        let program = cargo_build([
            "--offline",
            "--release",
            "--package=nebula-operator",
            "--bin=nebula-operator",
        ])?
        .with_file_name("release/nebula-operator");
        let mut stage = Stage::on(LocalCluster::start_real(&[Stage::crd()?]).await?).await?;
        stage.add_room(18).await?;
        stage.start_operator(&[])?;
        let (folder, address) =
            (stage.local.folder(), (stage.local.api_address().ip(), 9000).into());
        let (bucket, home) = (Bucket::start(folder, address, None).await?, folder.join("bench"));
        fs::create_dir_all(home.join("secrets"))?;
        fs::write(home.join("secrets/access_key"), Bucket::ACCESS_KEY)?;
        fs::write(home.join("secrets/secret_key"), Bucket::SECRET_KEY)?;
        Ok(Self { bucket, stage, home, program })
    }

    pub(crate) async fn database(
        &self,
        hosts: u32,
        partitions: i32,
        copies: i32,
    ) -> Result<Database> {
        let cluster = self
            .stage
            .ready(&Manifest::for_real_daemons(hosts).named(&format!("hosts-{hosts}")))
            .await?;
        let graph = self.stage.local.graph_client(&cluster.namespace, &cluster.name);
        let space =
            wait_for("a space", patience(), || graph.create_space("rows", partitions, copies))
                .await?;
        graph.keys(space).await?;
        Ok(Database { cluster, graph, space })
    }

    /// The data path of a component's first pod.
    pub(crate) async fn data_path(
        &self,
        cluster: &Cluster,
        component: Component,
    ) -> Result<PathBuf> {
        let claim = format!("{component}-data-{}", cluster.pod_name(component, 0));
        let claim = cluster.api::<PersistentVolumeClaim>().get(&claim).await?;
        let volume = claim.spec.and_then(|spec| spec.volume_name).context("no volume")?;
        Ok(self.stage.local.volume_folder(&volume)?.join(if component == Metad {
            "data/meta"
        } else {
            "data/storage"
        }))
    }

    /// Runs a program to its end. What earlier ones have written is on the disk before it starts.
    pub(crate) async fn measure(&self, command: &mut Command) -> Result<Cost> {
        ensure!(Command::new("sync").status()?.success());
        let log = tempfile::NamedTempFile::new()?;
        let (start, mut process) =
            (Instant::now(), Supervised::spawn(command.current_dir(&self.home), log.path())?);
        let mut peak = 0.0;
        let status = loop {
            let status =
                fs::read_to_string(format!("/proc/{}/status", process.pid())).unwrap_or_default();
            let kibibytes = status.lines().find_map(|line| {
                line.strip_prefix("VmHWM:")?.split_whitespace().next()?.parse().ok()
            });
            peak = kibibytes.unwrap_or(peak);
            if let Ok(ended) = tokio::time::timeout(Duration::from_millis(20), process.wait()).await
            {
                break ended?;
            }
        };
        ensure!(status.success(), "{command:?}: {}", process.log()?);
        Ok(Cost { seconds: start.elapsed().as_secs_f64(), mebibytes: peak / 1024.0 })
    }

    /// Does what one Job would, in the store under `prefix`.
    pub(crate) async fn job(
        &self,
        prefix: &str,
        data_path: &Path,
        work: Work,
    ) -> Result<(Cost, Report)> {
        let store = serde_json::from_value(self.bucket.store(prefix))?;
        let location = Location {
            store,
            namespace: "bench".into(),
            cluster: "bench".into(),
            concurrency: None,
        };
        let task = Task {
            owner: "bench".into(),
            step: "step".into(),
            location,
            data_paths: vec![data_path.into()],
            work,
        };
        let cost = self
            .measure(
                Command::new(&self.program)
                    .env_clear()
                    .arg("job")
                    .arg(serde_json::to_string(&task)?),
            )
            .await?;
        let outcome: Result<Report, Problem> =
            serde_json::from_slice(&fs::read(self.home.join("outcome"))?)?;
        Ok((cost, outcome?))
    }

    pub(crate) async fn checkpoint(
        &self,
        database: &Database,
        prefix: &str,
        backup: &str,
    ) -> Result<Report> {
        let cluster = &database.cluster;
        let daemons = async |component, port| {
            let daemon = |(ordinal, pod): (u32, k8s_openapi::api::core::v1::Pod)| Daemon {
                ordinal,
                name: format!(
                    "{}.{}-{component}-headless.default.svc.cluster.local",
                    cluster.pod_name(component, ordinal),
                    cluster.name
                ),
                port,
                ip: pod.status.and_then(|status| status.pod_ip?.parse().ok()),
            };
            anyhow::Ok(cluster.pods(component).await?.into_iter().map(daemon).collect())
        };
        let order = Checkpoint {
            backup: backup.into(),
            spec: serde_json::Value::Null,
            warnings: Vec::new(),
            spaces: vec![database.space],
            metads: daemons(Metad, 9559).await?,
            own_metad: 0,
            storageds: daemons(Storaged, 9779).await?,
            storaged_data_paths: 1,
            tls: None,
        };
        Ok(self
            .job(prefix, &self.data_path(cluster, Metad).await?, Work::Checkpoint(Box::new(order)))
            .await?
            .1)
    }
}

pub(crate) fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
