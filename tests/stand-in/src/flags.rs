//! Reads a daemon's settings from its gflags.

use std::{collections::BTreeMap, str::FromStr, time::Duration};

use crate::{Addr, Daemon, FlagValue, Role, StartError, VolumeId, known_flags};

const WORKING_DIRECTORY: &str = "/usr/local/nebula";

impl Daemon {
    /// The daemon that these effective flags (names without dashes) describe, and its HTTP port.
    ///
    /// `volume_at` tells which volume, if any, holds an absolute path. Of several data paths the
    /// first stands for all. Unknown flags are ignored, as in a flag file.
    pub fn from_flags(
        role: Role,
        flags: &BTreeMap<String, String>,
        volume_at: impl Fn(&str) -> Option<VolumeId>,
    ) -> Result<(Self, u16), StartError> {
        let flags = Flags(flags);
        let default_port = match role {
            Role::Meta => 45500,
            Role::Storage => 44500,
            Role::Graph => 3699,
        };
        let addr = Addr::new(flags.required("local_ip")?, flags.number("port", default_port)?);
        let mut metads = flags.addresses("meta_server_addrs")?;
        if role == Role::Meta {
            flags.required("log_dir")?;
            if metads.is_empty() {
                metads.push(addr.clone());
            }
        }
        let volume_at = |path: &str| volume_at(&absolute(path.trim()));
        let data_volumes: Vec<_> = match role {
            Role::Graph => Vec::new(),
            _ => flags.required("data_path")?.split(',').map(volume_at).collect(),
        };
        let id_volume = volume_at(flags.text("cluster_id_path").unwrap_or("cluster.id"));
        let heartbeat_secs: u32 = flags.number("heartbeat_interval_secs", 10)?;
        let daemon = Self {
            role,
            addr,
            metads,
            heartbeat: Duration::from_secs(heartbeat_secs.into()),
            expired_time_factor: flags.number("expired_time_factor", 5)?,
            cluster_id_on_volume: id_volume.is_some() && data_volumes.contains(&id_volume),
            volume: data_volumes.into_iter().next().flatten(),
            auto_remove_invalid_space: flags.boolean("auto_remove_invalid_space", true)?,
            flags: flags.0.clone(),
        };
        daemon.check()?;
        Ok((daemon, flags.number("ws_http_port", 11000)?))
    }

    /// The value that the flag has at start, if this daemon has such a flag.
    pub(crate) fn flag(&self, name: &str) -> Option<FlagValue> {
        let flag = known_flags::find(self.role, name)?;
        Some(match name {
            "auto_remove_invalid_space" => FlagValue::Bool(self.auto_remove_invalid_space),
            "expired_time_factor" => FlagValue::Integer(self.expired_time_factor.into()),
            "heartbeat_interval_secs" => {
                FlagValue::Integer(self.heartbeat.as_secs().try_into().ok()?)
            }
            "local_ip" => FlagValue::Text(self.addr.host.to_string()),
            "meta_server_addrs" => {
                let metads: Vec<_> = self.metads.iter().map(Addr::to_string).collect();
                FlagValue::Text(metads.join(","))
            }
            "port" => FlagValue::Integer(self.addr.port.into()),
            _ => flag.parse(self.flags.get(name).map_or(flag.default, String::as_str))?,
        })
    }

    pub(crate) fn check(&self) -> Result<(), StartError> {
        for (name, value) in &self.flags {
            if let Some(flag) = known_flags::find(self.role, name) {
                flag.parse(value).ok_or_else(|| bad(flag.name, value))?;
            }
        }
        if self.metads.is_empty() {
            Err(StartError::MissingFlag("meta_server_addrs"))
        } else if self.heartbeat.is_zero() {
            Err(bad("heartbeat_interval_secs", "0"))
        } else {
            Ok(())
        }
    }
}

fn absolute(path: &str) -> String {
    if path.starts_with('/') {
        path.to_owned()
    } else {
        format!("{WORKING_DIRECTORY}/{}", path.trim_start_matches("./"))
    }
}

fn bad(flag: &'static str, value: &str) -> StartError {
    StartError::BadFlag { flag, value: value.to_owned() }
}

struct Flags<'a>(&'a BTreeMap<String, String>);

impl Flags<'_> {
    fn text(&self, flag: &str) -> Option<&str> {
        self.0.get(flag).map(String::as_str)
    }

    fn required(&self, flag: &'static str) -> Result<&str, StartError> {
        self.text(flag).filter(|value| !value.is_empty()).ok_or(StartError::MissingFlag(flag))
    }

    fn number<T: FromStr>(&self, flag: &'static str, default: T) -> Result<T, StartError> {
        self.text(flag).map_or(Ok(default), |value| value.parse().map_err(|_| bad(flag, value)))
    }

    fn boolean(&self, flag: &'static str, default: bool) -> Result<bool, StartError> {
        let Some(value) = self.text(flag) else { return Ok(default) };
        known_flags::boolean(value).ok_or_else(|| bad(flag, value))
    }

    fn addresses(&self, flag: &'static str) -> Result<Vec<Addr>, StartError> {
        let list = self.text(flag).unwrap_or_default();
        let parse = |entry: &str| {
            let (host, port) = entry.split_once(':')?;
            Some(Addr::new(host, port.parse().ok()?))
        };
        let entries = list.split(',').map(str::trim).filter(|entry| !entry.is_empty());
        entries.map(|entry| parse(entry).ok_or_else(|| bad(flag, list))).collect()
    }
}
