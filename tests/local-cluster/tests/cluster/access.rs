//! The operator's identity, and the record of what it asked for.

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Api, Client, Config};
use nebula_local_cluster::{
    ApiRequest, LocalCluster, OPERATOR_USER, service_account_user, wait_for,
};
use serde_json::{from_value, json};
use tokio::net::{TcpListener, TcpStream};

use crate::workloads::{self, NAMESPACE, PATIENCE};

#[tokio::test]
async fn the_operator_starts_without_rights_and_is_audited_through_a_proxy() -> Result<()> {
    let cluster = LocalCluster::start_with_crds(&[widgets()?]).await?;
    Api::<CustomResourceDefinition>::all(cluster.client()).get("widgets.example.com").await?;
    let proxy = TcpListener::bind("127.0.0.1:0").await?;
    let kubeconfig = Kubeconfig::read_from(cluster.operator_kubeconfig_via(proxy.local_addr()?)?)?;
    let server = cluster.api_address();
    tokio::spawn(async move {
        let (mut client, _) = proxy.accept().await?;
        tokio::io::copy_bidirectional(&mut client, &mut TcpStream::connect(server).await?).await
    });
    let client = connect(kubeconfig).await?;

    let answer = Api::<Pod>::default_namespaced(client).get_status("a").await;

    assert!(matches!(&answer, Err(kube::Error::Api(it)) if it.is_forbidden()), "{answer:?}");
    let refused = [ApiRequest {
        verb: "get".into(),
        resource: "pods".into(),
        subresource: "status".into(),
        namespace: "default".into(),
        name: "a".into(),
        code: 403,
    }];
    wait_for("the refusal to be audited", PATIENCE, || async {
        let requests = cluster.requests_of(OPERATOR_USER)?;
        ensure!(requests == refused, "{requests:?}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_service_account_is_audited_under_its_own_name_with_times() -> Result<()> {
    let cluster = workloads::start().await?;
    assert!(cluster.service_account_kubeconfig(NAMESPACE, "absent").await.is_err());
    let kubeconfig = cluster.service_account_kubeconfig(NAMESPACE, "default").await?;
    let client = connect(Kubeconfig::read_from(kubeconfig)?).await?;

    let before = jiff::Timestamp::now();
    Api::<Pod>::default_namespaced(client).get("a").await.unwrap_err();
    let during = before..jiff::Timestamp::now();

    let user = service_account_user(NAMESPACE, "default");
    let (time, request) = wait_for("the refusal to be audited", PATIENCE, || async {
        cluster.timed_requests_of(&user)?.pop().context("no request")
    })
    .await?;
    assert_eq!((request.namespace.as_str(), request.code), (NAMESPACE, 403));
    assert!(during.contains(&time), "{time} is outside {during:?}");
    Ok(())
}

async fn connect(kubeconfig: Kubeconfig) -> Result<Client> {
    let mut config =
        Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?;
    config.proxy_url = None;
    Ok(Client::try_from(config)?)
}

fn widgets() -> Result<CustomResourceDefinition> {
    let schema = json!({ "openAPIV3Schema": { "type": "object" } });
    Ok(from_value(json!({
        "metadata": { "name": "widgets.example.com" },
        "spec": {
            "group": "example.com",
            "scope": "Namespaced",
            "names": { "kind": "Widget", "plural": "widgets" },
            "versions": [{ "name": "v1", "served": true, "storage": true, "schema": schema }],
        },
    }))?)
}
