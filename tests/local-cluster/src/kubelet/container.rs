//! From a pod to the container that a runtime is asked to start.

use std::net::Ipv4Addr;
use std::path::PathBuf;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::{self, Pod};
use kube::ResourceExt;

use super::environment::{expand, variables};
use super::volumes::Volumes;
use crate::runtime::Container;

const CLUSTER_DOMAIN: &str = "cluster.local";

pub(super) fn main_container(pod: &Pod) -> Option<&v1::Container> {
    pod.spec.as_ref()?.containers.first()
}

/// The exporter and the console are not run: they are Ready as soon as they could start.
pub(super) fn is_add_on(pod: &Pod) -> bool {
    let component = pod.labels().get("app.kubernetes.io/component");
    component.is_some_and(|name| name == "exporter" || name == "console")
}

pub(super) fn resolve(pod: &Pod, ip: Ipv4Addr, volumes: &Volumes) -> Result<Container> {
    let spec = pod.spec.as_ref().context("the pod has no spec")?;
    let main = main_container(pod).context("the pod has no container")?;
    let command = main.command.as_ref().context("image entrypoints are not simulated")?;

    let namespace = pod.namespace().unwrap_or_default();
    let hostname = spec.hostname.clone().unwrap_or_else(|| pod.name_any());
    let fqdn = match &spec.subdomain {
        Some(subdomain) => format!("{hostname}.{subdomain}.{namespace}.svc.{CLUSTER_DOMAIN}"),
        None => hostname,
    };
    let env = variables(pod, main, ip)?;
    let words = command.iter().chain(main.args.iter().flatten());
    let (files, mounts) = volumes.mount_into(main, &env);
    let (own, shared) = (main.security_context.as_ref(), spec.security_context.as_ref());
    Ok(Container {
        namespace,
        pod_name: pod.name_any(),
        pod_labels: pod.labels().clone(),
        pod_annotations: pod.annotations().clone(),
        ip,
        fqdn,
        uid: own
            .and_then(|it| it.run_as_user)
            .or(shared.and_then(|it| it.run_as_user))
            .unwrap_or(0),
        gid: own
            .and_then(|it| it.run_as_group)
            .or(shared.and_then(|it| it.run_as_group))
            .unwrap_or(0),
        argv: words.map(|word| expand(word, &env)).collect(),
        env,
        working_dir: main.working_dir.as_ref().map(PathBuf::from),
        files,
        mounts,
    })
}
