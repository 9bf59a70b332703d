//! `nebula-operator meta-gateway`: serves `MetaAdmin` for one cluster on a socket.

use std::{
    collections::BTreeMap,
    net::{IpAddr, SocketAddr},
    num::NonZeroU16,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, ensure};
use nebula_meta_client::{Gateway, Host, MutualTls, Routes, Socket, Tls, TlsSettings, serve};
use tokio::signal::unix::{SignalKind, signal};

#[derive(clap::Args)]
pub(super) struct GatewayArgs {
    /// Every metad, as in their own --meta_server_addrs. With =IP, DNS is not asked.
    #[arg(long, required = true, value_name = "NAME:PORT[=IP]")]
    #[arg(value_delimiter = ',', value_parser = metad)]
    meta_addrs: Vec<(Host, Option<IpAddr>)>,
    /// The address of a storaged or graphd, in place of DNS.
    #[arg(long, value_name = "NAME=IP", value_delimiter = ',', value_parser = resolution)]
    resolve: Vec<(String, IpAddr)>,
    /// Where to serve. Any address but loopback needs the three --tls flags.
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:9550")]
    listen: SocketAddr,
    /// The gateway's certificate chain.
    #[arg(long, value_name = "FILE", requires_all = ["tls_key", "tls_client_ca"])]
    tls_cert: Option<PathBuf>,
    /// The gateway's key.
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// The authorities whose clients may call the gateway.
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_client_ca: Option<PathBuf>,
    /// Let those clients manage users and passwords, as a cluster with `auth` needs.
    #[arg(long, requires = "tls_cert")]
    serve_accounts: bool,
    #[command(flatten)]
    daemons: DaemonTlsArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "TLS to the daemons")]
#[command(group = clap::ArgGroup::new("trust"))]
struct DaemonTlsArgs {
    /// Speak TLS, and trust these authorities.
    #[arg(long, value_name = "FILE", group = "trust")]
    daemon_ca: Option<PathBuf>,
    /// Speak TLS, and accept any certificate.
    #[arg(long, group = "trust")]
    daemon_insecure_skip_verify: bool,
    /// The certificate chain to present.
    #[arg(long, value_name = "FILE", requires_all = ["trust", "daemon_key"])]
    daemon_cert: Option<PathBuf>,
    /// Its key.
    #[arg(long, value_name = "FILE", requires = "daemon_cert")]
    daemon_key: Option<PathBuf>,
    /// The name in the daemons' certificates, if it is not each host's own.
    #[arg(long, value_name = "NAME", requires = "trust")]
    daemon_server_name: Option<String>,
    /// Only metad's main port has TLS (enable_meta_ssl), not every port (enable_ssl).
    #[arg(long, requires = "trust")]
    daemon_tls_meta_only: bool,
}

pub(super) async fn run(args: GatewayArgs) -> anyhow::Result<()> {
    super::logs::start(super::logs::Format::Text, 0);
    let gateway = Arc::new(Gateway::default());
    gateway.route(args.routes()?);
    let socket = Socket::new(args.listen, args.mutual_tls().as_ref())
        .and_then(|socket| if args.serve_accounts { socket.with_accounts() } else { Ok(socket) })
        .context("check --listen, --tls-cert, --tls-key and --tls-client-ca")?;

    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let shutdown = async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        tracing::info!("shutting down");
    };
    let listening = |address| tracing::info!(%address, "serving MetaAdmin");
    serve(gateway, socket, listening, shutdown)
        .await
        .with_context(|| format!("cannot serve on {}", args.listen))
}

impl GatewayArgs {
    fn routes(&self) -> anyhow::Result<Routes> {
        let of_metads = self.meta_addrs.iter().filter_map(|(host, ip)| Some((&host.name, (*ip)?)));
        let mut addresses = BTreeMap::new();
        for (name, ip) in of_metads.chain(self.resolve.iter().map(|(name, ip)| (name, *ip))) {
            let first = *addresses.entry(name.clone()).or_insert(ip);
            ensure!(first == ip, "{name} is given two addresses, {first} and {ip}");
        }
        Ok(Routes {
            metads: self.meta_addrs.iter().map(|(host, _)| host.clone()).collect(),
            addresses,
            use_dns: true,
            tls: self.daemons.tls().context("check the --daemon flags")?,
        })
    }

    fn mutual_tls(&self) -> Option<MutualTls> {
        Some(MutualTls {
            cert: self.tls_cert.clone()?,
            key: self.tls_key.clone()?,
            ca: self.tls_client_ca.clone()?,
        })
    }
}

impl DaemonTlsArgs {
    fn tls(&self) -> anyhow::Result<Option<Tls>> {
        if self.daemon_ca.is_none() && !self.daemon_insecure_skip_verify {
            return Ok(None);
        }
        let file = |path: &Option<PathBuf>| path.as_deref().map(read).transpose();
        Ok(Some(Tls::new(TlsSettings {
            ca_pem: file(&self.daemon_ca)?.unwrap_or_default(),
            client_pem: file(&self.daemon_cert)?.zip(file(&self.daemon_key)?),
            server_name: self.daemon_server_name.clone(),
            insecure_skip_verify: self.daemon_insecure_skip_verify,
            all_ports: !self.daemon_tls_meta_only,
        })?))
    }
}

fn read(path: &Path) -> anyhow::Result<Vec<u8>> {
    std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

fn metad(text: &str) -> anyhow::Result<(Host, Option<IpAddr>)> {
    let (host, ip) = text.split_once('=').map_or((text, None), |(host, ip)| (host, Some(ip)));
    let (name, port) = (host.rsplit_once(':').filter(|(name, _)| !name.is_empty()))
        .context("write NAME:PORT or NAME:PORT=IP")?;
    let port: NonZeroU16 = port.parse().with_context(|| format!("`{port}` is not a port"))?;
    Ok((Host::new(name, port.get()), ip.map(str::parse).transpose()?))
}

fn resolution(text: &str) -> anyhow::Result<(String, IpAddr)> {
    let (name, ip) =
        text.split_once('=').filter(|(name, _)| !name.is_empty()).context("write NAME=IP")?;
    Ok((name.to_owned(), ip.parse()?))
}

#[cfg(test)]
mod tests {
    use clap::{Args, Command, FromArgMatches};

    use super::*;

    fn routes(line: &str) -> anyhow::Result<Routes> {
        let command = GatewayArgs::augment_args(Command::new("gateway").no_binary_name(true));
        GatewayArgs::from_arg_matches(&command.try_get_matches_from(line.split(' '))?)?.routes()
    }

    #[test]
    fn addresses_come_from_both_flags() {
        let routes = routes("--meta-addrs a:9559=127.0.0.2,b:9559 --resolve s=::1").unwrap();
        assert_eq!(routes.metads, [Host::new("a", 9559), Host::new("b", 9559)]);
        assert_eq!(format!("{:?}", routes.addresses), r#"{"a": 127.0.0.2, "s": ::1}"#);
    }

    #[test]
    fn mistakes_are_refused_rather_than_ignored() {
        for (line, complaint) in [
            ("a", "NAME:PORT"),
            ("a:0", "not a port"),
            ("a:9559=b", "IP address"),
            ("a:9559=127.0.0.2 --resolve a=127.0.0.3", "two addresses"),
            ("a:9559 --tls-cert c --tls-key k", "--tls-client-ca"),
            ("a:9559 --serve-accounts", "--tls-cert"),
            ("a:9559 --daemon-server-name n", "--daemon-ca"),
            ("a:9559 --daemon-ca c --daemon-insecure-skip-verify", "cannot be used with"),
        ] {
            let error = routes(&format!("--meta-addrs {line}")).unwrap_err().to_string();
            assert!(error.contains(complaint), "{line}: {error}");
        }
    }
}
