//! Child processes that cannot outlive their owner.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, kill_process, kill_process_group};

const EXIT_POLL: Duration = Duration::from_millis(10);
const LOG_TAIL_LINES: usize = 15;

/// A signal for a [`Supervised`] program.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    /// Freezes it.
    Stop,
    /// Thaws it.
    Cont,
    /// Asks it to end.
    Term,
    /// Ends it at once.
    Kill,
}

/// A program that is killed, with its children, when this value is dropped or its owner dies.
#[derive(Debug)]
pub struct Supervised {
    name: String,
    program: Child,
    log: PathBuf,
    watchdog: Watchdog,
}

impl Supervised {
    /// Starts `command`, appending its standard output and error to the file `log`.
    pub fn spawn(command: &mut Command, log: impl Into<PathBuf>) -> Result<Self> {
        let log = log.into();
        let name = command.get_program().to_string_lossy().into_owned();
        let output = File::options()
            .create(true)
            .append(true)
            .open(&log)
            .with_context(|| format!("cannot open {}", log.display()))?;
        // The program joins the watchdog's process group, which is what `kill 0` ends.
        let watchdog = Watchdog::spawn("kill -KILL 0", None)?;
        let program = command
            .process_group(watchdog.group().as_raw_nonzero().get())
            .stdin(Stdio::null())
            .stdout(output.try_clone()?)
            .stderr(output)
            .spawn()
            .with_context(|| format!("cannot start {name}"))?;
        Ok(Self { name, program, log, watchdog })
    }

    /// The process id of the program itself.
    pub fn pid(&self) -> u32 {
        self.program.id()
    }

    /// The file that holds the program's output.
    pub fn log_path(&self) -> &Path {
        &self.log
    }

    /// Everything the program has written so far.
    pub fn log(&self) -> Result<String> {
        let bytes =
            fs::read(&self.log).with_context(|| format!("cannot read {}", self.log.display()))?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// Signals the program; fails if it has already ended.
    pub fn signal(&mut self, signal: Signal) -> Result<()> {
        // Once the program is reaped, its id may belong to a stranger.
        if let Some(status) = self.exit_status()? {
            bail!("cannot send {signal:?}: {}", self.describe_exit(status));
        }
        let number = match signal {
            Signal::Stop => rustix::process::Signal::STOP,
            Signal::Cont => rustix::process::Signal::CONT,
            Signal::Term => rustix::process::Signal::TERM,
            Signal::Kill => rustix::process::Signal::KILL,
        };
        Ok(kill_process(Pid::from_child(&self.program), number)?)
    }

    /// How the program ended, or `None` while it runs.
    pub fn exit_status(&mut self) -> Result<Option<ExitStatus>> {
        Ok(self.program.try_wait()?)
    }

    /// Waits for the program to end.
    pub async fn wait(&mut self) -> Result<ExitStatus> {
        loop {
            if let Some(status) = self.exit_status()? {
                return Ok(status);
            }
            tokio::time::sleep(EXIT_POLL).await;
        }
    }

    pub(crate) fn wait_blocking(&mut self) -> Result<ExitStatus> {
        Ok(self.program.wait()?)
    }

    /// Runs `command` to its end, blocking the thread. A failure quotes the end of its output.
    pub(crate) fn run(command: &mut Command) -> Result<String> {
        let log = tempfile::NamedTempFile::new()?;
        let mut process = Self::spawn(command, log.path())?;
        let status = process.wait_blocking()?;
        ensure!(status.success(), process.describe_exit(status));
        process.log()
    }

    pub(crate) fn describe_exit(&self, status: ExitStatus) -> String {
        let log = self.log().unwrap_or_default();
        let lines: Vec<_> = log.lines().collect();
        let tail = lines[lines.len().saturating_sub(LOG_TAIL_LINES)..].join("\n");
        format!("{} ended with {status}; its last words were:\n{tail}", self.name)
    }
}

impl Drop for Supervised {
    fn drop(&mut self) {
        // Each of these fails only if its target is already gone.
        let _ = kill_process_group(self.watchdog.group(), rustix::process::Signal::KILL);
        let _ = self.program.kill();
        let _ = self.program.wait();
    }
}

/// A shell that runs a script if its owner dies without dropping it.
///
/// It blocks on a pipe whose other end only the owner holds, and which the kernel closes however
/// the owner ends. It leads its own process group, so Ctrl-C does not reach it.
#[derive(Debug)]
pub(crate) struct Watchdog(Child);

impl Watchdog {
    /// `script` sees `argument` as `$1`.
    pub(crate) fn spawn(script: &str, argument: Option<&Path>) -> Result<Self> {
        // An orphaned group with a frozen member is sent SIGHUP, just when the script is due.
        Command::new("/bin/sh")
            .args(["-c", &format!("trap '' HUP INT TERM; read -r _; {script}"), "watchdog"])
            .args(argument)
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .map(Self)
            .context("cannot start /bin/sh")
    }

    fn group(&self) -> Pid {
        Pid::from_child(&self.0)
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
