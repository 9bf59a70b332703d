//! The command lines of the four servers.

use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;

use super::{Kubelets, MACHINERY_USER, credentials::Credentials};

/// The node lifecycle controller is left out: simulated nodes send no heartbeats.
const CONTROLLERS: [&str; 14] = [
    "deployment-controller",
    "disruption-controller",
    "garbage-collector-controller",
    "horizontal-pod-autoscaler-controller",
    "job-controller",
    "namespace-controller",
    "persistentvolume-binder-controller",
    "persistentvolume-protection-controller",
    "persistentvolumeclaim-protection-controller",
    "pod-garbage-collector-controller",
    "replicaset-controller",
    "resourcequota-controller",
    "serviceaccount-controller",
    "statefulset-controller",
];

pub(super) fn etcd(program: &Path, data: &Path, clients: SocketAddr, peers: SocketAddr) -> Command {
    let mut command = server(program);
    command
        .arg("--data-dir")
        .arg(data)
        .arg("--unsafe-no-fsync")
        .arg(format!("--listen-client-urls=http://{clients}"))
        .arg(format!("--advertise-client-urls=http://{clients}"))
        .arg(format!("--listen-peer-urls=http://{peers}"))
        .arg(format!("--initial-advertise-peer-urls=http://{peers}"))
        .arg(format!("--initial-cluster=default=http://{peers}"))
        // A lone member still waits out an election timeout before it leads.
        .args(["--heartbeat-interval=50", "--election-timeout=250"])
        // Without this, watches on quiet resources time out with etcd 3.4. As a variable it is
        // harmless to newer versions, which renamed the flag and do not need it.
        .env("ETCD_EXPERIMENTAL_WATCH_PROGRESS_NOTIFY_INTERVAL", "1s");
    if cfg!(target_arch = "aarch64") {
        command.env("ETCD_UNSUPPORTED_ARCH", "arm64");
    }
    command
}

pub(super) fn api_server(
    program: &Path,
    address: SocketAddr,
    etcd: SocketAddr,
    credentials: &Credentials,
    audit_policy: &Path,
    audit_log: &Path,
    kubelets: Kubelets,
) -> Command {
    let signing_key = credentials.signing_key();
    let mut command = server(program);
    command
        .arg(format!("--etcd-servers=http://{etcd}"))
        .arg(format!("--bind-address={}", address.ip()))
        .arg(format!("--advertise-address={}", address.ip()))
        .arg(format!("--secure-port={}", address.port()))
        .arg(path_flag("cert-dir", &credentials.certificate_folder()))
        .arg(path_flag("token-auth-file", &credentials.token_file()))
        .arg(path_flag("service-account-key-file", &signing_key))
        .arg(path_flag("service-account-signing-key-file", &signing_key))
        .arg(path_flag("audit-policy-file", audit_policy))
        .arg(path_flag("audit-log-path", audit_log))
        .args([
            // In megabytes. A rotation would hide earlier requests from tests.
            "--audit-log-maxsize=10000",
            "--authorization-mode=RBAC",
            "--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
            "--enable-priority-and-fairness=false",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--allow-privileged",
        ]);
    match kubelets {
        Kubelets::Light | Kubelets::Simulated => command.args([
            // It taints new nodes, and only the node lifecycle controller would undo that.
            "--disable-admission-plugins=TaintNodesByCondition",
            // Endpoints refuse loopback addresses.
            "--endpoint-reconciler-type=none",
        ]),
        Kubelets::Real => command.arg("--kubelet-preferred-address-types=InternalIP"),
    };
    command
}

pub(super) fn controller_manager(
    program: &Path,
    credentials: &Credentials,
    kubelets: Kubelets,
) -> Command {
    let mut command = api_client(program, &credentials.kubeconfig(MACHINERY_USER));
    // The binder retries a write that lost a race only at its next full pass.
    command.arg("--pvclaimbinder-sync-period=5s");
    command.arg("--horizontal-pod-autoscaler-sync-period=1s");
    match kubelets {
        Kubelets::Light => command.arg("--controllers=serviceaccount-controller"),
        Kubelets::Simulated => command.arg(format!("--controllers={}", CONTROLLERS.join(","))),
        Kubelets::Real => command
            .arg(path_flag("root-ca-file", &credentials.certificate_folder().join("apiserver.crt")))
            .arg(path_flag("service-account-private-key-file", &credentials.signing_key()))
            // A silent node is noticed after 20 s rather than 50 s.
            .args(["--node-monitor-grace-period=20s", "--node-monitor-period=2s"])
            // It would otherwise make a folder under /usr.
            .arg("--flex-volume-plugin-dir=volume-plugins"),
    };
    command
}

pub(super) fn scheduler(program: &Path, kubeconfig: &Path) -> Command {
    api_client(program, kubeconfig)
}

fn api_client(program: &Path, kubeconfig: &Path) -> Command {
    let mut command = server(program);
    command.arg(path_flag("kubeconfig", kubeconfig)).args([
        "--leader-elect=false",
        "--secure-port=0",
        "--kube-api-qps=500",
        "--kube-api-burst=1000",
    ]);
    command
}

/// The user's proxy, etcd and Kubernetes settings are meant for other clusters.
fn server(program: &Path) -> Command {
    let mut command = Command::new(program);
    command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    // Cores are scarcer than memory when several control planes start at once.
    command.env("GOGC", "300").env("GOMEMLIMIT", "4GiB");
    command
}

fn path_flag(name: &str, path: &Path) -> String {
    format!("--{name}={}", path.display())
}
