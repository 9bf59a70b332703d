//! One cluster with TLS, rotated logs and a backup, under the restricted Pod Security level and a LimitRange.

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Pod;
use nebula_crds::Component::{self, Graphd};
use nebula_local_cluster::{DEFAULT_STORAGE_CLASS, NETWORK_STORAGE_CLASS, wait_for};
use nebula_scenarios::{Data, Manifest, RealCluster, apply, patience};
use serde_json::json;

use crate::{
    authority::{Authority, bundle},
    clients::{Clients, connect, fill},
    site::{Site, claim, manifest},
};

const MISSPELT_FLAG: &str = "max_job_sise";

fn hardened() -> Manifest {
    let each = json!({ "config": { "enable_ssl": "true" }, "logVolumeClaim": claim(DEFAULT_STORAGE_CLASS) });
    // storaged's block cache is left to its default, and graphd has a misspelt flag.
    let flags = json!({
        "storaged": { "config": { "rocksdb_block_cache": null } },
        "graphd": { "config": { MISSPELT_FLAG: "1" } },
    });
    manifest(3).spec(flags).spec(json!({
        "metad": each,
        "storaged": each,
        "graphd": each,
        "logRotate": { "rotate": 2, "size": "1k" },
        "sslCerts": {
            "serverSecret": "server",
            "clientSecret": "client",
            "caSecret": "authority",
            "autoMountServerCerts": true,
        },
    }))
}

pub(crate) async fn tls_logs_and_suspend_when_restricted(site: &Site) -> Result<()> {
    restrict(site).await?;
    let authority = create_secrets(site).await?;
    let mut real = site.create(hardened()).await?;
    let plaintext = real.graph.query_service().await?;
    real.graph = real.graph.with_tls(&authority)?;
    let mut data = fill(&real, 3).await?;
    let refusal = plaintext.execute("YIELD 1").await.err().context("graphd took plaintext")?;
    println!("a client without TLS gets: {refusal:#}");

    let clients = Clients::start("tls", &real, &data).await?;
    ensure_flags_fit(site, &real).await?;
    for component in Component::ALL {
        wait_for_rotated_logs(site, component).await?;
    }
    ensure_files_are_the_daemons(site).await?;
    let failed = clients.finish(&mut data).await?;
    ensure!(failed == 0, "{failed} queries failed");

    // Queries fail while the cluster is suspended, but none that was acknowledged may be lost.
    let clients = Clients::start("suspend", &real, &data).await?;
    real.cluster.edit(json!({ "suspend": true })).await?;
    real.cluster.wait_reason("Suspended", &[]).await?;
    let left = real.cluster.api::<Pod>().list(&Default::default()).await?.items.len();
    ensure!(left == 0, "{left} pods are left in a suspended cluster");
    real.cluster.edit(json!({ "suspend": false })).await?;
    real.settle_on(3, &data).await?;
    ensure_files_are_the_daemons(site).await?;
    clients.finish(&mut data).await?;
    it_comes_back_from_a_claim(site, &real, data).await
}

/// The store's files and the restored ones must have owners that the restricted level can work with.
async fn it_comes_back_from_a_claim(site: &Site, real: &RealCluster, data: Data) -> Result<()> {
    let (cluster, mut spec) = (&real.cluster, claim(NETWORK_STORAGE_CLASS));
    spec["accessModes"] = json!(["ReadWriteMany"]);
    let metadata = json!({ "name": "backups", "namespace": site.namespace });
    let volume = json!({ "apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": spec });
    apply(site.nodes.client(), &volume).await?;
    let store = json!({ "volume": { "claimName": "backups" } });
    cluster.back_up("to-a-claim", &store, json!({})).await?.wait_complete().await?;

    let own = format!("-n {} -l app.kubernetes.io/cluster=nebula", site.namespace);
    site.run(&format!(
        "kubectl delete -n {} nebulacluster nebula --cascade=foreground; kubectl delete pvc {own}",
        site.namespace
    ))
    .await?;
    let certificates = json!({ "overrides": { "sslCerts": hardened().0["spec"]["sslCerts"] } });
    cluster.restore_from(cluster, &store, certificates).await?.wait_complete().await?;
    real.settle_on(3, &Data { keys: connect(real, 3).await?, ..data }).await?;
    ensure_files_are_the_daemons(site).await
}

pub(crate) async fn wait_for_rotated_logs(site: &Site, component: Component) -> Result<()> {
    let list = || site.exec(component, "ls logs/*.1");
    let rotated = wait_for("logs to be rotated", patience(), list).await?;
    println!("{component} has rotated {}", rotated.replace('\n', " "));
    Ok(())
}

async fn ensure_flags_fit(site: &Site, real: &RealCluster) -> Result<()> {
    let pod = format!("/api/v1/namespaces/{}/pods/nebula-storaged-0:19779", site.namespace);
    let read = format!("kubectl get --raw {pod}/proxy/flags?flags=rocksdb_block_cache");
    let cache = site.run(&read).await?;
    ensure!(
        cache.trim() == "rocksdb_block_cache=256",
        "under a limit of 1Gi, storaged has {cache}"
    );

    let notice = real.cluster.wait_reason("UnknownFlags", &[MISSPELT_FLAG]).await?;
    let mut findings = real.cluster.status().await?.findings;
    findings.retain(|finding| finding.reason == notice.reason);
    // The names of nearly all flags have an underscore, and nothing else in the message has one.
    let names_others = notice.message.replace(MISSPELT_FLAG, "").contains('_');
    ensure!(findings.len() == 1 && !names_others, "only one flag is misspelt: {findings:?}");
    Ok(())
}

/// Enforces the restricted level, and gives every container a memory limit.
async fn restrict(site: &Site) -> Result<()> {
    let namespace = &site.namespace;
    let limits = json!({
        "apiVersion": "v1",
        "kind": "LimitRange",
        "metadata": { "name": "memory", "namespace": namespace },
        "spec": { "limits": [{
            "type": "Container",
            "default": { "memory": "1Gi" },
            "defaultRequest": { "memory": "64Mi" },
        }] },
    });
    apply(site.nodes.client(), &limits).await?;
    let level = "pod-security.kubernetes.io/enforce=restricted";
    site.run(&format!("kubectl label namespace {namespace} {level}")).await?;
    let ordinary = format!("kubectl run ordinary -n {namespace} --image=any --dry-run=server");
    wait_for("an ordinary pod to be refused", patience(), || async {
        let refusal = site.run(&ordinary).await.err().context("it is admitted")?;
        ensure!(format!("{refusal:#}").contains("violates PodSecurity"), refusal);
        Ok(())
    })
    .await
}

/// Returns the certificate of their authority.
async fn create_secrets(site: &Site) -> Result<String> {
    let (authority, namespace) = (Authority::new("tests")?, &site.namespace);
    let pods = |component| format!("*.nebula-{component}-headless.{namespace}.svc.cluster.local");
    let trusted = bundle(&[&authority]);
    for (name, content) in [
        ("server", &authority.issue(&[&pods("metad"), &pods("storaged"), "nebula-graphd-svc"])?),
        ("client", &authority.issue(&["operator"])?),
        ("authority", &trusted),
    ] {
        let metadata = json!({ "name": name, "namespace": namespace });
        let secret = json!({
            "apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": content,
        });
        apply(site.nodes.client(), &secret).await?;
    }
    Ok(trusted["ca.crt"].as_str().context("no certificate")?.into())
}

async fn ensure_files_are_the_daemons(site: &Site) -> Result<()> {
    for component in Component::ALL {
        let daemon = site.exec(component, "stat -c %u:%g /proc/1").await?;
        ensure!(daemon == "999:998", "{component} runs as {daemon}");
        let folders = if component == Graphd { "logs" } else { "logs data" };
        let files = site
            .exec(component, &format!("find {folders} -type f -printf \"%U:%G %p\\n\""))
            .await?;
        let foreign: Vec<_> = files.lines().filter(|file| !file.starts_with("999:998 ")).collect();
        ensure!(!files.is_empty() && foreign.is_empty(), "{component} does not own {foreign:?}");
        println!("{component} runs as {daemon}, and owns all its {} files", files.lines().count());
    }
    Ok(())
}
