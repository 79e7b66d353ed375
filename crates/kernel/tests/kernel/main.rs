//! The builder, the text form and the verifier. What kernels compute is tested where they are built.

mod items;
mod text;
mod verify;
mod vtcm;

use precast_kernel::{Builder, Kernel, Type};
use precast_tensor::{DType, Range, Size, Symbol};

/// Sums of scaled rows, whose number and length are the model's symbols of these numbers.
fn row_sums(name: &str, [rows, length]: [u32; 2], scale: f64) -> Kernel {
    let [rows, length] = [rows, length].map(|id| Size::from(&Symbol { id, range: Range::Extent }));
    let mut b = Builder::new(&[rows, 1.into(), 1.into()]);
    let (input, output, ty) =
        (b.global(DType::F32, false), b.global(DType::F32, true), Type::scalar(DType::F32));
    let ([row, ..], zero) = (b.workgroup(), b.operand(0, ty));
    let sum = b.variable(zero);
    b.repeat(&length, |b, n| {
        let x = b.load(ty, input, &row * &length + n);
        b.update(sum, |b, sum| b.mul_add(x, scale, sum));
    });
    let sum = b.read(sum);
    b.store(output, row, sum);
    b.finish(name.into()).0
}
