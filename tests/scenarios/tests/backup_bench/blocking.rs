//! For how long writes are blocked, by the number of hosts.

use anyhow::Result;

use crate::rig::{Rig, median};

pub(crate) async fn run(rig: &Rig) -> Result<()> {
    for hosts in [3, 12] {
        let database = rig.database(hosts, (hosts * 2).try_into()?, 3).await?;
        let (traffic, mut times) =
            (database.graph.keys(database.space).await?.start_traffic("key"), Vec::new());
        for round in 0..9 {
            times.push(
                rig.checkpoint(&database, "blocking", &format!("round-{round}"))
                    .await?
                    .blocked_milliseconds as f64,
            );
        }
        traffic.stop().await;
        let longest = times.iter().copied().fold(0.0, f64::max);
        println!(
            "writes blocked with {hosts} hosts: median {} ms, longest {longest} ms",
            median(times)
        );
    }
    Ok(())
}
