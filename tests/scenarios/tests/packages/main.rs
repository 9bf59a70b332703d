//! The packaged crates, charts and plugin, installed outside the checkout, scale a cluster.

#[expect(dead_code, reason = "the rest is for the tests of the charts")]
#[path = "../install/helm.rs"]
mod helm;
#[expect(dead_code, reason = "the rest is for the tests of the charts")]
#[path = "../install/site.rs"]
mod site;

use std::{env, fs, path::Path};

use anyhow::{Context, Result, ensure};
use nebula_local_cluster::NodeSpec;
use nebula_scenarios::{Cluster, OPERATOR_NAMESPACE};
use serde_json::json;
use tokio::process::Command;

use crate::{
    helm::{config, output},
    site::Site,
};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const IMAGE: &str = "registry.example.com/nebula-operator";

/// Leaves the operator in `$1/bin`, the plugin in `$1/plugin` and a release's files in `$1/dist`.
/// The two libraries are in no registry, so Cargo is pointed at their unpacked packages.
const PACKAGE_AND_INSTALL: &str = r#"
    checkout=$PWD
    cargo package --locked --allow-dirty --no-verify
    cd "$1"
    mkdir .cargo plugin
    for crate in crds meta-client operator; do
        tar --extract --touch --file "$CARGO_TARGET_DIR/package/nebula-$crate-$VERSION.crate"
    done
    cat >.cargo/config.toml <<END
profile.dev.debug = false
patch.crates-io.nebula-crds.path = "nebula-crds-$VERSION"
patch.crates-io.nebula-meta-client.path = "nebula-meta-client-$VERSION"
END
    cd "nebula-operator-$VERSION"
    cargo update --workspace
    CARGO_INCREMENTAL=0 cargo install --locked --debug --path . --root "$1"
    cd ..

    # Only this machine's program is built, so it stands for both architectures.
    "$checkout/.ci/package-plugin" bin amd64 dist
    cp dist/kubectl-nebula-linux-{amd64,arm64}.tar.gz
    "$checkout/.ci/package-manifests" "$IMAGE" https://git.example.com/nebula-operator dist
    tar --extract --file dist/kubectl-nebula-linux-amd64.tar.gz -C plugin
"#;

async fn package_and_install(folder: &Path) -> Result<()> {
    let helm = helm::helm(Path::new("/dev/null")).await?;
    let tools = Path::new(helm.as_std().get_program()).parent().context("helm has no folder")?;
    let path = env::var_os("PATH").context("no PATH")?;
    let path = env::join_paths(env::split_paths(&path).chain([tools.to_owned()]))?;
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).parent().context("no target folder")?;
    let mut command = Command::new("bash");
    command.args(["-euc", PACKAGE_AND_INSTALL, "bash"]).arg(folder).current_dir(config(".."));
    command.env("PATH", path).env("CARGO_TARGET_DIR", target.join("packages"));
    ensure!(command.envs([("VERSION", VERSION), ("IMAGE", IMAGE)]).status().await?.success());
    Ok(())
}

#[tokio::test]
async fn the_packages_install_and_scale_a_cluster() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let file = |path: &str| folder.path().join(path);
    package_and_install(folder.path()).await?;
    let image = format!("image: {IMAGE}:{VERSION}");
    ensure!(fs::read_to_string(file("dist/install.yaml"))?.contains(&image));
    ensure!(!fs::read_to_string(file("dist/nebula.yaml"))?.contains('@'), "a blank is left");

    let mut site = Site::start().await?;
    site.local.add_node(NodeSpec::new("node")).await?;
    let mut helm = site.helm().await?;
    helm.args(["install", "nebula-operator", "--create-namespace", "-n", OPERATOR_NAMESPACE]);
    output(helm.arg(file(&format!("dist/nebula-operator-{VERSION}.tgz"))), "").await?;
    let deployed = site.kubectl(&["get", "deploy", "-oyaml", "-n", OPERATOR_NAMESPACE], "").await?;
    ensure!(deployed.contains(&image), "{deployed}");
    site.wait_for_crds().await?;
    site.run_deployment_with(&file("bin/nebula-operator")).await?;

    let quick = json!({ "heartbeat_interval_secs": 1 });
    let values = json!({ "nebula": {
        "graphd": { "config": quick },
        "metad": { "config": quick },
        "storaged": { "config": quick, "replicas": 4 },
    }});
    let chart = file(&format!("dist/nebula-cluster-{VERSION}.tgz"));
    site.upgrade("nebula", &chart, &["--install", "--values=-", "--wait"], &values).await?;
    let cluster = Cluster::new(&site.local, "default", "nebula-cluster");
    cluster.create_space("people", 8, 3).await?;
    ensure!(cluster.copies_on(3) > 0, "the host that is to leave has no data");

    let mut plugin = Command::new(file("plugin/kubectl-nebula"));
    plugin.args(["scale", "--storaged=3", "--yes", "--wait", "--timeout=5m"]);
    output(plugin.env("KUBECONFIG", site.local.admin_kubeconfig()), "").await?;
    cluster.settle_on(3).await?;
    ensure!((0..3).all(|host| cluster.copies_on(host) == 8), "a copy is missing");
    Ok(())
}
