//! The arithmetic that a Hexagon library does in software or that clang would change, against this machine's.

use precast_kernel::{Binary, Builder, Type, Unary, Value};
use precast_tensor::DType::{self, F32, F64, I32, I64, U32, U64};

use crate::rig::{Rig, kernel, library};

const COUNT: usize = 4096;

type Function = fn(&mut Builder, Value, Value) -> Value;
type Reference = fn(u64, u64) -> u64;

fn doubles(x: u64, y: u64, function: fn(f64, f64) -> f64) -> u64 {
    function(f64::from_bits(x), f64::from_bits(y)).to_bits()
}

/// Bits of every magnitude, with the special floats and the subnormal ones among them.
fn operand(rng: &mut fastrand::Rng, dtype: DType) -> u64 {
    let special = [0.0, -0.0, 1.0, f64::INFINITY, f64::NEG_INFINITY, f64::NAN, f64::MAX, f64::MIN_POSITIVE];
    let bits = match rng.u8(..4) {
        0 if dtype == F64 => special[rng.usize(..special.len())].to_bits(),
        0 if dtype == F32 => (special[rng.usize(..special.len())] as f32).to_bits().into(),
        1 => (rng.i64(..) >> rng.u32(..64)) as u64,
        _ => rng.u64(..),
    };
    let bits = bits & u64::MAX >> (64 - dtype.bits());
    // An integer quotient must exist and fit.
    if dtype.is_integer() && (bits == 0 || bits.count_ones() == dtype.bits() as u32) { 3 } else { bits }
}

#[test]
#[ignore = "needs cargo xtask test"]
fn extremes_quotients_products_and_roots_are_exact() {
    let (divide, root): (Function, Function) =
        (|b, x, y| b.binary(Binary::Div, x, y), |b, x, _| b.unary(Unary::Sqrt, x));
    let cases: [(DType, Function, Reference); 11] = [
        (
            F32,
            |b, x, y| b.min(x, y),
            |x, y| if f32::from_bits(x as u32) < f32::from_bits(y as u32) { x } else { y },
        ),
        (F64, |b, x, y| b.max(x, y), |x, y| if f64::from_bits(x) > f64::from_bits(y) { x } else { y }),
        (F64, |b, x, y| b.mul(x, y), |x, y| doubles(x, y, |x, y| x * y)),
        (F64, divide, |x, y| doubles(x, y, |x, y| x / y)),
        (F64, root, |x, y| doubles(x, y, |x, _| x.sqrt())),
        (F32, divide, |x, y| (f32::from_bits(x as u32) / f32::from_bits(y as u32)).to_bits().into()),
        (F32, root, |x, _| f32::from_bits(x as u32).sqrt().to_bits().into()),
        (U64, divide, |x, y| x / y),
        (I64, divide, |x, y| (x as i64 / y as i64) as u64),
        (U32, divide, |x, y| x / y),
        (I32, divide, |x, y| ((x as i32 / y as i32) as u32).into()),
    ];
    let write = |(number, &(dtype, function, _)): (usize, &(DType, Function, Reference))| {
        kernel(&format!("case{number}"), [1; 3], |b| {
            let data = b.global(U64, true);
            b.repeat(COUNT, |b, n| {
                let [x, y] = [0, 1].map(|which| b.load(Type::scalar(dtype), data, &n * 2 + which));
                let result = function(b, x, y);
                b.store(data, n * 2, result);
            });
        })
    };
    let kernels: Vec<_> = cases.iter().enumerate().map(write).collect();
    let (rig, mut rng) = (Rig::emulated(Default::default()), fastrand::Rng::with_seed(1));
    // v66 multiplies doubles in software, and the later ones in several instructions.
    for image in ["hexagon-v66", "hexagon-v73"].map(|target| library(&kernels, target, false)) {
        for (kernel, (dtype, _, reference)) in kernels.iter().zip(cases) {
            let given: Vec<[u64; 2]> = (0..COUNT).map(|_| [0, 1].map(|_| operand(&mut rng, dtype))).collect();
            let mut found = given.clone();
            rig.run(&rig.load(&image, &kernel.name).unwrap(), bytemuck::cast_slice_mut(&mut found), 0)
                .unwrap();
            let is_nan = |bits: u64| match dtype {
                F32 => f32::from_bits(bits as u32).is_nan(),
                _ => dtype == F64 && f64::from_bits(bits).is_nan(),
            };
            for ([x, y], [found, _]) in given.into_iter().zip(found) {
                let expected = reference(x, y);
                let agrees = found == expected || is_nan(found) && is_nan(expected);
                assert!(agrees, "{} of {x:#x} and {y:#x} is {found:#x}, not {expected:#x}", kernel.name);
            }
        }
    }
}
