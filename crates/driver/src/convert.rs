//! Converts a user's tensor to the type that a model has for it.

use precast_graph::{integer_tensor, integers, tensor_of, to_f64};
use precast_tensor::{DType, Tensor};

/// `tensor` as another width of the same kind of number, if every value fits.
pub(crate) fn convert(tensor: &Tensor, to: DType) -> Result<Tensor, String> {
    let (from, shape) = (tensor.dtype(), tensor.shape().to_vec());
    let too_large = |value: String| Err(format!("it holds {value}, which does not fit in {to}"));
    match (from.is_float(), to.is_float()) {
        _ if from == to => Ok(tensor.clone()),
        _ if from == DType::String => Err("text is not read as numbers; convert it with `astype`".into()),
        _ if !from.is_number() => Err("give one tensor".into()),
        _ if !to.is_number() => Err("numbers are not taken for text; convert them with `astype(str)`".into()),
        (true, true) if to.bits() >= 16 => {
            let values = to_f64(tensor);
            let converted = tensor_of(to, shape, &values);
            let overflow =
                values.into_iter().zip(to_f64(&converted)).find(|(a, b)| a.is_finite() && !b.is_finite());
            overflow.map_or(Ok(converted), |(value, _)| too_large(format!("{value:e}")))
        }
        (false, false) => {
            let (values, (least, greatest)) = (integers(tensor), to.integer_range().unwrap_or((0, 1)));
            match values.iter().find(|value| !(least..=greatest).contains(value)) {
                Some(value) => too_large(value.to_string()),
                None => Ok(integer_tensor(to, shape, values.into_iter())),
            }
        }
        (false, true) => Err("convert it with `astype`, and scale it as the model was trained".into()),
        (true, _) => Err("convert it with `astype`, rounding or quantising as the model expects".into()),
    }
}
