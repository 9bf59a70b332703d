//! The program of the backup Jobs beside rclone and restic, on checkpoints of real daemons.
//!
//! docs/performance.md says how to run this, and has the figures.

mod blocking;
mod copying;
mod rig;

use anyhow::Result;

#[tokio::main]
async fn main() -> Result<()> {
    let rig = rig::Rig::start().await?;
    copying::run(&rig).await?;
    blocking::run(&rig).await
}
