//! The Thrift calls that the gateway makes.

use crate::{
    Failure, Host,
    proto::{CreateSpaceRequest, PartitionRef},
    thrift::Struct,
};

pub(super) const JOB_WITHIN_ZONES: i32 = 6;
pub(super) const JOB_LEADERS: i32 = 9;
pub(super) const JOB_ACROSS_ZONES: i32 = 10;
pub(super) const VID_INTEGER: i32 = 2;
const VID_STRING: i32 = 7;
/// The only kind of listener, and of external service.
const ELASTICSEARCH: i32 = 1;

/// One call.
pub(super) struct Request {
    pub(super) method: &'static str,
    pub(super) body: Struct,
    pub(super) writes: bool,
}

pub(super) fn read(method: &'static str, body: Struct) -> Request {
    Request { method, body, writes: false }
}

pub(super) fn write(method: &'static str, body: Struct) -> Request {
    Request { method, body, writes: true }
}

pub(super) fn fields() -> Struct {
    Struct::default()
}

/// metad aborts on a job parameter whose port is not a number, so no name may shift the colon.
pub(super) fn checked(host: &Host) -> Result<u16, Failure> {
    let plain = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
    u16::try_from(host.port)
        .ok()
        .filter(|port| *port != 0 && !host.name.is_empty() && host.name.chars().all(plain))
        .ok_or_else(|| {
            Failure::bad_request(format_args!("`{host}` is not a host; give a DNS name and a port"))
        })
}

fn address(host: &Host) -> Result<Struct, Failure> {
    Ok(fields().text(1, &host.name).i32(2, checked(host)?.into()))
}

pub(super) fn list_storage_hosts() -> Request {
    read("listHosts", fields().i32(1, 0))
}

pub(super) fn list_graphds() -> Request {
    read("listHosts", fields().i32(1, 1))
}

pub(super) fn list_metads() -> Request {
    read("listHosts", fields().i32(1, 2))
}

pub(super) fn list_zones() -> Request {
    read("listZones", fields())
}

pub(super) fn list_spaces() -> Request {
    read("listSpaces", fields())
}

pub(super) fn get_space(name: &str) -> Request {
    read("getSpace", fields().text(1, name))
}

pub(super) fn create_space(space: &CreateSpaceRequest) -> Result<Request, Failure> {
    let too_large = |_| Failure::bad_request("a number of the space is too large");
    let vid = match i16::try_from(space.vid_length).map_err(too_large)? {
        0 => fields().i32(1, VID_INTEGER).i16(2, 8),
        length => fields().i32(1, VID_STRING).i16(2, length),
    };
    let properties = fields()
        .text(1, &space.name)
        .i32(2, space.partitions.try_into().map_err(too_large)?)
        .i32(3, space.replica_factor.try_into().map_err(too_large)?)
        // The only character set and collation that graphd has.
        .text(4, "utf8")
        .text(5, "utf8_bin")
        .nested(6, &vid);
    Ok(write("createSpace", fields().nested(1, &properties).bool(2, true)))
}

pub(super) fn get_placement(space: i32) -> Request {
    read("getPartsAlloc", fields().i32(1, space))
}

// Hosts go one to a call: metad refuses a whole batch over any one of them.
pub(super) fn add_host(host: &Host) -> Result<Request, Failure> {
    Ok(write("addHosts", fields().list_of_one(1, &address(host)?)))
}

pub(super) fn add_host_into_zone(host: &Host, zone: &str, new: bool) -> Result<Request, Failure> {
    Ok(write(
        "addHostsIntoZone",
        fields().list_of_one(1, &address(host)?).text(2, zone).bool(3, new),
    ))
}

pub(super) fn drop_host(host: &Host) -> Result<Request, Failure> {
    Ok(write("dropHosts", fields().list_of_one(1, &address(host)?)))
}

pub(super) fn add_zone_to_space(space: &str, zone: &str) -> Request {
    write("alterSpace", fields().text(1, space).i32(2, 1).texts(3, &[zone.to_owned()]))
}

fn job(space: i32, operation: i32, kind: i32, parameters: &[String]) -> Struct {
    fields().i32(1, space).i32(2, operation).i32(3, kind).texts(4, parameters)
}

pub(super) fn add_job(space: i32, kind: i32, removes: &[Host]) -> Result<Request, Failure> {
    let mut parameters = Vec::new();
    for host in removes {
        let parameter = format!("\"{}\":{}", host.name, checked(host)?);
        // A host named twice corrupts the planner's host list.
        if !parameters.contains(&parameter) {
            parameters.push(parameter);
        }
    }
    Ok(write("runAdminJob", job(space, 1, kind, &parameters)))
}

pub(super) fn list_jobs(space: i32) -> Request {
    read("runAdminJob", job(space, 2, 0, &[]))
}

pub(super) fn show_job(space: i32, id: i32) -> Request {
    read("runAdminJob", job(space, 3, 0, &[id.to_string()]))
}

pub(super) fn stop_job(space: i32, id: i32) -> Request {
    write("runAdminJob", job(space, 4, 0, &[id.to_string()]))
}

pub(super) fn recover_job(space: i32, id: i32) -> Request {
    write("runAdminJob", job(space, 5, 0, &[id.to_string()]))
}

pub(super) fn get_state(partition: PartitionRef) -> Request {
    read("getState", fields().i32(1, partition.space).i32(2, partition.partition))
}

pub(super) fn get_led_partitions() -> Request {
    read("getLeaderParts", fields())
}

pub(super) fn transfer_leader(partition: PartitionRef, to: &Host) -> Result<Request, Failure> {
    let body =
        fields().i32(1, partition.space).i32(2, partition.partition).nested(3, &address(to)?);
    Ok(write("transLeader", body))
}

// Spaces go one to a call: a storaged stops at the first that it lacks.
pub(super) fn block_writes(space: i32, blocked: bool) -> Request {
    write("blockingWrites", fields().list_of_one_i32(1, space).i32(2, if blocked { 1 } else { 2 }))
}

/// The name becomes a folder, and storaged first deletes whatever is there.
pub(super) fn create_checkpoint(space: i32, name: &str) -> Result<Request, Failure> {
    if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-') {
        return Err(Failure::bad_request(
            "a checkpoint's name has only letters, digits and dashes",
        ));
    }
    Ok(write("createCheckpoint", fields().list_of_one_i32(1, space).text(2, name)))
}

pub(super) fn rename_zone(from: &str, to: &str) -> Request {
    write("renameZone", fields().text(1, from).text(2, to))
}

pub(super) fn list_listeners(space: i32) -> Request {
    read("listListener", fields().i32(1, space))
}

pub(super) fn remove_listeners(space: i32) -> Request {
    write("removeListener", fields().i32(1, space).i32(2, ELASTICSEARCH))
}

pub(super) fn list_text_indexes() -> Request {
    read("listFTIndexes", fields())
}

pub(super) fn list_text_services() -> Request {
    read("listServiceClients", fields().i32(1, ELASTICSEARCH))
}

pub(super) fn sign_out_of_text_service() -> Request {
    write("signOutService", fields().i32(1, ELASTICSEARCH))
}
