//! Disables the planner's guards one at a time, in a copy of the workspace, and checks that the
//! simulation notices each.

use std::{
    fs,
    path::{Path, PathBuf},
    process::{Command, ExitCode},
};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use nebula_simulation::mutation_check::{MUTATIONS, Mutation};

/// What the simulation is built from.
const SOURCES: [&str; 7] = [
    "Cargo.toml",
    "Cargo.lock",
    "crds",
    "meta-client",
    "operator",
    "tests/stand-in",
    "tests/simulation",
];

/// The operator without its controllers, which take minutes to optimise. `MUTATION` is the guard that is off.
const LIBRARY: &str = r#"#![allow(warnings)]
pub mod backup;
pub mod desired;
pub mod facts;
pub mod job;
pub mod kind;
pub mod live;
pub mod names;
pub mod pass;
pub mod plan;
pub mod render;
pub mod report;
pub mod store;
pub mod transfer;
static MUTATION: std::sync::LazyLock<usize> =
    std::sync::LazyLock::new(|| std::env::var("MUTATION").unwrap().parse().unwrap());
"#;

/// Prints a table of the guards, and of the seed that caught the loss of each.
#[derive(Parser)]
struct Options {
    /// How many stories each guard may take.
    #[arg(long, default_value_t = 10_000)]
    runs: u64,
    /// Where to build. It is kept, so that dependencies are built once [default: target/mutation-check].
    #[arg(long)]
    target_dir: Option<PathBuf>,
}

fn main() -> Result<ExitCode> {
    let options = Options::parse();
    let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let target = options.target_dir.unwrap_or_else(|| workspace.join("target/mutation-check"));
    let target = std::path::absolute(target)?;
    let copy = tempfile::tempdir()?;
    for source in SOURCES {
        copy_tree(&workspace.join(source), &copy.path().join(source))
            .with_context(|| format!("copying {source}"))?;
    }

    let simulate = build(copy.path(), &target)?;

    println!("| Rule | Without the guard, the planner | First caught by |\n| --- | --- | --- |");
    let mut all_caught = true;
    for (index, mutation) in MUTATIONS.iter().enumerate() {
        let caught = first_catch(&simulate, index, mutation, options.runs)?;
        all_caught &= caught.is_some();
        let caught = caught.unwrap_or_else(|| "NOT CAUGHT".into());
        println!("| {:?} | {} | {caught} |", mutation.rule, mutation.effect);
    }
    Ok(if all_caught { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Builds `simulate` once, with a switch around every guard.
fn build(workspace: &Path, target: &Path) -> Result<PathBuf> {
    fs::write(workspace.join("operator/src/lib.rs"), LIBRARY)?;
    for (index, mutation) in MUTATIONS.iter().enumerate() {
        let path = workspace.join("operator/src").join(mutation.file);
        let mutated =
            mutation.apply(&fs::read_to_string(&path)?, &format!("*crate::MUTATION == {index}"));
        fs::write(&path, mutated.with_context(|| format!("{mutation:?} does not apply"))?)?;
    }
    let status = Command::new(env!("CARGO"))
        .args(["build", "--package", "nebula-simulation", "--bin", "simulate"])
        .args(["--profile", "simulation"])
        .current_dir(workspace)
        .env("CARGO_TARGET_DIR", target)
        .status()?;
    ensure!(status.success(), "the copy does not build");
    Ok(target.join("simulation/simulate"))
}

/// The first failure of the mutation's rule that is the mutation's doing.
fn first_catch(
    simulate: &Path,
    index: usize,
    mutation: &Mutation,
    runs: u64,
) -> Result<Option<String>> {
    let (rule, mut from) = (format!("{:?}", mutation.rule), 0);
    let run = |mutation: usize, from: u64, runs: u64| {
        let range = ["--from", &from.to_string(), "--runs", &runs.to_string()];
        let mut command = Command::new(simulate);
        command
            .args(range)
            .args(["--rule", &rule, "--whole"])
            .env("MUTATION", mutation.to_string());
        command.output()
    };
    loop {
        let output = run(index, from, runs - from)?;
        if output.status.success() {
            return Ok(None);
        }
        let report = String::from_utf8_lossy(&output.stdout);
        let line = report.lines().next().and_then(|line| line.strip_prefix("seed "));
        let (seed, detail) = line.and_then(|line| line.split_once(": ")).context("no report")?;
        if run(MUTATIONS.len(), seed.parse()?, 1)?.status.success() {
            let detail = detail.split_once(": ").map_or(detail, |(_, detail)| detail);
            return Ok(Some(format!("Seed {seed}: {}", detail.replace('|', ";"))));
        }
        from = seed.parse::<u64>()? + 1;
    }
}

fn copy_tree(from: &Path, to: &Path) -> std::io::Result<()> {
    if from.is_file() {
        return fs::copy(from, to).map(drop);
    }
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(from)? {
        let name = entry?.file_name();
        if name != "target" {
            copy_tree(&from.join(&name), &to.join(&name))?;
        }
    }
    Ok(())
}
