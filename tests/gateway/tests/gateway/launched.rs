//! Against the stand-in's own servers, on the real clock.

use std::{
    net::{IpAddr, Ipv4Addr},
    time::Duration,
};

use nebula_meta_client::{Client, FailureKind, Routes, proto::*};
use nebula_stand_in::{Addr, Daemon, Process, Role, StandIn};
use tokio::time::{interval, timeout};

use crate::{assert_fails, client, host, register, storaged};

/// A loopback address that no local cluster or other run uses. Each test has its own ports on it.
fn ip() -> IpAddr {
    let [.., high, low] = std::process::id().to_be_bytes();
    Ipv4Addr::new(127, 99, high, low).into()
}

fn launch(cluster: &str, ports: &[u16]) -> (StandIn, Vec<Process>, Routes) {
    let stand_in = StandIn::new(0);
    let name = |port| format!("{cluster}-{port}");
    let metads: Vec<_> = ports.iter().map(|port| Addr::new(name(port), *port)).collect();
    let processes = metads.iter().map(|addr| {
        let daemon = Daemon::new(Role::Meta, addr.clone(), metads.clone());
        stand_in.launch(daemon, ip(), addr.port + 5).unwrap()
    });
    let processes = processes.collect();
    let routes = Routes {
        metads: metads.iter().map(host).collect(),
        addresses: ports.iter().map(|port| (name(port), ip())).collect(),
        ..Routes::default()
    };
    (stand_in, processes, routes)
}

async fn once_elected(client: &Client) -> Topology {
    let mut ticks = interval(Duration::from_millis(20));
    let retries = async {
        loop {
            ticks.tick().await;
            if let Ok(topology) = client.get_topology(Empty {}).await {
                return topology;
            }
        }
    };
    timeout(Duration::from_secs(60), retries).await.unwrap()
}

#[tokio::test]
async fn a_dead_leader_gives_way_to_its_successor() {
    let (stand_in, mut processes, routes) = launch("ours", &[21000, 21010, 21020]);
    let leader = || stand_in.with_model(|model| model.meta_leader().map(host));
    let client = client(routes);
    let first = once_elected(&client).await.leader;
    assert_eq!(first, leader());

    processes.retain(|process| Some(host(process.addr())) != first);
    let second = once_elected(&client).await.leader;
    assert_ne!(second, first);
    assert_eq!(second, leader());
    register(&client, &storaged(0)).await.unwrap();
    assert!(stand_in.with_model(|model| model.is_registered(&storaged(0))));
}

#[tokio::test]
async fn another_clusters_metad_at_a_reused_address_is_told_nothing() {
    let (_, processes, routes) = launch("ours", &[21100]);
    let ours = client(routes);
    once_elected(&ours).await;

    drop(processes);
    let (theirs, _processes, routes) = launch("theirs", &[21100]);
    once_elected(&client(routes)).await;

    assert_fails(ours.get_topology(Empty {}).await, FailureKind::WrongCluster, "theirs-21100");
    assert_fails(register(&ours, &storaged(0)).await, FailureKind::WrongCluster, "another");
    assert_eq!(theirs.with_model(|model| model.calls().len()), 0);
}
