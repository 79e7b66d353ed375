//! Symbolic sizes: as values, as checks, and as what an error asks the user to fix.

use precast_graph::{Builder, Combine, Error, Model, Op, SymbolSource, Unary, Value, integers, interpret};
use precast_tensor::{DType, Tensor};

use crate::{Outcome, extent, finish, floats, input, run, shape};

#[test]
fn arithmetic_on_a_shape_leaves_no_node() -> Outcome {
    let mut g = Builder::importing();
    let (rows, columns) = (extent(&mut g, "rows"), extent(&mut g, "columns"));
    let x = input(&mut g, "x", DType::F32, &[rows.clone(), columns.clone()]);
    let sizes = g.vector(&[rows, columns]);
    let is_open = g.equal(sizes, -1)?;
    let sizes = g.select(is_open, 1, sizes)?;
    let sizes = g.cast(sizes, DType::I32)?;
    let total = g.reduce(Combine::Product, sizes, &[0])?;
    let total = g.sizes_of_shape(total)?;
    let flat = g.reshape(x, &total)?;
    let model = finish(g, &[flat]);
    assert_eq!(model.graph[model.graph.outputs[0]].ty.to_string(), "f32[s0*s1]");
    assert!(
        model.graph.nodes.iter().all(|node| matches!(node.op, Op::Input(_) | Op::Check(_) | Op::View(_)))
    );
    Ok(())
}

type Chain = fn(&mut Builder, Value) -> Result<Value, Error>;

/// `round(n * factor / divisor)` in floats of `dtype`.
fn rescaled(
    g: &mut Builder,
    n: Value,
    dtype: DType,
    [factor, divisor]: [f64; 2],
    round: Unary,
) -> Result<Value, Error> {
    let n = g.cast(n, dtype)?;
    let product = g.times(n, factor)?;
    let quotient = g.divide(product, divisor)?;
    g.unary(round, quotient)
}

/// `n * n` as an `i32`.
fn square(g: &mut Builder, n: Value) -> Result<Value, Error> {
    let n = g.cast(n, DType::I32)?;
    g.times(n, n)
}

/// Arithmetic on a size, and whether it needs no kernel where sizes are presumed modest.
const CHAINS: &[(Chain, bool)] = &[
    (|g, n| g.cast(n, DType::F32), true),
    (|g, n| rescaled(g, n, DType::F32, [0.5, 1.0], Unary::Floor), true),
    (|g, n| rescaled(g, n, DType::F32, [1.0, 2.0], Unary::Ceil), true),
    (|g, n| rescaled(g, n, DType::F32, [1.5, 1.0], Unary::Floor), false),
    (|g, n| rescaled(g, n, DType::F32, [1.0, 7.0], Unary::Ceil), true),
    (|g, n| rescaled(g, n, DType::F32, [-1.0, 3.0], Unary::Neg), true),
    (|g, n| rescaled(g, n, DType::F32, [768.0, 12.0], Unary::Floor), true),
    (|g, n| rescaled(g, n, DType::F32, [0.7, 1.0], Unary::Floor), false),
    (|g, n| rescaled(g, n, DType::F32, [16000.0, 44100.0], Unary::Floor), false),
    (|g, n| rescaled(g, n, DType::F64, [16000.0, 44100.0], Unary::Floor), true),
    (|g, n| g.cast(n, DType::F16), false),
    (|g, n| g.cast(n, DType::U8), false),
    (|g, n| g.cast(n, DType::I16), false),
    (|g, n| g.cast(n, DType::I32).and_then(|n| g.plus(n, 1)), true),
    (square, true),
    (|g, n| square(g, n).and_then(|square| g.divide(square, 50_000)), true),
    (|g, n| square(g, n).and_then(|square| g.less(square, 0)), true),
    (|g, n| g.times(n, n).and_then(|square| g.cast(square, DType::I32)), true),
    (|g, n| g.times(n, n).and_then(|square| g.times(square, n)).and_then(|cube| g.max(cube, 0)), true),
    (|g, n| g.minus(n, 5).and_then(|less| g.less(less, i64::MAX)), true),
    (|g, n| g.divide(n, n), true),
];

const LENGTHS: [usize; 11] =
    [0, 1, 3, 49, 50_000, 134_505, 2_000_001, 5_592_409, (1 << 24) + 1, (1 << 24) + 3, i32::MAX as usize];

/// The model that gives what `chain` makes of the length of its input: as a tensor, or by way of a size.
fn of_length(chain: Chain, length: Option<usize>, is_size: bool, is_modest: bool) -> Result<Model, Error> {
    let mut g = Builder::importing();
    if is_modest {
        g.presume_modest_sizes();
    }
    let n = length.map_or_else(|| extent(&mut g, "n"), Into::into);
    input(&mut g, "x", DType::F32, &[n.clone(), 0.into()]);
    let n = g.size_value(n);
    let result = chain(&mut g, n)?;
    let mut result = g.cast(result, DType::I64)?;
    if is_size {
        let size = g.size(result)?;
        result = g.size_value(size);
    }
    Ok(finish(g, &[result]))
}

fn on_length(model: &Model, length: usize) -> Result<Vec<i128>, Error> {
    Ok(integers(&interpret(model, &[floats(&[length, 0], &[])])?[0]))
}

#[test]
fn a_symbolic_size_wraps_and_rounds_as_a_fixed_one_does() -> Outcome {
    for (number, &(chain, _)) in CHAINS.iter().enumerate() {
        let [tensor, size, presumed] = [(false, true), (true, false), (true, true)]
            .map(|(is_size, is_modest)| of_length(chain, None, is_size, is_modest).unwrap());
        for length in LENGTHS {
            let expected = on_length(&of_length(chain, Some(length), false, false)?, length)?;
            assert_eq!(on_length(&tensor, length)?, expected, "chain {number} of {length}");
            // A size may be refused, but only beyond what was presumed of it.
            for (model, allowed) in
                [(&size, 2_000_001), (&presumed, if number < 14 { 2_000_001 } else { 49 })]
            {
                match on_length(model, length) {
                    Ok(found) => assert_eq!(found, expected, "chain {number} of {length}"),
                    Err(error) => {
                        assert!(length > allowed || length == 0 && number == 20, "{number}: {error}")
                    }
                }
            }
        }
    }
    Ok(())
}

#[test]
fn sizes_have_the_values_that_the_model_computes() -> Outcome {
    let cases = [
        (8, 134_505, 48_799),
        (1, (1 << 24) + 3, (1 << 23) + 2),
        (14, 50_000, -1_794_967_296),
        (15, 50_000, -35_899),
    ];
    for (number, length, expected) in cases {
        for is_size in [false, true] {
            assert_eq!(on_length(&of_length(CHAINS[number].0, None, is_size, false)?, length)?, [expected]);
        }
    }
    Ok(())
}

#[test]
fn a_modest_size_costs_no_kernel_and_is_checked() -> Outcome {
    for (number, &(chain, is_symbolic)) in CHAINS.iter().enumerate() {
        let model = of_length(chain, None, true, true)?;
        assert_eq!(
            model.graph.nodes.iter().all(|node| node.inputs.is_empty()),
            is_symbolic,
            "chain {number}"
        );
    }
    let message =
        on_length(&of_length(CHAINS[1].0, None, true, true)?, (1 << 24) + 3).unwrap_err().to_string();
    assert!(message.contains("16777219, and f32 is exact only as far as 16777215"), "{message}");
    Ok(())
}

#[test]
fn a_fixed_size_stays_fixed_beside_one_that_may_be_rounded() -> Outcome {
    let mut g = Builder::importing();
    let n = extent(&mut g, "n");
    let sizes = g.vector(&[n, 64.into()]);
    let sizes = g.cast(sizes, DType::F32)?;
    let sizes = g.cast(sizes, DType::I32)?;
    let depth = g.at(sizes, 0, 1)?;
    assert_eq!((g.known(depth), g.sizes(sizes)?[1].fixed()), (Some(Tensor::scalar(64i32)), Some(64)));
    Ok(())
}

#[test]
fn a_small_input_gives_symbols_and_a_kernel_gives_a_bind() -> Outcome {
    let mut g = Builder::importing();
    let (count, data) = (input(&mut g, "count", DType::I64, &[]), input(&mut g, "data", DType::F32, &[]));
    let (doubled, whole) = (g.times(count, 2)?, g.cast(data, DType::I64)?);
    let total = g.size(doubled)? + g.size(whole)?;
    let total = g.size_value(total);
    let model = finish(g, &[total]);
    let sources: Vec<_> = model.symbols.iter().map(|symbol| symbol.source.clone()).collect();
    assert_eq!(sources, [SymbolSource::Element { input: 0, element: 0 }, SymbolSource::Node]);
    assert_eq!(run(&model, &[Tensor::scalar(-4i64), Tensor::scalar(3.5f32)])?[0].1, [-5.0]);
    Ok(())
}

#[test]
fn sizes_that_may_differ_are_checked_and_do_not_broadcast() -> Outcome {
    let mut g = Builder::importing();
    let (m, n) = (extent(&mut g, "m"), extent(&mut g, "n"));
    let (a, b) = (input(&mut g, "a", DType::F32, &[m]), input(&mut g, "b", DType::F32, &[n]));
    g.set_origin("sum".into());
    let sum = g.plus(a, b)?;
    let (model, pair) = (finish(g, &[sum]), floats(&[2], &[1.0, 2.0]));
    assert_eq!(run(&model, &[pair.clone(), pair.clone()])?[0].1, [2.0, 4.0]);
    let message = run(&model, &[pair, floats(&[1], &[1.0])]).unwrap_err().to_string();
    assert_eq!(message, "node \"sum\": the sizes 1 and 2 do not broadcast");
    Ok(())
}

#[test]
fn what_must_be_known_names_the_inputs_behind_it() -> Outcome {
    let mut g = Builder::importing();
    let n = extent(&mut g, "n");
    input(&mut g, "unrelated", DType::F32, &shape(&[2]));
    input(&mut g, "audio", DType::F32, std::slice::from_ref(&n));
    let axis = input(&mut g, "axis", DType::I64, &[]);
    let sum = g.plus(axis, n)?;
    let error = g.fixed(sum, "the axis").unwrap_err();
    assert_eq!(
        error,
        Error::NotKnown {
            what: "the axis".into(),
            needs: vec![
                precast_graph::Need::Values("axis".into()),
                precast_graph::Need::Shape("audio".into())
            ]
        }
    );
    assert!(error.to_string().ends_with("pass --const axis=FILE --shape audio=..."), "{error}");
    Ok(())
}
