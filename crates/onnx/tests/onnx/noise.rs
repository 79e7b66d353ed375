//! Random operators: their distributions, and which of their results are independent.

use std::f64::consts::SQRT_2;

use precast_graph::{Model, interpret, to_f64};
use precast_onnx::proto::{AttributeProto, NodeProto};
use precast_tensor::Tensor;

use crate::sketch::*;

const COUNT: usize = 4000;

/// How many standard errors a statistic may be off. The seeds are fixed, so no test is flaky.
const ERRORS: f64 = 4.5;

fn float(name: &str, value: f32) -> AttributeProto {
    attribute(name, |attribute| attribute.f = value)
}

fn uniform(output: &str, more: impl IntoIterator<Item = AttributeProto>) -> NodeProto {
    let attributes: Vec<_> = more.into_iter().chain([list("shape", &[COUNT as i64])]).collect();
    node(&format!("{output} = RandomUniform"), attributes)
}

/// The outputs of the run of this number under a seed.
fn draw(model: &Model, inputs: &[Tensor], seed: u64, run: u64) -> Vec<Vec<f64>> {
    let inputs = [inputs, &[Tensor::vector(vec![seed, run])]].concat();
    interpret(model, &inputs).unwrap().iter().map(to_f64).collect()
}

/// Fails unless `values` could be drawn from a distribution of this mean and variance.
#[track_caller]
fn assert_mean(values: impl ExactSizeIterator<Item = f64>, mean: f64, variance: f64) {
    let count = values.len() as f64;
    let found = values.sum::<f64>() / count;
    assert!((found - mean).abs() <= ERRORS * (variance / count).sqrt(), "the mean is {found}, not {mean}");
}

#[track_caller]
fn assert_share(flags: impl ExactSizeIterator<Item = bool>, chance: f64) {
    assert_mean(flags.map(f64::from), chance, chance * (1.0 - chance));
}

/// Fails unless each tensor is uniform, and no two correlate or are shifted copies of one another.
#[track_caller]
fn assert_independent<'a>(tensors: impl IntoIterator<Item = &'a [f64]>) {
    let tensors: Vec<_> = tensors.into_iter().collect();
    for (n, a) in tensors.iter().enumerate() {
        assert_mean(a.iter().copied(), 0.5, 1.0 / 12.0);
        for b in &tensors[..n] {
            assert_mean(a.iter().zip(*b).map(|(x, y)| (x - 0.5) * (y - 0.5)), 0.0, 1.0 / 144.0);
            assert!([(a, b), (b, a)].iter().all(|(a, b)| b.windows(2).all(|pair| *pair != a[..2])));
        }
    }
}

#[test]
fn fractions_are_the_numbers_of_split_mix() {
    let number = |key: u64, n: u64| {
        let z = key.wrapping_add((n + 1).wrapping_mul(0x9e3779b97f4a7c15));
        let z = (z ^ z >> 30).wrapping_mul(0xbf58476d1ce4e5b9);
        let z = (z ^ z >> 27).wrapping_mul(0x94d049bb133111eb);
        z ^ z >> 31
    };
    // The generator's published first number for the seed 0.
    assert_eq!(number(0, 0), 0xe220a8397b1dcdaf);
    let model = imported(&model(graph("-> u", [uniform("u", [int("dtype", 11)])])));
    let key = number(number(7, 3), number(0, 0));
    let expected = (0..COUNT as u64).map(|n| (number(key, n) >> 11) as f64 / (1u64 << 53) as f64);
    assert!(draw(&model, &[], 7, 3)[0].iter().copied().eq(expected));
}

#[test]
fn noise_has_its_distribution() {
    let nodes = [
        uniform("u", [float("low", -1.0), float("high", 3.0)]),
        node("n = RandomNormalLike u", [float("mean", 5.0), float("scale", 2.0)]),
        node("d = RandomNormalLike u", [int("dtype", 11)]),
    ];
    let [u, n, d] = &run(&imported(&model(graph("-> u n d", nodes))), &[])[..] else { panic!() };
    for eighth in 0..8 {
        assert_share(u.iter().map(|x| ((x + 1.0) * 2.0).floor() == f64::from(eighth)), 0.125);
    }
    for z in [&n.iter().map(|x| (x - 5.0) / 2.0).collect(), d] {
        for (power, mean, variance) in [(1, 0.0, 1.0), (2, 1.0, 2.0), (3, 0.0, 15.0), (4, 3.0, 96.0)] {
            assert_mean(z.iter().map(|x| x.powi(power)), mean, variance);
        }
        assert_share(z.iter().map(|x| x.abs() < SQRT_2), 0.8427);
        assert_mean(z.windows(2).map(|pair| pair[0] * pair[1]), 0.0, 1.0);
    }
}

#[test]
fn rounding_never_reaches_the_upper_bound() {
    for (dtype, low, high) in
        [(10, 0.0, 1.0), (16, 0.0, 1.0), (16, -1.0, 0.0), (16, -2.0, -1.0), (1, 1e7, 1e7 + 2.0)]
    {
        let node = uniform("u", [int("dtype", dtype), float("low", low), float("high", high)]);
        let values = &run(&imported(&model(graph("-> u", [node]))), &[])[0];
        assert!(values.iter().all(|&x| (low..high).contains(&(x as f32))), "{dtype} {low} {high}");
        assert!(values.iter().any(|&x| x as f32 >= (low + high) / 2.0));
    }
}

#[test]
fn seeds_runs_and_equal_nodes_are_independent() {
    let model = imported(&model(graph("-> a b", [uniform("a", []), uniform("b", [])])));
    let runs = [(0, 0), (0, 1), (1, 0), (1, 1), (0, 1 << 32), (1 << 32, 0)];
    let tensors: Vec<_> = runs.iter().flat_map(|&(seed, run)| draw(&model, &[], seed, run)).collect();
    assert_independent(tensors.iter().map(Vec::as_slice));
}

#[test]
fn rounds_and_calls_are_independent_with_or_without_a_seed() {
    for seed in [None, Some(float("seed", 0.0))] {
        let inner = graph("j d -> d r", [node("r = local:Noise", [])]);
        let outer = graph("i c -> c rs", [node("rs = Loop n _", [body("body", inner)])]);
        let each = graph("element -> e", [uniform("e", seed.clone())]);
        let nodes = [
            node("rounds = Loop n _", [body("body", outer)]),
            node("first = local:Noise", []),
            node("second = local:Noise", []),
            node("pair = SequenceConstruct n n", []),
            node("mapped = SequenceMap pair", [body("body", each)]),
            node("elements = ConcatFromSequence mapped", [int("axis", 0)]),
        ];
        let mut file = model(graph("n:i64[] -> rounds first second elements", nodes));
        file.functions.push(function("Noise", [uniform("y", seed)]));
        let model = imported(&file);
        let drawn = [0, 1].map(|run| draw(&model, &[Tensor::scalar(2i64)], 3, run).concat()).concat();
        assert_eq!(drawn.len(), 16 * COUNT);
        assert_independent(drawn.chunks(COUNT));
    }
}

#[test]
fn a_nodes_seed_and_the_runs_number_alone_decide_its_numbers() {
    let seeded = |output, seed| uniform(output, [float("seed", seed)]);
    let model = imported(&model(graph("-> a b c", [seeded("a", 1.0), seeded("b", 1.0), seeded("c", 1.5)])));
    let (first, second) = (draw(&model, &[], 8, 0), draw(&model, &[], 8, 1));
    assert!(first == draw(&model, &[], 9, 0) && first[0] == first[1]);
    assert_independent([&first[0][..], &first[2], &second[0]]);
}

#[test]
fn a_model_has_a_seed_only_if_a_result_is_random() {
    let nodes = [uniform("unread", []), node("y = Dropout x", [])];
    let plain = imported(&model(graph("x:f32[2] -> y", nodes.clone())));
    assert_eq!((plain.seed, plain.graph.inputs.len(), plain.graph.nodes.len()), (None, 1, 1));
    let random = imported(&model(graph("x:f32[2] -> unread", nodes)));
    assert_eq!((random.seed, random.input_names), (Some(0), vec!["x".into()]));
}

#[test]
fn bernoulli_follows_its_chances() {
    let model = imported(&model(graph("p:f32[n] -> y", [node("y = Bernoulli p", [])])));
    let chances = [0.0, 0.1, 0.7, 1.0];
    let drawn = &run(&model, &[floats(&chances.map(|chance| [chance; COUNT]).concat())])[0];
    for (flags, chance) in drawn.chunks(COUNT).zip(chances) {
        assert_share(flags.iter().map(|&flag| flag == 1.0), chance.into());
    }
}

#[test]
fn multinomial_follows_its_logits() {
    let (none, ln) = (f32::NEG_INFINITY, f32::ln);
    let rows = [
        ([ln(0.1), ln(0.2), none, ln(0.7), none], [0.1, 0.2, 0.0, 0.7, 0.0, 0.0]),
        ([none, 1000.0, f32::NAN, 1000.0, 900.0], [0.0, 0.5, 0.0, 0.5, 0.0, 0.0]),
        ([0.0, 0.0, 0.0, 0.0, f32::INFINITY], [0.0, 0.0, 0.0, 0.0, 1.0, 0.0]),
        ([none; 5], [0.0, 0.0, 0.0, 0.0, 0.0, 1.0]),
    ];
    let logits = Tensor::from_vec(vec![4, 5], rows.iter().flat_map(|row| row.0).collect()).unwrap();
    let [fixed, symbolic] = ["x:f32[4,5] -> y", "x:f32[rows,classes] -> y"].map(|signature| {
        let node = node("y = Multinomial x", [int("sample_size", 1000)]);
        run(&imported(&model(graph(signature, [node]))), std::slice::from_ref(&logits)).remove(0)
    });
    assert_eq!(fixed, symbolic);
    for (samples, (_, chances)) in fixed.chunks(1000).zip(rows) {
        for (class, chance) in chances.into_iter().enumerate() {
            assert_share(samples.iter().map(|&sample| sample == class as f64), chance);
        }
    }
}

#[test]
fn dropout_drops_in_training_mode_only() {
    let nodes = [node("training = Cast mode", [int("to", 9)]), node("y mask = Dropout x ratio training", [])];
    let model = imported(&model(graph("x:f32[n] ratio:f32[] mode:i64[] -> y mask", nodes)));
    let inputs = |ratio: f32, mode: i64| [floats(&[3.0; COUNT]), Tensor::scalar(ratio), Tensor::scalar(mode)];
    let [y, mask] = &run(&model, &inputs(0.25, 1))[..] else { panic!() };
    assert_share(mask.iter().map(|&flag| flag == 1.0), 0.75);
    assert!(y.iter().zip(mask).all(|(y, flag)| *y == 4.0 * flag));
    for (ratio, mode) in [(0.25, 0), (0.0, 1)] {
        assert_eq!(run(&model, &inputs(ratio, mode)), [[3.0; COUNT], [1.0; COUNT]]);
    }
    assert_says(interpret(&model, &inputs(1.0, 1)), "out of range");
}
