//! Winograd's transforms of weights, inputs and products.

use std::f64::consts::{FRAC_1_SQRT_2, SQRT_2};

use half::bf16;
use precast_kernel::{Builder, Value};
use precast_tensor::{DType, Element, Tensor};

use crate::machine::MatrixInstruction;

/// The taps of a filter that are not among its points. The four corners are.
const INNER_TAPS: [usize; 5] = [1, 3, 4, 5, 7];

/// The size of a patch of outputs and its points, which decide the three transforms.
#[derive(Clone, Copy, PartialEq)]
pub enum Patch {
    /// Interpolates at 0, ±1 and infinity.
    Two,
    /// Interpolates at 0, ±√½, ±√2 and infinity. Its worst errors are a quarter of those at whole points.
    Four,
    /// Interpolates at 0, ±1, ±2 and infinity, so that integers stay integers.
    WholeFour,
}

impl Patch {
    /// Those that suit `product`, the larger first. It magnifies errors by more than `bf16` has to spare.
    pub fn all(product: MatrixInstruction) -> &'static [Self] {
        match product.types[0] {
            DType::F32 => &[Self::Four, Self::Two],
            DType::BF16 => &[Self::Two],
            _ => &[Self::WholeFour, Self::Two],
        }
    }

    /// The side of a patch of outputs.
    pub fn outputs(self) -> usize {
        if self == Self::Two { 2 } else { 4 }
    }

    /// The side of the patch of inputs that it reads.
    pub fn inputs(self) -> usize {
        self.outputs() + 2
    }

    /// How many matrices of weights are stored: one for each point, and for floats, those that the
    /// direct method needs besides.
    pub fn matrices(self, product: MatrixInstruction) -> usize {
        self.inputs().pow(2) + if product.types[0].is_float() { INNER_TAPS.len() } else { 0 }
    }

    /// The matrix that holds a tap of the filters, exactly.
    pub fn matrix_of_tap(self, tap: usize) -> usize {
        let side = self.inputs();
        match INNER_TAPS.iter().position(|&inner| inner == tap) {
            Some(position) => side * side + position,
            None => (tap / 6 * side + tap % 3 / 2) * (side - 1),
        }
    }

    fn transform_weights(self, [a, b, c]: [f64; 3]) -> [f64; 6] {
        match self {
            Self::Two => [a, (a + b + c) / 2.0, (a - b + c) / 2.0, c, 0.0, 0.0],
            Self::Four => {
                // Scaled so that the transform of the products needs no multiplication of its own.
                let (near_even, near_odd) = (-SQRT_2 * (a + c / 2.0) / 3.0, -b / 3.0);
                let (far_even, far_odd) = ((a + 2.0 * c) / 3.0, SQRT_2 * b / 3.0);
                [a, near_even + near_odd, near_even - near_odd, far_even + far_odd, far_even - far_odd, c]
            }
            Self::WholeFour => {
                let (even, odd) = (a / 24.0 + c / 6.0, b / 12.0);
                [a / 4.0, -(a + b + c) / 6.0, -(a - b + c) / 6.0, even + odd, even - odd, c / 4.0]
            }
        }
    }

    /// One line of inputs, at the points.
    pub fn transform_inputs(self, b: &mut Builder, d: &[Value]) -> Vec<Value> {
        let ([near, far], [near_squared, far_squared]) = match self {
            Self::Two => {
                return vec![b.sub(d[0], d[2]), b.add(d[1], d[2]), b.sub(d[2], d[1]), b.sub(d[1], d[3])];
            }
            Self::Four => ([FRAC_1_SQRT_2, SQRT_2], [0.5, 2.0]),
            Self::WholeFour => ([1.0, 2.0], [1.0, 4.0]),
        };
        let [first, last] = [0, 1].map(|n| {
            let upper = plus(b, d[n + 4], -near_squared - far_squared, d[n + 2]);
            plus(b, upper, near_squared * far_squared, d[n])
        });
        let pairs = [(near, far_squared), (far, near_squared)].map(|(point, other)| {
            let (even, odd) = (plus(b, d[4], -other, d[2]), plus(b, d[3], -other, d[1]));
            [plus(b, even, point, odd), plus(b, even, -point, odd)]
        });
        [&[first], pairs.as_flattened(), &[last]].concat()
    }

    /// One line of outputs, from the products at the points.
    pub fn transform_products(self, b: &mut Builder, m: &[Value]) -> Vec<Value> {
        let (near_even, near_odd) = (b.add(m[1], m[2]), b.sub(m[1], m[2]));
        if self == Self::Two {
            return vec![b.add(m[0], near_even), b.sub(near_odd, m[3])];
        }
        let (far_even, far_odd) = (b.add(m[3], m[4]), b.sub(m[3], m[4]));
        let mut sum = |first: Value, others: &[(f64, Value)]| {
            others.iter().fold(first, |sum, &(factor, term)| plus(b, sum, factor, term))
        };
        match self {
            Self::Four => vec![
                sum(m[0], &[(SQRT_2, near_even), (0.5, far_even)]),
                sum(near_odd, &[(FRAC_1_SQRT_2, far_odd)]),
                sum(far_even, &[(FRAC_1_SQRT_2, near_even)]),
                sum(m[5], &[(0.5, near_odd), (SQRT_2, far_odd)]),
            ],
            _ => vec![
                sum(m[0], &[(1.0, near_even), (1.0, far_even)]),
                sum(near_odd, &[(2.0, far_odd)]),
                sum(near_even, &[(4.0, far_even)]),
                sum(near_odd, &[(4.0, m[5]), (8.0, far_odd)]),
            ],
        }
    }

    /// What makes the transformed weights whole numbers. Those of bytes then still fit `i16`, as
    /// the transformed inputs do.
    fn denominator(self) -> u32 {
        if self == Self::Two { 2 * 2 } else { 24 * 24 }
    }

    /// `[3, 3, channels]` weights as `[matrices, channels]`. Floats keep their type, and `i8` becomes `i16`.
    pub fn weights(self, weights: &Tensor) -> Tensor {
        let whole = |point: f64| (point * f64::from(self.denominator())).round() as i16;
        match weights.dtype() {
            DType::I8 => self.weights_as(&weights.words::<i8>(), &[], whole),
            DType::BF16 => self.weights_as(&weights.words::<bf16>(), &INNER_TAPS, bf16::from_f64),
            _ => self.weights_as(&weights.words::<f32>(), &INNER_TAPS, |point| point as f32),
        }
    }

    /// The sum of bytes' products, from an output that the denominator has multiplied and that may
    /// have wrapped around. An odd factor has an inverse, so only the factors of two cost bits.
    pub fn exact_sum(self, b: &mut Builder, output: Value) -> Value {
        const NINTH: i32 = 0x38e3_8e39;
        let even = if self == Self::Two { output } else { b.mul(output, NINTH) };
        b.shr(even, self.denominator().trailing_zeros() as i32)
    }

    fn weights_as<T: Copy + Into<f64>, U: Element>(
        self,
        weights: &[T],
        kept_taps: &[usize],
        narrow: impl Fn(f64) -> U,
    ) -> Tensor {
        let (channels, side) = (weights.len() / 9, self.inputs());
        let mut transformed = vec![U::zeroed(); side * side * channels];
        for channel in 0..channels {
            let tap = |y: usize, x: usize| weights[(y * 3 + x) * channels + channel].into();
            let rows = [0, 1, 2].map(|y| self.transform_weights([0, 1, 2].map(|x| tap(y, x))));
            for x in 0..side {
                for (y, point) in self.transform_weights(rows.map(|row| row[x]))[..side].iter().enumerate() {
                    transformed[(y * side + x) * channels + channel] = narrow(*point);
                }
            }
        }
        let kept = kept_taps.iter().flat_map(|tap| &weights[tap * channels..][..channels]);
        transformed.extend(kept.map(|&weight| narrow(weight.into())));
        Tensor::vector(transformed)
    }
}

/// `sum + factor * term`.
fn plus(b: &mut Builder, sum: Value, factor: f64, term: Value) -> Value {
    match factor {
        1.0 => b.add(sum, term),
        -1.0 => b.sub(sum, term),
        _ => b.mul_add(term, factor, sum),
    }
}

/// Applies `transform` along the rows of a square that `load` gives a row at a time, and then along its columns,
/// passing each result to `store` with its row and its column.
pub fn transform_square(
    b: &mut Builder,
    side: usize,
    mut load: impl FnMut(&mut Builder, usize) -> Vec<Value>,
    transform: impl Fn(&mut Builder, &[Value]) -> Vec<Value>,
    mut store: impl FnMut(&mut Builder, usize, usize, Value),
) {
    let mut rows = Vec::new();
    for y in 0..side {
        let row = load(b, y);
        rows.push(transform(b, &row));
    }
    for x in 0..rows[0].len() {
        let column: Vec<Value> = rows.iter().map(|row| row[x]).collect();
        transform(b, &column).into_iter().enumerate().for_each(|(y, value)| store(b, y, x, value));
    }
}
