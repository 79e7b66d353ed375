use precast_graph::{Error, Graph, Map, Op, Unary, Value, View, tensor_of};
use precast_tensor::DType::{F32, I8, I32, U8};

use crate::convolution::conv;
use crate::shape;
use crate::suite::{Case, EVERY_LEVEL, Suite};

/// The graph after all the passes, and the kernels that it becomes.
fn compiled(build: impl FnOnce(&mut Case) -> Result<Value, Error>) -> String {
    let mut suite = Suite::default();
    suite.add("snapshot", |c| Ok(vec![build(c)?]));
    let compiled = suite.compiled(&EVERY_LEVEL[0].parse().unwrap()).remove(0);
    format!("{}\nkernels: {}", compiled.model.graph, compiled.program.entry_points.join(" "))
}

#[test]
fn transposes_between_convolutions_cancel() {
    insta::assert_snapshot!(compiled(|c| {
        let x = c.input(F32, &shape![1, 4, 6, 5]);
        let first = conv(c, x, &[1, 1, 1, 4, 8], 1, 1)?;
        let first = c.b.max(first, 0.0)?;
        let second = conv(c, first, &[1, 3, 3, 8, 8], 1, 1)?;
        c.b.plus(second, first)
    }));
}

#[test]
fn tokens_that_are_resized_for_a_convolution_stay_channels_last() {
    insta::assert_snapshot!(compiled(|c| {
        let (tokens, weights) = (c.input(F32, &shape![1, 12, 5]), c.weights(F32, &[5, 16]));
        let tokens = c.b.matmul(tokens, weights)?;
        let planes = c.b.transpose(tokens, &[0, 2, 1])?;
        let image = c.b.reshape(planes, &shape![1, 16, 3, 4])?;
        let taps = c.b.constant(tensor_of(I32, vec![3, 2], &[0., 1., 1., 2., 2., 3.]));
        let pairs = c.b.take(image, 3, taps)?;
        let resized = c.b.mean(pairs, &[4])?;
        let resized = c.b.reshape(resized, &shape![1, 16, 3, 3])?;
        conv(c, resized, &[1, 1, 1, 16, 1], 1, 1)
    }));
}

#[test]
fn weights_that_fold_outside_a_loop_are_constants_inside_it() {
    let graph = compiled(|c| {
        let (x, weights) = (c.input(F32, &shape![1, 80]), c.weights(F32, &[80, 80]));
        let weights = c.b.transpose(weights, &[1, 0])?;
        let rounds = c.b.repeat(3.into(), false, &[x], |b, _, state| {
            Ok::<_, Error>(vec![b.matmul(state[0], weights)?])
        })?;
        Ok(rounds[0])
    });
    insta::assert_snapshot!(graph);
}

#[test]
fn gelu_is_found_as_exporters_spell_it() {
    insta::assert_snapshot!(compiled(|c| {
        let x = c.input(F32, &shape![40]);
        let scaled = c.b.divide(x, std::f64::consts::SQRT_2)?;
        let erf = c.b.unary(Unary::Erf, scaled)?;
        let twice_phi = c.b.plus(erf, 1.0)?;
        let twice = c.b.times(x, twice_phi)?;
        let gelu = c.b.times(twice, 0.5)?;
        let quartered = c.b.divide(gelu, 4.0)?;
        c.b.divide(quartered, 3.0)
    }));
}

#[test]
fn a_quantised_layer_is_one_product_of_bytes_and_one_multiply_add() {
    insta::assert_snapshot!(compiled(|c| {
        let (codes, weights, bias) =
            (c.input(U8, &shape![5, 8]), c.weights(I8, &[8, 6]), c.weights(F32, &[6]));
        let (scale, zero, centred) = (c.b.scalar(F32, 0.25)?, c.b.scalar(U8, 3)?, c.b.scalar(I8, 0)?);
        let x = c.b.map(Map::Dequantise, &[codes, scale, zero], F32)?;
        let w = c.b.map(Map::Dequantise, &[weights, scale, centred], F32)?;
        let y = c.b.matmul(x, w)?;
        let y = c.b.plus(y, bias)?;
        c.b.map(Map::Quantise, &[y, scale, zero], U8)
    }));
}

#[test]
fn a_constant_that_would_be_huge_is_computed_when_it_is_needed() {
    insta::assert_snapshot!(compiled(|c| {
        let (column, row) = (c.weights(F32, &[5000, 1]), c.weights(F32, &[1, 5000]));
        let row = c.b.unary(Unary::Exp, row)?;
        c.b.times(column, row)
    }));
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
fn a_pixel_shuffle_of_odd_channels_stays_channels_last_and_out_of_the_epilogue() {
    insta::assert_snapshot!(compiled(|c| {
        let (x, weights) = (c.input(F32, &shape![1, 5, 8]), c.weights(F32, &[1, 1, 8, 48]));
        let phases = c.b.conv(x, weights, &[precast_graph::Window { stride: 1, dilation: 1 }], F32)?;
        let shuffled = c.b.reshape(phases, &shape![1, 10, 24])?;
        let (first, bias) = (c.b.transpose(shuffled, &[0, 2, 1])?, c.weights(F32, &[24, 1]));
        let sum = c.b.plus(first, bias)?;
        c.b.transpose(sum, &[0, 2, 1])
    }));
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
