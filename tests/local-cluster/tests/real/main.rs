//! The local cluster with NebulaGraph's real daemons. [`LocalCluster::start_real`] has the command.

mod workloads;

use std::path::Path;
use std::{env, fs};

use anyhow::{Result, ensure};
use kube::api::{DeleteParams, PostParams};
use nebula_local_cluster::{LocalCluster, NodeSpec, wait_for};
use nebula_stand_in::Role;
use serde_json::{from_value, json};

use workloads::{CLUSTER, NAMESPACE, PATIENCE, container, is_ready, pod_where, pods, three_hosts};

const LEADER_BALANCE: i32 = 9;
const FINISHED: i32 = 3;

async fn start() -> Result<LocalCluster> {
    let cluster = LocalCluster::start_real(&[]).await?;
    cluster.create_namespace(NAMESPACE).await?;
    cluster.add_node(NodeSpec::new("a")).await?;
    Ok(cluster)
}

#[tokio::test]
async fn keys_outlive_the_pods_that_hold_them() -> Result<()> {
    let cluster = start().await?;
    let graph = cluster.graph_client(NAMESPACE, CLUSTER);
    workloads::create(&cluster, Role::Meta, 3).await?;
    workloads::create(&cluster, Role::Storage, 3).await?;
    let storageds = three_hosts(Role::Storage);
    wait_for("registration", PATIENCE, || graph.add_hosts(&storageds)).await?;
    let replicated = wait_for("a space", PATIENCE, || graph.create_space("thrice", 6, 3)).await?;
    // Its keys can come back only from the volume.
    let single = graph.create_space("once", 3, 1).await?;
    let (thrice, once) = (graph.keys(replicated).await?, graph.keys(single).await?);
    let mut written = thrice.fill("key", 300).await?;
    let written_once = once.fill("key", 300).await?;
    assert_eq!(once.missing(&["key-0".into(), "absent".into()]).await?, ["absent"]);
    assert_eq!(graph.hosts().await?.iter().map(|host| host.parts).collect::<Vec<_>>(), [7; 3]);
    assert_eq!(graph.zones().await?.len(), 3);

    let traffic = thrice.start_traffic("traffic");
    for name in ["storaged-1".to_owned(), graph.meta_leader().await?] {
        let old = pod_where(&cluster, &name, is_ready).await?["status"]["podIP"].take();
        pods(&cluster).delete(&name, &DeleteParams::default()).await?;
        pod_where(&cluster, &name, |pod| is_ready(pod) && pod["status"]["podIP"] != old).await?;
    }
    cluster.kill_container(NAMESPACE, "storaged-2");
    pod_where(&cluster, "storaged-2", |pod| is_ready(pod) && container(pod)["restartCount"] == 1)
        .await?;
    let report = traffic.stop().await;

    println!("{} writes acknowledged, {} errors", report.acknowledged.len(), report.errors());
    assert!(report.good_reads > 0 && report.lost.is_empty(), "{report:?}");
    written.extend(report.acknowledged);
    for (keys, written) in [(thrice, written), (once, written_once)] {
        let missing = wait_for("an answer", PATIENCE, || keys.missing(&written)).await?;
        assert!(missing.is_empty(), "{missing:?}");
    }

    wait_for("leaders to be balanced", PATIENCE, || async {
        let jobs = graph.jobs(replicated).await?;
        if jobs.iter().all(|job| job.status > FINISHED) {
            graph.submit_job(replicated, LEADER_BALANCE, &[]).await?;
        }
        ensure!(jobs.iter().any(|job| job.status == FINISHED), "{jobs:?}");
        Ok(())
    })
    .await?;
    graph.drop_space("once").await?;
    assert!(graph.placement(single).await.is_err());

    expect_graphd_if_installed(&cluster).await?;

    let folder = cluster.folder().to_owned();
    let journal = fs::read_to_string(folder.join("nodes.log"))?;
    assert!(journal.contains("storaged-1: stopped with 0"), "{journal}");
    drop(cluster);
    assert!(!folder.join("node-data").exists());
    Ok(())
}

#[tokio::test]
async fn a_container_is_confined_and_is_killed_after_its_grace_period() -> Result<()> {
    let cluster = start().await?;
    // As the first process and with no handler, the shell ignores SIGTERM.
    let script = "touch here || echo refused; touch data/here; grep -q jemalloc /proc/self/maps; \
                  echo user $(id -u) process $$$$ host $(hostname) in $PWD; sleep infinity";
    let pod = from_value(json!({
        "metadata": { "name": "shell" },
        "spec": {
            "terminationGracePeriodSeconds": 1,
            "securityContext": { "runAsUser": 999 },
            "containers": [{
                "name": "shell",
                "image": "shell",
                "command": ["/bin/sh", "-ec", script],
                "volumeMounts": [{ "name": "data", "mountPath": "/usr/local/nebula/data" }],
            }],
            "volumes": [{ "name": "data", "emptyDir": {} }],
        },
    }))?;
    pods(&cluster).create(&PostParams::default(), &pod).await?;

    let said = "refused\nuser 999 process 1 host shell in /usr/local/nebula\n";
    expect_in_log(&cluster, "pods/graphs.shell.log", said).await?;
    pods(&cluster).delete("shell", &DeleteParams::default()).await?;
    expect_in_log(&cluster, "nodes.log", "shell: stopped with 137").await
}

async fn expect_graphd_if_installed(cluster: &LocalCluster) -> Result<()> {
    workloads::create(cluster, Role::Graph, 1).await?;
    if Path::new(&env::var("NEBULA_BIN_DIR")?).join("nebula-graphd").exists() {
        pod_where(cluster, "graphd-0", is_ready).await.map(drop)
    } else {
        expect_in_log(cluster, "nodes.log", "nebula-graphd is not in NEBULA_BIN_DIR").await
    }
}

async fn expect_in_log(cluster: &LocalCluster, file: &str, text: &str) -> Result<()> {
    wait_for(&format!("{text:?} in {file}"), PATIENCE, || async {
        let log = fs::read_to_string(cluster.folder().join(file))?;
        ensure!(log.contains(text), "{log}");
        Ok(())
    })
    .await
}
