//! What is in the images that are made from this machine's programs.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::tools::system_program;
use crate::Supervised;
use crate::runtime::{HOME, Image};

pub(super) const PAUSE_IMAGE: &str = "localhost/pause:1";
pub(super) const VENDOR_IMAGES: [&str; 5] = [
    "docker.io/vesoft/nebula-metad:v3.8.0",
    "docker.io/vesoft/nebula-storaged:v3.8.0",
    "docker.io/vesoft/nebula-graphd:v3.8.0",
    "docker.io/vesoft/nebula-console:v3.8.0",
    "docker.io/vesoft/nebula-alpine:latest",
];

/// Some of what the vendor's base image, CentOS 7, has. Its `sh` is bash.
const DAEMON_TOOLS: &str =
    "bash cat chmod cp date df du env find grep head id ls mkdir mv rm sed sleep stat tail touch";

/// The files and settings of one image. Its hash changes when one of the files does.
#[derive(Hash)]
pub(super) struct Contents {
    pub(super) name: String,
    entries: BTreeMap<PathBuf, Entry>,
    /// Dockerfile instructions.
    settings: String,
}

#[derive(Hash)]
enum Entry {
    Copy { source: PathBuf, modified: SystemTime },
    Link(&'static str),
    Text(&'static str),
    Folder { mode: u32 },
}

/// The pods' sandbox image, and the two bases of the operator's Dockerfile.
pub(super) fn bases() -> Result<Vec<Contents>> {
    let mut pause = Contents::new(PAUSE_IMAGE, r#"ENTRYPOINT ["sleep", "inf"]"#);
    pause.add_busybox()?;
    // docker.sh mounts the compilers into it.
    let settings = "ENV PATH=/rust/bin:/usr/bin CARGO_HOME=/cargo";
    let build = Contents::new("localhost/build-base:latest", settings);
    // Like distroless/cc, it has the libraries of a Rust program, the public CAs, and no shell.
    let mut runtime = Contents::new("localhost/runtime-base:latest", "");
    runtime.add_libraries_of(&std::env::current_exe()?)?;
    let authorities = "/etc/ssl/certs/ca-certificates.crt";
    runtime.add_file(Path::new(authorities), authorities)?;
    Ok(vec![pause, build, runtime])
}

/// Images with the vendor's names, paths and user, which is root, around the given programs.
pub(super) fn like_the_vendors() -> Result<Vec<Contents>> {
    let given = Image::from_environment()?;
    let program = |name: &str| {
        let path = given.bin.join(name);
        ensure!(path.exists(), "{} is missing; real nodes need it too", path.display());
        Ok(path)
    };
    let [metad, storaged, graphd, console, alpine] = VENDOR_IMAGES;
    let mut images = Vec::new();
    for (name, daemon) in [(metad, "metad"), (storaged, "storaged"), (graphd, "graphd")] {
        let path = format!("{HOME}/bin/nebula-{daemon}");
        // The vendor links jemalloc in, and storaged does not work properly without it.
        let jemalloc = "/usr/lib/libjemalloc.so.2";
        let settings =
            format!("WORKDIR {HOME}\nENV LD_PRELOAD={jemalloc}\nENTRYPOINT {}", json!([path]));
        let mut image = Contents::new(name, &settings);
        image.add_program(&program(&format!("nebula-{daemon}"))?, &path)?;
        image.add_program(&given.jemalloc, jemalloc)?;
        image.add_file(&given.resources, format!("{HOME}/share/resources"))?;
        for folder in ["data", "etc", "logs", "pids"] {
            image.add(format!("{HOME}/{folder}"), Entry::Folder { mode: 0o755 });
        }
        image.add_tools(DAEMON_TOOLS)?;
        image.add("/usr/bin/sh", Entry::Link("bash"));
        images.push(image);
    }

    let mut image = Contents::new(console, r#"ENTRYPOINT ["nebula-console"]"#);
    image.add_busybox()?;
    image.add_program(&program("nebula-console")?, "/usr/local/bin/nebula-console")?;
    images.push(image);

    let mut image = Contents::new(alpine, "");
    image.add_busybox()?;
    image.add_tools("bash logrotate")?;
    images.push(image);
    Ok(images)
}

impl Contents {
    fn new(name: &str, settings: &str) -> Self {
        let mut image =
            Self { name: name.into(), entries: BTreeMap::new(), settings: settings.into() };
        for (link, target) in [("/bin", "usr/bin"), ("/lib", "usr/lib"), ("/lib64", "usr/lib64")] {
            image.add(link, Entry::Link(target));
        }
        image.add("/tmp", Entry::Folder { mode: 0o1777 });
        image.add("/etc/passwd", Entry::Text("root:x:0:0:root:/root:/bin/sh\n"));
        image.add("/etc/group", Entry::Text("root:x:0:\n"));
        image.add("/root", Entry::Folder { mode: 0o700 });
        image
    }

    fn add(&mut self, path: impl Into<PathBuf>, entry: Entry) {
        self.entries.insert(path.into(), entry);
    }

    /// Adds a file, or a folder with all that is in it.
    fn add_file(&mut self, source: &Path, path: impl Into<PathBuf>) -> Result<()> {
        let path = path.into();
        let about = source.metadata().with_context(|| format!("no {}", source.display()))?;
        if about.is_dir() {
            for child in fs::read_dir(source)? {
                let child = child?;
                self.add_file(&child.path(), path.join(child.file_name()))?;
            }
        } else {
            self.add(path, Entry::Copy { source: source.into(), modified: about.modified()? });
        }
        Ok(())
    }

    fn add_program(&mut self, source: &Path, path: &str) -> Result<()> {
        self.add_libraries_of(source)?;
        self.add_file(source, path)
    }

    fn add_libraries_of(&mut self, program: &Path) -> Result<()> {
        // ldd fails on a static program, which needs no library.
        let listing = Command::new("ldd").arg(program).output().context("cannot run ldd")?.stdout;
        let listing = String::from_utf8(listing)?;
        ensure!(
            !listing.contains("not found"),
            "{} lacks a library:\n{listing}",
            program.display()
        );
        for library in listing.split_whitespace().filter(|word| word.starts_with('/')) {
            let prefix = if library.starts_with("/lib") { "/usr" } else { "" };
            self.add_file(Path::new(library), format!("{prefix}{library}"))?;
        }
        Ok(())
    }

    fn add_tools(&mut self, names: &str) -> Result<()> {
        names.split(' ').try_for_each(|name| {
            self.add_program(&system_program(name)?, &format!("/usr/bin/{name}"))
        })
    }

    /// The shell and the tools of Alpine.
    fn add_busybox(&mut self) -> Result<()> {
        let names = Supervised::run(Command::new(system_program("busybox")?).arg("--list"))?;
        for name in names.lines() {
            self.add(format!("/usr/bin/{name}"), Entry::Link("busybox"));
        }
        self.add_tools("busybox")
    }

    pub(super) fn write_build_context(&self, folder: &Path) -> Result<()> {
        for (path, entry) in &self.entries {
            let path = folder.join("root").join(path.strip_prefix("/")?);
            fs::create_dir_all(path.parent().context("no parent")?)?;
            match entry {
                Entry::Copy { source, .. } => drop(fs::copy(source, path)?),
                Entry::Link(target) => symlink(target, path)?,
                Entry::Text(text) => fs::write(path, text)?,
                Entry::Folder { mode } => {
                    fs::create_dir(&path)?;
                    fs::set_permissions(path, Permissions::from_mode(*mode))?;
                }
            }
        }
        let dockerfile = format!("FROM scratch\nCOPY root /\n{}\n", self.settings);
        Ok(fs::write(folder.join("Dockerfile"), dockerfile)?)
    }
}
