//! Writes objects in the shape of the official operator's, release 1.8.

use anyhow::{Context, Result};
use k8s_openapi::api::apps::v1::StatefulSet;
use kube::ResourceExt;
use nebula_crds::{
    Component::{self, Graphd, Metad, Storaged},
    NebulaCluster,
};
use nebula_operator::names::{FINALIZER, Names, annotation};
use nebula_scenarios::{Cluster, Manifest, Stage, merge};
use serde_json::{Value, json};
use sha2::{Digest, Sha512};

use crate::predecessor::{Predecessor, register, wait_up, zone_of};

const HOME: &str = "/usr/local/nebula";

pub(crate) struct Imitation;

impl Predecessor for Imitation {
    async fn create(&mut self, stage: &Stage, manifest: Manifest) -> Result<Cluster> {
        let mut manifest =
            manifest.spec(json!({ "failoverPeriod": "0s", "reference": { "name": "" } }));
        manifest.0["metadata"]["finalizers"] = json!([FINALIZER]);
        let cluster = stage.create(&manifest).await?;
        let objects = Objects::of(&cluster).await?;
        for component in Component::ALL {
            for object in objects.all(component) {
                stage.apply(&object).await?;
            }
        }
        let zoned = !objects.cluster.spec.zones().is_empty();
        let registration = async {
            for ordinal in 0..objects.cluster.spec.replicas(Storaged) {
                register(&cluster, ordinal, zoned.then(|| zone_of(ordinal))).await?;
            }
            Ok(())
        };
        tokio::try_join!(registration, wait_up(&cluster, &manifest))?;
        Ok(cluster)
    }

    async fn scale_out(&mut self, cluster: &Cluster, replicas: u32) -> Result<()> {
        let objects = Objects::of(cluster).await?;
        cluster.scale(replicas).await?;
        for ordinal in objects.cluster.spec.replicas(Storaged)..replicas {
            register(cluster, ordinal, None).await?;
        }
        let spec = json!({ "replicas": replicas, "updateStrategy": partitioned_at(replicas) });
        cluster
            .patch::<StatefulSet>(&objects.names.workload(Storaged), json!({ "spec": spec }))
            .await
    }

    async fn begin_roll(&mut self, stage: &Stage, cluster: &Cluster, edit: Value) -> Result<()> {
        cluster.edit(edit).await?;
        let objects = Objects::of(cluster).await?;
        let mut workload = objects.workload(Storaged);
        workload["spec"]["updateStrategy"] =
            partitioned_at(objects.cluster.spec.replicas(Storaged) - 1);
        stage.apply(&objects.config_map(Storaged)).await?;
        stage.apply(&workload).await
    }

    async fn leave(self, _: &Stage) -> Result<()> {
        Ok(())
    }
}

fn partitioned_at(ordinal: u32) -> Value {
    json!({ "type": "RollingUpdate", "rollingUpdate": { "partition": ordinal } })
}

struct Objects {
    cluster: NebulaCluster,
    names: Names,
}

impl Objects {
    async fn of(handle: &Cluster) -> Result<Self> {
        let cluster = handle.api::<NebulaCluster>().get(&handle.name).await?;
        let names = Names {
            namespace: cluster.namespace().context("no namespace")?,
            cluster: cluster.name_any(),
            domain: "cluster.local".into(),
        };
        Ok(Self { cluster, names })
    }

    fn all(&self, component: Component) -> Vec<Value> {
        let spec = &self.cluster.spec;
        let headless = json!({ "clusterIP": "None", "publishNotReadyAddresses": true });
        let mut objects = vec![
            self.service(component, self.names.headless_service(component), headless),
            self.config_map(component),
            self.workload(component),
        ];
        if component == Graphd {
            let kind = spec.graphd.daemon.service.as_ref().and_then(|service| service.kind.clone());
            let name = format!("{}-graphd-svc", self.names.cluster);
            objects.push(self.service(component, name, json!({ "type": kind })));
        }
        if component != Metad && !spec.zones().is_empty() {
            let mut zones = json!({ self.names.workload(component): "" });
            for ordinal in 0..spec.replicas(component) {
                zones[self.names.pod(component, ordinal)] = json!(zone_of(ordinal));
            }
            let body = json!({ "apiVersion": "v1", "kind": "ConfigMap", "data": zones });
            objects.push(self.owned(component, self.names.zone_map(component), body));
        }
        objects
    }

    fn owned(&self, component: Component, name: String, mut object: Value) -> Value {
        let metadata = json!({ "metadata": {
            "name": name,
            "namespace": self.names.namespace,
            "labels": self.names.labels(component.name()),
            "ownerReferences": [{
                "apiVersion": "apps.nebula-graph.io/v1alpha1",
                "kind": "NebulaCluster",
                "name": self.names.cluster,
                "uid": self.cluster.uid(),
                "controller": true,
                "blockOwnerDeletion": true,
            }],
        }});
        merge(&mut object, &metadata);
        if let Some(spec) = object.get("spec").map(Value::to_string) {
            object["metadata"]["annotations"][annotation::OFFICIAL_APPLIED] = json!(spec);
        }
        object
    }

    fn ports(&self, component: Component, field: &str) -> Value {
        let spec = &self.cluster.spec;
        let thrift = spec.thrift_port(component);
        let admin = (component == Storaged).then_some(("admin", thrift - 1));
        let ports = [("thrift", thrift), ("http", spec.http_port(component))].into_iter();
        ports.chain(admin).map(|(name, port)| json!({ "name": name, field: port })).collect()
    }

    fn service(&self, component: Component, name: String, mut spec: Value) -> Value {
        spec["selector"] = json!(self.names.labels(component.name()));
        spec["ports"] = self.ports(component, "port");
        self.owned(component, name, json!({ "apiVersion": "v1", "kind": "Service", "spec": spec }))
    }

    /// The original sets run-time flags over HTTP instead, which comes to the same here.
    fn flag_file(&self, component: Component) -> String {
        let spec = &self.cluster.spec;
        let mut file = format!(
            "--log_dir=logs\n--port={}\n--ws_http_port={}\n",
            spec.thrift_port(component),
            spec.http_port(component)
        );
        file += match component {
            Metad => "--data_path=data/meta\n",
            Storaged => "--data_path=data/storage\n--local_config=true\n",
            Graphd => "--local_config=true\n",
        };
        let config = spec.config(component).0.iter();
        file.extend(config.map(|(flag, value)| format!("--{flag}={value}\n")));
        file
    }

    fn config_map(&self, component: Component) -> Value {
        let data = json!({ format!("nebula-{component}.conf"): self.flag_file(component) });
        let body = json!({ "apiVersion": "v1", "kind": "ConfigMap", "data": data });
        self.owned(component, self.names.workload(component), body)
    }

    fn workload(&self, component: Component) -> Value {
        let (spec, name) = (&self.cluster.spec, self.names.workload(component));
        let (settings, file) = (spec.pods(component), format!("nebula-{component}.conf"));
        let mut labels = self.names.labels(component.name());
        labels.extend(settings.labels.clone().unwrap_or_default());

        let mut claims = Vec::new();
        let mut mounts = vec![
            json!({ "name": name, "mountPath": format!("{HOME}/etc/{file}"), "subPath": file }),
        ];
        let data = spec.data_claims(component).first().map(|claim| ("data", "data", claim));
        let log = spec.daemon(component).log_volume_claim.as_ref().map(|c| ("log", "logs", c));
        for (kind, folder, claim) in data.into_iter().chain(log) {
            let volume = format!("{component}-{kind}");
            mounts.push(
                json!({ "name": volume, "mountPath": format!("{HOME}/{folder}"), "subPath": folder }),
            );
            claims.push(json!({
                "metadata": { "name": volume },
                "spec": { "accessModes": ["ReadWriteOnce"], "resources": claim.resources },
            }));
        }
        let script = format!(
            "exec {HOME}/bin/nebula-{component} --flagfile={HOME}/etc/{file} \
             --meta_server_addrs={} --local_ip=$(hostname).{} --daemonize=false",
            self.names.meta_addresses(spec, spec.replicas(Component::Metad)),
            self.names.subdomain(component),
        );
        let digest = format!("{:x}", Sha512::digest(self.flag_file(component)));
        let template = json!({
            "metadata": {
                "labels": labels,
                "annotations": { annotation::OFFICIAL_CONFIG_HASH: digest[..16] },
            },
            "spec": {
                "schedulerName": spec.scheduler_name,
                "containers": [{
                    "name": component.name(),
                    "image": format!("{}:{}", settings.image, settings.version()),
                    "command": ["/bin/sh", "-ecx", script],
                    "env": settings.env,
                    "resources": settings.resources,
                    "ports": self.ports(component, "containerPort"),
                    "readinessProbe": {
                        "httpGet": { "path": "/status", "port": spec.http_port(component) },
                        "timeoutSeconds": 5,
                    },
                    "volumeMounts": mounts,
                }],
                "volumes": [{
                    "name": name,
                    "configMap": { "name": name, "items": [{ "key": file, "path": file }] },
                }],
            },
        });
        let body = json!({
            "apiVersion": "apps/v1",
            "kind": "StatefulSet",
            "metadata": { "annotations": { annotation::RESTART_TIMESTAMP: "" } },
            "spec": {
                "replicas": spec.replicas(component),
                "serviceName": self.names.headless_service(component),
                "podManagementPolicy": "Parallel",
                "updateStrategy": partitioned_at(spec.replicas(component)),
                "selector": { "matchLabels": labels },
                "template": template,
                "volumeClaimTemplates": claims,
            },
        });
        self.owned(component, name, body)
    }
}
