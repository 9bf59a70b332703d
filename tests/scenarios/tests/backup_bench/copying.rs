//! Full backups and restores, a second backup, and memory.

use std::{
    collections::BTreeMap,
    fs,
    ops::Range,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use nebula_crds::{
    Component::{Metad, Storaged},
    NebulaCluster, format_bytes,
};
use nebula_local_cluster::tool;
use nebula_operator::{
    job::{Report, Work},
    store::checkpoint_folder,
};
use nebula_scenarios::Bucket;
use nebula_stand_in::wire::Value;
use thrift::protocol::TType;

use crate::rig::{Cost, Database, Rig, median};

const PARTITIONS: i32 = 8;
/// Rows do not compress. Each is in the database and in raft's log, so they make over 2 GiB.
const ROWS: u64 = 280_000;
const ROW_BYTES: usize = 4096;
const ROUNDS: usize = 3;

pub(crate) async fn run(rig: &Rig) -> Result<()> {
    let database = rig.database(1, PARTITIONS, 1).await?;
    write(&database, 0..ROWS).await?;
    let (mut costs, copy) = (BTreeMap::<_, Vec<Cost>>::new(), rig.home.join("restored"));
    for round in 0..ROUNDS {
        let (prefix, source) =
            (format!("round-{round}"), rig.home.join(format!("checkpoint-{round}")));
        let (cost, report) = back_up(rig, &database, &prefix, "first", Some(&source)).await?;
        println!(
            "round {round}: {} in {} files",
            format_bytes(report.bytes),
            files_in(&source)?.len()
        );
        let download = Work::Download { backup: "first".into(), member: "storaged-0".into() };
        let mut took = |what, cost| costs.entry(what).or_default().push(cost);
        took("backup, ours", cost);
        took("restore, ours", rig.job(&prefix, &copy, download).await?.0);
        shell(&format!("diff -r {} {}/nebula/*", source.display(), copy.display()))?;
        fs::remove_dir_all(&copy)?;

        let remote = format!("s3:{}/{prefix}/rclone", Bucket::NAME);
        took("backup, rclone", rig.measure(rclone(rig)?.arg(&source).arg(&remote)).await?);
        took("restore, rclone", rig.measure(rclone(rig)?.arg(&remote).arg(&copy)).await?);
        fs::remove_dir_all(&copy)?;

        rig.measure(restic(rig, &prefix)?.arg("init")).await?;
        took(
            "backup, restic",
            rig.measure(restic(rig, &prefix)?.arg("backup").arg(&source)).await?,
        );
        took(
            "restore, restic",
            rig.measure(restic(rig, &prefix)?.args(["restore", "latest", "--target"]).arg(&copy))
                .await?,
        );
        fs::remove_dir_all(&copy)?;
    }
    for (what, costs) in costs {
        let seconds: Vec<_> = costs.iter().map(|cost| cost.seconds).collect();
        let peak = costs.iter().map(|cost| cost.mebibytes).fold(0.0, f64::max);
        println!(
            "{what}: median {:.1} s of {seconds:.1?}, peak {peak:.0} MiB",
            median(seconds.clone())
        );
    }

    write(&database, ROWS..ROWS + ROWS / 100).await?;
    let (cost, second) =
        back_up(rig, &database, &format!("round-{}", ROUNDS - 1), "second", None).await?;
    let share = second.sent as f64 * 100.0 / second.bytes as f64;
    println!(
        "after 1% new rows: sent {} of {} ({share:.1}%) in {:.1} s",
        format_bytes(second.sent),
        format_bytes(second.bytes),
        cost.seconds
    );

    ten_times_the_files(rig, &rig.home.join("checkpoint-0")).await?;
    database
        .cluster
        .api::<NebulaCluster>()
        .delete(&database.cluster.name, &Default::default())
        .await?;
    Ok(())
}

async fn write(database: &Database, rows: Range<u64>) -> Result<()> {
    for (batch, first) in rows.clone().step_by(350).enumerate() {
        let row = |id: u64| {
            let (mut rng, mut value) = (fastrand::Rng::with_seed(id), vec![0; ROW_BYTES]);
            rng.fill(&mut value);
            Value::of([(1, (&rng.u64(..).to_string()).into()), (2, Value::Bytes(value))])
        };
        let pairs =
            Value::List(TType::Struct, (first..rows.end.min(first + 350)).map(row).collect());
        let parts = Value::Map(
            TType::I32,
            TType::List,
            vec![((i32::try_from(batch)? % PARTITIONS + 1).into(), pairs)],
        );
        let reply = database
            .graph
            .call(
                &database.cluster.host(0),
                "put",
                Value::of([(1, database.space.into()), (2, parts)]),
            )
            .await?;
        ensure!(reply.field(1).field(1).items().is_empty(), "a write failed: {reply:?}");
    }
    Ok(())
}

/// Returns the cost of the uploads and the commit. The storaged's checkpoint stays in `keep`.
async fn back_up(
    rig: &Rig,
    database: &Database,
    prefix: &str,
    name: &str,
    keep: Option<&Path>,
) -> Result<(Cost, Report)> {
    rig.checkpoint(database, prefix, name).await?;
    let (metad, storaged) = (
        rig.data_path(&database.cluster, Metad).await?,
        rig.data_path(&database.cluster, Storaged).await?,
    );
    if let Some(keep) = keep {
        shell(&format!(
            "cp -al {} {}",
            checkpoint_folder(&storaged, &database.space.to_string(), name).display(),
            keep.display()
        ))?;
    }
    let upload = |member: &str| Work::Upload {
        backup: name.into(),
        member: member.into(),
        volume: String::new(),
    };
    let (first, _) = rig.job(prefix, &metad, upload("metad")).await?;
    let (second, report) = rig.job(prefix, &storaged, upload("storaged-0")).await?;
    let (third, _) = rig.job(prefix, &storaged, Work::Commit { backup: name.into() }).await?;
    Ok((first.and(second).and(third), report))
}

/// Each file is there ten times, so the bytes are tenfold too.
async fn ten_times_the_files(rig: &Rig, source: &Path) -> Result<()> {
    let volume = rig.home.join("tenfold");
    for space in 1..=10 {
        let folder = checkpoint_folder(&volume, &space.to_string(), "many");
        fs::create_dir_all(folder.parent().context("no parent")?)?;
        shell(&format!("cp -al {} {}", source.display(), folder.display()))?;
    }
    let files = files_in(&volume)?.len();
    let upload =
        Work::Upload { backup: "many".into(), member: "storaged-0".into(), volume: String::new() };
    let (cost, report) = rig.job("tenfold", &volume, upload).await?;
    println!("{files} files of {}: peak {:.0} MiB", format_bytes(report.bytes), cost.mebibytes);
    Ok(())
}

fn shell(line: &str) -> Result<String> {
    let output = Command::new("sh").args(["-ec", line]).output()?;
    ensure!(output.status.success(), "{line}: {output:?}");
    Ok(String::from_utf8(output.stdout)?)
}

fn files_in(folder: &Path) -> Result<Vec<PathBuf>> {
    Ok(shell(&format!("find {} -type f", folder.display()))?.lines().map(Into::into).collect())
}

fn rclone(rig: &Rig) -> Result<Command> {
    let mut command = Command::new(tool("rclone", "rclone=1.73.3")?);
    command.args(["--config=", "copy"]).env_clear().envs([
        ("RCLONE_CONFIG_S3_TYPE", "s3"),
        ("RCLONE_CONFIG_S3_PROVIDER", "Minio"),
        ("RCLONE_CONFIG_S3_ENDPOINT", &rig.bucket.endpoint),
        ("RCLONE_CONFIG_S3_ACCESS_KEY_ID", Bucket::ACCESS_KEY),
        ("RCLONE_CONFIG_S3_SECRET_ACCESS_KEY", Bucket::SECRET_KEY),
    ]);
    Ok(command)
}

fn restic(rig: &Rig, prefix: &str) -> Result<Command> {
    let mut command = Command::new(tool("restic", "restic=0.18.1")?);
    command.args(["--no-cache", "--quiet"]).env_clear().envs([
        (
            "RESTIC_REPOSITORY",
            &*format!("s3:{}/{}/{prefix}/restic", rig.bucket.endpoint, Bucket::NAME),
        ),
        ("RESTIC_PASSWORD", "bench"),
        ("AWS_ACCESS_KEY_ID", Bucket::ACCESS_KEY),
        ("AWS_SECRET_ACCESS_KEY", Bucket::SECRET_KEY),
    ]);
    Ok(command)
}
