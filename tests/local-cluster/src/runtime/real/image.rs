//! What stands in for NebulaGraph's images: a folder of daemons, and this machine's libraries.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::daemon::Bind;
use crate::Supervised;
use crate::runtime::HOME;

/// Where jemalloc appears in a container.
pub(super) const JEMALLOC: &str = "/opt/libjemalloc.so.2";

const BIN_VARIABLE: &str = "NEBULA_BIN_DIR";
const JEMALLOC_VARIABLE: &str = "NEBULA_JEMALLOC";
const DAEMONS: [&str; 3] = ["nebula-metad", "nebula-storaged", "nebula-graphd"];

/// What a daemon and a shell need of this machine. The daemons read their limits from `/sys`.
const SYSTEM: &str = "/bin /lib /lib64 /usr/bin /usr/lib /usr/lib64 /etc/ld.so.cache /sys";
const DEVICES: &str = "/dev/null /dev/zero /dev/random /dev/urandom";

#[derive(Debug)]
pub(crate) struct Image {
    pub(crate) bin: PathBuf,
    pub(crate) resources: PathBuf,
    pub(crate) jemalloc: PathBuf,
}

impl Image {
    pub(crate) fn from_environment() -> Result<Self> {
        let path_in =
            |variable| env::var_os(variable).filter(|it| !it.is_empty()).map(PathBuf::from);
        Self::find(path_in(BIN_VARIABLE), path_in(JEMALLOC_VARIABLE))
    }

    fn find(bin: Option<PathBuf>, jemalloc: Option<PathBuf>) -> Result<Self> {
        let layout = format!(
            "set {BIN_VARIABLE} to a folder that holds nebula-metad and nebula-storaged, \
             with ../share/resources beside it"
        );
        let bin = std::path::absolute(bin.context(layout.clone())?)?;
        let resources = bin.join("../share/resources");
        for needed in [&bin.join(DAEMONS[0]), &bin.join(DAEMONS[1]), &resources] {
            ensure!(needed.exists(), "{} is missing; {layout}", needed.display());
        }
        let jemalloc = find_jemalloc(jemalloc).with_context(|| {
            format!(
                "real daemons need jemalloc, without which storaged fails to delete data that the \
                 vendor's build deletes; install libjemalloc.so.2 or set {JEMALLOC_VARIABLE} to it"
            )
        })?;
        Ok(Self { bin, resources, jemalloc })
    }

    pub(super) fn check_program(&self, program: &str) -> Result<()> {
        if let Ok(name) = Path::new(program).strip_prefix(format!("{HOME}/bin")) {
            let path = self.bin.join(name);
            ensure!(path.exists(), "{} is not in {BIN_VARIABLE}, {:?}", name.display(), self.bin);
        }
        Ok(())
    }

    pub(super) fn binds(&self) -> Vec<Bind> {
        let system = SYSTEM.split(' ').map(|path| Bind::read_only(path, path));
        let devices = DEVICES.split(' ').map(|path| Bind::writable(path, path));
        let daemons =
            DAEMONS.map(|name| Bind::read_only(self.bin.join(name), format!("{HOME}/bin/{name}")));
        let rest = [
            Bind::read_only(&self.resources, format!("{HOME}/share/resources")),
            Bind::read_only(&self.jemalloc, JEMALLOC),
        ];
        system.chain(devices).chain(daemons).chain(rest).filter(|it| it.source.exists()).collect()
    }
}

fn find_jemalloc(chosen: Option<PathBuf>) -> Result<PathBuf> {
    let debian = format!("/usr/lib/{}-linux-gnu", env::consts::ARCH);
    let mut usual = [&debian, "/usr/lib64", "/usr/lib", "/usr/local/lib"]
        .into_iter()
        .map(|folder| Path::new(folder).join("libjemalloc.so.2"));
    let library = chosen.or_else(|| usual.find(|path| path.exists())).context("none was found")?;
    let library = std::path::absolute(library)?;
    // The loader only warns of a library that it cannot preload, so make jemalloc speak.
    let output = Supervised::run(
        Command::new("true").env("LD_PRELOAD", &library).env("MALLOC_CONF", "stats_print:true"),
    )?;
    ensure!(output.contains("jemalloc statistics"), "{} is not jemalloc", library.display());
    Ok(library)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn each_missing_piece_is_named() {
        let home = tempfile::tempdir().unwrap();
        let (bin, not_jemalloc) = (home.path().join("bin"), home.path().join("other.so"));
        let refusal = || {
            format!("{:#}", Image::find(Some(bin.clone()), Some(not_jemalloc.clone())).unwrap_err())
        };
        assert!(Image::find(None, None).unwrap_err().to_string().starts_with("set NEBULA_BIN_DIR"));

        fs::create_dir(&bin).unwrap();
        for daemon in &DAEMONS[..2] {
            assert!(refusal().contains(&format!("{daemon} is missing")), "{}", refusal());
            fs::write(bin.join(daemon), "").unwrap();
        }
        assert!(refusal().contains("share/resources is missing"), "{}", refusal());

        fs::create_dir_all(home.path().join("share/resources")).unwrap();
        fs::write(&not_jemalloc, "").unwrap();
        assert!(refusal().ends_with("other.so is not jemalloc"), "{}", refusal());
    }

    #[test]
    fn a_daemon_that_the_folder_lacks_is_named() {
        let empty = tempfile::tempdir().unwrap();
        let image =
            Image { bin: empty.path().into(), resources: PathBuf::new(), jemalloc: PathBuf::new() };

        let error = image.check_program("/usr/local/nebula/bin/nebula-graphd").unwrap_err();

        assert!(error.to_string().starts_with("nebula-graphd is not in NEBULA_BIN_DIR"), "{error}");
    }
}
