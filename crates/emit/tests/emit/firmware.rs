//! Runs the target operations in strict C99 on an emulated Cortex-M55, with and without its instructions.

use std::process::Command;

use precast_artifact::{BufferId, Program};
use precast_emit::c99;
use precast_kernel::TargetOp::*;
use precast_tensor::Tensor;

use crate::case::Case;
use crate::target_ops::only;

/// A whole program but for the cases, which writes to the standard output by semihosting.
const START: &str = r#"
static u32 ask_host(u32 operation, const void *argument) {
  register u32 r0 __asm__("r0") = operation;
  register const void *r1 __asm__("r1") = argument;
  __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
  return r0;
}
static void print(const void *bytes, u32 count) {
  u32 file = ask_host(1, (u32[]){(u32)":tt", 4, 3});
  ask_host(5, (u32[]){file, (u32)bytes, count});
}
KERNEL void cases(void);
void _start(void) {
  *(volatile u32 *)0xe000ed88 = 0xf00000; /* Turns Helium on. */
  __asm__ volatile("isb");
  cases();
  ask_host(0x18, (void *)0x20026);
}
__attribute__((section(".vectors"))) const struct { u32 stack; void (*reset)(void); } vectors = {0x20080000, _start};
"#;

const FLAGS: &str = "-std=c99 -pedantic -Wall -Wextra -Werror -O2 -mthumb -nostdlib \
    -Wl,--section-start=.vectors=0,-Ttext=0x1000,-Tbss=0x20000000 cases.c";

/// The kernels are called directly, and not by a program's steps.
struct NoSteps;

impl c99::Addresses for NoSteps {
    fn buffer(&self, _: BufferId) -> String {
        unreachable!()
    }

    fn scratch(&self, _: usize) -> String {
        unreachable!()
    }
}

/// A block that runs `case`, and writes its output to the standard output.
fn call(case: &Case) -> String {
    let (mut arrays, mut arguments) = (String::new(), String::new());
    for (n, input) in case.inputs.iter().enumerate() {
        let words: Vec<_> = input
            .bytes()
            .as_chunks()
            .0
            .iter()
            .map(|&word| format!("{}u", u32::from_le_bytes(word)))
            .collect();
        arrays += &format!("static const u32 in{n}[] = {{{}}};\n", words.join(","));
        arguments += &format!("(const void *)in{n}, ");
    }
    let (name, words) = (&case.kernel.name, case.expected.bytes().len() / 4);
    format!(
        "{{ {arrays} static u32 out[{words}]; {name}({arguments}(void *)out); print(out, sizeof out); }}\n"
    )
}

/// `machine` has the compiler's flags for the core. Nothing is linked but the cases, so a call of one of
/// the compiler's helpers fails.
fn check(target: &str, machine: &str, cases: &[Case]) {
    let (target, folder) = (target.parse().unwrap(), tempfile::tempdir().unwrap());
    let kernels: Vec<_> = cases.iter().map(|case| case.kernel.clone()).collect();
    let [functions, _] = c99::program(&Program::default(), &kernels, &target, &NoSteps);
    let (prelude, calls) = (c99::prelude(&target), cases.iter().map(call).collect::<String>());
    let text = format!("{prelude}{functions}{START}KERNEL void cases(void) {{\n{calls}}}\n");
    std::fs::write(folder.path().join("cases.c"), text).unwrap();
    let run = |line: &str| {
        let words: Vec<_> = line.split(' ').collect();
        let output = Command::new(words[0]).args(&words[1..]).current_dir(&folder).output().unwrap();
        assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
        output.stdout
    };
    run(&format!("arm-none-eabi-gcc {machine} {FLAGS}"));
    let mut outputs = run("qemu-system-arm -M mps3-an547 -display none -semihosting -kernel a.out");
    for case @ Case { expected, .. } in cases {
        let bytes: Vec<_> = outputs.drain(..expected.bytes().len()).collect();
        let output = Tensor::from_bytes(expected.dtype(), expected.shape().to_vec(), bytes.into()).unwrap();
        assert_eq!(case.mismatch(&output, expected, case.tolerance), None);
    }
}

#[test]
#[ignore = "needs cargo xtask test"]
fn instructions_and_their_definitions() {
    let ops = [DotI16, EvenBytes, OddBytes, MulAddLow, MulAddHigh, MulQ31, RoundingShift, SaturateI8];
    check("c99", "-mcpu=cortex-m3", &only(&ops, 1));
    check("cortex-m4", "-mcpu=cortex-m4", &only(&ops, 1));
    let ops = [MulQ31, RoundingShift, SaturateI8, DotAcross, Join];
    check("cortex-m55", "-mcpu=cortex-m55 -mfloat-abi=hard", &only(&ops, 4));
}
