//! Products in the instructions that only some processors have. Arm's run under QEMU.

use precast_compiler::Precision;
use precast_graph::Window;
use precast_tensor::DType::{F32, I8, I32, U8};

use crate::shape;
use crate::suite::Suite;

const SERVER: &str = "aarch64+dotprod+i8mm+bf16";

/// Checks which of the `operations` each case multiplies with.
fn assert_multiplies_with<const N: usize>(suite: &Suite, target: &str, operations: [&str; N]) {
    let compiled = suite.compiled(&target.parse().unwrap());
    assert_eq!(compiled.len(), N);
    for (case, operation) in compiled.iter().zip(operations) {
        let text: String = case.kernels.iter().map(ToString::to_string).collect();
        assert!(text.contains(operation), "no {operation} for {target} in {text}");
    }
}

fn products_of_bytes() -> Suite {
    let mut suite = Suite::default();
    suite.add("tiles of odd heights, in two slabs, with part of a last vector", |c| {
        let (x, w) = (c.input(U8, &shape![11, 1600]), c.weights(I8, &[1600, 18]));
        Ok(vec![c.b.matmul_as(x, w, I32)?])
    });
    suite.add("few rows, which are read past their ends", |c| {
        let (x, w) = (c.input(U8, &shape![3, 33]), c.weights(I8, &[33, 9]));
        let x = c.b.plus(x, 1)?;
        Ok(vec![c.b.matmul_as(x, w, I32)?])
    });
    suite.add("groups with several runs", |c| {
        let (x, w) = (c.input(U8, &shape![1, 3, 6, 2 * 5]), c.weights(I8, &[2, 2, 3, 5, 7]));
        let x = c.b.plus(x, 1)?;
        Ok(vec![c.b.conv(x, w, &[Window { stride: 1, dilation: 1 }; 2], I32)?])
    });
    suite.add("the greatest sums, of a row that may not be read past its end", |c| {
        let (x, w) = (c.input_with(U8, &shape![1, 20], |_, _| 255.0), c.b.full(I8, &shape![20, 5], -128)?);
        Ok(vec![c.b.matmul_as(x, w, I32)?])
    });
    suite.add("two computed operands", |c| {
        let (x, w) = (c.input(U8, &shape![5, 16]), c.input(I8, &shape![16, 6]));
        Ok(vec![c.b.matmul_as(x, w, I32)?])
    });
    suite
}

#[test]
fn avx_vnni_multiplies_bytes_exactly() {
    let suite = products_of_bytes();
    assert_multiplies_with(&suite, "x86-64-v3+avxvnni", ["DotU8I8"; 5]);
    for compiled in suite.compiled(&"x86-64-v3+avxvnni".parse().unwrap()) {
        assert!(compiled.kernels.iter().all(|kernel| !kernel.to_string().contains("Short")));
    }
    suite.check_only(&["x86-64-v3+avxvnni"]);
}

#[test]
#[ignore = "needs cargo xtask test"]
fn arm_multiplies_bytes_exactly() {
    let (suite, square, centred, mixed) = (products_of_bytes(), "MatMulU8I8", "DotI8I8", "DotU8I8");
    assert_multiplies_with(&suite, SERVER, [square, square, square, mixed, mixed]);
    assert_multiplies_with(&suite, "aarch64+dotprod", [centred, centred, centred, centred, mixed]);
    suite.check_only(&[SERVER, "aarch64+dotprod"]);
}

#[test]
#[ignore = "needs cargo xtask test"]
fn arm_multiplies_bf16_exactly_where_the_operands_are_small_integers() {
    let mut suite = Suite::default();
    suite.options.precision = Precision::Bf16;
    for (rows, depth) in [(11, 24), (1, 12), (5, 10)] {
        suite.add(format!("{rows} rows of {depth}"), |c| {
            let (x, w) = (c.input(I8, &shape![rows, depth]), c.weights(I8, &[depth, 18]));
            let (x, w) = (c.b.cast(x, F32)?, c.b.cast(w, F32)?);
            Ok(vec![c.b.matmul(x, w)?])
        });
    }
    suite.add("Winograd's method, with steps left over", |c| {
        let (x, w) = (c.input(I32, &shape![1, 11, 12, 22]), c.weights(I32, &[1, 3, 3, 22, 20]));
        let (x, w) = (c.b.cast(x, F32)?, c.b.cast(w, F32)?);
        Ok(vec![c.b.conv(x, w, &[Window { stride: 1, dilation: 1 }; 2], F32)?])
    });
    assert_multiplies_with(&suite, SERVER, ["MatMulBf16", "MatMulBf16", "DotBf16", "winograd"]);
    suite.check_only(&[SERVER]);
}

#[test]
fn f32_stays_f32_where_bf16_is_faster() {
    let mut suite = Suite::default();
    suite.add("a product", |c| {
        let (x, w) = (c.input(F32, &shape![8, 32]), c.weights(F32, &[32, 16]));
        Ok(vec![c.b.matmul(x, w)?])
    });
    let [newer, older] = [SERVER, "aarch64"].map(|name| suite.compiled(&name.parse().unwrap()).remove(0));
    assert!(newer.kernels == older.kernels && newer.constants == older.constants);
}
