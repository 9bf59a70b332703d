//! The cluster in figures, read from Kubernetes and the stand-in rather than from status.

use anyhow::Result;
use nebula_crds::Component::Storaged;
use nebula_scenarios::{Cluster, MetaWrite, is_up};

pub(crate) struct Counts(Vec<(&'static str, usize)>);

impl Counts {
    pub(crate) async fn of(cluster: &Cluster) -> Result<Self> {
        let pods = cluster.pods(Storaged).await?;
        let running = pods.values().filter(|pod| is_up(pod)).count();
        let claims = cluster.claims(Storaged).await?;
        let (registered, online) = cluster.model(|model| {
            (model.hosts().count(), model.hosts().filter(|host| host.online).count())
        });
        let writes = cluster.meta_writes();
        Ok(Self(vec![
            ("pods running", running),
            ("pods pending", pods.len() - running),
            ("hosts registered", registered),
            ("hosts OFFLINE", registered - online),
            ("claims", claims.values().map(Vec::len).sum()),
            ("claims of ordinals 24-29", claims.range(24..).map(|(_, claims)| claims.len()).sum()),
            ("partition copies on 0-23", (0..24).map(|ordinal| cluster.copies_on(ordinal)).sum()),
            ("partition copies on 24-29", (24..30).map(|ordinal| cluster.copies_on(ordinal)).sum()),
            (
                "data jobs so far",
                writes.iter().filter(|write| matches!(write, MetaWrite::MoveData(_))).count(),
            ),
            (
                "leader jobs so far",
                writes.iter().filter(|write| matches!(write, MetaWrite::MoveLeaders(_))).count(),
            ),
        ]))
    }
}

pub(crate) fn compare(before: &Counts, after: &Counts) -> String {
    let header = format!("{:<26}{:>12}{:>12}\n", "", "30 wanted", "24 wanted");
    let rows = before
        .0
        .iter()
        .zip(&after.0)
        .map(|((name, before), (_, after))| format!("{name:<26}{before:>12}{after:>12}\n"));
    header + &rows.collect::<String>()
}
