//! Sends recorded requests to the model, and compares its replies with the recorded ones.

use std::{collections::VecDeque, fs, time::Duration};

use nebula_stand_in::wire::{self, Answer, Message, Progress, Value};
use thrift::protocol::{TCompactInputProtocol, TInputProtocol, TType};

use crate::cluster::{Cluster, metad, storaged};

const EPOCH: Duration = Duration::from_secs(1_800_000_000);
const FRAME_HEADER: usize = 4;

pub(crate) struct Exchange {
    name: String,
    setup: String,
    /// `None` for a storaged's admin port.
    metad: Option<u16>,
    pub request: Vec<u8>,
    response: Vec<u8>,
}

/// The exchanges of one scenario, in the order in which they took place.
pub(crate) fn recording(scenario: &str) -> VecDeque<Exchange> {
    let path = format!("{}/recordings/{scenario}.jsonl", env!("CARGO_MANIFEST_DIR"));
    let parse = |line: &str| {
        let line: serde_json::Value = serde_json::from_str(line).unwrap();
        let text = |key: &str| line[key].as_str().unwrap().to_owned();
        let message =
            |key| hex::decode(text(key)).unwrap().into_iter().skip(FRAME_HEADER).collect();
        Exchange {
            name: text("name"),
            setup: text("setup"),
            metad: line["server_port"]
                .as_u64()
                .unwrap()
                .checked_sub(9559)
                .map(|above| u16::try_from(above / 10).unwrap()),
            request: message("request_hex"),
            response: message("response_hex"),
        }
    };
    fs::read_to_string(path).unwrap().lines().map(parse).collect()
}

pub(crate) struct Replay {
    remaining: VecDeque<Exchange>,
    pub compares: Compares,
}

/// The details of `listHosts` that some exchanges cannot be held to.
#[derive(Clone, Copy)]
pub(crate) struct Compares {
    /// Hand-made heartbeats carried no version.
    pub versions: bool,
    /// After half a job, the spread depends on which moves happened to go first.
    pub spread: bool,
}

impl Replay {
    pub(crate) fn of(scenario: &str) -> Self {
        Self { remaining: recording(scenario), compares: Compares { versions: true, spread: true } }
    }

    /// For a recording that says nothing of elections.
    pub(crate) fn sent_to_leader(mut self, cluster: &Cluster) -> Self {
        let leader = (0..3).find(|n| metad(*n) == cluster.leader());
        self.remaining.iter_mut().for_each(|exchange| exchange.metad = leader);
        self
    }

    /// Checks every exchange ahead of the named one. No time passes.
    pub(crate) fn until(&mut self, cluster: &mut Cluster, name: &str) {
        let count = self.remaining.iter().position(|exchange| exchange.name == name);
        self.check(cluster, count.unwrap_or_else(|| panic!("no exchange {name} is left")));
    }

    /// Like [`Self::until`], then lets the cluster settle.
    pub(crate) fn settle_before(&mut self, cluster: &mut Cluster, names: &[&str]) {
        for name in names {
            self.until(cluster, name);
            cluster.settle();
        }
    }

    pub(crate) fn finish(mut self, cluster: &mut Cluster) {
        self.check(cluster, self.remaining.len());
    }

    fn check(&mut self, cluster: &mut Cluster, count: usize) {
        for Exchange { name, setup, metad: n, request, response } in self.remaining.drain(..count) {
            let answer = match n {
                Some(n) => wire::answer(cluster, &metad(n), &request, EPOCH),
                None => match wire::answer_admin(cluster, &storaged(0), &request) {
                    Progress::Answered(answer) => answer,
                    Progress::Waiting(_) => Answer::Silence,
                },
            };
            let ours = match answer {
                Answer::Reply(reply) => reply,
                Answer::Silence | Answer::HangUp => Vec::new(),
            };
            let essence = |bytes: &[u8]| (!bytes.is_empty()).then(|| essence(bytes, self.compares));
            assert_eq!(essence(&ours), essence(&response), "{name}: {setup}");
        }
    }
}

/// A reply without what ordering, clocks and tie-breaks decide.
fn essence(bytes: &[u8], compares: Compares) -> Message {
    let mut message = Message::decode(bytes).unwrap();
    if message.method == "createCheckpoint" {
        let made = field(field(&mut message.body, 0).unwrap(), 2).unwrap();
        items(made).iter_mut().for_each(|checkpoint| *checkpoint = checkpoint.field(1).clone());
    }
    let Some(payload) = field(&mut message.body, 0).and_then(|response| field(response, 3)) else {
        return message;
    };
    match message.method.as_str() {
        "runAdminJob" => {
            field(payload, 2).into_iter().flat_map(items).for_each(blur_job);
            return message;
        }
        "listHosts" => blur_hosts(payload, compares),
        "listParts" => blur_parts(payload),
        // The operator asks only whether there are any.
        "listListener" => *payload = Value::Bool(payload.items().is_empty()),
        "listSessions" => items(payload).iter_mut().for_each(|session| {
            *session = Value::of([1, 4].map(|id| (id, session.field(id).clone())));
        }),
        "listServiceClients" => {
            *payload = Value::Bool(matches!(payload, Value::Map(.., all) if all.is_empty()))
        }
        _ => {}
    }
    sort(&mut message.body);
    message
}

/// Keeps the spaces on each host, how evenly they are spread, and the number of leaders.
fn blur_hosts(hosts: &mut Value, compares: Compares) {
    let (mut loads, mut leaders) = (Vec::<usize>::new(), 0);
    for host in items(hosts) {
        let Value::Struct(fields) = host else { panic!("a host is a struct") };
        if let Some(Value::Map(.., led)) = fields.get_mut(&3) {
            leaders += led.drain(..).map(|(_, parts)| parts.items().len()).sum::<usize>();
        }
        if let Some(Value::Map(.., held)) = fields.get_mut(&4) {
            loads.extend(held.iter_mut().map(|(_, parts)| items(parts).drain(..).count()));
        }
        fields.retain(|id, _| compares.versions || ![6, 8].contains(id));
    }
    if !compares.spread {
        loads = vec![loads.iter().sum()];
    }
    let loads = loads.into_iter().map(Value::from).collect();
    *hosts =
        Value::of([(1, hosts.clone()), (2, Value::List(TType::I32, loads)), (3, leaders.into())]);
}

/// Keeps the partition ids, and how many leaders, peers and lost peers partitions have.
fn blur_parts(parts: &mut Value) {
    let ids = parts.items().iter().map(|part| part.field(1).clone()).collect();
    for part in items(parts) {
        let has_leader = Value::Bool(field(part, 2).is_some());
        let count = |id| part.field(id).items().len().into();
        *part = Value::of([(2, has_leader), (3, count(3)), (4, count(4))]);
    }
    *parts = Value::of([(1, parts.clone()), (2, Value::List(TType::I32, ids))]);
}

fn blur_job(job: &mut Value) {
    for time in [6, 7] {
        let time = field(job, time).unwrap();
        *time = Value::Bool(*time != Value::I64(0));
    }
    let paras = items(field(job, 4).unwrap());
    let is_task = |para: &Value| para.text().contains("->");
    let first = paras.iter().position(is_task).unwrap_or(0);
    let count = paras.iter().filter(|para| is_task(para)).count();
    let tasks = &mut paras[first..first + count];
    tasks.iter_mut().for_each(|task| *task = blur_task(task).unwrap());
    tasks.sort_by_key(|task| format!("{task:?}"));
}

/// Keeps the job, the space and the result, and whether the task has ended.
fn blur_task(task: &Value) -> thrift::Result<Value> {
    let Value::Bytes(bytes) = task else { panic!("a para is a string") };
    let mut input = TCompactInputProtocol::new(bytes.as_slice());
    let mut fields = Vec::new();
    input.read_struct_begin()?;
    while let Some(id) = input.read_field_begin()?.id {
        let value = match id {
            1 => input.read_string()?.split(':').next().unwrap().into(),
            2 => input.read_string()?.replace(|c: char| c.is_ascii_digit(), "").as_str().into(),
            3 => input.read_i32()?.into(),
            4 => input.read_i64().map(|_| Value::I64(0))?,
            _ => Value::Bool(input.read_i64()? != 0),
        };
        fields.push((id, value));
    }
    Ok(Value::of(fields))
}

fn sort(value: &mut Value) {
    match value {
        Value::Struct(fields) => fields.values_mut().for_each(sort),
        Value::List(_, items) => {
            items.iter_mut().for_each(sort);
            items.sort_by_key(|item| format!("{item:?}"));
        }
        Value::Map(.., entries) => {
            entries.iter_mut().for_each(|(_, value)| sort(value));
            entries.sort_by_key(|entry| format!("{entry:?}"));
        }
        _ => {}
    }
}

fn field(value: &mut Value, id: i16) -> Option<&mut Value> {
    if let Value::Struct(fields) = value { fields.get_mut(&id) } else { None }
}

fn items(list: &mut Value) -> &mut Vec<Value> {
    let Value::List(_, items) = list else { panic!("{list:?} is not a list") };
    items
}
