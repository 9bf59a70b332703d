//! Each field of the API reaches the live objects.

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, PersistentVolumeClaim, Pod, Service, ServiceAccount},
    networking::v1::NetworkPolicy,
    rbac::v1::{Role, RoleBinding},
};
use nebula_crds::Component::{self, Metad, Storaged};
use nebula_local_cluster::{NodeSpec, VolumeTopology, wait_for};
use nebula_scenarios::{Cluster, Stage, patience};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::shape::ensure_shape;

#[tokio::test]
async fn every_field_takes_effect_and_removed_add_ons_go() -> Result<()> {
    let mut stage = Stage::without_operator().await?;
    stage
        .local
        .add_node(NodeSpec::new("node").label("pool", "graph").label("disk", "fast"))
        .await?;
    stage.local.add_storage_class("roomy", VolumeTopology::Node).await?;
    stage.start_operator(&[])?;
    let mut spec = Value::Null;
    for document in serde_yaml::Deserializer::from_str(include_str!("everything.yaml")) {
        let mut object = Value::deserialize(document)?;
        stage.apply(&object).await?;
        spec = object["spec"].take();
    }
    let cluster = Cluster::new(&stage.local, "default", "nebula");
    cluster.wait_ready().await?;

    pod_settings(&cluster, &spec).await?;
    cluster_settings(&cluster, &spec).await?;
    ports_and_services(&cluster, &spec).await?;
    volumes_and_flags(&cluster).await?;
    helper_containers(&cluster, &spec).await?;
    exporter_and_console(&cluster, &spec).await?;
    network_policies(&cluster, &spec).await?;
    stage.ensure_clean_log()?;
    removed_add_ons_go(&cluster).await?;
    // The core dump volumes are in the StatefulSets' claim templates, which cannot change.
    cluster.wait_reason("VolumeNeedsSuspend", &["spec.suspend"]).await.map(drop)
}

async fn pod_settings(cluster: &Cluster, spec: &Value) -> Result<()> {
    let graphd = &spec["graphd"];
    let mut daemon = json!({
        "name": "graphd",
        "image": "vesoft/nebula-graphd:v3.8.0",
        "resources": { "requests": { "cpu": "100m", "storage": null }, "limits": { "memory": "1Gi" } },
    });
    for field in ["env", "securityContext", "volumeMounts", "readinessProbe", "livenessProbe"] {
        daemon[field] = graphd[field].clone();
    }
    // The image's own user is root, with which the kubelet would refuse `runAsNonRoot`.
    daemon["securityContext"]["runAsUser"] = json!(999);
    let sidecars = &graphd["sidecarContainers"];
    let mut pod = json!({
        "containers": [daemon, sidecars[0], sidecars[1]],
        "nodeSelector": { "pool": "graph", "disk": "fast" },
        "securityContext": graphd["podSecurityContext"],
        "automountServiceAccountToken": null,
    });
    let passed_whole = "affinity tolerations topologySpreadConstraints priorityClassName \
        serviceAccountName terminationGracePeriodSeconds initContainers volumes dnsPolicy dnsConfig";
    for field in passed_whole.split(' ') {
        pod[field] = graphd.get(field).context(field)?.clone();
    }
    let metadata = json!({ "labels": graphd["labels"], "annotations": graphd["annotations"] });
    ensure_shape::<Pod>(cluster, "nebula-graphd-1", json!({ "metadata": metadata, "spec": pod }))
        .await
}

async fn cluster_settings(cluster: &Cluster, spec: &Value) -> Result<()> {
    let mut pod = json!({
        "containers": [{
            "name": "storaged",
            "imagePullPolicy": "IfNotPresent",
            "securityContext": { "runAsNonRoot": true, "runAsUser": 999 },
        }],
        // A user's container keeps its image's user, as a privileged one needs to.
        "initContainers": [{ "name": "tune", "securityContext": { "runAsUser": null } }],
        "securityContext": { "runAsUser": null, "fsGroup": 998 },
        "automountServiceAccountToken": false,
    });
    for field in
        ["imagePullSecrets", "nodeSelector", "tolerations", "affinity", "topologySpreadConstraints"]
    {
        pod[field] = spec[field].clone();
    }
    ensure_shape::<Pod>(cluster, "nebula-storaged-0", json!({ "spec": pod })).await
}

async fn ports_and_services(cluster: &Cluster, spec: &Value) -> Result<()> {
    for (component, port) in Component::ALL.into_iter().zip([4559, 4779, 4669]) {
        let ports = |field: &str| json!([{ "name": "thrift", field: port }, { "name": "http", field: port + 10_000 }]);
        let metad = "nebula-metad-0.nebula-metad-headless.default.svc.cluster.local:4559";
        let daemon = json!({
            "ports": ports("containerPort"),
            "args": [format!("--meta_server_addrs={metad}")],
        });
        let pod = json!({ "spec": { "containers": [daemon] } });
        ensure_shape::<Pod>(cluster, &cluster.pod_name(component, 0), pod).await?;
        let headless = json!({
            "metadata": { "annotations": { "note": spec[component.name()]["service"]["annotations"]["note"] } },
            "spec": { "clusterIP": "None", "publishNotReadyAddresses": true, "ports": ports("port") },
        });
        ensure_shape::<Service>(cluster, &format!("nebula-{component}-headless"), headless).await?;
    }
    let mut settings = spec["graphd"]["service"].clone();
    let metadata = json!({ "annotations": settings["annotations"].take() });
    settings["ports"] = json!([{ "port": 4669, "targetPort": "thrift" }]);
    let service = json!({ "metadata": metadata, "spec": settings });
    ensure_shape::<Service>(cluster, "nebula-graphd-svc", service).await
}

async fn volumes_and_flags(cluster: &Cluster) -> Result<()> {
    for (component, template, size, folder) in [
        (Metad, "metad-data", "2Gi", "data"),
        (Storaged, "storaged-data", "10Gi", "data"),
        (Storaged, "storaged-data-1", "20Gi", "data1"),
        (Storaged, "storaged-log", "1Gi", "logs"),
        (Storaged, "storaged-coredump", "3Gi", "coredump"),
    ] {
        let pod = cluster.pod_name(component, 0);
        let claim = json!({ "spec": { "resources": { "requests": { "storage": size } } } });
        ensure_shape::<PersistentVolumeClaim>(cluster, &format!("{template}-{pod}"), claim).await?;
        let path = format!("/usr/local/nebula/{folder}");
        let mount = json!({ "name": template, "mountPath": path, "subPath": folder });
        let daemon = json!({ "name": component.name(), "volumeMounts": [mount] });
        ensure_shape::<Pod>(cluster, &pod, json!({ "spec": { "containers": [daemon] } })).await?;
    }
    let class = json!({ "spec": { "storageClassName": "roomy" } });
    ensure_shape::<PersistentVolumeClaim>(cluster, "storaged-data-1-nebula-storaged-0", class)
        .await?;
    let paths = json!({ "args": ["--data_path=data/storage,data1/storage"] });
    ensure_shape::<Pod>(cluster, "nebula-storaged-0", json!({ "spec": { "containers": [paths] } }))
        .await?;
    let licensed = json!({ "spec": {
        "containers": [{ "volumeMounts": [{ "name": "nebula-license", "mountPath": "/usr/local/nebula/nebula.license" }] }],
        "volumes": [{ "name": "nebula-license", "secret": { "secretName": "private", "items": [{ "key": "licence" }] } }],
    }});
    ensure_shape::<Pod>(cluster, "nebula-metad-0", licensed).await?;

    for (component, flag) in [
        (Metad, "--license_manager_url=licences.example:9119"),
        (Storaged, "--num_io_threads=3"),
        (Storaged, "--timestamp_in_logfile_name=false"),
    ] {
        let map = cluster.api::<ConfigMap>().get(&format!("nebula-{component}")).await?;
        let files = map.data.context("no flag file")?;
        let has_it = |file: &String| file.lines().any(|line| line == flag);
        ensure!(files.values().all(has_it), "{flag} is not in {files:?}");
    }
    Ok(())
}

async fn helper_containers(cluster: &Cluster, spec: &Value) -> Result<()> {
    let agent = json!({
        "name": "ng-agent",
        "image": "example/agent:v3.7.1",
        "args": [
            "--agent=$(POD_NAME).nebula-storaged-headless.default.svc.cluster.local:8888",
            "--meta=nebula-metad-headless.default.svc.cluster.local:4559",
            "--ratelimit=100",
            "--hbs=20",
        ],
        "env": spec["agent"]["env"],
        "resources": spec["agent"]["resources"],
        "volumeMounts": [{ "name": "storaged-data" }, { "name": "storaged-data-1" }, { "mountPath": "/pids" }],
    });
    let rotation = json!({
        "name": "ng-logrotate",
        "image": "example/helper:1",
        "env": [{ "name": "LOGROTATE_ROTATE", "value": "3" }, { "name": "LOGROTATE_SIZE", "value": "52428800" }],
        "volumeMounts": [{ "name": "storaged-log" }],
    });
    let dumps = json!({
        "name": "coredump-management",
        "env": [{ "name": "MINUTES_KEPT", "value": "120" }],
        "volumeMounts": [{ "name": "storaged-coredump" }],
    });
    let pod = json!({ "spec": {
        "containers": [agent, rotation, dumps],
        "initContainers": [{ "name": "coredump-preservation-init", "securityContext": { "privileged": true } }],
    }});
    ensure_shape::<Pod>(cluster, "nebula-storaged-0", pod).await
}

async fn exporter_and_console(cluster: &Cluster, spec: &Value) -> Result<()> {
    let exporter = &spec["exporter"];
    let container = json!({
        "image": "example/exporter:v3.3.0",
        "args": ["--listen-address=0.0.0.0:9200", "--cluster=nebula", "--max-request=20", "--collect=^num_", "--ignore=latency"],
        "env": exporter["env"],
    });
    let deployment = json!({ "spec": { "replicas": 2, "template": {
        "metadata": { "labels": exporter["labels"], "annotations": exporter["annotations"] },
        "spec": { "containers": [container], "serviceAccountName": "nebula-exporter", "nodeSelector": spec["nodeSelector"] },
    }}});
    ensure_shape::<Deployment>(cluster, "nebula-exporter", deployment).await?;
    let service = json!({ "spec": { "ports": [{ "name": "metrics", "port": 9200 }] } });
    ensure_shape::<Service>(cluster, "nebula-exporter-svc", service).await?;
    let rules = json!({ "rules": [{ "resources": ["pods"], "verbs": ["list"] }] });
    ensure_shape::<Role>(cluster, "nebula-exporter", rules).await?;
    let subjects = json!({ "subjects": [{ "name": "nebula-exporter" }] });
    ensure_shape::<RoleBinding>(cluster, "nebula-exporter", subjects).await?;

    let password = json!({ "secretKeyRef": spec["console"]["passwordSecretRef"] });
    let console = json!({ "spec": {
        "nodeSelector": { "pool": "graph", "disk": "fast" },
        "containers": [{
            "image": "example/console:v3.8.0",
            "args": ["-addr=nebula-graphd-svc", "-port=4669", "-u=reader", "-p=$(NEBULA_PASSWORD)"],
            "env": [{ "name": "NEBULA_PASSWORD", "value": null, "valueFrom": password }],
        }],
    }});
    ensure_shape::<Pod>(cluster, "nebula-console", console).await
}

async fn network_policies(cluster: &Cluster, spec: &Value) -> Result<()> {
    let (clients, trusted) = (&spec["networkPolicy"]["clients"], &spec["networkPolicy"]["trusted"]);
    let members =
        json!({ "podSelector": { "matchLabels": { "app.kubernetes.io/cluster": "nebula" } } });
    let operator = json!({ "podSelector": { "matchLabels": { "app.kubernetes.io/name": "nebula-operator" } } });
    for component in Component::ALL {
        let name = format!("nebula-{component}");
        let mut rules = vec![json!({ "from": [members, operator, trusted[0]], "ports": null })];
        if component == Component::Graphd {
            rules.push(json!({ "from": clients, "ports": [{ "port": 4669 }] }));
        }
        let live = cluster.api::<NetworkPolicy>().get(&name).await?.spec.and_then(|s| s.ingress);
        ensure!(live.as_ref().map(Vec::len) == Some(rules.len()), "{name} allows {live:?}");
        ensure_shape::<NetworkPolicy>(cluster, &name, json!({ "spec": { "ingress": rules } }))
            .await?;
    }
    Ok(())
}

async fn removed_add_ons_go(cluster: &Cluster) -> Result<()> {
    let removal = json!({
        "exporter": null,
        "console": null,
        "networkPolicy": null,
        "enableBR": null,
        "logRotate": null,
        "coredumpPreservation": null,
    });
    cluster.edit(removal).await?;
    wait_for("the add-ons to go", patience(), || async {
        let exporter = "nebula-exporter";
        let left = [
            cluster.api::<Deployment>().get_opt(exporter).await?.is_some(),
            cluster.api::<Service>().get_opt("nebula-exporter-svc").await?.is_some(),
            cluster.api::<ServiceAccount>().get_opt(exporter).await?.is_some(),
            cluster.api::<Role>().get_opt(exporter).await?.is_some(),
            cluster.api::<RoleBinding>().get_opt(exporter).await?.is_some(),
            cluster.api::<Pod>().get_opt("nebula-console").await?.is_some(),
            !cluster.api::<NetworkPolicy>().list(&Default::default()).await?.items.is_empty(),
        ];
        ensure!(!left.contains(&true), "{left:?}");
        let pod = cluster.api::<Pod>().get("nebula-storaged-0").await?.spec.context("no spec")?;
        let containers = pod.init_containers.iter().flatten().chain(&pod.containers);
        let names: Vec<_> = containers.map(|container| &container.name).collect();
        ensure!(names == ["tune", "storaged"], "{names:?}: {:?}", cluster.status().await?.findings);
        Ok(())
    })
    .await
}
