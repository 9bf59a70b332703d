//! One cluster with a large catalogue.

use anyhow::Result;

use crate::{figures::Figures, fleet::QUIET, latency, rig::Rig};

const SPACES: usize = 300;
const PARTITIONS: usize = 1000;

pub(crate) async fn run(rig: &Rig<'_>, figures: &mut Figures) -> Result<()> {
    let cluster = rig.one_cluster("catalogue", 3).await?;
    latency::measure(rig, &[&cluster], "No space", figures).await?;
    for space in 0..SPACES {
        cluster.add_space(&format!("space{space}"), PARTITIONS, 3)?;
    }
    // The new spaces' leaders take longer than a rest to reach status.
    tokio::time::sleep(QUIET).await;

    let name = format!("{SPACES} spaces of {PARTITIONS} partitions");
    let mark = rig.mark()?;
    tokio::time::sleep(QUIET).await;
    let cost = rig.cost_since(&mark)?;
    figures.add(format!("{name}: CPU (% of a core)"), cost.percent_of_a_core());
    latency::measure(rig, &[&cluster], &name, figures).await?;
    figures.add(format!("{name}: peak memory (MiB)"), rig.peak_mebibytes()?);
    Ok(())
}
