use precast_graph::Unary;
use precast_tensor::DType::{BF16, F16, F32, F64, I8, I32, I64, U8};

use crate::shape;
use crate::suite::{EVERY_LEVEL, Suite};

#[test]
fn fixed_sizes_around_the_tiles() {
    let mut suite = Suite::default();
    for (m, k, n) in [
        (1, 1, 1),
        (1, 67, 129),
        (3, 5, 15),
        (5, 16, 17),
        (7, 801, 63),
        (13, 1601, 65),
        (127, 31, 47),
        (301, 1031, 97),
    ] {
        suite.add(format!("{m}x{k}x{n}"), |c| {
            let (x, w, bias) = (c.input(F32, &shape![m, k]), c.weights(F32, &[k, n]), c.weights(F32, &[n]));
            let product = c.b.matmul(x, w)?;
            let sum = c.b.plus(product, bias)?;
            Ok(vec![c.b.clamp(sum, -3.0, 3.0)?])
        });
    }
    suite.expect_kernel("matmul");
    suite.check(EVERY_LEVEL);
}

#[test]
fn symbolic_sizes_and_narrow_weights() {
    let mut suite = Suite::default();
    for (stored, k, n) in [(F32, 40, 80), (BF16, 900, 35), (F16, 33, 64)] {
        suite.add(format!("rows by {stored}"), |c| {
            let (batch, rows) =
                (c.symbol(&[1, 1, 1, 2, 1, 3, 0, 1, 2]), c.symbol(&[1, 2, 3, 2, 7, 9, 5, 19, 290]));
            let (x, w) = (c.input(F32, &shape![batch, rows, k]), c.weights(stored, &[k, n]));
            let w = c.b.cast(w, F32)?;
            Ok(vec![c.b.matmul(x, w)?])
        });
    }
    suite.add("every size, batched", |c| {
        let (m, k, n) =
            (c.symbol(&[1, 4, 17, 5, 3]), c.symbol(&[3, 0, 300, 1, 9]), c.symbol(&[1, 5, 70, 16, 0]));
        let (x, y) = (c.input(F32, &shape![2, 3, &m, &k]), c.input(F32, &shape![3, &k, &n]));
        Ok(vec![c.b.matmul(x, y)?])
    });
    suite.check(EVERY_LEVEL);
}

#[test]
fn views_on_both_sides() {
    let mut suite = Suite::default();
    suite.add("transposed operands and result", |c| {
        let (x, y) = (c.input(F32, &shape![19, 11]), c.input(F32, &shape![23, 19]));
        let (x, y) = (c.b.transpose(x, &[1, 0])?, c.b.transpose(y, &[1, 0])?);
        let product = c.b.matmul(x, y)?;
        Ok(vec![c.b.transpose(product, &[1, 0])?])
    });
    suite.add("heads split and joined", |c| {
        let (x, w, v) = (c.input(F32, &shape![9, 24]), c.weights(F32, &[24, 96]), c.weights(F32, &[288, 20]));
        let product = c.b.matmul(x, w)?;
        let heads = c.b.reshape(product, &shape![9, 3, 32])?;
        let heads = c.b.transpose(heads, &[1, 0, 2])?;
        let heads = c.b.unary(Unary::Tanh, heads)?;
        let joined = c.b.reshape(heads, &shape![3, 288])?;
        Ok(vec![c.b.matmul(joined, v)?])
    });
    suite.add("two products that meet", |c| {
        let (x, w, v) =
            (c.input(F32, &shape![6, 256]), c.weights(F32, &[256, 256]), c.weights(F32, &[256, 256]));
        let (gate, up) = (c.b.matmul(x, w)?, c.b.matmul(x, v)?);
        let open = c.b.unary(Unary::Sigmoid, gate)?;
        let gate = c.b.times(gate, open)?;
        let both = c.b.times(gate, up)?;
        Ok(vec![c.b.matmul(both, w)?, up])
    });
    suite.check(EVERY_LEVEL);
}

#[test]
fn right_operands_that_are_repeated_and_lie_along_their_depth() {
    let mut suite = Suite::default();
    for (m, k, n, is_constant) in [(1, 64, 40, false), (20, 300, 17, false), (7, 70, 90, true)] {
        suite.add(format!("{m}x{k}x{n}, constant: {is_constant}"), |c| {
            let x = c.input(F32, &shape![6, m, k]);
            let y = if is_constant { c.weights(F32, &[2, n, k]) } else { c.input(F32, &shape![2, n, k]) };
            let repeated = c.b.tile(y, 0, 3)?;
            let turned = c.b.transpose(repeated, &[0, 2, 1])?;
            Ok(vec![c.b.matmul(x, turned)?])
        });
    }
    suite.add("every size", |c| {
        let (m, k, n) = (c.symbol(&[1, 4, 17, 3]), c.symbol(&[3, 0, 270, 16]), c.symbol(&[1, 5, 33, 0]));
        let (x, y) = (c.input(F32, &shape![2, &m, &k]), c.input(F32, &shape![&n, &k]));
        let turned = c.b.transpose(y, &[1, 0])?;
        Ok(vec![c.b.matmul(x, turned)?])
    });
    suite.check(&EVERY_LEVEL[1..2]);
}

#[test]
fn other_element_types() {
    let mut suite = Suite::default();
    for (left, right, result) in
        [(U8, I8, I32), (I8, I8, I32), (U8, U8, I32), (I64, I64, I64), (F64, F64, F64)]
    {
        for (m, k, n) in [(2, 7, 5), (29, 132, 70)] {
            suite.add(format!("{left} by {right}, {m}x{k}x{n}"), |c| {
                let (x, w) = (c.input(left, &shape![m, k]), c.weights(right, &[k, n]));
                Ok(vec![c.b.matmul_as(x, w, result)?])
            });
        }
    }
    suite.check(EVERY_LEVEL);
}
