//! Custom operators whose meanings the user gives as ONNX functions.

use precast_graph::{Builder, Value, ensure};
use precast_onnx::{Argument, Function};

use super::conversions::quantised;
use crate::Result;
use crate::node::Node;
use crate::schema::TensorInfo;

/// The attribute that has the bytes of the options, for those that are no map.
const RAW_OPTIONS: &str = "custom_options";

/// The operator's outputs, and then, if the function has more, its variable inputs. The function takes and gives
/// the real numbers that codes stand for.
pub fn apply(function: Function, node: &Node, g: &mut Builder) -> Result<Vec<Value>> {
    let given = || node.inputs.iter().flatten();
    let is_real = given().all(|input| input.imaginary.is_none()) && !node.output.is_complex();
    ensure!(is_real, "a function cannot take or give complex numbers");
    let mut inputs = Vec::new();
    for input in &node.inputs {
        inputs.push(match input {
            Some(input) if holds_codes(input.info) => Some(input.real(g)?),
            input => input.as_ref().map(|input| input.value),
        });
    }
    let argument = |name: &str| match (name, node.custom_options) {
        (RAW_OPTIONS, bytes) => {
            Ok(Some(Argument::List(bytes.iter().map(|&byte| Argument::Int(byte.into())).collect())))
        }
        (_, []) => Ok(None),
        _ => node.attributes()?.argument(name),
    };
    let results = function.call(inputs.into_iter(), argument, g)?;

    let variables = given().map(|input| input.info).filter(|info| info.is_variable);
    let tensors: Vec<_> = node.outputs.iter().copied().chain(variables).collect();
    let (count, outputs) = (results.len(), node.outputs.len());
    ensure!(count == outputs || count == tensors.len(), "it has {outputs} outputs, and its function {count}");
    let store = |(value, info): (Value, &TensorInfo)| match g.dtype(value).is_float() && holds_codes(info) {
        true => quantised(value, info, g),
        false => Ok(value),
    };
    results.into_iter().zip(tensors).map(store).collect()
}

/// Converters give some tensors of floats a scale, and some of plain integers a scale of 0.
fn holds_codes(info: &TensorInfo) -> bool {
    let has_scale = info.blocks.is_some() || info.scales.iter().any(|&scale| scale != 0.0);
    has_scale && info.dtype().is_ok_and(|dtype| dtype.is_integer())
}
