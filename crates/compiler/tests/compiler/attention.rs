use precast_compiler::Precision;
use precast_graph::{Builder, Combine, Compare, Error, Map, Unary, Value};
use precast_tensor::DType::{Bool, F32, I64};
use precast_tensor::Size;

use crate::shape;
use crate::suite::{Case, EVERY_LEVEL, Suite};

pub fn softmax(b: &mut Builder, x: Value) -> Result<Value, Error> {
    let last = [b.rank(x) - 1];
    let peak = b.reduce(Combine::Max, x, &last)?;
    let below = b.minus(x, peak)?;
    let powers = b.unary(Unary::Exp, below)?;
    let total = b.reduce(Combine::Sum, powers, &last)?;
    b.divide(powers, total)
}

/// Four heads that share two heads of keys and values.
pub fn attend(
    c: &mut Case,
    [queries, keys, depth, width]: &[Size; 4],
    logits: impl FnOnce(&mut Case, Value) -> Result<Value, Error>,
    zeroes_nan: bool,
) -> Result<Vec<Value>, Error> {
    let q = c.input(F32, &shape![1, 4, queries, depth]);
    let [k, v] = [depth, width].map(|size| {
        let x = c.input(F32, &shape![1, 2, 1, keys, size]);
        let x = c.b.broadcast(x, &shape![1, 2, 2, keys, size]).unwrap();
        c.b.reshape(x, &shape![1, 4, keys, size]).unwrap()
    });
    let k = c.b.transpose(k, &[0, 1, 3, 2])?;
    let k = c.b.times(k, 0.75)?;
    let scores = c.b.matmul(q, k)?;
    let scores = c.b.divide(scores, 1.7)?;
    let logits = logits(c, scores)?;
    let mut weights = softmax(&mut c.b, logits)?;
    if zeroes_nan {
        let is_number = c.b.map(Map::Compare(Compare::Equal), &[weights, weights], Bool)?;
        let is_nan = c.b.not(is_number)?;
        weights = c.b.select(is_nan, 0.0, weights)?;
    }
    let mixed = c.b.matmul(weights, v)?;
    let mixed = c.b.transpose(mixed, &[0, 2, 1, 3])?;
    Ok(vec![c.b.merge_axes(mixed, 2..4)?])
}

#[test]
fn attention_is_one_kernel() {
    let mut suite = Suite::default();
    for sizes in [shape![1, 2, 8, 8], shape![2, 37, 20, 7], shape![17, 5, 3, 33], shape![83, 150, 32, 16]] {
        suite.add(format!("{sizes:?} with a bias and a cap"), |c| {
            let capped = |c: &mut Case, scores| {
                let bias = c.weights(F32, &[&sizes[0], &sizes[1]].map(|size| size.fixed().unwrap() as usize));
                let sum = c.b.plus(scores, bias)?;
                c.b.unary(Unary::Tanh, sum)
            };
            attend(c, &sizes, capped, false)
        });
    }
    // With one or two keys, some rows are masked whole.
    for (zeroes_nan, mask) in
        [(true, f64::NEG_INFINITY), (false, f64::NEG_INFINITY), (false, f32::MIN.into())]
    {
        suite.add(format!("symbolic, masked by {mask:e}, zeroing {zeroes_nan}"), |c| {
            let sizes =
                shape![c.symbol(&[1, 3, 4, 70, 16, 0, 5, 2]), c.symbol(&[90, 1, 2, 1, 140, 3, 0, 0]), 16, 24];
            let masked = |c: &mut Case, scores| {
                let allowed = c.input(Bool, &sizes[..2]);
                let zero = c.b.scalar(F32, 0.0)?;
                let bias = c.b.select(allowed, zero, mask)?;
                c.b.plus(scores, bias)
            };
            attend(c, &sizes, masked, zeroes_nan)
        });
    }
    suite.expect_kernel("attention");
    suite.check(EVERY_LEVEL);
}

#[test]
fn relative_positions_are_read_along_the_keys() {
    let mut suite = Suite::default();
    suite.add("given whole, with a mask", |c| {
        let sizes = shape![c.symbol(&[5, 21, 16]), c.symbol(&[1, 150, 16]), 8, 8];
        let biased = |c: &mut Case, scores| {
            let (bias, allowed) = (c.input(F32, &c.b.shape(scores)), c.input(Bool, &sizes[..2]));
            let sum = c.b.plus(scores, bias)?;
            c.b.select(allowed, sum, -1e9)
        };
        attend(c, &sizes, biased, false)
    });
    suite.add("gathered for the queries and for the keys", |c| {
        let biased = |c: &mut Case, scores| {
            let [mut own, mut other] = [[19, 27], [27, 19]].map(|[rows, columns]| {
                let table = c.input(F32, &shape![1, 4, rows, 7]);
                let places = c.input(I64, &shape![1, 4, rows, columns]);
                c.b.take_along(table, 3, places).unwrap()
            });
            other = c.b.transpose(other, &[0, 1, 3, 2])?;
            own = c.b.plus(own, other)?;
            c.b.plus(scores, own)
        };
        attend(c, &shape![19, 27, 8, 8], biased, false)
    });
    suite.expect_kernel("attention");
    let kernels = suite.compiled(&EVERY_LEVEL[1].parse().unwrap()).remove(1).program.entry_points;
    assert!(kernels.iter().any(|name| name.starts_with("transpose")), "{kernels:?}");
    suite.check(&EVERY_LEVEL[1..2]);
}

#[test]
fn attention_in_bf16_is_within_a_few_of_its_roundings() {
    let mut suite = Suite::default();
    (suite.options.precision, suite.rounding) = (Precision::Bf16, 1.0 / 64.0);
    suite.add("fixed", |c| attend(c, &shape![83, 177, 34, 7], |_, scores| Ok(scores), false));
    suite.add("symbolic", |c| {
        let sizes = shape![c.symbol(&[4, 300, 17, 5]), c.symbol(&[1, 89, 2, 0]), 16, 24];
        attend(c, &sizes, |_, scores| Ok(scores), true)
    });
    for compiled in suite.compiled(&"x86-64-v4+bf16".parse().unwrap()) {
        assert!(compiled.kernels.iter().any(|kernel| kernel.to_string().contains("DotBf16")));
    }
    suite.check(&["x86-64-v4+bf16"]);
}

/// Rounding gives products with constant weights narrow operands, which are not attention's to read.
#[test]
fn constant_keys_and_values_at_a_lower_precision() {
    let mut suite = Suite::default();
    suite.options.precision = Precision::Bf16;
    suite.rounding = 2e-2;
    for keys in [77, 78] {
        suite.add(format!("{keys} keys"), |c| {
            let rows = c.symbol(&[1, 20]);
            let (x, w, v) =
                (c.input(F32, &shape![rows, 64]), c.weights(F32, &[64, keys]), c.weights(F32, &[keys, 32]));
            let scores = c.b.matmul(x, w)?;
            let weights = softmax(&mut c.b, scores)?;
            Ok(vec![c.b.matmul(weights, v)?])
        });
    }
    suite.check(&["x86-64-v4+bf16"]);
}
