//! Small integer and bool tensors whose elements are sizes, and the primitives on them.
//!
//! The algebra of sizes is exact, and a model's arithmetic wraps and rounds. So each element comes with
//! the limits within which the two agree, and a node becomes sizes only if those are all proved.

use precast_tensor::{DType, Size, Tensor};

use super::Builder;
use super::fractions;
use super::limits::Limit;
use crate::interpret::{integer_tensor, integers};
use crate::{Binary, Compare, Map, Node, Op, Type, Unary, Value, View, evaluate};

/// The most elements of a tensor of sizes: two pads for each axis.
pub(super) const MAX_SIZES: usize = 2 * crate::MAX_RANK;

/// The most atoms in an element. A kernel computes whatever is more complicated.
const MAX_ATOMS: usize = 128;

/// The most limits of an element.
const MAX_LIMITS: usize = 64;

/// How many nodes are looked at behind one that may not need all that they give.
const REACH: usize = 32;

/// An element of a small tensor, as a quotient of sizes.
#[derive(Clone)]
pub(super) struct Element {
    pub numerator: Size,
    /// It is positive, and for an integer 1.
    pub denominator: Size,
    /// What must hold for this to be what the model computes, and is not proved.
    pub limits: Vec<Limit>,
}

/// For each element of a tensor, what it is, if that can be said in sizes.
pub(super) type Elements = Vec<Option<Element>>;

impl From<Size> for Element {
    fn from(numerator: Size) -> Self {
        Self { numerator, denominator: 1.into(), limits: Vec::new() }
    }
}

impl Element {
    /// This, for as long as some more limits hold.
    pub fn within(mut self, limits: impl IntoIterator<Item = Limit>) -> Self {
        for limit in limits {
            if !limit.is_proved() && !self.limits.contains(&limit) {
                self.limits.push(limit);
            }
        }
        self
    }

    /// The size that an integer is, whatever its symbols are.
    fn proved(self) -> Option<Size> {
        self.limits.is_empty().then_some(self.numerator)
    }

    /// `size` as a value of `dtype`, into which the model would wrap it.
    pub fn fitted(size: Size, dtype: DType) -> Self {
        Self::from(size.clone()).within([Limit::of_integer(size, dtype)])
    }
}

impl Builder {
    /// The elements of a value, if they are known as sizes.
    pub(super) fn symbolic(&self, value: Value) -> Option<Vec<Size>> {
        let node = self.node(value);
        node.ty.count_within(MAX_SIZES).filter(|_| !node.ty.dtype.is_float())?;
        match &node.op {
            Op::Sizes(sizes) => Some(sizes.clone()),
            Op::View(View::Broadcast) => self.applied_to_sizes(node),
            _ => integers(&self.known(value)?)
                .into_iter()
                .map(|x| Some(i64::try_from(x).ok()?.into()))
                .collect(),
        }
    }

    fn applied_to_sizes(&self, node: &Node) -> Option<Vec<Size>> {
        let operand =
            |&input: &Value| Some(self.symbolic(input)?.into_iter().map(|x| Some(x.into())).collect());
        let operands = node.inputs.iter().map(operand).collect::<Option<Vec<Elements>>>()?;
        proved(self.apply(node, &operands.iter().collect::<Vec<_>>())?)
    }

    pub(super) fn fold_sizes(&mut self, node: &Node) -> Option<Value> {
        node.ty.count_within(MAX_SIZES).filter(|_| !node.ty.dtype.is_float())?;
        let &first = node.inputs.first()?;
        let looks_back = match node.op {
            Op::View(View::Broadcast) | Op::Bind(_) | Op::Result(_) => return None,
            Op::Map(Map::Cast) => self.dtype(first).is_float(),
            // The elements that these pick may be sizes, though others beside them are not.
            Op::View(View::Slice(_)) | Op::Gather(_) => true,
            _ => false,
        };
        let traced = || proved(self.trace_node(node, REACH, false)?);
        let sizes = self.applied_to_sizes(node).or_else(|| looks_back.then(traced)?)?;
        Some(self.add(Op::Sizes(sizes), &[], node.ty.clone()))
    }

    /// The elements of `node`, whose operands have these.
    pub(super) fn apply(&self, node: &Node, operands: &[&Elements]) -> Option<Elements> {
        let (count, dtype) = (node.ty.count_within(MAX_SIZES)?, node.ty.dtype);
        let types: Vec<_> = node.inputs.iter().map(|&input| self.ty(input)).collect();
        Some(match &node.op {
            Op::Map(map) => {
                let element = |n: usize| {
                    let operands = operands.iter().map(|x| x[n].as_ref()).collect::<Option<Vec<_>>>()?;
                    mapped(*map, types[types.len() - 1].dtype, dtype, &operands)
                };
                (0..count).map(element).collect()
            }
            Op::Reduce(combine, _) if count == 1 && !dtype.is_float() => {
                let step = |a: Option<Element>, b: Option<Element>| {
                    mapped(Map::Binary(combine.binary()), dtype, dtype, &[&a?, &b?])
                };
                vec![operands[0].iter().cloned().reduce(step)?]
            }
            Op::View(_) | Op::Pad(_) | Op::Concat(_) => moved(node, &types, operands, types.len())?,
            Op::Gather(_) => moved(node, &types, operands, 1)?,
            Op::Scatter(_, None) => moved(node, &types, operands, 2)?,
            _ => return None,
        })
    }
}

fn proved(elements: Elements) -> Option<Vec<Size>> {
    elements.into_iter().map(|element| element?.proved()).collect()
}

/// Moves the elements of the first `data` operands, by running the primitive on their numbers.
fn moved(node: &Node, types: &[&Type], operands: &[&Elements], data: usize) -> Option<Elements> {
    let (mut pool, mut tensors) = (Vec::new(), Vec::<Tensor>::new());
    for (number, (ty, &elements)) in types.iter().zip(operands).enumerate() {
        let index = |element: &Option<Element>| element.clone()?.proved()?.fixed().map(i128::from);
        let values: Vec<i128> = match number < data {
            true => (pool.len()..).take(elements.len()).map(|position| position as i128).collect(),
            false => elements.iter().map(index).collect::<Option<_>>()?,
        };
        tensors.push(integer_tensor(DType::I64, ty.fixed_shape()?, values.into_iter()));
        pool.extend(elements);
    }
    let node = Node { ty: Type { dtype: DType::I64, shape: node.ty.shape.clone() }, ..node.clone() };
    let positions = evaluate(&node, &tensors.iter().collect::<Vec<_>>()).ok()?;
    Some(integers(&positions).into_iter().map(|position| pool[position as usize].clone()).collect())
}

/// A function of elements of type `from`, with a result of type `to`.
fn mapped(map: Map, from: DType, to: DType, operands: &[&Element]) -> Option<Element> {
    let element = match from.is_float() || to.is_float() {
        true => fractions::mapped(map, to, operands)?,
        false => of_integers(map, from, to, &operands.iter().map(|x| &x.numerator).collect::<Vec<_>>())?,
    };
    let element = element.within(operands.iter().flat_map(|operand| operand.limits.iter().cloned()));
    let is_short = |size: &Size| size.complexity(MAX_ATOMS) < MAX_ATOMS;
    (is_short(&element.numerator) && is_short(&element.denominator) && element.limits.len() <= MAX_LIMITS)
        .then_some(element)
}

fn not(flag: Size) -> Size {
    Size::from(1) - flag
}

/// Whether no coefficient wraps in the difference of two sizes, of which comparisons and choices are made.
fn have_difference(a: &Size, b: &Size) -> bool {
    let fits = |a: &Size, b: &Size| {
        b.terms().iter().all(|term| {
            let like = a.terms().iter().find(|other| other.factors == term.factors);
            like.map_or(0, |like| like.coefficient).checked_sub(term.coefficient).is_some()
        })
    };
    fits(a, b) && fits(b, a)
}

fn of_integers(map: Map, from: DType, to: DType, operands: &[&Size]) -> Option<Element> {
    let fitted = |size: Size| Element::fitted(size, to);
    let is_logic = to == DType::Bool;
    Some(match (map, operands) {
        (Map::Unary(Unary::Neg), [x]) => fitted(-*x),
        (Map::Unary(Unary::Abs), [x]) => fitted(x.greater(-*x)),
        (Map::Unary(Unary::Not), &[x]) if is_logic => not(x.clone()).into(),
        (Map::Binary(function), &[a, b]) => match function {
            Binary::Add => fitted(a + b),
            Binary::Sub => fitted(a - b),
            Binary::Mul => fitted(a * b),
            Binary::Pow if b.is(2) => fitted(a * a),
            Binary::Div => Element::from(quotient(a, b)?).within([Limit::of_divisor(b)]),
            Binary::Rem => Element::from(a - quotient(a, b)? * b).within([Limit::of_divisor(b)]),
            Binary::Min => a.lesser(b).into(),
            Binary::Max => a.greater(b).into(),
            Binary::And if is_logic => (a * b).into(),
            Binary::Or if is_logic => a.greater(b).into(),
            Binary::Xor if is_logic => not(a.equal_to(b)).into(),
            _ => return None,
        },
        (Map::Compare(function), &[a, b]) => {
            let flag = match function {
                Compare::Equal => a.equal_to(b),
                Compare::Less => a.less_than(b),
                Compare::LessOrEqual => not(b.less_than(a)),
            };
            let ((least, most), (low, high)) = (a.bounds(), b.bounds());
            (most < low || high < least || have_difference(a, b)).then_some(flag)?.into()
        }
        (Map::Select, &[condition, then, otherwise]) => {
            let is_exact = condition.fixed().is_some() || have_difference(then, otherwise);
            is_exact.then(|| condition.choose(then, otherwise))?.into()
        }
        (Map::Cast, [x]) if is_logic => not(x.equal_to(0)).into(),
        (Map::Cast, &[x]) if super::simplify::widens(from, to) => x.clone().into(),
        (Map::Cast, &[x]) => fitted(x.clone()),
        _ => return None,
    })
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
