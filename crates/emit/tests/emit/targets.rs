//! Runs every case on every target, with each compiler.

use precast_artifact::Target;
use precast_emit::{BuildOptions, Toolchain};
use precast_kernel::TargetOp;

use crate::case::{Case, Tolerance};
use crate::machine::Machine;
use crate::{device, maths, operations, primitives, target_ops};

fn all_cases(target: &Target) -> Vec<Case> {
    let lanes = target.vector_bytes() / 4;
    [operations::cases(lanes, target.has_fma()), primitives::cases(lanes), maths::cases(lanes)]
        .into_iter()
        .flatten()
        .collect()
}

/// Runs the cases on each machine. All must be right, and agree to the bit.
fn check(machines: &[Machine], cases: &[Case]) {
    let results: Vec<_> = machines.iter().map(|machine| machine.run(cases)).collect();
    let mut problems = Vec::new();
    for (machine, outputs) in machines.iter().zip(&results) {
        for ((case, output), first) in cases.iter().zip(outputs).zip(&results[0]) {
            let wrong = case.mismatch(output, &case.expected, case.tolerance);
            let differs =
                || Some(case.mismatch(output, first, Tolerance::Exact)? + " as on the first machine");
            problems
                .extend(wrong.or_else(differs).map(|problem| format!("{:?}: {problem}", machine.options)));
        }
    }
    assert!(problems.is_empty(), "on {}:\n{}", machines[0].target, problems.join("\n"));
}

fn portable(machine: &Machine) -> Machine {
    Machine { options: BuildOptions { portable: true, ..machine.options }, ..machine.clone() }
}

/// Checks a portable build, and a native one where this machine can run it.
fn check_both(target: &str, cases: impl FnOnce(&Target) -> Vec<Case>) {
    let native = Machine::new(target);
    let runs = native.target.runs_on(&Target::detected());
    let machines: Vec<_> = [portable(&native)].into_iter().chain(runs.then(|| native.clone())).collect();
    check(&machines, &cases(&native.target));
}

/// The x86 levels that this machine has, or its own target on another architecture.
fn native_machines() -> impl Iterator<Item = Machine> {
    let machines = ["x86-64", "x86-64-v3", "x86-64-v4", "aarch64"].map(Machine::new);
    machines.into_iter().filter(|machine| machine.target.runs_on(&Target::host()))
}

#[test]
fn baseline_x86() {
    check_both("x86-64", all_cases);
}

#[test]
fn avx2() {
    check_both("x86-64-v3", all_cases);
}

#[test]
fn avx512() {
    check_both("x86-64-v4", all_cases);
}

#[test]
fn avx512_with_dot_products() {
    let ops = [TargetOp::DotU8I8, TargetOp::DotU8I8Short, TargetOp::DotI16];
    check_both("x86-64-v4+vnni", |_| {
        [4, 8, 16].into_iter().flat_map(|n| target_ops::only(&ops, n)).collect()
    });
    check_both("x86-64-v4+bf16", |_| target_ops::only(&[TargetOp::DotBf16], 16));
}

#[test]
fn avx2_with_dot_products() {
    let ops = [TargetOp::DotU8I8, TargetOp::DotI16];
    check_both("x86-64-v3+avxvnni", |_| [4, 8].into_iter().flat_map(|n| target_ops::only(&ops, n)).collect());
}

#[test]
#[ignore = "needs cargo xtask test"]
fn arm_matrix_instructions_and_their_definitions() {
    use TargetOp::{DotI8I8, DotU8I8, MatMulBf16, MatMulU8I8};
    let mut cases = target_ops::only(&[DotU8I8, DotI8I8, MatMulU8I8, MatMulBf16], 4);
    cases.extend(target_ops::by_lane());
    let machine = Machine::new("aarch64+dotprod+i8mm+bf16");
    check(&[portable(&machine), Machine { cc: Some("clang"), ..machine.clone() }, machine], &cases);
}

#[test]
#[ignore = "needs cargo xtask test"]
fn hexagon_instructions_and_their_definitions() {
    use TargetOp::{AddBytes, DotU8I8, DotU8U8, MulHalf, MulHigh, PackI8, PackI16, PackU8};
    let mut cases = target_ops::only(&[DotU8I8, DotU8U8, MulHigh, MulHalf, PackI16, PackU8, PackI8], 32);
    cases.extend(target_ops::only(&[AddBytes, MulHigh], 1));
    let machine = Machine::new("hexagon-v66");
    check(&[portable(&machine)], &cases);
    device::check("hexagon-sim", precast_device::CodeFormat::Elf, &cases, |kernels| {
        let library =
            Toolchain::find(None).unwrap().build(kernels, &machine.target, &machine.options, |_, _| ());
        library.unwrap_or_else(|error| panic!("{error}")).code
    });
}

#[test]
#[ignore = "needs cargo xtask test"]
fn neon() {
    let machine = Machine::new("aarch64");
    let cases = all_cases(&machine.target);
    check(&[machine], &cases);
    check(&[Machine::new("aarch64+dotprod")], &target_ops::cases(4));
}

#[test]
#[ignore = "needs cargo xtask test"]
fn clang() {
    for machine in native_machines().chain([Machine::new("aarch64+dotprod")]) {
        let cases = all_cases(&machine.target);
        check(&[Machine { cc: Some("clang"), ..machine }], &cases);
    }
}

fn sanitised() -> Machine {
    let options = BuildOptions { sanitise: true, ..BuildOptions::default() };
    Machine { target: Target::host(), options, cc: None }
}

#[test]
#[ignore = "needs cargo xtask test"]
fn sanitisers_find_nothing() {
    check(&[sanitised()], &all_cases(&Target::host()));
}

#[test]
#[ignore = "needs cargo xtask test"]
#[should_panic = "heap-buffer-overflow"]
fn sanitisers_find_an_overrun() {
    let [short, long] = [60, 61].map(|length| crate::case::sample(precast_tensor::DType::F32, length, 0));
    sanitised().run(&[Case::lanewise("overrun", 4, &[short], long, |_, x| x[0])]);
}
