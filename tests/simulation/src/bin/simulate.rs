//! Runs many seeded stories, or replays one with a trace.

use std::{ops::ControlFlow, process::ExitCode, time::Instant};

use clap::Parser;
use nebula_simulation::{Failure, Story, search};

/// Runs the operator's planner through seeded stories, checking every rule.
#[derive(Parser)]
struct Options {
    /// How many stories to run.
    #[arg(long, default_value_t = 2000)]
    runs: u64,
    /// The first seed.
    #[arg(long, default_value_t = 0)]
    from: u64,
    /// How many stories to run at once.
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..))]
    threads: u16,
    /// Stop after this many failures.
    #[arg(long, default_value_t = 1)]
    failures: usize,
    /// Count only failures of the rule with this name.
    #[arg(long)]
    rule: Option<String>,
    /// Do not shrink the stories that fail.
    #[arg(long)]
    whole: bool,
    /// Print a digest of each story's writes, to show that a change leaves the planner's behaviour alone.
    #[arg(long, conflicts_with_all = ["threads", "failures", "rule", "seed"])]
    digests: bool,
    /// Replay this one seed with a trace, shrunk if it fails.
    #[arg(long, conflicts_with_all = ["runs", "from", "threads", "failures", "rule"])]
    seed: Option<u64>,
}

fn main() -> ExitCode {
    let options = Options::parse();
    let passed = match options.seed {
        Some(seed) => replay(seed, options.whole),
        None if options.digests => print_digests(&options),
        None => run(&options),
    };
    if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn run(options: &Options) -> bool {
    let (began, mut failures) = (Instant::now(), 0);
    let seeds = options.from..options.from.saturating_add(options.runs);
    let stats = search(seeds, options.threads.into(), |failure| {
        let rule = format!("{:?}", failure.violation.rule);
        if options.rule.as_ref().is_none_or(|wanted| *wanted == rule) {
            println!("{}\n", if options.whole { failure } else { failure.shrunk() });
            failures += 1;
        }
        if failures < options.failures { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    });
    println!(
        "{} runs passed ({} ended Ready or deleted) and {failures} failed in {:.1?}: {} passes, {} writes, \
         {} simulated hours",
        stats.runs,
        stats.ready,
        began.elapsed(),
        stats.passes,
        stats.writes,
        stats.time.as_secs() / 3600,
    );
    for (excuse, count) in stats.excused.counts() {
        println!("excused {count} times: {excuse:?}");
    }
    failures == 0
}

fn print_digests(options: &Options) -> bool {
    let mut passed = true;
    for seed in options.from..options.from.saturating_add(options.runs) {
        let result = Story::random(seed).run();
        passed &= result.is_ok();
        println!(
            "{seed} {}",
            result.map_or_else(|it| it.to_string(), |it| format!("{:016x}", it.digest))
        );
    }
    passed
}

fn replay(seed: u64, whole: bool) -> bool {
    let mut story = Story::random(seed);
    if !whole && let Err(violation) = story.run() {
        story = Failure { story, violation }.shrunk().story;
    }
    let result = story.trace();
    println!("\n{story}");
    result.inspect_err(|violation| println!("{violation}")).is_ok()
}
