//! Replacing the official operator: adoption, the whole API, TLS, and the gateway on a socket.

mod adoption;
mod api;
mod authority;
mod gateway;
mod imitation;
mod predecessor;
mod shape;
mod tls;
mod tolerance;

use anyhow::Result;
use imitation::Imitation;
use nebula_scenarios::Stage;

#[tokio::test]
async fn settled_clusters_are_adopted_once_annotated() -> Result<()> {
    adoption::of_settled_clusters(&mut Stage::without_operator().await?, Imitation).await
}

#[tokio::test]
async fn clusters_in_mid_scale_and_mid_roll_are_adopted_with_adopt_all() -> Result<()> {
    adoption::of_busy_clusters(&mut Stage::without_operator().await?, Imitation).await
}
