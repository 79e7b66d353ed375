//! `.safetensors`: a JSON table of named tensors, then their bytes.

use std::io::Write;

use bytes::Bytes;
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};

use super::{Problem, Stored, contents};
use crate::{DType, Tensor};

const TYPES: &[(Dtype, DType)] = &[
    (Dtype::BOOL, DType::Bool),
    (Dtype::I8, DType::I8),
    (Dtype::I16, DType::I16),
    (Dtype::I32, DType::I32),
    (Dtype::I64, DType::I64),
    (Dtype::U8, DType::U8),
    (Dtype::U16, DType::U16),
    (Dtype::U32, DType::U32),
    (Dtype::U64, DType::U64),
    (Dtype::F8_E4M3, DType::F8E4M3Fn),
    (Dtype::F8_E5M2, DType::F8E5M2),
    (Dtype::F8_E8M0, DType::F8E8M0),
    (Dtype::F16, DType::F16),
    (Dtype::BF16, DType::BF16),
    (Dtype::F32, DType::F32),
    (Dtype::F64, DType::F64),
];

/// There is no magic number, but a file starts with the 64-bit length of a JSON object.
pub fn is_one(bytes: &[u8]) -> bool {
    matches!(bytes, [_, _, _, _, 0, 0, 0, 0, b'{', ..])
}

pub fn read(bytes: &Bytes) -> Result<Vec<Stored>, Problem> {
    let damaged = |cause: String| contents(format!("it is damaged or cut off ({cause})"));
    let mut views = SafeTensors::deserialize(bytes).map_err(|error| damaged(error.to_string()))?.tensors();
    views.sort_by(|a, b| a.0.cmp(&b.0));
    let stored = |(name, view): (String, TensorView)| {
        let Some(&(_, dtype)) = TYPES.iter().find(|(known, _)| *known == view.dtype()) else {
            return Err(contents(format!("{name:?} has type {}, which is not supported", view.dtype())));
        };
        let tensor = Tensor::from_packed(dtype, view.shape().into(), bytes.slice_ref(view.data()))
            .ok_or_else(|| damaged(format!("{name:?} has the wrong length")))?;
        Ok(Stored { name: Some(name), position: None, tensor })
    };
    views.into_iter().map(stored).collect()
}

pub fn write(to: &mut impl Write, tensors: &[(String, Tensor)]) -> Result<(), Problem> {
    let refused = |error| contents(format!("{error}"));
    let mut views = Vec::new();
    for (name, tensor) in tensors {
        let dtype = tensor.dtype();
        let Some(&(stored, _)) = TYPES.iter().find(|(_, known)| *known == dtype) else {
            return Err(contents(format!(
                "the format has no type {dtype}; end the name in / for a folder of .pb files"
            )));
        };
        views.push((name, TensorView::new(stored, tensor.shape().into(), tensor.bytes()).map_err(refused)?));
    }
    Ok(to.write_all(&safetensors::serialize(views, None).map_err(refused)?)?)
}
