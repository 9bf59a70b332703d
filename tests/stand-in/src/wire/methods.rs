//! Maps each method's fields to a call on the model, and the result back.

use std::{collections::BTreeMap, time::Duration};

use thrift::protocol::TType;

use super::Value;
use crate::{
    Addr, CallError, ErrorCode, HostItem, HostKind, Model, PartId, PartItem, PendingTransfer,
    Reply, Role, Space, SpaceSpec,
};

pub(crate) const GIT_SHA: &str = "fa928930a";
const VERSION: &str = "3.8.0";
pub(super) const LEADER_CHANGED: i32 = -4;
const STORAGE_LISTENER: i32 = 3;
const ADD_ZONE: i32 = 1;
const VID_INT64: i32 = 2;
const VID_STRING: i32 = 7;

/// Why a request gets no ordinary response.
pub(super) enum Fault {
    Call(CallError),
    Exception(&'static str),
    UnknownMethod,
    Waiting(PendingTransfer),
}

pub(super) type Response = Result<Value, Fault>;

pub(super) struct Request<'a> {
    pub model: &'a mut Model,
    pub metad: &'a Addr,
    pub fields: &'a Value,
    pub epoch: Duration,
}

impl Request<'_> {
    pub(super) fn serve(self, method: &str) -> Response {
        let (metad, fields) = (self.metad, self.fields);
        let first = fields.field(1);
        match method {
            "listHosts" => self.list_hosts(),
            "listZones" => rows(self.model.list_zones(metad), |(zone, hosts)| {
                Value::of([(1, zone.into()), (2, addresses(hosts))])
            }),
            "listSpaces" => rows(self.model.list_spaces(metad), |space| {
                Value::of([(1, Value::of([(1, space.id.into())])), (2, (&space.name).into())])
            }),
            "getSpace" => {
                let space = self.model.get_space(metad, &first.text());
                respond(space.map(|space| space_item(Some(space))), space_item(None))
            }
            "getPartsAlloc" => self.get_parts_alloc(),
            "listParts" => {
                let ids: Vec<_> = fields.field(2).items().iter().map(Value::int).collect();
                rows(self.model.list_parts(metad, first.int(), &ids), part_item)
            }
            "addHosts" => executed(self.model.add_hosts(metad, &hosts(first)?), None),
            "addHostsIntoZone" => {
                let (zone, is_new) = (fields.field(2).text(), fields.field(3).is_true());
                executed(self.model.add_hosts_into_zone(metad, &hosts(first)?, &zone, is_new), None)
            }
            "dropHosts" => executed(self.model.drop_hosts(metad, &hosts(first)?), None),
            "createSpace" => self.create_space(),
            "dropSpace" => {
                let dropped = self.model.drop_space(metad, &first.text());
                executed(excuse(dropped, ErrorCode::SpaceNotFound, fields.field(2)), None)
            }
            "alterSpace" if fields.field(2).int() == ADD_ZONE => executed(
                self.model.alter_space(metad, &first.text(), &fields.field(3).texts()),
                None,
            ),
            "alterSpace" => executed(self.invalid(), None),
            "renameZone" => executed(
                self.model.rename_zone(metad, &first.text(), &fields.field(2).text()),
                None,
            ),
            // Listeners and services are there or not, and have no addresses.
            "listListener" => rows(
                self.model.has_listeners(metad, first.int()).map(|any| any.then_some(())),
                |()| Value::of([]),
            ),
            "listServiceClients" => {
                let services = |any: bool| {
                    let one = any.then(|| (1.into(), Value::List(TType::Struct, Vec::new())));
                    Value::Map(TType::I32, TType::List, Vec::from_iter(one))
                };
                respond(self.model.has_text_service(metad).map(services), services(false))
            }
            "listFTIndexes" => {
                let map = |entries| Value::Map(TType::String, TType::Struct, entries);
                let indexes = self.model.text_indexes().iter().map(|it| (it.into(), Value::of([])));
                respond(
                    self.model.admit_read(metad).map(|()| map(indexes.collect())),
                    map(Vec::new()),
                )
            }
            "heartBeat" if first.int() == STORAGE_LISTENER => {
                let id = self.model.cluster_id_on(metad).map_err(Fault::Call)?;
                let id = id.ok_or(Fault::Exception("the leader would store this listener"))?;
                let (code, leader) = outcome(self.model.admit_read(metad).err())?;
                Ok(Value::of([(1, code), (2, leader), (3, Value::I64(id))]))
            }
            "removeListener" => executed(self.model.remove_listeners(metad, first.int()), None),
            "signOutService" => executed(self.model.sign_out_of_text_service(metad), None),
            "runAdminJob" => self.run_admin_job(),
            _ => self.serve_accounts(method),
        }
    }

    fn invalid(&self) -> Reply<()> {
        self.model.admit_read(self.metad).and(Err(ErrorCode::InvalidParm.into()))
    }

    fn list_hosts(self) -> Response {
        let hosts = match self.fields.field(1).int() {
            0 => self.model.list_hosts(self.metad, HostKind::Alloc),
            1 => self.model.list_hosts(self.metad, HostKind::Graph),
            2 => self.model.list_hosts(self.metad, HostKind::Meta),
            3 => self.model.list_hosts(self.metad, HostKind::Storage),
            _ => self.model.admit_read(self.metad).map(|()| Vec::new()),
        };
        rows(hosts, host_item)
    }

    fn get_parts_alloc(self) -> Response {
        let space = self.fields.field(1).int();
        let by_part = |entries| Value::Map(TType::I32, TType::List, entries);
        let placement = self.model.get_parts_alloc(self.metad, space).map(|parts| {
            by_part(parts.iter().map(|(id, peers)| ((*id).into(), addresses(peers))).collect())
        });
        let parts = self.model.list_parts(self.metad, space, &[]).unwrap_or_default();
        let terms: Vec<_> = parts
            .iter()
            .filter_map(|part| Some((part.id.into(), Value::I64(part.term?))))
            .collect();
        let terms = (!terms.is_empty()).then_some(Value::Map(TType::I32, TType::I64, terms));
        Ok(respond(placement, by_part(Vec::new()))?.with(4, terms))
    }

    fn create_space(self) -> Response {
        let Some(spec) = space_spec(self.fields.field(1)) else {
            return executed(self.invalid(), None);
        };
        let name = spec.name.clone();
        let created = self.model.create_space(self.metad, spec).map(|_| ());
        let id = self.model.get_space(self.metad, &name).ok().map(|space| space.id);
        executed(excuse(created, ErrorCode::Existed, self.fields.field(2)), id)
    }
}

/// Applies `if_exists` or `if_not_exists`.
pub(super) fn excuse(reply: Reply<()>, code: ErrorCode, flag: &Value) -> Reply<()> {
    if flag.is_true() && reply == Err(code.into()) { Ok(()) } else { reply }
}

/// The code and the leader hint that every response carries.
fn outcome(error: Option<CallError>) -> Result<(Value, Value), Fault> {
    let (code, hint) = match error {
        None => (0, None),
        Some(CallError::Code(code)) => (code as i32, None),
        Some(CallError::LeaderChanged(hint)) => (LEADER_CHANGED, hint),
        Some(silence) => return Err(Fault::Call(silence)),
    };
    Ok((code.into(), (&hint.unwrap_or_else(|| Addr::new("", 0))).into()))
}

/// A response that carries its payload even on errors, then `blank`.
pub(super) fn respond(reply: Reply<Value>, blank: Value) -> Response {
    let (code, leader) = outcome(reply.as_ref().err().cloned())?;
    Ok(Value::of([(1, code), (2, leader), (3, reply.unwrap_or(blank))]))
}

pub(super) fn rows<I: IntoIterator>(reply: Reply<I>, row: impl Fn(I::Item) -> Value) -> Response {
    let list = reply.map(|items| Value::list(TType::Struct, items.into_iter().map(row)));
    respond(list, Value::List(TType::Struct, Vec::new()))
}

/// The response to a write, which alone has the leader as field 3.
pub(super) fn executed(reply: Reply<()>, space: Option<i32>) -> Response {
    let (code, leader) = outcome(reply.err())?;
    Ok(Value::of([(1, code), (2, Value::of([]).with(1, space)), (3, leader)]))
}

fn hosts(list: &Value) -> Result<Vec<Addr>, Fault> {
    let host =
        |item: &Value| Some(Addr::new(item.field(1).text(), item.field(2).int().try_into().ok()?));
    list.items()
        .iter()
        .map(host)
        .collect::<Option<_>>()
        .ok_or(Fault::Exception("port out of range"))
}

fn addresses(hosts: &[Addr]) -> Value {
    Value::list(TType::Struct, hosts)
}

fn host_item(host: HostItem) -> Value {
    let by_space = |parts: BTreeMap<String, Vec<PartId>>| {
        let entry = |(space, ids)| (Value::from(&space), Value::list(TType::I32, ids));
        Value::Map(TType::String, TType::List, parts.into_iter().map(entry).collect())
    };
    let role: i32 = match host.role {
        Role::Graph => 0,
        Role::Meta => 1,
        Role::Storage => 2,
    };
    Value::of([
        (1, (&host.addr).into()),
        (2, i32::from(!host.online).into()),
        (3, by_space(host.leader_parts)),
        (4, by_space(host.all_parts)),
        (5, role.into()),
        (6, if host.heard_from { GIT_SHA } else { "" }.into()),
    ])
    .with(8, host.heard_from.then_some(VERSION))
}

fn part_item(part: PartItem) -> Value {
    Value::of([(1, part.id.into()), (3, addresses(&part.peers)), (4, addresses(&part.losts))])
        .with(2, part.leader.as_ref())
}

fn space_spec(properties: &Value) -> Option<SpaceSpec> {
    let vid = properties.field(6);
    let vid_length = match (vid.field(1).int(), vid.field(2)) {
        (VID_STRING, Value::I16(length)) => Some(*length),
        (VID_INT64, Value::I16(8)) => None,
        (0, _) => Some(8),
        _ => return None,
    };
    Some(SpaceSpec {
        name: properties.field(1).text(),
        partitions: properties.field(2).int().try_into().ok()?,
        replica_factor: properties.field(3).int().try_into().ok()?,
        zones: properties.field(7).texts(),
        vid_length,
    })
}

fn space_item(space: Option<&Space>) -> Value {
    let (vid_type, vid_length) = match space.map_or(Some(8), |space| space.vid_length) {
        Some(length) => (VID_STRING, length),
        None => (VID_INT64, 8),
    };
    let properties = Value::of([
        (1, space.map_or("", |space| &space.name).into()),
        (2, space.map_or(0, |space| space.partitions.len()).into()),
        (3, space.map_or(0, |space| space.replica_factor).into()),
        (4, space.map_or("", |_| "utf8").into()),
        (5, space.map_or("", |_| "utf8_bin").into()),
        (6, Value::of([(1, vid_type.into()), (2, Value::I16(vid_length))])),
        (7, Value::list(TType::String, space.iter().flat_map(|space| &space.zones))),
    ]);
    Value::of([(1, space.map_or(0, |space| space.id).into()), (2, properties)])
}
