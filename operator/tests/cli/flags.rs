//! The flags of `run`.

use crate::{program, run};

const NO_CLUSTER: &str = "no Kubernetes cluster found";

const OFFICIAL_THAT_WORK: &str = "--leader-elect --leader-elect-resource-namespace=a \
    --leader-elect-lease-duration=15s --leader-elect-renew-deadline=10s \
    --leader-elect-retry-period=2s --watch-namespaces= --nebula-object-selector= \
    --metrics-bind-address=0 --health-probe-bind-address=0 --kube-domain=cluster.local --v=0 -v 2";

const OFFICIAL_THAT_DO_NOT: &str = "--sync-period=0h30m0s --concurrent-nebulacluster-syncs=5 \
    --concurrent-nebulabackup-syncs=5 --concurrent-nebulacronbackup-syncs=5 \
    --concurrent-nebularestore-syncs=5 --enable-kruise-scheme=false --enable-admission-webhook \
    --enable-pprof --profiling-bind-address=:6060 --webhook-bind-address=0.0.0.0 \
    --webhook-secure-port=9443 --webhook-tls-min-version=1.3 --webhook-cert-dir=/certs \
    --webhook-tls-cert-file-name=tls.crt --webhook-tls-private-key-file-name=tls.key \
    --use-cert-generator=true --certificate-validity=24h --webhook-names=a,b \
    --webhook-server-name=a --webhook-namespace=a --secret-name=a --secret-namespace=a \
    --logtostderr --log_dir=/logs --vmodule=a=1 --stderrthreshold=2";

#[test]
fn it_logs_its_version_at_start() {
    let words = ["starting nebula-operator", env!("CARGO_PKG_VERSION")];
    run(program(""), "").assert_refused(1, &words);
}

#[test]
fn with_no_cluster_it_says_where_it_looked() {
    for arguments in ["", "run", "--kubeconfig=absent"] {
        run(program(arguments), "").assert_refused(1, &[NO_CLUSTER, "KUBECONFIG"]);
    }
}

#[test]
fn every_official_flag_is_accepted_and_the_idle_ones_are_noted_once() {
    let line = format!("{OFFICIAL_THAT_WORK} {OFFICIAL_THAT_DO_NOT} --sync-period 1m");
    let ended = run(program(&line), "");
    ended.assert_refused(1, &[NO_CLUSTER]);

    let help = run(program("--help"), "").printed();
    let idle: Vec<_> =
        OFFICIAL_THAT_DO_NOT.split(' ').filter_map(|flag| flag.split('=').next()).collect();
    for flag in &idle {
        assert_eq!(ended.err.matches(&format!("{flag} is ignored")).count(), 1, "{flag}");
        assert!(!help.contains(flag), "{flag} is in the help");
    }
    assert_eq!(ended.err.matches("is ignored").count(), idle.len());
}

#[test]
fn bad_flags_are_refused_before_a_cluster_is_sought() {
    let gateway = "--meta-gateway=a/b=http://127.0.0.1:9550";
    for (line, code, complaint) in [
        ("--watch-namespace=a", 2, "--watch-namespaces"),
        ("--metrics-bind-address=8080", 2, "such as :8080"),
        ("--leader-elect-lease-duration=15", 2, "such as 15s"),
        ("--leader-elect-lease-duration=5s", 1, "must stop before its lease"),
        ("--meta-gateway=b=http://127.0.0.1:9550", 2, "write NAMESPACE/NAME=URL"),
        ("--meta-gateway=a/b=https://127.0.0.1:9550", 1, "mutual TLS"),
        (&format!("{gateway} {gateway}"), 1, "a/b twice"),
        (&format!("{gateway} --meta-gateway-cert=c"), 2, "--meta-gateway-key"),
    ] {
        run(program(line), "").assert_refused(code, &[complaint]);
    }
}
