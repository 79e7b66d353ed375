//! What a warp does together, and its asynchronous copies.

use precast_kernel::Type;
use precast_kernel::collective::{Collective, Factors};
use precast_tensor::DType::{self, Bool, U32};

use super::code::{Code, Lane, Register, vector};
use super::memory::Address;

/// `row` is where the collective's access is, if it has one.
pub fn compute(
    code: &mut Code,
    collective: &Collective,
    ty: Type,
    operands: &[(Vec<Lane>, DType)],
    row: Option<Address>,
) -> Vec<Lane> {
    let mut words = |n: usize| {
        let words = code.pack(&operands[n].0, operands[n].1);
        code.registers(&words)
    };
    let result = match *collective {
        Collective::Exchange(_, bit) => {
            let words = words(0);
            let exchange = |word| code.compute(U32, "shfl.sync.bfly.b32", [format!("{word}, {bit}, 31, -1")]);
            words.into_iter().map(exchange).collect()
        }
        Collective::LoadMatrices { transposes, .. } => {
            let (matrices, row) = (fresh(code, ty.lanes), row.expect("it has an access"));
            let form = format!("x{}{}", ty.lanes, if transposes { ".trans" } else { "" });
            code.line(format_args!(
                "ldmatrix.sync.aligned.m8n8.{form}.shared.b16 {}, {row}",
                vector(&matrices)
            ));
            matrices
        }
        Collective::Multiply(factors, _) => {
            let [sums, left, right] = [0, 1, 2].map(words);
            multiply(code, factors, &sums, &left, &right)
        }
    };
    code.unpack(&result.into_iter().map(Lane::Register).collect::<Vec<_>>(), ty.dtype, ty.lanes)
}

fn fresh(code: &mut Code, count: usize) -> Vec<Register> {
    (0..count).map(|_| code.register(U32)).collect()
}

/// Turing's instructions are half as deep, and of bytes half as tall too.
fn multiply(
    code: &mut Code,
    factors: Factors,
    sums: &[Register],
    x: &[Register],
    y: &[Register],
) -> Vec<Register> {
    let is_turing = code.capability < 80;
    let mut mma = |form: &str, sums: &[Register], left: &[Register], right: &[Register]| {
        let result = fresh(code, sums.len());
        let operands = [&result, left, right, sums].map(vector).join(", ");
        code.line(format_args!("mma.sync.aligned.{form} {operands}"));
        result
    };
    match factors {
        Factors::F16 if is_turing => (0..2).fold(sums.to_vec(), |sums, half| {
            mma("m16n8k8.row.col.f32.f16.f16.f32", &sums, &x[2 * half..][..2], &[y[half]])
        }),
        Factors::Bytes if is_turing => {
            let rows = |(lower, sums): (usize, &[Register])| {
                (0..2).fold(sums.to_vec(), |sums, half| {
                    mma("m8n8k16.row.col.s32.u8.s8.s32", &sums, &[x[2 * half + lower]], &[y[half]])
                })
            };
            sums.chunks(2).enumerate().flat_map(rows).collect()
        }
        Factors::F16 => mma("m16n8k16.row.col.f32.f16.f16.f32", sums, x, y),
        Factors::Bf16 => mma("m16n8k16.row.col.f32.bf16.bf16.f32", sums, x, y),
        Factors::Tf32 => mma("m16n8k8.row.col.f32.tf32.tf32.f32", sums, x, y),
        Factors::Bytes => mma("m16n8k32.row.col.s32.u8.s8.s32", sums, x, y),
    }
}

/// Only a copy of 16 bytes can pass the first-level cache by.
pub fn start_copy(code: &mut Code, [to, from]: [Address; 2], bytes: usize, exists: Lane) {
    let read = match exists {
        Lane::Bits(1) => String::new(),
        _ => {
            let exists = code.operand(exists, Bool);
            format!(", {}", code.compute(U32, "selp.b32", [format!("{bytes}, 0, {exists}")]))
        }
    };
    let cache = if bytes == 16 { "cg" } else { "ca" };
    code.line(format_args!("cp.async.{cache}.shared.global {to}, {from}, {bytes}{read}"));
}
