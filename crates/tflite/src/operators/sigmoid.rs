//! The logistic function and the hyperbolic tangent, which is the same curve stretched.

use precast_graph::{Binary, Builder, Unary, Value, ensure};
use precast_tensor::{DType, Tensor};

use super::Rule;
use super::tables::through_floats;
use crate::Result;
use crate::coding::{Activation, Coding};
use crate::fixed_point::{FixedPoint, Multiplier, ONE, exp, one_over_one_plus, two_over_one_plus};
use crate::node::Node;

pub const OPERATORS: &[(&str, Rule)] = &[
    ("LOGISTIC", Rule::One(|node, g| sigmoid(node, Curve::Logistic, g))),
    ("TANH", Rule::One(|node, g| sigmoid(node, Curve::Tanh, g))),
];

#[derive(Clone, Copy, PartialEq)]
pub enum Curve {
    Logistic,
    Tanh,
}

impl Curve {
    pub fn function(self) -> Unary {
        if self == Self::Tanh { Unary::Tanh } else { Unary::Sigmoid }
    }
}

/// The logistic function of `n / 24`, times 2^16. TFLite's entries are not the nearest integers,
/// so they cannot be computed.
#[rustfmt::skip]
const KNOTS: [i32; 256] = [
    32768, 33451, 34133, 34813, 35493, 36169, 36843, 37513, 38180, 38841, 39498, 40149, 40794, 41432, 42064,
    42688, 43304, 43912, 44511, 45102, 45683, 46255, 46817, 47369, 47911, 48443, 48964, 49475, 49975, 50464,
    50942, 51409, 51865, 52311, 52745, 53169, 53581, 53983, 54374, 54755, 55125, 55485, 55834, 56174, 56503,
    56823, 57133, 57433, 57724, 58007, 58280, 58544, 58800, 59048, 59288, 59519, 59743, 59959, 60168, 60370,
    60565, 60753, 60935, 61110, 61279, 61441, 61599, 61750, 61896, 62036, 62172, 62302, 62428, 62549, 62666,
    62778, 62886, 62990, 63090, 63186, 63279, 63368, 63454, 63536, 63615, 63691, 63765, 63835, 63903, 63968,
    64030, 64090, 64148, 64204, 64257, 64308, 64357, 64405, 64450, 64494, 64536, 64576, 64614, 64652, 64687,
    64721, 64754, 64786, 64816, 64845, 64873, 64900, 64926, 64950, 64974, 64997, 65019, 65039, 65060, 65079,
    65097, 65115, 65132, 65149, 65164, 65179, 65194, 65208, 65221, 65234, 65246, 65258, 65269, 65280, 65291,
    65301, 65310, 65319, 65328, 65337, 65345, 65352, 65360, 65367, 65374, 65381, 65387, 65393, 65399, 65404,
    65410, 65415, 65420, 65425, 65429, 65433, 65438, 65442, 65445, 65449, 65453, 65456, 65459, 65462, 65465,
    65468, 65471, 65474, 65476, 65479, 65481, 65483, 65485, 65488, 65489, 65491, 65493, 65495, 65497, 65498,
    65500, 65501, 65503, 65504, 65505, 65507, 65508, 65509, 65510, 65511, 65512, 65513, 65514, 65515, 65516,
    65517, 65517, 65518, 65519, 65520, 65520, 65521, 65522, 65522, 65523, 65523, 65524, 65524, 65525, 65525,
    65526, 65526, 65526, 65527, 65527, 65528, 65528, 65528, 65529, 65529, 65529, 65529, 65530, 65530, 65530,
    65530, 65531, 65531, 65531, 65531, 65531, 65532, 65532, 65532, 65532, 65532, 65532, 65533, 65533, 65533,
    65533, 65533, 65533, 65533, 65533, 65534, 65534, 65534, 65534, 65534, 65534, 65534, 65534, 65534, 65534,
    65535,
];

fn sigmoid(node: &Node, curve: Curve, g: &mut Builder) -> Result<Value> {
    let input = node.input(0)?;
    match (input.dtype, curve) {
        (DType::U8, Curve::Logistic) => through_floats(node, |x| 1.0 / (1.0 + libm::expf(-x)), g),
        (DType::U8, Curve::Tanh) => through_floats(node, libm::tanhf, g),
        (DType::I8, _) => of_bytes(input.value, input.coding()?, curve, g),
        (DType::I16, _) => {
            let scale = input.coding()?.wide_scale();
            let (power, most) = (scale.log2().round(), if curve == Curve::Tanh { -11.0 } else { -12.0 });
            let is_usual = (-12.0..=most).contains(&power) && (scale.log2() - power).abs() < 1e-3;
            of_shorts(input.value, if is_usual { power.exp2() } else { scale }, curve, g)
        }
        _ => g.unary(curve.function(), input.floats()?),
    }
}

/// The curve of `i8` codes, as `i8` codes that span its range.
fn of_bytes(codes: Value, from: Coding, curve: Curve, g: &mut Builder) -> Result<Value> {
    let to_q4 = Multiplier::unbounded(from.wide_scale() * f64::from(1 << 27));
    let radius = (15.0 * 2f64.powi(27 - to_q4.shift)) as i32;
    from.tabulate(codes, g, |x, g| {
        let q4 = g.scaled_product(x, to_q4.fraction, to_q4.shift)?;
        let magnitude = g.unary(Unary::Abs, q4)?;
        let negative = g.unary(Unary::Neg, magnitude)?;
        let steps = if curve == Curve::Tanh {
            // Read as a Q5, the same bits are twice the number.
            let twice = two_over_one_plus(exp(negative, 5, g)?, g)?;
            let height = g.minus(twice, 1 << 29)?;
            let height = g.shift_up(height, 2)?;
            let height = g.with_sign_of(x, height)?;
            g.shift_down(height, 24)?
        } else {
            let upper = one_over_one_plus(exp(negative, 4, g)?, g)?;
            let (is_negative, lower) = (g.less(x, 0)?, g.minus(ONE, upper)?);
            let height = g.select(is_negative, lower, upper)?;
            let height = g.shift_down(height, 23)?;
            g.minus(height, 128)?
        };
        let (is_low, is_high) = (g.at_most(x, -radius)?, g.at_most(radius, x)?);
        let steps = g.select(is_high, 127, steps)?;
        from.hold(g.select(is_low, -128, steps)?, Activation::default(), g)
    })
}

/// The curve of `i16` codes of this scale, in steps of 2^-15, by lines between the knots.
pub fn of_shorts(codes: Value, scale: f64, curve: Curve, g: &mut Builder) -> Result<Value> {
    let (mut factor, mut shift) = (scale * 3.0 * 4096.0, 0);
    while factor <= 32767.0 / 2.0 && shift <= 30 {
        (factor, shift) = (factor * 2.0, shift + 1);
    }
    ensure!(factor <= 65535.0, "its input's scale, {scale}, is too coarse");
    let x = g.cast(codes, DType::I32)?;
    let x = g.mul_add(x, factor as i32, (1i64 << shift >> 1) as i32)?;
    let x = g.binary(Binary::Shr, x, shift)?;

    // So many bits of `x` lie between two knots.
    let (bits, top) = if curve == Curve::Tanh { (8, 0xFFFF << 8) } else { (9, 0x7FFF << 10) };
    let magnitude = g.unary(Unary::Abs, x)?;
    let (knot, between) = (g.binary(Binary::Shr, magnitude, bits)?, g.and(magnitude, (1 << bits) - 1)?);
    let knot = g.min(knot, 255)?;
    let starts = KNOTS[..255].iter().map(|height| height << bits).chain([top]);
    let slopes = KNOTS.windows(2).map(|pair| pair[1] - pair[0]).chain([0]);
    let mut at_knot = |table: Vec<i32>| {
        let table = g.constant(Tensor::vector(table));
        g.take(table, 0, knot)
    };
    let (start, slope) = (at_knot(starts.collect())?, at_knot(slopes.collect())?);
    let height = g.mul_add(between, slope, start)?;

    let (above, below, dropped) = match curve {
        Curve::Tanh => ((1 << 7) - (1 << 23), (1 << 23) + (1 << 7) - 1, 8),
        Curve::Logistic => (1 << 9, (1 << 25) + (1 << 9) - 1, 10),
    };
    let (is_negative, below, above) = (g.less(x, 0)?, g.minus(below, height)?, g.plus(height, above)?);
    let result = g.select(is_negative, below, above)?;
    let result = g.binary(Binary::Shr, result, dropped)?;
    g.cast(result, DType::I16)
}
