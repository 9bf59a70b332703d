//! Gives operator programs the same work on the local cluster, and reads what it cost from their
//! processes and the API server's audit log. See docs/performance.md.

mod catalogue;
mod figures;
mod fleet;
mod floor;
mod growth;
mod latency;
mod process;
mod real;
mod rig;
mod scale_in;
mod single;
mod thousands;
mod unrelated;

use std::{fs, path::PathBuf};

use anyhow::{Context, Result, ensure};
use clap::{Parser, ValueEnum};
use figures::Figures;
use nebula_local_cluster::LocalCluster;
use nebula_scenarios::{Stage, cargo_build};
use rig::{Contender, Rig};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Measures this operator, and optionally another beside it. It takes about 20 minutes for each.
#[derive(Parser)]
#[command(name = "cargo bench-operator")]
struct Options {
    /// This operator's program. Default: a release build of the checkout.
    #[arg(long, value_name = "FILE")]
    program: Option<PathBuf>,
    /// Another operator's program, such as the official controller-manager.
    #[arg(long, value_name = "FILE", requires = "other_crds")]
    other: Option<PathBuf>,
    /// A folder with that operator's CRDs, one in each file.
    #[arg(long, value_name = "FOLDER", requires = "other")]
    other_crds: Option<PathBuf>,
    /// Leaves this operator out.
    #[arg(long, requires = "other")]
    only_other: bool,
    /// The size of the large fleet. The small one has a tenth of it.
    #[arg(long, default_value_t = 200, value_parser = clap::value_parser!(u16).range(10..))]
    clusters: u16,
    /// The work to do. Default: all but the last two.
    #[arg(value_enum)]
    work: Vec<Work>,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Work {
    /// One cluster: memory, and the time to answer an edit.
    Single,
    /// From 6 hosts to 3, with 10 spaces.
    ScaleIn,
    /// Creating the small fleet.
    SmallFleet,
    /// Creating the large fleet, leaving it alone, editing it, crowding it and restarting.
    Fleet,
    /// Ten times the hosts, and ten times the partitions. This operator only.
    Growth,
    /// One cluster with 300 spaces, left alone and then edited. This operator only.
    Catalogue,
    /// Ten times the large fleet, on light nodes. This operator only, and only when named.
    Thousands,
    /// A scale-in and a rolling update of real daemons. Only when named, by `cargo bench-real`.
    Real,
}

/// What runs if nothing is named.
const USUAL: [Work; 6] =
    [Work::Single, Work::ScaleIn, Work::SmallFleet, Work::Fleet, Work::Growth, Work::Catalogue];

#[tokio::main]
async fn main() -> Result<()> {
    let options = Options::parse();
    // Every simulated daemon listens on several sockets.
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })?;

    let contenders = contenders(&options)?;
    let all = if options.work.is_empty() { &USUAL[..] } else { &options.work };
    let (mut figures, mut failures) = (Figures::default(), Vec::new());
    for work in all {
        for contender in &contenders {
            figures.turn_to(contender.name);
            if let Err(error) = run(*work, contender, options.clusters.into(), &mut figures).await {
                failures.push(format!("{work:?}, {}: {error:#}", contender.name));
                eprintln!("{work:?} failed: {error:#}");
            }
        }
    }
    println!("{figures}");
    ensure!(failures.is_empty(), "some work did not end:\n{}", failures.join("\n"));
    Ok(())
}

async fn run(work: Work, contender: &Contender, size: usize, figures: &mut Figures) -> Result<()> {
    match work {
        Work::Single => single::run(&Rig::start(contender, 8).await?, figures).await,
        Work::ScaleIn => scale_in::run(&mut Rig::start(contender, 30).await?, figures).await,
        Work::SmallFleet => {
            let rig = Rig::start(contender, size / 10 * fleet::PODS).await?;
            fleet::create(&rig, size / 10, figures).await.map(drop)
        }
        Work::Fleet => {
            fleet::run(&mut Rig::start(contender, size * fleet::PODS).await?, size, figures).await
        }
        Work::Growth if contender.is_ours => growth::run(contender, figures).await,
        Work::Catalogue if contender.is_ours => {
            catalogue::run(&Rig::start(contender, fleet::PODS).await?, figures).await
        }
        Work::Thousands if contender.is_ours => {
            let local = LocalCluster::start_light(&contender.crds).await?;
            let mut rig = Rig::on(local, contender, size * 10 * fleet::PODS).await?;
            thousands::run(&mut rig, size * 10, figures).await
        }
        Work::Real => {
            let local = LocalCluster::start_real(&contender.crds).await?;
            real::run(&mut Rig::on(local, contender, 8).await?, figures).await
        }
        Work::Growth | Work::Catalogue | Work::Thousands => Ok(()),
    }
}

fn contenders(options: &Options) -> Result<Vec<Contender>> {
    let program = match &options.program {
        Some(program) => program.clone(),
        None => cargo_build(["--release", "--package=nebula-operator", "--bin=nebula-operator"])?
            .join("release/nebula-operator"),
    };
    let mut all =
        vec![Contender { name: "Ours", program, crds: Stage::all_crds()?, is_ours: true }];
    if let Some((program, folder)) = options.other.clone().zip(options.other_crds.as_ref()) {
        let read = |file: std::io::Result<fs::DirEntry>| {
            anyhow::Ok(serde_yaml::from_str(&fs::read_to_string(file?.path())?)?)
        };
        let crds =
            fs::read_dir(folder).map_err(Into::into).and_then(|files| files.map(read).collect());
        let crds = crds.with_context(|| format!("cannot read CRDs from {}", folder.display()))?;
        all.push(Contender { name: "Other", program, crds, is_ours: false });
    }
    all.retain(|contender| !(contender.is_ours && options.only_other));
    for Contender { program, .. } in &all {
        ensure!(
            program.is_file(),
            "{} is not a file; name an operator's program",
            program.display()
        );
    }
    Ok(all)
}
