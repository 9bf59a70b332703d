//! Whether costs grow faster than the work.

use std::time::Duration;

use anyhow::{Result, ensure};
use nebula_local_cluster::wait_for;

use crate::{
    figures::Figures,
    rig::{Contender, DEADLINE, Rig, rest},
};

pub(crate) async fn run(contender: &Contender, figures: &mut Figures) -> Result<()> {
    for hosts in [30, 300] {
        let rig = Rig::start(contender, hosts as usize + 5).await?;
        let mark = rig.mark()?;
        rig.one_cluster("large", hosts).await?;
        let (cost, name) = (rig.cost_since(&mark)?, format!("Creating {hosts} hosts"));
        figures.add(format!("{name}: time (s)"), cost.seconds);
        figures.add(format!("{name}: CPU (s)"), cost.cpu_seconds);
        figures.add(format!("{name}: peak memory (MiB)"), rig.peak_mebibytes()?);
    }
    for partitions in [10_000, 100_000] {
        plan_a_drain(&Rig::start(contender, 35).await?, partitions, figures).await?;
    }
    Ok(())
}

/// From an edit of 30 hosts to 24 until the job is submitted, which includes reading the placement.
async fn plan_a_drain(rig: &Rig<'_>, partitions: usize, figures: &mut Figures) -> Result<()> {
    let cluster = rig.one_cluster("large", 30).await?;
    // The job never starts, since moving the data is not the operator's work.
    cluster.model(|model| model.timing.job_start = Duration::from_hours(1));
    let space = cluster.add_space("large", partitions, 3)?;
    // Small enough to fit on the hosts that stay, or the drain is refused.
    cluster.model(|model| model.set_partition_bytes(space, 1 << 10));
    rest().await;
    let mark = rig.mark()?;
    cluster.scale(24).await?;
    wait_for("a data job", DEADLINE, || async {
        ensure!(cluster.model(|model| model.jobs().any(|job| job.kind.moves_data())));
        Ok(())
    })
    .await?;
    let (cost, name) =
        (rig.cost_since(&mark)?, format!("Planning a drain of {partitions} partitions"));
    figures.add(format!("{name}: time (s)"), cost.seconds);
    figures.add(format!("{name}: CPU (s)"), cost.cpu_seconds);
    figures.add(format!("{name}: peak memory (MiB)"), rig.peak_mebibytes()?);
    Ok(())
}
