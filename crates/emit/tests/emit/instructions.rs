//! Reads the machine code of inner loops, which must hold nothing that the IR did not ask for.
#![cfg(target_arch = "x86_64")]

use std::collections::BTreeMap;
use std::process::Command;

use precast_emit::{BuildOptions, Toolchain};
use precast_kernel::{Builder, Kernel, TargetOp, Type, Value, maths};
use precast_tensor::{DType, Range, Size, Symbol};

fn extent(id: u32) -> Size {
    Size::from(&Symbol { id, range: Range::Extent })
}

/// A column of tiles of 6 rows, over a packed panel, for any depth and row stride. What the
/// epilogue needs is loaded once, and so competes with the sums for registers.
fn tile(ty: Type, vectors: usize, step: impl Fn(&mut Builder, [Value; 3]) -> Value) -> Kernel {
    let mut b = Builder::new(&[1, 1, 1].map(Size::from));
    let [rows, panel, output] = [false, false, true].map(|written| b.global(ty.dtype, written));
    let zero = b.operand(0, ty);
    b.repeat(8, |b, tile| {
        let sums: Vec<_> = (0..6 * vectors).map(|_| b.variable(zero)).collect();
        b.repeat(extent(0), |b, k| {
            let weights: Vec<_> =
                (0..vectors).map(|n| b.load(ty, panel, (&k * vectors + n) * ty.lanes)).collect();
            for (row, sums) in sums.chunks(vectors).enumerate() {
                let x = b.load(Type::scalar(ty.dtype), rows, extent(1) * (&tile * 6 + row) + &k);
                for (&sum, &weights) in sums.iter().zip(&weights) {
                    b.update(sum, |b, sum| step(b, [sum, x, weights]));
                }
            }
        });
        for (n, sum) in sums.into_iter().enumerate() {
            let (sum, bias) = (b.read(sum), b.load(ty, panel, n % vectors * ty.lanes));
            let biased = b.add(sum, bias);
            let held = b.min(6, biased);
            b.store(output, (&tile * 24 + n) * ty.lanes, held);
        }
    });
    b.finish("tile".into()).0
}

fn map(from: Type, to: DType, function: impl FnOnce(&mut Builder, Value) -> Value) -> Kernel {
    let mut b = Builder::new(&[1, 1, 1].map(Size::from));
    let (input, output) = (b.global(from.dtype, false), b.global(to, true));
    b.repeat(extent(0), |b, n| {
        let x = b.load(from, input, &n * from.lanes);
        let y = function(b, x);
        b.store(output, n * from.lanes, y);
    });
    b.finish("map".into()).0
}

/// The vector instructions of the kernel's innermost loop, counted by mnemonic. Plain loads and stores
/// are left out, and none may touch the stack.
fn inner_loop(kernel: Kernel, target: &str) -> BTreeMap<String, usize> {
    let toolchain = Toolchain::find(Some("gcc".as_ref())).unwrap();
    let symbol = format!("--disassemble={}", kernel.name);
    let library =
        toolchain.build(&[kernel], &target.parse().unwrap(), &BuildOptions::default(), |_, _| ()).unwrap();
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, library.code).unwrap();
    let output =
        Command::new("objdump").args([&symbol, "--no-show-raw-insn"]).arg(file.path()).output().unwrap();
    let listing = String::from_utf8(output.stdout).unwrap();
    let lines: Vec<_> = listing.lines().filter_map(|line| line.trim().split_once(":\t")).collect();
    let backward_jump = |end: usize| {
        let destination = lines[end].1.strip_prefix("jne")?.split_whitespace().next()?;
        Some(lines[..end].iter().position(|line| line.0 == destination)?..end)
    };
    let mut counts = BTreeMap::new();
    for (_, line) in &lines[(0..lines.len()).find_map(backward_jump).expect(&listing)] {
        assert!(!line.contains("(%rsp)") && !line.contains("(%rbp)"), "`{line}` in {listing}");
        let transfers = line.starts_with("vmov") && line.contains('(');
        if line.starts_with(['v', 'k', '{']) && !transfers {
            let mnemonic = line.split(['%', '$', '(']).next().unwrap().rsplit_once(' ').unwrap().0;
            *counts.entry(mnemonic.trim().to_owned()).or_default() += 1;
        }
    }
    counts
}

#[track_caller]
fn assert_loop(kernel: Kernel, target: &str, expected: &[(&str, usize)]) {
    let expected = expected.iter().map(|&(mnemonic, count)| (mnemonic.to_owned(), count)).collect();
    assert_eq!(inner_loop(kernel, target), expected);
}

#[test]
#[ignore = "needs cargo xtask test"]
fn tiles_keep_their_sums_in_registers() {
    let floats = |lanes, vectors| {
        tile(Type::vector(DType::F32, lanes), vectors, |b, [sum, x, w]| b.mul_add(x, w, sum))
    };
    assert_loop(floats(16, 4), "x86-64-v4", &[("vbroadcastss", 6), ("vfmadd231ps", 24)]);
    assert_loop(floats(8, 2), "x86-64-v3", &[("vbroadcastss", 6), ("vfmadd231ps", 12)]);
    let dots = |op, lanes, vectors| {
        tile(Type::vector(DType::I32, lanes), vectors, |b, operands| b.target_op(op, &operands))
    };
    assert_loop(dots(TargetOp::DotU8I8, 16, 4), "x86-64-v4+vnni", &[("vpbroadcastd", 6), ("vpdpbusd", 24)]);
    // Without the prefix it would be AVX-512's encoding.
    let laptop = [("vpbroadcastd", 6), ("{vex} vpdpbusd", 12)];
    assert_loop(dots(TargetOp::DotU8I8, 8, 2), "x86-64-v3+avxvnni", &laptop);
    assert_loop(
        dots(TargetOp::DotI16, 8, 2),
        "x86-64-v3",
        &[("vpbroadcastd", 6), ("vpmaddwd", 12), ("vpaddd", 12)],
    );
}

#[test]
#[ignore = "needs cargo xtask test"]
fn widths_change_in_one_instruction() {
    let convert = |from, lanes, to| map(Type::vector(from, lanes), to, |b, x| b.convert(x, to));
    assert_loop(convert(DType::I8, 16, DType::F32), "x86-64-v4", &[("vpmovsxbd", 1), ("vcvtdq2ps", 1)]);
    assert_loop(convert(DType::U8, 8, DType::I32), "x86-64-v3", &[("vpmovzxbd", 1)]);
    assert_loop(convert(DType::I32, 16, DType::U8), "x86-64-v4", &[("vpmovdb", 1)]);
    assert_loop(convert(DType::I32, 8, DType::U8), "x86-64-v3", &[("vpshufb", 1), ("vpermd", 1)]);
}

#[test]
#[ignore = "needs cargo xtask test"]
fn activations_are_short() {
    let functions =
        [maths::exp2_nonpositive, maths::exp, maths::sigmoid, maths::gelu, maths::tanh, maths::erf];
    for (function, most) in functions.into_iter().zip([11, 12, 13, 16, 19, 24]) {
        let counts = inner_loop(map(Type::vector(DType::F32, 16), DType::F32, function), "x86-64-v4");
        assert!(
            counts.iter().filter(|(name, _)| !name.starts_with("vmov")).map(|(_, n)| n).sum::<usize>()
                <= most,
            "{counts:?} is more than {most}"
        );
    }
}
