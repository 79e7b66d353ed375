//! What the passes do to families of graphs. A test of one graph is a file in `filetests`.

use precast_compiler::{Pass, run_passes};
use precast_graph::{Binary, Error, Graph, Map, Op, Rounding, Unary, Value, View, interpret};
use precast_tensor::DType::{F32, I8, I32, U8};

use crate::convolution::conv;
use crate::shape;
use crate::suite::{Case, EVERY_LEVEL, Suite};

/// The graph after all the passes, and the kernels that it becomes.
fn compiled(build: impl FnOnce(&mut Case) -> Result<Value, Error>) -> String {
    let mut suite = Suite::default();
    suite.add("graph", |c| Ok(vec![build(c)?]));
    let compiled = suite.compiled(&EVERY_LEVEL[0].parse().unwrap()).remove(0);
    format!("{}\nkernels: {}", compiled.model.graph, compiled.program.entry_points.join(" "))
}

#[test]
fn a_fitted_sum_of_bytes_is_exact_for_every_pair() {
    let pass = Pass::ALL.iter().find(|pass| pass.name == "fit_byte_sums").unwrap();
    let mut forms = Vec::new();
    for (dtype, function, multipliers) in [
        (I8, Binary::Add, [1 << 30, 1_623_821_475, 1_098_017_566]),
        (U8, Binary::Sub, [1_377_001_234, 1 << 30, 2_011_567_891]),
    ] {
        let (least, most) = dtype.integer_range().map(|(least, most)| (least as f64, most as f64)).unwrap();
        let (model, feed) = Case::build(0, |c| {
            let codes = [256, 1].map(|period| {
                c.input_with(dtype, &shape![1 << 16], move |_, at| least + (at / period % 256) as f64)
            });
            let rescaled = |c: &mut Case, x: Value, multiplier: i32, shift: i32| {
                let [multiplier, shift] = [multiplier, shift].map(|number| c.b.scalar(I32, number).unwrap());
                c.b.map(Map::Requantise(Rounding::Twice), &[x, multiplier, shift], I32)
            };
            let mut terms = Vec::new();
            for (codes, multiplier) in codes.into_iter().zip(multipliers) {
                let centred = c.b.cast(codes, I32).and_then(|wide| c.b.minus(wide, least + 100.0))?;
                let raised = c.b.times(centred, 1 << 20)?;
                terms.push(rescaled(c, raised, multiplier, 0)?);
            }
            let sum = c.b.binary(function, terms[0], terms[1])?;
            let steps = rescaled(c, sum, multipliers[2], -19)?;
            let held = c.b.plus(steps, least + 120.0).and_then(|codes| c.b.clamp(codes, least, most))?;
            Ok(vec![c.b.cast(held, dtype)?])
        });
        let fitted = run_passes(&model, &[*pass], &mut |_, _| {}).unwrap();
        let inputs = feed.inputs(&model, 0, &mut fastrand::Rng::with_seed(0));
        assert!(
            interpret(&fitted, &inputs).unwrap() == interpret(&model, &inputs).unwrap(),
            "{multipliers:?}"
        );
        forms.push(["requantise", "select"].map(|op| fitted.graph.to_string().contains(op)));
    }
    // Both are fitted, and the second needs exceptions.
    assert_eq!(forms, [[false, false], [false, true]]);
}

#[test]
fn large_weights_are_folded_with_a_scalar() {
    let graph = compiled(|c| {
        let (x, weights) = (c.input(F32, &shape![1, 1025]), c.weights(F32, &[1025, 1024]));
        let scaled = c.b.times(weights, 0.3)?;
        c.b.matmul(x, scaled)
    });
    assert!(!graph.contains("broadcast") && graph.ends_with("kernels: matmul_0"), "{graph}");
}

#[test]
fn a_convolution_keeps_its_layout_through_reshapes_that_join_only_neighbours() {
    let mut suite = Suite::default();
    let reshapes: [(&[usize], bool); 7] = [
        (&[2, 12, 4, 6, 1, 1], true),
        (&[2, 12, 4, 1, 6], true),
        (&[2, 12, 24], true),
        (&[1, 2, 3, 4, 2, 2, 6], true),
        (&[2, 12, 3, 8], true),
        (&[2, 48, 6], false),
        (&[24, 4, 6], false),
    ];
    for (sizes, _) in reshapes {
        suite.add(format!("{sizes:?}"), |c| {
            let x = c.input(F32, &shape![2, 3, 4, 6]);
            let y = conv(c, x, &[1, 1, 1, 3, 12], 1, 1)?;
            let y = c.b.reshape(y, &sizes.iter().map(|&size| size.into()).collect::<Vec<_>>())?;
            let factors = c.weights(F32, sizes);
            Ok(vec![c.b.times(y, factors)?])
        });
    }
    for (compiled, (sizes, is_kept)) in suite.compiled(&EVERY_LEVEL[0].parse().unwrap()).iter().zip(reshapes)
    {
        let graph = &compiled.model.graph;
        assert_eq!(matches!(graph[graph.outputs[0]].op, Op::View(View::Transpose(_))), is_kept, "{sizes:?}");
    }
    suite.check(&EVERY_LEVEL[1..2]);
}

#[test]
fn parts_that_meet_inside_a_vector_are_joined_in_memory() {
    let kernels = |first: usize| {
        let graph = compiled(|c| {
            let (left, right) = (c.input(F32, &shape![3, first]), c.input(F32, &shape![3, 21]));
            let whole = c.b.concat(&[left, right], 1)?;
            c.b.unary(Unary::Exp, whole)
        });
        graph.split_once("kernels: ").unwrap().1.to_owned()
    };
    assert_eq!([32, 40].map(kernels), ["map_0", "copy_0 copy_1 map_2"]);
}

#[test]
fn a_list_that_grows_is_never_copied() {
    let mut suite = Suite::default();
    suite.add("dense block", |c| {
        let x = c.input(F32, &shape![1, 3, 4, 5]);
        let mut parts = vec![conv(c, x, &[1, 1, 1, 3, 8], 1, 1)?];
        for count in 1..7 {
            let all = c.b.concat(&parts, 1)?;
            parts.push(conv(c, all, &[1, 1, 1, 8 * count, 8], 1, 1)?);
        }
        Ok(parts.split_off(6))
    });
    let kernels = suite.compiled(&EVERY_LEVEL[0].parse().unwrap()).remove(0).program.entry_points;
    assert!(!kernels.iter().any(|name| name.starts_with("copy")), "{kernels:?}");
    suite.check(&EVERY_LEVEL[1..2]);
}

#[test]
fn large_layers_take_a_batch_an_item_at_a_time() {
    let mut suite = Suite::default();
    for (name, is_fixed, mixes_items) in
        [("symbolic", false, false), ("fixed", true, false), ("mixed", true, true)]
    {
        suite.add(name, |c| {
            let batch = if is_fixed { 2.into() } else { c.symbol(&[0, 2]) };
            let x = c.input(F32, &shape![batch, 1, 64, 64]);
            let x = if mixes_items { c.b.stride_axis(x, 0, 1, -1, 2)? } else { x };
            let large = conv(c, x, &[1, 1, 1, 1, 64], 1, 1)?;
            let small = conv(c, large, &[1, 1, 1, 64, 2], 16, 1)?;
            let mean = c.b.mean(small, &[0])?;
            Ok(vec![conv(c, small, &[1, 3, 3, 2, 3], 1, 1)?, mean])
        });
    }
    let convs = |graph: &Graph| graph.nodes.iter().filter(|node| matches!(node.op, Op::Conv(_))).count();
    let compiled = suite.compiled(&EVERY_LEVEL[0].parse().unwrap());
    assert_eq!(compiled.iter().map(|case| convs(&case.model.graph)).collect::<Vec<_>>(), [1, 1, 3]);
    suite.check(&EVERY_LEVEL[1..2]);
}
