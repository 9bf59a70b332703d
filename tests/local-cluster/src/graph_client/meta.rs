//! Calls to whichever metad leads.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::ListParams;
use nebula_stand_in::Addr;
use nebula_stand_in::wire::Value;
use thrift::protocol::TType;

use super::{GraphClient, LEADER_CHANGED, addr, entries, pod_of, texts};

const ADD_JOB: i32 = 1;
const SHOW_ALL_JOBS: i32 = 2;
const UNKNOWN_JOB_TYPE: i32 = 99;

/// A storage host, as metad lists it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostRow {
    /// Its identity.
    pub addr: Addr,
    /// Whether its last heartbeat is recent.
    pub online: bool,
    /// How many partitions it holds, over all spaces.
    pub parts: usize,
    /// How many of them it led at its last heartbeat.
    pub leaders: usize,
}

/// A job, as metad lists it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JobRow {
    /// Its id.
    pub id: i32,
    /// 6 balances data within zones, 9 leaders, and 10 data across zones.
    pub kind: i32,
    /// 1 is queued, 2 running, 3 finished, 4 failed and 5 stopped.
    pub status: i32,
}

/// Each call asks every metad at most once, so wrap it in `wait_for` if an election may be on.
impl GraphClient {
    /// The name of the pod whose metad leads.
    pub async fn meta_leader(&self) -> Result<String> {
        Ok(self.ask_leader("listSpaces", Value::of([])).await?.0)
    }

    /// Sends any request to the leading metad. A code other than success is an error.
    pub async fn meta_call(&self, method: &str, request: Value) -> Result<Value> {
        Ok(self.ask_leader(method, request).await?.1)
    }

    /// Registers storage hosts, each in a zone of its own.
    pub async fn add_hosts(&self, hosts: &[Addr]) -> Result<()> {
        let hosts = Value::List(TType::Struct, hosts.iter().map(Value::from).collect());
        self.meta_call("addHosts", Value::of([(1, hosts)])).await.map(drop)
    }

    /// The storage hosts, in order.
    pub async fn hosts(&self) -> Result<Vec<HostRow>> {
        let reply = self.meta_call("listHosts", Value::of([(1, 0.into())])).await?;
        let count = |by_space| entries(by_space).iter().map(|(_, it)| it.items().len()).sum();
        let mut hosts = Vec::new();
        for host in reply.field(3).items() {
            hosts.push(HostRow {
                addr: addr(host.field(1)).context("a host has no address")?,
                online: host.field(2).int() == 0,
                parts: count(host.field(4)),
                leaders: count(host.field(3)),
            });
        }
        hosts.sort_by(|left, right| left.addr.cmp(&right.addr));
        Ok(hosts)
    }

    /// The hosts of each zone.
    pub async fn zones(&self) -> Result<BTreeMap<String, Vec<Addr>>> {
        let reply = self.meta_call("listZones", Value::of([])).await?;
        let zones = reply.field(3).items().iter();
        Ok(zones.map(|zone| (zone.field(1).text(), addrs(zone.field(2)))).collect())
    }

    /// Creates a space over all zones, unless it exists, and returns its id.
    pub async fn create_space(&self, name: &str, parts: i32, replicas: i32) -> Result<i32> {
        let eight_byte_ids = Value::of([(1, 7.into()), (2, Value::I16(8))]);
        let space = Value::of([
            (1, name.into()),
            (2, parts.into()),
            (3, replicas.into()),
            (4, "utf8".into()),
            (5, "utf8_bin".into()),
            (6, eight_byte_ids),
        ]);
        let request = Value::of([(1, space), (2, Value::Bool(true))]);
        Ok(self.meta_call("createSpace", request).await?.field(2).field(1).int())
    }

    /// Drops a space, if it exists.
    pub async fn drop_space(&self, name: &str) -> Result<()> {
        let request = Value::of([(1, name.into()), (2, Value::Bool(true))]);
        self.meta_call("dropSpace", request).await.map(drop)
    }

    /// The hosts of each partition of a space.
    pub async fn placement(&self, space: i32) -> Result<BTreeMap<i32, Vec<Addr>>> {
        let reply = self.meta_call("getPartsAlloc", Value::of([(1, space.into())])).await?;
        Ok(entries(reply.field(3)).iter().map(|(part, it)| (part.int(), addrs(it))).collect())
    }

    /// Adds a job of a [`JobRow::kind`] with no check at all, and returns its id.
    pub async fn submit_job(&self, space: i32, kind: i32, paras: &[String]) -> Result<i32> {
        Ok(self.run_admin_job(space, ADD_JOB, kind, paras).await?.field(1).int())
    }

    /// A space's jobs, newest first.
    pub async fn jobs(&self, space: i32) -> Result<Vec<JobRow>> {
        let result = self.run_admin_job(space, SHOW_ALL_JOBS, UNKNOWN_JOB_TYPE, &[]).await?;
        let row = |job: &Value| JobRow {
            id: job.field(2).int(),
            kind: job.field(3).int(),
            status: job.field(5).int(),
        };
        Ok(result.field(2).items().iter().map(row).collect())
    }

    async fn run_admin_job(
        &self,
        space: i32,
        op: i32,
        kind: i32,
        paras: &[String],
    ) -> Result<Value> {
        let paras = texts(paras.iter().map(String::as_str));
        let request = Value::of([(1, space.into()), (2, op.into()), (3, kind.into()), (4, paras)]);
        Ok(self.meta_call("runAdminJob", request).await?.field(3).clone())
    }

    async fn ask_leader(&self, method: &str, request: Value) -> Result<(String, Value)> {
        let selector = self.selector("metad");
        let mut refusals = Vec::new();
        for pod in self.pods.list(&ListParams::default().labels(&selector)).await? {
            let (name, namespace) = (pod.name_any(), pod.namespace().unwrap_or_default());
            let host =
                format!("{name}.{}-metad-headless.{namespace}.svc.cluster.local", self.cluster);
            let metad = Addr::new(host, thrift_port(&pod).unwrap_or(9559));
            match self.call(&metad, method, request.clone()).await {
                Ok(reply) if reply.field(1).int() == LEADER_CHANGED => {
                    refusals.push(format!("{metad} does not lead"));
                }
                Ok(reply) => {
                    let code = reply.field(1).int();
                    ensure!(code == 0, "{method} to {metad} gave the code {code}");
                    return Ok((pod_of(&metad).into(), reply));
                }
                Err(error) => refusals.push(format!("{error:#}")),
            }
        }
        bail!("no metad among the pods with {selector} took {method}: {refusals:?}")
    }
}

pub(super) fn thrift_port(pod: &Pod) -> Option<u16> {
    let mut ports = pod.spec.as_ref()?.containers.first()?.ports.iter().flatten();
    ports.find(|port| port.name.as_deref() == Some("thrift"))?.container_port.try_into().ok()
}

fn addrs(list: &Value) -> Vec<Addr> {
    list.items().iter().filter_map(addr).collect()
}
