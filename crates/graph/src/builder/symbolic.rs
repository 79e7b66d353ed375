//! Small integer and bool tensors whose elements are sizes, and the primitives on them.

use precast_tensor::{DType, Size, Tensor};

use super::Builder;
use crate::interpret::{integer_tensor, integers};
use crate::{Binary, Combine, Compare, Map, Node, Op, Type, Unary, Value, View, evaluate};

/// The most elements of a tensor of sizes: two pads for each axis.
pub(super) const MAX_SIZES: usize = 2 * crate::MAX_RANK;

/// The most atoms in an element. A kernel computes whatever is more complicated.
const MAX_ATOMS: usize = 128;

impl Builder {
    /// The elements of a value, if they are known as sizes.
    pub(super) fn symbolic(&self, value: Value) -> Option<Vec<Size>> {
        let node = self.node(value);
        node.ty.count_within(MAX_SIZES).filter(|_| !node.ty.dtype.is_float())?;
        match &node.op {
            Op::Sizes(sizes) => Some(sizes.clone()),
            Op::View(View::Broadcast) => {
                apply(node, &[self.ty(node.inputs[0])], vec![self.symbolic(node.inputs[0])?])
            }
            _ => integers(&self.known(value)?)
                .into_iter()
                .map(|x| Some(i64::try_from(x).ok()?.into()))
                .collect(),
        }
    }

    pub(super) fn fold_sizes(&mut self, node: &Node) -> Option<Value> {
        node.ty.count_within(MAX_SIZES).filter(|_| !node.ty.dtype.is_float())?;
        let &first = node.inputs.first()?;
        let sizes = match node.op {
            Op::View(View::Broadcast) | Op::Bind(_) | Op::Result(_) => return None,
            Op::Map(Map::Cast) if self.dtype(first).is_float() && node.ty.dtype.is_integer() => {
                narrow(self.truncated(first)?, node.ty.dtype)?
            }
            _ => {
                let operands =
                    node.inputs.iter().map(|&input| self.symbolic(input)).collect::<Option<_>>()?;
                apply(node, &node.inputs.iter().map(|&input| self.ty(input)).collect::<Vec<_>>(), operands)?
            }
        };
        Some(self.add(Op::Sizes(sizes), &[], node.ty.clone()))
    }
}

/// The elements of `node`, whose operands have these types and elements.
pub(super) fn apply(node: &Node, types: &[&Type], operands: Vec<Vec<Size>>) -> Option<Vec<Size>> {
    let count = node.ty.count_within(MAX_SIZES)?;
    let sizes = match &node.op {
        Op::Map(map) => {
            let element =
                |n| map_element(*map, node.ty.dtype, &operands.iter().map(|x| &x[n]).collect::<Vec<_>>());
            (0..count).map(element).collect::<Option<_>>()?
        }
        Op::Reduce(combine, _) if count == 1 => {
            let mut elements = operands[0].iter();
            let first = elements.next()?.clone();
            vec![elements.try_fold(first, |a, b| binary(Combine::binary(*combine), node.ty.dtype, &a, b))?]
        }
        Op::View(_) | Op::Pad(_) | Op::Concat(_) => moved(node, types, operands, types.len())?,
        Op::Gather(_) => moved(node, types, operands, 1)?,
        Op::Scatter(_, None) => moved(node, types, operands, 2)?,
        _ => return None,
    };
    narrow(sizes, node.ty.dtype)
}

/// The sizes, if they are simple enough and none would wrap in `dtype`. What is made of the sizes of
/// axes is taken to fit in 32 bits, as the exporters that cast shapes to `i32` take it.
fn narrow(sizes: Vec<Size>, dtype: DType) -> Option<Vec<Size>> {
    let (least, most) = dtype.integer_range().unwrap_or((0, 1));
    let fits = |size: &Size| {
        let (low, high) = size.bounds();
        let modest = size.terms().iter().all(|term| term.coefficient.unsigned_abs() < 1 << 31);
        matches!(dtype, DType::Bool | DType::I64)
            || least <= low.into() && i128::from(high) <= most
            || dtype == DType::I32 && modest
    };
    sizes.iter().all(|size| size.complexity(MAX_ATOMS) < MAX_ATOMS && fits(size)).then_some(sizes)
}

/// Moves the elements of the first `data` operands, by running the primitive on their numbers.
fn moved(node: &Node, types: &[&Type], operands: Vec<Vec<Size>>, data: usize) -> Option<Vec<Size>> {
    let (mut pool, mut tensors) = (Vec::new(), Vec::<Tensor>::new());
    for (number, (ty, sizes)) in types.iter().zip(operands).enumerate() {
        let values: Vec<i128> = match number < data {
            true => (pool.len()..).take(sizes.len()).map(|position| position as i128).collect(),
            false => sizes.iter().map(|size| size.fixed().map(i128::from)).collect::<Option<_>>()?,
        };
        tensors.push(integer_tensor(DType::I64, ty.fixed_shape()?, values.into_iter()));
        pool.extend(sizes);
    }
    let node = Node { ty: Type { dtype: DType::I64, shape: node.ty.shape.clone() }, ..node.clone() };
    let positions = evaluate(&node, &tensors.iter().collect::<Vec<_>>()).ok()?;
    Some(integers(&positions).into_iter().map(|position| pool[position as usize].clone()).collect())
}

fn not(flag: Size) -> Size {
    Size::from(1) - flag
}

fn map_element(map: Map, dtype: DType, operands: &[&Size]) -> Option<Size> {
    Some(match (map, operands) {
        (Map::Unary(Unary::Neg), [x]) => -*x,
        (Map::Unary(Unary::Abs), [x]) => x.greater(-*x),
        (Map::Unary(Unary::Not), &[x]) if dtype == DType::Bool => not(x.clone()),
        (Map::Binary(function), [a, b]) => binary(function, dtype, a, b)?,
        (Map::Compare(Compare::Equal), &[a, b]) => a.equal_to(b),
        (Map::Compare(Compare::Less), &[a, b]) => a.less_than(b),
        (Map::Compare(Compare::LessOrEqual), &[a, b]) => not(b.less_than(a)),
        (Map::Select, &[condition, then, otherwise]) => condition.choose(then, otherwise),
        (Map::Cast, [x]) if dtype == DType::Bool => not(x.equal_to(0)),
        (Map::Cast, &[x]) => x.clone(),
        _ => return None,
    })
}

fn binary(function: Binary, dtype: DType, a: &Size, b: &Size) -> Option<Size> {
    let size = match (function, dtype == DType::Bool) {
        (Binary::Add, _) => a + b,
        (Binary::Sub, _) => a - b,
        (Binary::Mul, _) | (Binary::And, true) => a * b,
        (Binary::Div, _) => quotient(a, b)?,
        (Binary::Rem, _) => a - quotient(a, b)? * b,
        (Binary::Pow, _) if b.is(2) => a * a,
        (Binary::Min, _) => a.lesser(b),
        (Binary::Max, _) | (Binary::Or, true) => a.greater(b),
        (Binary::Xor, true) => not(a.equal_to(b)),
        _ => return None,
    };
    (size.complexity(MAX_ATOMS) < MAX_ATOMS).then_some(size)
}

/// The quotient rounded towards zero.
pub(super) fn quotient(a: &Size, b: &Size) -> Option<Size> {
    if b.is(0) || !b.known_natural() {
        return None;
    }
    let down = a.floor_div(b);
    Some(match a.known_natural() || &down * b == *a {
        true => down,
        false => a.greater(0).floor_div(b) - (-a).greater(0).floor_div(b),
    })
}
