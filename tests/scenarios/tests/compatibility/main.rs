//! Replacing the official operator: adoption, the whole API, TLS, and the gateway on a socket.

mod adoption;
mod api;
mod authority;
mod backups;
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
async fn an_adopted_cluster_is_backed_up_on_its_old_pods() -> Result<()> {
    backups::of_an_adopted_cluster(Imitation).await
}

#[tokio::test]
async fn clusters_in_mid_scale_and_mid_roll_are_adopted_with_adopt_all() -> Result<()> {
    adoption::of_busy_clusters(&mut Stage::without_operator().await?, Imitation).await
}
