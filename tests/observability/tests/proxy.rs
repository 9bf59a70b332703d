//! The plugin and the operator, where only a proxy reaches the API server.

use std::{fs, net::SocketAddr, path::PathBuf, process::Command};

use anyhow::{Context, Result, ensure};
use nebula_local_cluster::Supervised;
use nebula_observability_tests::{PLUGIN, program};
use nebula_scenarios::{Manifest, Stage, patience};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufStream},
    net::{TcpListener, TcpStream},
};

/// A name that only the proxy knows, so whoever reaches the API server by it went through the proxy.
const HIDDEN_HOST: &str = "api.invalid";
/// `me:p@ss`, as a URL has it and as the proxy receives it.
const LOGIN: (&str, &str) = ("me:p%40ss", "Basic bWU6cEBzcw==");

/// Starts a proxy that speaks both HTTP, with a login, and SOCKS5, and leads to `server` alone.
async fn start_proxy(server: SocketAddr) -> Result<SocketAddr> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            tokio::spawn(tunnel(BufStream::new(client), server));
        }
    });
    Ok(address)
}

async fn tunnel(mut client: BufStream<TcpStream>, server: SocketAddr) -> Result<()> {
    if client.fill_buf().await?.starts_with(&[5]) {
        // The greeting offers one method, no login. The request names the host, and port 443.
        client.read_exact(&mut [0; 3]).await?;
        client.write_all(&[5, 0]).await?;
        client.flush().await?;
        let name = HIDDEN_HOST.as_bytes();
        let expected = [&[5, 1, 0, 3, name.len() as u8], name, &443_u16.to_be_bytes()].concat();
        let mut request = vec![0; expected.len()];
        client.read_exact(&mut request).await?;
        ensure!(request == expected);
        client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).await?;
    } else {
        let mut head = String::new();
        while client.read_line(&mut head).await? > "\r\n".len() {}
        ensure!(head.starts_with(&format!("CONNECT {HIDDEN_HOST}:443 ")) && head.contains(LOGIN.1));
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    }
    client.flush().await?;
    let mut client = client.into_inner();
    tokio::io::copy_bidirectional(&mut client, &mut TcpStream::connect(server).await?).await?;
    Ok(())
}

/// The administrator's kubeconfig, with these fields in its cluster.
fn kubeconfig(stage: &Stage, name: &str, cluster: &Value) -> Result<PathBuf> {
    let mut config: Value = serde_json::from_slice(&fs::read(stage.local.admin_kubeconfig())?)?;
    nebula_scenarios::merge(&mut config["clusters"][0]["cluster"], cluster);
    let path = stage.local.folder().join(name);
    fs::write(&path, config.to_string())?;
    Ok(path)
}

/// Whether `kubectl nebula status` succeeds, and what it prints.
async fn status(stage: &Stage, cluster: &Value, env: &[(&str, &str)]) -> Result<(bool, String)> {
    let mut command = tokio::process::Command::new(program(PLUGIN)?);
    command.env_clear().envs(env.iter().copied()).kill_on_drop(true);
    command.args(["status", "--kubeconfig"]).arg(kubeconfig(stage, "plugin.json", cluster)?);
    let ended = tokio::time::timeout(patience(), command.output()).await.context("it hangs")??;
    Ok((ended.status.success(), String::from_utf8([ended.stdout, ended.stderr].concat())?))
}

#[tokio::test]
async fn both_programs_choose_the_proxy_that_kubectl_would() -> Result<()> {
    let stage = Stage::without_operator().await?;
    stage.add_room(1).await?;
    let proxy = start_proxy(stage.local.api_address()).await?;
    let bare = format!("{}@{proxy}", LOGIN.0);
    let (http, socks) = (format!("http://{bare}"), format!("socks5://{proxy}"));
    // The proxy hangs up on a client with no login.
    let refusing = format!("http://{proxy}");
    let hidden = json!({ "server": format!("https://{HIDDEN_HOST}") });
    let behind = |url: &str| json!({ "server": hidden["server"], "proxy-url": url });

    let mut command = Command::new(program("observed-operator")?);
    command.env_clear().env("HTTPS_PROXY", &http);
    command.env("KUBECONFIG", kubeconfig(&stage, "operator.json", &hidden)?);
    command.args(["--metrics-bind-address=0", "--health-probe-bind-address=0"]);
    let _operator = Supervised::spawn(&mut command, stage.local.folder().join("proxied.log"))?;
    stage.create(&Manifest::with_hosts(1)).await?.wait_ready().await?;

    for (cluster, env) in [
        (&hidden, &[("HTTPS_PROXY", http.as_str())][..]),
        (&hidden, &[("https_proxy", &bare), ("NO_PROXY", "localhost, .example.com,10.0.0.0/8")]),
        (&hidden, &[("HTTPS_PROXY", &socks)]),
        (&behind(&http), &[]),
        (&behind(&socks), &[]),
        (&behind(&socks), &[("HTTPS_PROXY", &refusing), ("NO_PROXY", "*")]),
        // A server on this machine is reached directly.
        (&json!({}), &[("HTTPS_PROXY", &refusing)]),
        (&json!({}), &[("HTTPS_PROXY", &refusing), ("NO_PROXY", "127.0.0.0/8")]),
    ] {
        let (is_ok, text) = status(&stage, cluster, env).await?;
        ensure!(is_ok && text.contains("default/nebula"), "{cluster} with {env:?}: {text}");
    }

    for (cluster, env, complaint) in [
        (behind(&refusing), &[][..], "tunnel"),
        (behind(&format!("ftp://{bare}")), &[], "write it as http://HOST:PORT"),
        (behind(&format!("http://{bare} ")), &[], "write it as http://HOST:PORT"),
        (behind(&format!("socks5://{bare}")), &[], "needs a password"),
        (hidden.clone(), &[("HTTPS_PROXY", http.as_str()), ("NO_PROXY", "a,")], "one comma"),
    ] {
        let (is_ok, text) = status(&stage, &cluster, env).await?;
        println!("{text}");
        ensure!(!is_ok && text.contains(complaint), "{cluster} with {env:?}: {text}");
        ensure!(!text.contains(LOGIN.0), "it shows the password: {text}");
    }
    Ok(())
}
