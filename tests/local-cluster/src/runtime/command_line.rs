//! A daemon's effective flags, read as gflags reads them.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};

pub(super) type Flags = BTreeMap<String, String>;

/// Later settings win. An unknown flag is ignored in a flag file, but fatal among the `arguments`
/// unless `--undefok` names it.
pub(super) fn effective_flags<'a>(
    arguments: &[String],
    is_known: impl Fn(&str) -> bool,
    read_file: impl Fn(&str) -> Option<&'a str>,
) -> Result<Flags> {
    let mut flags = Flags::new();
    let (mut unknown, mut excused) = (Vec::new(), Vec::new());
    for argument in arguments {
        let Some((name, value)) = parse(argument) else {
            bail!("{argument:?} is not a flag; the stand-in takes only --name=value and --name");
        };
        match name {
            "flagfile" => {
                let file = read_file(value).with_context(|| format!("{value}: no such file"))?;
                let settings = file.lines().filter_map(|line| parse(line.trim_start()));
                flags.extend(settings.map(|(name, value)| (name.into(), value.into())));
            }
            "undefok" => excused = value.split(',').collect(),
            _ if is_known(name) => drop(flags.insert(name.into(), value.into())),
            _ => unknown.push(name),
        }
    }
    if let Some(name) = unknown.iter().find(|name| !excused.contains(name)) {
        bail!("unknown command line flag '{name}'");
    }
    Ok(flags)
}

fn parse(argument: &str) -> Option<(&str, &str)> {
    let flag = argument.strip_prefix("--").or_else(|| argument.strip_prefix('-'))?;
    Some(flag.split_once('=').unwrap_or((flag, "true")))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn flags_of(command_line: &str) -> Result<Flags> {
        let arguments: Vec<_> = command_line.split(' ').map(String::from).collect();
        let file = "# --port=0\n--port=1\n\n--v=2\n--zone_list=a,b\n";
        effective_flags(
            &arguments,
            |name| ["port", "v"].contains(&name),
            |path| (path == "a.conf").then_some(file),
        )
    }

    #[test]
    fn later_settings_win() {
        let flags = flags_of("--v=9 --flagfile=a.conf --port=3").unwrap();

        assert_eq!((flags["port"].as_str(), flags["v"].as_str()), ("3", "2"));
    }

    #[test]
    fn an_unknown_argument_is_fatal_unless_excused() {
        let error = flags_of("--assigned_zone=a").unwrap_err();

        assert_eq!(error.to_string(), "unknown command line flag 'assigned_zone'");
        assert!(flags_of("--assigned_zone=a --undefok=other,assigned_zone").unwrap().is_empty());
    }

    #[test]
    fn a_missing_flag_file_is_fatal() {
        assert_eq!(flags_of("--flagfile=b.conf").unwrap_err().to_string(), "b.conf: no such file");
    }
}
