//! The planner, against a simulation of runs in which no buffer may lose what it holds.

use precast_artifact::*;

use crate::sample::{buffer, dispatch, size};

fn program(lengths: &[usize], steps: Vec<Step>) -> Program {
    let buffers = lengths.iter().map(|length| buffer(BufferKind::Temporary, &length.to_string())).collect();
    Program { buffers, steps, ..Program::default() }
}

fn repeat(body: Vec<Step>) -> Step {
    Step::Loop { condition: size("1"), body }
}

/// Steps that each write a new buffer, which is named first, and read some that are in scope.
fn random_steps(
    rng: &mut fastrand::Rng,
    lengths: &mut Vec<usize>,
    mut scope: Vec<u32>,
    depth: u32,
) -> Vec<Step> {
    let step = |_| {
        let mut block = |rng: &mut _| random_steps(rng, lengths, scope.clone(), depth + 1);
        match rng.u32(0..if depth < 3 { 8 } else { 6 }) {
            6 => repeat(block(rng)),
            7 => Step::If { condition: size("1"), then: block(rng), otherwise: block(rng) },
            _ => {
                let mut bindings = vec![lengths.len() as u32];
                bindings.extend((0..2).filter_map(|_| rng.choice(&scope)));
                scope.push(bindings[0]);
                lengths.push(rng.usize(0..1000));
                dispatch(&bindings)
            }
        }
    };
    (0..8).map(step).collect()
}

/// Runs `steps`, marking each line of the arena with the buffer that last wrote it.
fn simulate(steps: &[Step], plan: &Plan, lengths: &[usize], owners: &mut [usize], rng: &mut fastrand::Rng) {
    let lines = |n: usize| plan.offsets[n] / ALIGNMENT..(plan.offsets[n] + lengths[n]).div_ceil(ALIGNMENT);
    for step in steps {
        match step {
            Step::Dispatch(Dispatch { bindings, .. }) => {
                owners[lines(bindings[0].0 as usize)].fill(bindings[0].0 as usize);
                for n in bindings.iter().map(|buffer| buffer.0 as usize) {
                    assert!(
                        plan.offsets[n].is_multiple_of(ALIGNMENT)
                            && owners[lines(n)].iter().all(|&owner| owner == n)
                    );
                }
            }
            Step::Loop { body, .. } => (0..2).for_each(|_| simulate(body, plan, lengths, owners, rng)),
            _ => simulate(step.blocks()[rng.usize(0..2)], plan, lengths, owners, rng),
        }
    }
}

#[test]
fn no_buffer_is_overwritten_while_it_is_needed() {
    for seed in 0..200 {
        let (mut rng, mut lengths) = (fastrand::Rng::with_seed(seed), Vec::new());
        let steps = random_steps(&mut rng, &mut lengths, Vec::new(), 0);
        let program = program(&lengths, steps);
        let plan = program.plan(&[]).unwrap();
        simulate(
            &program.steps,
            &plan,
            &lengths,
            &mut vec![usize::MAX; plan.arena_bytes / ALIGNMENT],
            &mut rng,
        );
    }
}

#[test]
fn a_chain_takes_turns_in_two_places() {
    let plan =
        program(&[1000; 10_000], (1..10_000).map(|n| dispatch(&[n - 1, n])).collect()).plan(&[]).unwrap();
    assert_eq!(plan.arena_bytes, 2048);
}

#[test]
fn the_memory_freed_last_is_used_first() {
    let steps = [&[0, 1, 2, 3][..], &[2], &[4], &[1, 3]].map(dispatch);
    assert_eq!(program(&[64; 5], steps.to_vec()).plan(&[]).unwrap().offsets, [0, 64, 128, 192, 128]);
}

#[test]
fn what_a_loop_leaves_behind_lasts_through_all_of_it() {
    let steps = vec![repeat(vec![dispatch(&[0]), dispatch(&[1]), dispatch(&[2])]), dispatch(&[1])];
    assert_eq!(program(&[64; 3], steps).plan(&[]).unwrap().offsets, [64, 0, 64]);
}

#[test]
fn symbolic_sizes_are_planned_once_known_and_late_ones_take_turns() {
    let mut program = program(&[], [&[0, 1, 2][..], &[2, 3], &[3, 4]].map(dispatch).to_vec());
    program.symbols = [SymbolSource::Shape, SymbolSource::Step]
        .map(|source| SymbolDecl { name: "n".to_owned(), source })
        .to_vec();
    program.buffers =
        ["s0*s0", "s0*s0", "s1", "s1", "s1"].map(|bytes| buffer(BufferKind::Temporary, bytes)).to_vec();
    let arena = |symbols| program.plan(symbols).map(|plan| plan.arena_bytes);
    assert_eq!([arena(&[]), arena(&[10, 0]), arena(&[1 << 40, 0])], [None, Some(256), None]);
    let lifetimes = Lifetimes::of(&program);
    assert_eq!(lifetimes.plan(&[usize::MAX / 2, usize::MAX / 2, 0, 0, 0]), None);
    assert_eq!(lifetimes.late_groups(), [(BufferId(2), 0), (BufferId(3), 1), (BufferId(4), 0)]);
}
