//! Finds the Kubernetes cluster as kubectl does.

use std::{env, net::IpAddr, path::Path};

use anyhow::{Context, anyhow, bail, ensure};
use http::Uri;
use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig, KubeconfigError},
};

use super::chain;

/// It never shows the address, which may hold a password.
const BAD_PROXY: &str = "cannot use the proxy in HTTPS_PROXY or the kubeconfig's proxy-url; \
                         write it as http://HOST:PORT, https://HOST:PORT or socks5://HOST:PORT";

pub async fn connect(kubeconfig: Option<&Path>, context: Option<String>) -> anyhow::Result<Client> {
    let is_chosen = kubeconfig.is_some()
        || context.is_some()
        || env::var_os("KUBECONFIG").is_some_and(|paths| !paths.is_empty());
    let options = KubeConfigOptions { context, ..KubeConfigOptions::default() };
    let file = kubeconfig.map_or_else(Kubeconfig::read, Kubeconfig::read_from);
    let own_proxy = file.as_ref().ok().and_then(|file| proxy_url_in(file, &options));
    let from_file = match file {
        Ok(file) => Config::from_custom_kubeconfig(file, &options).await,
        Err(error) => Err(error),
    };
    let from_file = match from_file {
        Ok(mut config) => {
            let no_proxy = ["NO_PROXY", "no_proxy"]
                .into_iter()
                .find_map(|name| env::var(name).ok().filter(|list| !list.is_empty()));
            config.proxy_url = proxy_for(&config, own_proxy, &no_proxy.unwrap_or_default())?;
            Ok(config)
        }
        Err(KubeconfigError::ParseNoProxy(error)) => bail!(
            "cannot read NO_PROXY ({error}); put one comma between its hosts, and none at either end"
        ),
        Err(KubeconfigError::ParseProxyUrl(_)) => bail!(BAD_PROXY),
        Err(error) => Err(error),
    };
    // A kubeconfig that was asked for and is broken must not silently become another cluster.
    let config =
        from_file.or_else(|error| Config::incluster().ok().filter(|_| !is_chosen).ok_or(error));
    let mut config = config.map_err(|error| {
        anyhow!(
            "no Kubernetes cluster found ({}); pass --kubeconfig, set KUBECONFIG, or run in a pod",
            chain(&error)
        )
    })?;
    // The client's own retries can take minutes; `Api` retries reads within its deadline.
    config.default_retry = false;
    Client::try_from(config).context("cannot set up a client from the kubeconfig")
}

/// The `proxy-url` of the chosen context's cluster.
fn proxy_url_in(file: &Kubeconfig, options: &KubeConfigOptions) -> Option<String> {
    let name = options.context.as_ref().or(file.current_context.as_ref())?;
    let context = file.contexts.iter().find(|context| context.name == *name)?.context.as_ref()?;
    let cluster = file.clusters.iter().find(|cluster| cluster.name == context.cluster)?;
    cluster.cluster.as_ref()?.proxy_url.clone().filter(|url| !url.is_empty())
}

/// The proxy that kubectl would use, where kube's choice in `config` differs: `NO_PROXY` does not
/// override a kubeconfig's own proxy, and more servers are exempt from `HTTPS_PROXY`.
fn proxy_for(config: &Config, own: Option<String>, no_proxy: &str) -> anyhow::Result<Option<Uri>> {
    let inherited = config.proxy_url.as_ref().filter(|_| !is_exempt(&config.cluster_url, no_proxy));
    let Some(url) = own.or(inherited.map(Uri::to_string)) else { return Ok(None) };
    let url = if url.contains("://") { url } else { format!("http://{url}") };
    let url: Uri = url.parse().context(BAD_PROXY)?;
    let authority = url.authority().context(BAD_PROXY)?;
    match url.scheme_str() {
        Some("http" | "https") => Ok(Some(url)),
        Some("socks5" | "socks5h") => {
            ensure!(
                !authority.as_str().contains('@'),
                "a SOCKS5 proxy that needs a password is not supported; use an HTTP proxy, or run \
                 `kubectl proxy` and name its address as the kubeconfig's server"
            );
            let port = authority.port_u16().unwrap_or(1080);
            Ok(Some(format!("socks5://{}:{port}", authority.host()).parse()?))
        }
        _ => bail!(BAD_PROXY),
    }
}

/// Whether kubectl reaches `server` without `HTTPS_PROXY`: it is on this machine, as kind's is, it
/// has no TLS, or `NO_PROXY` names its domain. kube has already applied the rest of `NO_PROXY`.
fn is_exempt(server: &Uri, no_proxy: &str) -> bool {
    let host = server.host().unwrap_or_default().trim_matches(['[', ']']).to_lowercase();
    let covers = |entry: &str| {
        let port = format!(":{}", server.port_u16().unwrap_or(443));
        let entry = entry.trim().to_lowercase();
        let domain = entry.strip_suffix(&port).unwrap_or(&entry);
        domain == "*" || host == domain || host.ends_with(&format!(".{domain}"))
    };
    server.scheme_str() != Some("https")
        || host == "localhost"
        || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
        || no_proxy.split(',').any(covers)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(server: &str, inherited: &str, no_proxy: &str) -> anyhow::Result<Option<String>> {
        let mut config = Config::new(server.parse()?);
        config.proxy_url = Some(inherited.parse()?);
        Ok(proxy_for(&config, None, no_proxy)?.map(|url| url.to_string()))
    }

    #[test]
    fn the_servers_that_kubectl_reaches_directly_get_no_proxy() {
        for (server, no_proxy, is_proxied) in [
            ("https://api.example.com", "", true),
            ("https://api.example.com", "ample.com", true),
            ("https://api.example.com", "example.com:6443", true),
            ("https://api.example.com:6443", "example.com:6443", false),
            ("https://api.example.com", "other, Example.com", false),
            ("https://api.example.com", "other,*", false),
            ("https://10.0.0.1:6443", "10.0.0.1:6443", false),
            ("http://api.example.com", "", false),
            ("https://localhost:6443", "", false),
            ("https://127.0.0.2:6443", "", false),
            ("https://[::1]:6443", "", false),
        ] {
            let proxy = chosen(server, "http://proxy:3128", no_proxy).unwrap();
            assert_eq!(proxy.is_some(), is_proxied, "{server} with NO_PROXY={no_proxy}");
        }
    }

    #[test]
    fn a_proxy_gets_the_usual_scheme_and_port() {
        let completed = |proxy| chosen("https://api.example.com", proxy, "").unwrap().unwrap();
        assert_eq!(completed("me:secret@proxy:3128"), "http://me:secret@proxy:3128/");
        assert_eq!(completed("socks5h://proxy"), "socks5://proxy:1080/");
    }
}
