//! Metads that come and go, and members that get new volumes.

use std::{collections::BTreeSet, time::Instant};

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use nebula_crds::Component::{Metad, Storaged};
use nebula_local_cluster::{NETWORK_STORAGE_CLASS, wait_for};
use nebula_scenarios::{Data, RealCluster, patience};
use serde_json::json;

use crate::{
    accounts::crash_operator_at,
    clients::{Clients, fill},
    site::{Site, claim, manifest},
};

pub(crate) async fn one_metad_becomes_five_and_one_again(site: &Site) -> Result<()> {
    let short_logs = json!({ "wal_file_size": "8192", "clean_wal_interval_secs": "2" });
    let spec = json!({ "metad": { "config": short_logs }, "graphd": { "replicas": 2 } });
    let real = site.create(manifest(3).spec(spec)).await?;
    let mut data = fill(&real, 3).await?;
    let catalogue = Catalogue::create(&real).await?;
    let steps = [
        (3, "1-to-3", "ChangingMetads"),
        (5, "3-to-5", "Restarting"),
        (3, "5-to-3", "PodsLeaving"),
        (1, "3-to-1", "PodsLeaving"),
    ];
    for (count, during, crash_at) in steps {
        truncate_logs(site, &real).await?;
        let (clients, start) = (Clients::start(during, &real, &data).await?, Instant::now());
        real.cluster.edit(json!({ "metad": { "replicas": count } })).await?;
        crash_operator_at(site, &real, crash_at).await?;
        real.settle_on(3, &data).await?;
        println!("{during} took {} s", start.elapsed().as_secs());
        clients.finish(&mut data).await?;
        ensure!(real.cluster.claims(Metad).await?.len() == count);
        catalogue.ensure_on_every_member(site, &real).await?;
        if during == "1-to-3" {
            works_without_the_first_metad(site, &real, &mut data, &catalogue).await?;
        }
    }
    Ok(())
}

pub(crate) async fn a_whole_cluster_moves_to_another_class(site: &Site) -> Result<()> {
    let spec = json!({ "storaged": { "logVolumeClaim": null }, "graphd": { "replicas": 2 } });
    let manifest = manifest(3).three_metads().spec(spec).in_namespace(&site.namespace);
    let real = site.create(manifest.clone()).await?;
    let mut data = fill(&real, 3).await?;
    let catalogue = Catalogue::create(&real).await?;
    // Only what has left the memtables has a size.
    let service = real.graph.query_service().await?;
    wait_for("a flush", patience(), || service.execute("USE people; SUBMIT JOB FLUSH")).await?;

    let movable = claim(NETWORK_STORAGE_CLASS);
    let edit = json!({
        "allowVolumeReplacement": true,
        "metad": { "dataVolumeClaim": movable },
        "storaged": { "dataVolumeClaims": [movable] },
    });
    let file = site.nodes.folder().join("moved.json");
    std::fs::write(&file, manifest.spec(edit.clone()).0.to_string())?;
    let plan = wait_for("a plan with measured sizes", patience(), || async {
        let plan = site.run(&format!("kubectl nebula plan -f {}", file.display())).await?;
        let line = plan.lines().find(|line| line.contains("nebula-storaged-0, with"));
        ensure!(
            line.is_some_and(|it| it.contains("Ki to copy") && !it.contains("at most")),
            "{plan}"
        );
        Ok(plan)
    });
    println!("{}", plan.await?);

    let (clients, start) = (Clients::start("move", &real, &data).await?, Instant::now());
    real.cluster.edit(edit).await?;
    crash_operator_at(site, &real, "CatchingUp").await?;
    real.settle_on(3, &data).await?;
    println!("the move took {} s", start.elapsed().as_secs());
    clients.finish(&mut data).await?;
    for component in [Metad, Storaged] {
        let claims = real.cluster.list::<PersistentVolumeClaim>(component).await?;
        let classes: Vec<_> =
            claims.into_iter().filter_map(|it| it.spec?.storage_class_name).collect();
        ensure!(classes == [NETWORK_STORAGE_CLASS; 3], "{component} has {classes:?}");
    }
    catalogue.ensure_on_every_member(site, &real).await
}

/// Makes every metad drop the start of its raft log, as it does by itself after some hours.
async fn truncate_logs(site: &Site, real: &RealCluster) -> Result<()> {
    for (ordinal, pod) in real.cluster.pods(Metad).await? {
        let ip = pod.status.and_then(|it| it.pod_ip).context("no address")?;
        let keep_for = async |seconds| {
            let body = json!({ "wal_ttl": seconds });
            let put = "curl -fsS --noproxy '*' -X PUT -H 'Content-Type: application/json'";
            site.run(&format!("{put} -d '{body}' http://{ip}:19559/flags")).await
        };
        keep_for("1").await?;
        let log = "data/meta/nebula/0/wal/0";
        let test = format!(
            "kubectl exec -n {} nebula-metad-{ordinal} -- sh -c '[ -d {log} ] && [ ! -e {log}/{:019}.wal ]'",
            site.namespace, 1
        );
        wait_for("the first log file to go", patience(), || site.run(&test)).await?;
        keep_for("14400").await?;
    }
    Ok(())
}

async fn works_without_the_first_metad(
    site: &Site,
    real: &RealCluster,
    data: &mut Data,
    catalogue: &Catalogue,
) -> Result<()> {
    let first = real.cluster.api::<Pod>().get("nebula-metad-0").await?;
    let clients = Clients::start("stopped", real, data).await?;
    site.signal(&first, "STOP").await?;
    ensure!(Catalogue::read(real).await? == *catalogue);
    let service = real.graph.query_service().await?;
    let change = "CREATE USER IF NOT EXISTS brief WITH PASSWORD 'x'; DROP USER brief";
    wait_for("a change to the catalogue", patience(), || service.execute(change)).await?;
    clients.finish(data).await?;
    site.signal(&first, "CONT").await?;
    real.cluster.wait_all_up().await
}

/// The users, roles, spaces and schemas, as graphd reads them from the leading metad.
#[derive(Debug, PartialEq)]
pub(crate) struct Catalogue(BTreeSet<String>);

impl Catalogue {
    /// Adds a user, a role, an edge type and an index to what the clients have made.
    pub(crate) async fn create(real: &RealCluster) -> Result<Self> {
        let statements = "CREATE USER IF NOT EXISTS ada WITH PASSWORD 'first'; \
            GRANT ROLE DBA ON people TO ada; USE people; \
            CREATE EDGE IF NOT EXISTS knows(since int); \
            CREATE EDGE INDEX IF NOT EXISTS by_year ON knows(since)";
        let service = real.graph.query_service().await?;
        wait_for("a user and a schema", patience(), || service.execute(statements)).await?;
        let catalogue = Self::read(real).await?;
        let has = |word| catalogue.0.iter().any(|row| row.contains(word));
        ensure!(["ada", "DBA", "since", "by_year"].into_iter().all(has), "{catalogue:?}");
        Ok(catalogue)
    }

    async fn read(real: &RealCluster) -> Result<Self> {
        let (service, mut rows) = (real.graph.query_service().await?, BTreeSet::new());
        for what in [
            "USERS",
            "ROLES IN people",
            "CREATE SPACE people",
            "TAGS",
            "CREATE EDGE knows",
            "EDGE INDEXES",
        ] {
            let query = format!("USE people; SHOW {what}");
            let found = wait_for(&query, patience(), || service.execute(&query)).await?;
            rows.extend(found.iter().map(|row| format!("{what}: {}", json!(row))));
        }
        Ok(Self(rows))
    }

    /// Only the leader answers, so the leader is frozen until another leads, and every member has.
    pub(crate) async fn ensure_on_every_member(
        &self,
        site: &Site,
        real: &RealCluster,
    ) -> Result<()> {
        let (members, mut compared) = (real.cluster.pods(Metad).await?.len(), BTreeSet::new());
        let leader = || wait_for("a leader", patience(), || real.graph.meta_leader());
        for _ in 0..20 * members {
            let leading = leader().await?;
            let found = Self::read(real).await?;
            ensure!(found == *self, "{leading} has {found:#?}, and not {self:#?}");
            compared.extend((leader().await? == leading).then(|| leading.clone()));
            if compared.len() == members {
                println!("the catalogue is the same under each of {members} leaders");
                return Ok(());
            }
            let pod = real.cluster.api::<Pod>().get(&leading).await?;
            site.signal(&pod, "STOP").await?;
            let other = leader().await;
            site.signal(&pod, "CONT").await?;
            other?;
        }
        anyhow::bail!("only {compared:?} ever led")
    }
}
