//! Symbolic sizes: as values, as checks, and as what an error asks the user to fix.

use precast_graph::{Builder, Combine, Error, Op, SymbolSource, Unary};
use precast_tensor::{DType, Tensor};

use crate::{Outcome, assert_text, extent, finish, floats, input, run, shape};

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
    let total = g.sizes(total)?;
    let flat = g.reshape(x, &total)?;
    assert_text(
        &finish(g, &[flat]),
        &["%0: f32[s0, s1] = input(0)", "%1: f32[s0*s1] = reshape %0", "return %1"],
    );
    Ok(())
}

#[test]
fn a_size_is_followed_through_floats_only_while_that_is_exact() -> Outcome {
    for (scale, is_exact) in [(0.5f32, true), (1.5, true), (2.0, true), (0.7, false)] {
        let mut g = Builder::importing();
        let n = extent(&mut g, "n");
        input(&mut g, "x", DType::F32, std::slice::from_ref(&n));
        let scaled = g.times(n, scale)?;
        let scaled = g.unary(Unary::Floor, scaled)?;
        let scaled = g.cast(scaled, DType::I64)?;
        assert_eq!(matches!(g.node(scaled).op, Op::Sizes(_)), is_exact, "{scale}");
        let model = finish(g, &[scaled]);
        for n in 0..40 {
            let expected = f64::from((n as f32 * scale).floor());
            assert_eq!(run(&model, &[Tensor::vector(vec![0f32; n])])?[0].1, [expected]);
        }
    }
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
    assert!(
        message.starts_with("node \"sum\": the sizes 1 and 2") && message.contains("--shape"),
        "{message}"
    );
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
            constants: vec!["axis".into()],
            shapes: vec!["audio".into()]
        }
    );
    assert!(error.to_string().ends_with("pass --const axis=FILE --shape audio=..."), "{error}");
    Ok(())
}
