//! The `nebula-operator` program, with no cluster.

mod flags;
mod hashes;
mod render;

use std::{
    io::Write,
    process::{Command, Stdio},
};

struct Ended {
    code: Option<i32>,
    out: String,
    err: String,
}

impl Ended {
    #[track_caller]
    fn printed(self) -> String {
        assert_eq!(self.code, Some(0), "{}", self.err);
        self.out
    }

    #[track_caller]
    fn assert_refused(&self, code: i32, words: &[&str]) {
        assert_eq!((self.code, self.out.as_str()), (Some(code), ""), "{words:?}: {}", self.err);
        assert!(words.iter().all(|word| self.err.contains(word)), "{words:?}: {}", self.err);
    }
}

/// The program, where it can find no kubeconfig.
fn program(arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_nebula-operator"));
    command.env_clear().env("HOME", env!("CARGO_TARGET_TMPDIR"));
    command.args(arguments.split_whitespace());
    command
}

fn run(mut command: Command, input: impl AsRef<[u8]>) -> Ended {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    // It stops reading a file that is too large.
    child.stdin.take().unwrap().write_all(input.as_ref()).ok();
    let ended = child.wait_with_output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Ended { code: ended.status.code(), out: text(ended.stdout), err: text(ended.stderr) }
}

#[test]
fn crds_prints_the_definitions() {
    let printed: Vec<serde_json::Value> =
        serde_saphyr::from_multiple(&run(program("crds"), "").printed()).unwrap();
    assert_eq!(printed[0], nebula_crds::definition());
    assert_eq!(printed[1..4], nebula_crds::backup_definitions());
    assert_eq!(printed[4..], [nebula_crds::autoscaler_definition()]);
}
