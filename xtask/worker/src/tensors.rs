//! The API's tensors as those of the inner crates, which read and write files, and back.

use precast_tensor::{DType, Tensor};

pub fn inner(tensor: &precast::Tensor) -> Tensor {
    let dtype = DType::ALL.iter().find(|dtype| dtype.name() == tensor.dtype().name()).expect("both have it");
    Tensor::from_bytes(*dtype, tensor.shape().into(), tensor.bytes().to_vec().into()).expect("it is a tensor")
}

pub fn outer(tensor: &Tensor) -> precast::Tensor {
    let dtype = tensor.dtype().name().parse().expect("both have it");
    precast::Tensor::from_bytes(dtype, tensor.shape(), tensor.bytes().clone()).expect("it is a tensor")
}
