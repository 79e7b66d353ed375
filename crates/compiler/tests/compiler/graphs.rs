//! Seeded graphs on every target.

mod checks;
mod layers;
mod long_axes;
mod primitives;
mod trial;
mod values;

use std::collections::BTreeMap;
use std::num::NonZero;
use std::panic::{AssertUnwindSafe, catch_unwind};

use precast_artifact::{Arch, Feature, Target};
use precast_compiler::{Compiled, compile};
use precast_emit::BuildOptions;
use precast_graph::Model;
use precast_harness::gpu::INTEL;
use precast_harness::{Bounded, device_name};

use crate::machine::{Built, Machine};
use crate::suite::{Case, EVERY_LEVEL, Suite};
use primitives::Plan;
use trial::{Kind, Trial};

/// How many graphs share one library.
const BATCH: usize = 250;

/// The seeds that `PRECAST_TEST_SEEDS=FIRST..END` asks for, or with `/STEP` after it, one in so many.
fn chosen_seeds() -> Option<Vec<u64>> {
    let seeds = std::env::var("PRECAST_TEST_SEEDS").ok()?;
    let (range, step) = seeds.split_once('/').unwrap_or((&seeds, "1"));
    let (first, end) = range.split_once("..").expect("seeds are FIRST..END");
    Some((first.parse().unwrap()..end.parse().unwrap()).step_by(step.parse().unwrap()).collect())
}

/// Where a target's code runs. After `portable-` it is plain C, in the harness.
fn machine(name: &str) -> Machine {
    if let Some(target) = name.strip_prefix("portable-") {
        return Machine::harness(
            target.parse().unwrap(),
            BuildOptions { portable: true, ..BuildOptions::default() },
        );
    }
    let target: Target = name.parse().unwrap();
    match target.arch {
        Arch::Gpu if name.starts_with("cuda") => {
            let mut machine = Machine::device("cuda:0");
            machine.target = target;
            machine
        }
        Arch::Gpu => {
            let mut machine = Machine::device(INTEL);
            machine.target.features.retain(|&feature| feature != Feature::Spirv || target.has(feature));
            machine.target.units = target.units;
            machine
        }
        Arch::Hexagon => {
            let mut machine = Machine::device("hexagon-sim");
            machine.target = target;
            machine
        }
        arch if arch != Target::host().arch && target.is_cpu() => {
            Machine::harness(target, BuildOptions::default())
        }
        _ => Machine::cpu(target, NonZero::new(1)),
    }
}

/// What became of some graphs.
#[derive(Default)]
struct Tally {
    /// How many of each kind have run.
    graphs: BTreeMap<Kind, usize>,
    /// How many have most of their outputs' elements within bounds that would show an error of 1 %.
    sharp: usize,
    /// How many were compiled to Winograd's method.
    winograd: usize,
    failures: Vec<String>,
}

/// What `work` gives, or the message of its panic, so that the other graphs can go on.
fn attempt<T>(work: impl FnOnce() -> T) -> Result<T, String> {
    catch_unwind(AssertUnwindSafe(work)).map_err(|panic| match panic.downcast::<String>() {
        Ok(text) => *text,
        Err(panic) => panic.downcast_ref::<&str>().unwrap_or(&"a panic").to_string(),
    })
}

impl Tally {
    fn fail(&mut self, seed: u64, fault: &str, models: &[Model]) {
        let graph = models.last().map_or(String::new(), |model| model.graph.to_string());
        self.failures.push(format!("seed {seed} ({:?}): {fault}\n{graph}", Kind::of(seed)));
    }

    fn check(&mut self, machine: &Machine, seeds: &[u64]) {
        let (mut trials, mut all) = (Vec::new(), Vec::new());
        for &seed in seeds {
            let mut trial = Trial::new(seed);
            let compiled = attempt(|| {
                trial.draw();
                let one = |model| compile(model, &machine.target, &trial.options, &mut |_, _| {}).unwrap();
                trial.models.iter().map(one).collect::<Vec<_>>()
            });
            match compiled {
                Ok(compiled) => {
                    trials.push((all.len(), trial));
                    all.extend(compiled);
                }
                Err(fault) => self.fail(seed, &fault, &trial.models),
            }
        }
        match (attempt(|| machine.build(all)), &trials[..]) {
            (Ok(mut built), _) => {
                trials.iter().for_each(|(first, trial)| self.run(&mut built, *first, trial))
            }
            (Err(fault), [(_, trial)]) => self.fail(trial.seed, &fault, &trial.models),
            (Err(_), _) => {
                let seeds: Vec<u64> = trials.iter().map(|(_, trial)| trial.seed).collect();
                seeds.chunks(seeds.len().div_ceil(2).max(1)).for_each(|half| self.check(machine, half));
            }
        }
    }

    /// Runs a trial whose models start at `first`.
    fn run(&mut self, built: &mut Built, first: usize, trial: &Trial) {
        let is_winograd = uses_winograd(&built.all[first]);
        let outputs = attempt(|| {
            trial.runs.iter().map(|run| built.run(first + run.model, &run.inputs)).collect::<Vec<_>>()
        });
        if let Some(fault) = outputs.map_or_else(Some, |outputs| trial.fault(&outputs, is_winograd)) {
            self.fail(trial.seed, &fault, &trial.models);
        }
        *self.graphs.entry(Kind::of(trial.seed)).or_default() += 1;
        let outputs = || trial.runs.iter().flat_map(|run| &run.expected);
        let elements: usize = outputs().map(|expected| expected.tensor.len()).sum();
        let sharp: usize = outputs().map(Bounded::sharp_elements).sum();
        self.sharp += usize::from(2 * sharp > elements);
        self.winograd += usize::from(is_winograd);
    }
}

fn uses_winograd(compiled: &Compiled) -> bool {
    compiled.program.entry_points.iter().any(|name| name.contains("winograd"))
}

fn check(machine: &Machine, seeds: &[u64]) -> Tally {
    let (target, mut tally) = (&machine.target, Tally::default());
    seeds.chunks(BATCH).for_each(|batch| tally.check(machine, batch));
    let Tally { graphs, sharp, winograd, failures } = &tally;
    println!("{target} ran {graphs:?}: {sharp} with sharp bounds, and {winograd} by Winograd's method");
    assert!(failures.is_empty(), "on {target}:\n{}", failures.join("\n"));
    tally
}

/// A few graphs of each kind on each target. Every target has seeds of its own, from `first` on.
fn check_share(first: u64, targets: &[&str]) {
    for (target, start) in targets.iter().zip((first..).step_by(1000)) {
        let machine = machine(target);
        let marked = if machine.target.is_cpu() { Kind::Winograd } else { Kind::ReceptiveField };
        let counts = [
            (Kind::Primitives, 5),
            (Kind::FixedSizes, 1),
            (Kind::Batch, 1),
            (marked, 1),
            (Kind::LongAxis, 1),
        ];
        let of_kind = |(kind, count)| (start..).filter(move |&seed| Kind::of(seed) == kind).take(count);
        let seeds: Vec<u64> = counts.into_iter().flat_map(of_kind).collect();
        let tally = check(&machine, &seeds);
        assert!(2 * tally.sharp > seeds.len(), "the bounds are too wide to show much");
        assert!(marked != Kind::Winograd || tally.winograd > 0, "nothing reached Winograd's method");
    }
}

#[test]
fn on_each_level_of_x86() {
    check_share(0, &["x86-64", "x86-64-v3", "x86-64-v4", "x86-64-v4+vnni"]);
    check_share(13_000, &["x86-64-v3+avxvnni"]);
}

#[test]
fn on_microcontrollers() {
    check_share(4000, &["c99", "cortex-m4", "cortex-m55"]);
}

#[test]
#[ignore = "needs cargo xtask test"]
fn on_aarch64() {
    check_share(7000, &["aarch64", "aarch64+dotprod"]);
    check_share(14_000, &["aarch64+dotprod+i8mm+bf16"]);
}

#[test]
#[ignore = "needs cargo xtask test"]
fn on_gpus_in_both_languages() {
    check_share(9000, &["spirv", "opencl", "opencl+units=132"]);
}

#[test]
#[ignore = "needs cargo xtask test"]
fn on_cuda() {
    check_share(15_000, &["cuda-sm75", "cuda-sm90"]);
}

#[test]
#[ignore = "needs cargo xtask test"]
fn on_hexagon() {
    check_share(12_000, &["hexagon-v66"]);
}

/// `cargo xtask graphs` runs this, with `PRECAST_TEST_TARGET`.
#[test]
fn on_a_chosen_machine() {
    let machine = match (std::env::var("PRECAST_TEST_TARGET"), device_name()) {
        (Ok(target), _) => machine(&target),
        (_, device) if device == "cpu" => Machine::cpu(Target::host(), None),
        (_, device) => Machine::device(&device),
    };
    check(&machine, &chosen_seeds().unwrap_or_else(|| (10..14).collect()));
}

#[test]
fn the_text_of_a_graph_reads_back_as_that_graph() {
    for seed in 0..200 {
        let graph = Case::build(seed, |c| primitives::draw(c, &mut Plan::Wide, 8)).0.graph;
        let read = precast_graph::parse(&format!("{graph:#}"), &mut |_, _| panic!("every element is shown"));
        assert!(read.as_ref() == Ok(&graph), "seed {seed}: {:?}\n{graph}", read.err());
    }
}

/// Sorts and comparisons must agree exactly here, after any number of sums and products.
#[test]
fn deep_graphs_of_whole_numbers() {
    let seeds: Vec<u64> = chosen_seeds().unwrap_or_else(|| (0..36).collect());
    for (batch, level) in seeds.chunks(12).zip(EVERY_LEVEL.iter().cycle()) {
        let mut suite = Suite::default();
        suite.options.direct = true;
        for &seed in batch {
            suite.add(format!("seed {seed}"), |c| {
                c.rng.seed(seed);
                primitives::draw(c, &mut Plan::Whole, 14)
            });
        }
        suite.check(&[level]);
    }
}
