//! `nebula-operator run`.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::{BuildHasher, RandomState},
    net::{Ipv6Addr, SocketAddr, ToSocketAddrs},
    path::PathBuf,
    time::Duration,
};

use anyhow::{Context, ensure};
use clap::ArgAction;
use nebula_crds::GoDuration;
use nebula_meta_client::{Client, MutualTls};

use super::{logs, official};
use crate::{
    controller::{self, Options, election::Election},
    desired::{Settings, UserIds},
    live::{Selection, cache::Key, connect},
};

#[derive(clap::Args)]
pub(super) struct RunArgs {
    /// The kubeconfig to use. Default: $KUBECONFIG, ~/.kube/config, then the pod's ServiceAccount.
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use.
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    /// The namespaces to act in, with commas between them. Default: all.
    #[arg(long, value_delimiter = ',', value_name = "NAMES")]
    watch_namespaces: Vec<String>,
    /// Act only on the NebulaClusters that this label selector matches.
    #[arg(long, value_name = "SELECTOR")]
    nebula_object_selector: Option<String>,
    /// The Kubernetes cluster's DNS domain. It is part of each host's identity.
    #[arg(long, env = "KUBERNETES_CLUSTER_DOMAIN", value_name = "DOMAIN")]
    kube_domain: Option<String>,
    /// Take over every cluster of the official operator, with no annotation needed.
    #[arg(long)]
    adopt_all: bool,
    /// Who picks the user and group ids of the clusters' pods.
    #[arg(long, default_value = "auto", value_name = "WHO")]
    pod_user_ids: UserIds,
    /// The image of the Jobs that back up, restore and add metads. Default: that of the operator's own pod.
    #[arg(long, value_name = "IMAGE")]
    backup_image: Option<String>,

    /// Where to serve /metrics, or 0 for nowhere.
    #[arg(long, default_value = ":8080", value_parser = bind_address, value_name = "ADDRESS")]
    metrics_bind_address: BindAddress,
    /// Where to serve /healthz and /readyz, or 0 for nowhere.
    #[arg(long, default_value = ":8081", value_parser = bind_address, value_name = "ADDRESS")]
    health_probe_bind_address: BindAddress,
    /// The form of the log.
    #[arg(long, default_value = "text", value_name = "FORMAT")]
    log_format: logs::Format,
    /// From 4 up, every write is logged.
    #[arg(long = "v", short = 'v', default_value_t = 0, value_name = "LEVEL")]
    verbosity: u8,

    /// Act only while holding a lease, so that several replicas can run.
    #[arg(long, default_value_t = true, num_args = 0..=1, require_equals = true, default_missing_value = "true", action = ArgAction::Set, value_name = "BOOL")]
    leader_elect: bool,
    /// The lease's namespace. Default: the operator's own.
    #[arg(long, value_name = "NAME")]
    leader_elect_resource_namespace: Option<String>,
    /// The lease's name. Give each shard its own.
    #[arg(long, default_value = "nebula-controller-manager", value_name = "NAME")]
    leader_elect_resource_name: String,
    /// How long standbys wait after the last renewal.
    #[arg(long, default_value = "15s", value_parser = duration, value_name = "DURATION")]
    leader_elect_lease_duration: Duration,
    /// How long the leader goes on without a renewal.
    #[arg(long, default_value = "10s", value_parser = duration, value_name = "DURATION")]
    leader_elect_renew_deadline: Duration,
    /// The time between tries to take or renew the lease.
    #[arg(long, default_value = "2s", value_parser = duration, value_name = "DURATION")]
    leader_elect_retry_period: Duration,

    #[command(flatten)]
    gateways: GatewayArgs,
    #[command(flatten)]
    ignored: official::Ignored,
}

#[derive(clap::Args)]
struct GatewayArgs {
    /// Reach one cluster's daemons through a gateway on a socket. Repeat it for more clusters.
    #[arg(long, value_parser = gateway, value_name = "NAMESPACE/NAME=URL")]
    meta_gateway: Vec<(Key, String)>,
    /// The certificate chain to present to those gateways.
    #[arg(long, value_name = "FILE")]
    #[arg(requires_all = ["meta_gateway", "meta_gateway_key", "meta_gateway_ca"])]
    meta_gateway_cert: Option<PathBuf>,
    /// Its key.
    #[arg(long, value_name = "FILE", requires = "meta_gateway_cert")]
    meta_gateway_key: Option<PathBuf>,
    /// The authorities that sign the gateways' certificates.
    #[arg(long, value_name = "FILE", requires = "meta_gateway_cert")]
    meta_gateway_ca: Option<PathBuf>,
}

impl GatewayArgs {
    fn clients(&self) -> anyhow::Result<BTreeMap<Key, Client>> {
        let (tls, mut clients) = (self.mutual_tls(), BTreeMap::new());
        for (key @ (namespace, name), url) in &self.meta_gateway {
            let client =
                Client::connect(url, tls.as_ref()).context("check the --meta-gateway flags")?;
            let is_first = clients.insert(key.clone(), client).is_none();
            ensure!(is_first, "--meta-gateway names {namespace}/{name} twice; keep one");
        }
        Ok(clients)
    }

    fn mutual_tls(&self) -> Option<MutualTls> {
        Some(MutualTls {
            cert: self.meta_gateway_cert.clone()?,
            key: self.meta_gateway_key.clone()?,
            ca: self.meta_gateway_ca.clone()?,
        })
    }
}

fn gateway(text: &str) -> Result<(Key, String), &'static str> {
    let (cluster, url) = text.split_once('=').unwrap_or_default();
    match cluster.split('/').collect::<Vec<_>>()[..] {
        [namespace, name] if ![namespace, name, url].contains(&"") => {
            Ok(((namespace.into(), name.into()), url.into()))
        }
        _ => Err("write NAMESPACE/NAME=URL, such as default/nebula=https://gateway:9550"),
    }
}

#[derive(Clone)]
struct BindAddress(Option<SocketAddr>);

fn bind_address(text: &str) -> Result<BindAddress, &'static str> {
    let address = match text.strip_prefix(':').map(str::parse) {
        _ if text == "0" => return Ok(BindAddress(None)),
        Some(Ok(port)) => Some(SocketAddr::new(Ipv6Addr::UNSPECIFIED.into(), port)),
        _ => text.to_socket_addrs().ok().and_then(|mut addresses| addresses.next()),
    };
    address
        .map(|address| BindAddress(Some(address)))
        .ok_or("write an address such as :8080 or 127.0.0.1:8080, or 0")
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    let length = GoDuration(text.into())
        .get()
        .filter(|length| !length.is_zero() && *length <= Duration::from_hours(24));
    length.ok_or("write a duration of up to a day, such as 15s or 500ms")
}

/// Charts pass an empty domain for "not set".
pub(super) fn cluster_domain(given: Option<&str>) -> String {
    let given = given.map(|domain| domain.trim_matches('.')).filter(|domain| !domain.is_empty());
    given.map_or(Settings::default().cluster_domain, str::to_owned)
}

pub(super) async fn run(arguments: RunArgs) -> anyhow::Result<()> {
    logs::start(arguments.log_format, arguments.verbosity);
    tracing::info!(version = env!("CARGO_PKG_VERSION"), "starting nebula-operator");
    arguments.ignored.log();
    ensure!(
        arguments.leader_elect_retry_period < arguments.leader_elect_renew_deadline
            && arguments.leader_elect_renew_deadline < arguments.leader_elect_lease_duration,
        "a leader must stop before its lease can pass: make --leader-elect-retry-period shorter than \
         --leader-elect-renew-deadline, and that shorter than --leader-elect-lease-duration"
    );
    let gateways = arguments.gateways.clients()?;
    let client = connect(arguments.kubeconfig.as_deref(), arguments.context).await?;
    let own_namespace = client.default_namespace().to_owned();
    let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "nebula-operator".into());
    let namespaces = arguments.watch_namespaces.iter().map(|name| name.trim().to_owned());
    let namespaces: BTreeSet<_> = namespaces.filter(|name| !name.is_empty()).collect();
    let selection = Selection {
        namespaces: namespaces.into_iter().collect(),
        selector: arguments.nebula_object_selector.unwrap_or_default(),
    };
    let election = arguments.leader_elect.then(|| Election {
        namespace: arguments
            .leader_elect_resource_namespace
            .unwrap_or_else(|| own_namespace.clone()),
        name: arguments.leader_elect_resource_name,
        identity: format!("{host}_{:016x}", RandomState::new().hash_one(())),
        selection: selection.clone(),
        lease_duration: arguments.leader_elect_lease_duration,
        renew_deadline: arguments.leader_elect_renew_deadline,
        retry_period: arguments.leader_elect_retry_period,
    });
    let options = Options {
        settings: Settings {
            cluster_domain: cluster_domain(arguments.kube_domain.as_deref()),
            operator_namespace: own_namespace,
            adopt_all: arguments.adopt_all,
            user_ids: arguments.pod_user_ids,
        },
        selection,
        election,
        metrics_address: arguments.metrics_bind_address.0,
        probe_address: arguments.health_probe_bind_address.0,
        backup_image: arguments.backup_image.filter(|image| !image.is_empty()),
        pod_name: host,
        gateways,
    };
    controller::run(client, options).await
}
