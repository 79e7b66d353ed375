//! The builder, the verifier and the interpreter, through the crate's public surface.

mod control;
mod meanings;
mod simplification;
mod sizes;
mod text;
mod verification;

use precast_graph::{Builder, Error, Model, SymbolSource, Type, Value, interpret, tensor_of, to_f64, verify};
use precast_tensor::{DType, Range, Size, Tensor};

type Outcome = Result<(), Error>;

fn extent(g: &mut Builder, name: &str) -> Size {
    (&g.symbol(name, Range::Extent, SymbolSource::Shape)).into()
}

fn shape(sizes: &[i64]) -> Vec<Size> {
    sizes.iter().map(|&size| size.into()).collect()
}

fn input(g: &mut Builder, name: &str, dtype: DType, shape: &[Size]) -> Value {
    g.input(name, Type { dtype, shape: shape.to_vec() }).unwrap()
}

fn floats(shape: &[usize], values: &[f64]) -> Tensor {
    tensor_of(DType::F32, shape, values)
}

fn finish(g: Builder, outputs: &[Value]) -> Model {
    let model = g.into_model(outputs.iter().map(|&output| (String::new(), output)).collect());
    verify(&model.graph).unwrap();
    model
}

/// A shape and its elements.
type Output = (Vec<usize>, Vec<f64>);

fn run(model: &Model, inputs: &[Tensor]) -> Result<Vec<Output>, Error> {
    Ok(interpret(model, inputs)?.iter().map(|tensor| (tensor.shape().to_vec(), to_f64(tensor))).collect())
}

#[track_caller]
fn assert_text(model: &Model, lines: &[&str]) {
    assert_eq!(model.graph.to_string().lines().collect::<Vec<_>>(), lines);
}
