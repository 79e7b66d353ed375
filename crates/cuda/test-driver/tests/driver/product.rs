//! A product on tensor cores, as nvcc compiles it.

use std::sync::LazyLock;

use half::f16;

use crate::card::{Card, Edge, Launch, cuFuncSetAttribute};

/// The warps down, across and deep, each one's tiles down and across, the steps and the stages.
type Tiling = [usize; 7];

const TILINGS: [Tiling; 3] = [[1, 1, 4, 1, 1, 2, 4], [2, 2, 2, 2, 3, 2, 4], [2, 2, 1, 2, 2, 4, 3]];

static PTX: LazyLock<String> = LazyLock::new(|| crate::toolkit::ptx(include_str!("../data/product.cu")));

/// Multiplies seeded rows by a square matrix, and the result by it again in a launch that starts early. Gives the
/// violations, and if there are none checks the first product.
fn multiply(text: &str, tiling: Tiling, m: usize, n: usize) -> String {
    let (card, mut random) = (Card::open(90), fastrand::Rng::with_seed(m as u64));
    let [x, w] =
        [m * n, n * n].map(|count| (0..count).map(|_| f16::from_f32(random.f32() - 0.5)).collect::<Vec<_>>());
    let packed = (0..n * n).map(|index| {
        let (e, lane, deep, across) =
            (index % 8, index / 8 % 32, index / 256 % (n / 16), index / 256 / (n / 16));
        w[(16 * deep + e / 2 % 2 * 8 + lane % 4 * 2 + e % 2) * n + 16 * across + e / 4 * 8 + lane / 4]
    });
    let [a, b, c, d] = [&x, &packed.collect(), &x, &x].map(|values| card.upload(values));

    let name =
        format!("_Z7productI{}EvPK6__halfPK5uint4PS0_iii", tiling.map(|size| format!("Li{size}E")).concat());
    let (function, [wm, wn, wk, tm, tn, steps, stages]) = (card.function(text, &name), tiling);
    let (rows, columns, depth) = (16 * wm * tm, 16 * wn * tn, 16 * wk * steps);
    let shared =
        (stages * (rows * (2 * depth + 16) + 2 * columns * depth)).max(4 * wk * rows * (columns + 8)) as u32;
    assert_eq!(cuFuncSetAttribute(function, 8, shared), 0);
    let launch = |from, to| Launch {
        function,
        blocks: [m.div_ceil(rows) as u32, n.div_ceil(columns) as u32],
        threads: (32 * wm * wn * wk) as u32,
        shared,
        arguments: vec![from, b, to, m as u64, n as u64, n as u64],
        edge: Edge::Programmatic,
    };
    let violations = card.run(&[launch(a, c), launch(c, d)]);
    if violations.is_empty() {
        let [x, w] = [x, w].map(|values| values.into_iter().map(f16::to_f64).collect::<Vec<_>>());
        for (index, got) in card.download::<f16>(c, m * n).into_iter().enumerate() {
            let exact: f64 = (0..n).map(|k| x[index / n * n + k] * w[k * n + index % n]).sum();
            assert!(
                (got.to_f64() - exact).abs() <= exact.abs() / 2048.0 + 1e-5,
                "{tiling:?}, {index}: {got} for {exact}"
            );
        }
    }
    violations
}

#[test]
#[ignore = "needs nvcc"]
fn it_is_right_and_breaks_no_rule() {
    for tiling in TILINGS {
        for (m, n) in [(1, 16), (17, 144), (67, 656)] {
            assert_eq!(multiply(&PTX, tiling, m, n), "");
        }
    }
}

#[test]
#[ignore = "needs nvcc"]
fn each_of_its_waits_is_missed_when_it_is_taken_out() {
    for (old, new, expected) in [
        ("bar.sync \t0;", "", "with no barrier between"),
        ("cp.async.wait_group 2;", "cp.async.wait_group 3;", "unfinished asynchronous copy"),
        ("griddepcontrol.wait;", "", "which may still be running"),
    ] {
        assert!(PTX.contains(old), "{old}");
        let violations = multiply(&PTX.replace(old, new), TILINGS[0], 17, 656);
        assert!(violations.contains(expected), "without {old}: {violations}");
    }
}
