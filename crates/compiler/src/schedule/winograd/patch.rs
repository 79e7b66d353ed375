//! Winograd's transforms of weights, inputs and products.

use half::bf16;
use precast_kernel::{Builder, Value};
use precast_tensor::{DType, Element, Tensor};

/// The size of a patch of outputs, which decides the three transforms.
#[derive(Clone, Copy, PartialEq)]
pub enum Patch {
    /// Interpolates at 0, ±1 and infinity.
    Two,
    /// Interpolates at 0, ±1, ±2 and infinity.
    Four,
}

impl Patch {
    /// The side of a patch of outputs.
    pub fn outputs(self) -> usize {
        if self == Self::Two { 2 } else { 4 }
    }

    /// The side of the patch of inputs that it reads.
    pub fn inputs(self) -> usize {
        self.outputs() + 2
    }

    fn transform_weights(self, [a, b, c]: [f64; 3]) -> [f64; 6] {
        match self {
            Self::Two => [a, (a + b + c) / 2.0, (a - b + c) / 2.0, c, 0.0, 0.0],
            Self::Four => {
                let (even, odd) = (a / 24.0 + c / 6.0, b / 12.0);
                [a / 4.0, -(a + b + c) / 6.0, -(a - b + c) / 6.0, even + odd, even - odd, c / 4.0]
            }
        }
    }

    /// One line of inputs, at the points.
    pub fn transform_inputs(self, b: &mut Builder, d: &[Value]) -> Vec<Value> {
        if self == Self::Two {
            return vec![b.sub(d[0], d[2]), b.add(d[1], d[2]), b.sub(d[2], d[1]), b.sub(d[1], d[3])];
        }
        let (near_even, near_odd) = (b.mul_add(d[2], -4.0, d[4]), b.mul_add(d[1], -4.0, d[3]));
        let (far_even, far_odd) = (b.sub(d[4], d[2]), b.sub(d[3], d[1]));
        let (first, last) = (b.mul_add(d[2], -5.0, d[4]), b.mul_add(d[3], -5.0, d[5]));
        vec![
            b.mul_add(d[0], 4.0, first),
            b.add(near_even, near_odd),
            b.sub(near_even, near_odd),
            b.mul_add(far_odd, 2.0, far_even),
            b.mul_add(far_odd, -2.0, far_even),
            b.mul_add(d[1], 4.0, last),
        ]
    }

    /// One line of outputs, from the products at the points.
    pub fn transform_products(self, b: &mut Builder, m: &[Value]) -> Vec<Value> {
        let (near_even, near_odd) = (b.add(m[1], m[2]), b.sub(m[1], m[2]));
        let first = b.add(m[0], near_even);
        if self == Self::Two {
            return vec![first, b.sub(near_odd, m[3])];
        }
        let (far_even, far_odd, last) =
            (b.add(m[3], m[4]), b.sub(m[3], m[4]), b.mul_add(m[5], 4.0, near_odd));
        vec![
            b.add(first, far_even),
            b.mul_add(far_odd, 2.0, near_odd),
            b.mul_add(far_even, 4.0, near_even),
            b.mul_add(far_odd, 8.0, last),
        ]
    }

    /// What makes the transformed weights whole numbers. Those of bytes then still fit `i16`, as
    /// the transformed inputs do.
    fn denominator(self) -> u32 {
        if self == Self::Two { 2 * 2 } else { 24 * 24 }
    }

    /// `[3, 3, channels]` weights as `[points, channels]`. Floats keep their type, and `i8` becomes `i16`.
    pub fn weights(self, weights: &Tensor) -> Tensor {
        let whole = |point: f64| (point * f64::from(self.denominator())).round() as i16;
        match weights.dtype() {
            DType::I8 => self.weights_as(&weights.words::<i8>(), whole),
            DType::BF16 => self.weights_as(&weights.words::<bf16>(), bf16::from_f64),
            _ => self.weights_as(&weights.words::<f32>(), |point| point as f32),
        }
    }

    /// The sum of bytes' products, from an output that the denominator has multiplied and that may
    /// have wrapped around. An odd factor has an inverse, so only the factors of two cost bits.
    pub fn exact_sum(self, b: &mut Builder, output: Value) -> Value {
        const NINTH: i32 = 0x38e3_8e39;
        let even = if self == Self::Two { output } else { b.mul(output, NINTH) };
        b.shr(even, self.denominator().trailing_zeros() as i32)
    }

    fn weights_as<T: Copy + Into<f64>, U: Element>(self, weights: &[T], narrow: impl Fn(f64) -> U) -> Tensor {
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
        Tensor::vector(transformed)
    }
}

/// Applies `transform` along the rows of a square that `load` gives, and then along its columns,
/// passing each result to `store` with its row and its column.
pub fn transform_square(
    b: &mut Builder,
    side: usize,
    mut load: impl FnMut(&mut Builder, usize, usize) -> Value,
    transform: impl Fn(&mut Builder, &[Value]) -> Vec<Value>,
    mut store: impl FnMut(&mut Builder, usize, usize, Value),
) {
    let mut rows = Vec::new();
    for y in 0..side {
        let row: Vec<Value> = (0..side).map(|x| load(b, y, x)).collect();
        rows.push(transform(b, &row));
    }
    for x in 0..rows[0].len() {
        let column: Vec<Value> = rows.iter().map(|row| row[x]).collect();
        transform(b, &column).into_iter().enumerate().for_each(|(y, value)| store(b, y, x, value));
    }
}
