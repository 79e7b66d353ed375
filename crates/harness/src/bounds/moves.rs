//! The primitives that move elements. The interpreter moves their numbers, and the intervals follow.

use precast_graph::{Combine, Coordinate, Node, Op, Type, evaluate, integer_tensor};
use precast_tensor::{DType, Tensor};

use super::Bounded;
use super::interval::Interval;
use super::sums::{Total, chain_in_order};

/// For each element that `op` gives, the number of its source among those of the first `data` operands.
pub fn sources(op: Op, shape: &[usize], operands: &[&Tensor], data: usize) -> Vec<usize> {
    let mut numbers = 0..;
    let mut numbered =
        |x: &Tensor| integer_tensor(DType::U32, x.shape().to_vec(), numbers.by_ref().take(x.len()));
    let tables: Vec<Tensor> = operands[..data].iter().map(|x| numbered(x)).collect();
    let ty = Type { dtype: DType::U32, shape: shape.iter().map(|&size| size.into()).collect() };
    let operands: Vec<&Tensor> = tables.iter().chain(operands[data..].iter().copied()).collect();
    let moved = evaluate(&Node { op, inputs: Vec::new(), ty, origin: "".into() }, &operands).unwrap();
    moved.words::<u32>().iter().map(|&number| number as usize).collect()
}

pub fn moved(node: &Node, operands: &[&Bounded], data: usize) -> Vec<Interval> {
    let pool = operands[..data].iter().map(|operand| operand.intervals()).collect::<Vec<_>>().concat();
    let tensors: Vec<&Tensor> = operands.iter().map(|operand| &operand.tensor).collect();
    let sources = sources(node.op.clone(), &node.ty.fixed_shape().unwrap(), &tensors, data);
    sources.into_iter().map(|source| pool[source]).collect()
}

pub fn gather(node: &Node, operands: &[&Bounded]) -> Vec<Interval> {
    let mut result = moved(node, operands, 1);
    for indices in operands[1..].iter().filter_map(|operand| operand.intervals.as_ref()) {
        let unsure = result.iter_mut().zip(indices.iter()).filter(|(_, index)| !index.is_point());
        unsure.for_each(|(element, _)| *element = Interval::any(node.ty.dtype));
    }
    result
}

pub fn scatter(
    at: &[Coordinate],
    combine: Option<Combine>,
    operands: &[&Bounded],
    result: &Tensor,
) -> Vec<Interval> {
    let (data, updates, indices) = (operands[0], operands[1], &operands[2..]);
    if !indices.iter().all(|operand| operand.is_exact()) {
        return vec![Interval::any(result.dtype()); result.len()];
    }
    let tensors: Vec<&Tensor> = [data].iter().chain(indices).map(|operand| &operand.tensor).collect();
    let places = sources(Op::Gather(at.to_vec()), updates.tensor.shape(), &tensors, 1);
    let (mut elements, updates) = (data.intervals().to_vec(), updates.intervals());
    let Some(combine) = combine else {
        places.into_iter().zip(updates.iter()).for_each(|(place, &update)| elements[place] = update);
        return elements;
    };
    let mut totals = vec![Total::new(combine); elements.len()];
    let terms = elements.into_iter().enumerate().chain(places.into_iter().zip(updates.iter().copied()));
    terms.for_each(|(place, term)| totals[place].add(term));
    Total::all(&totals, result, chain_in_order)
}

/// A row's order is certain if each element lies wholly on one side of the next.
pub fn sort(node: &Node, x: &Bounded, first: &Tensor) -> Vec<Interval> {
    let whole = Node { ty: Type { dtype: DType::I64, ..Type::from(&x.tensor) }, ..node.clone() };
    let (order, wanted) = (evaluate(&whole, &[&x.tensor]).unwrap(), first.shape()[first.shape().len() - 1]);
    let (keys, length) = (x.intervals(), order.shape()[order.shape().len() - 1]);
    let row = |(keys, order): (&[Interval], &[i64])| {
        let are_apart = |pair: &[i64]| {
            let [a, b] = [pair[0], pair[1]].map(|position| keys[position as usize]);
            let is_mixed = |x: Interval| x.nan && x.has_numbers();
            a.is_point() && b.is_point() || !is_mixed(a) && !is_mixed(b) && (a.high < b.low || b.high < a.low)
        };
        let (is_certain, any) = (order.windows(2).all(are_apart), Interval::new(0.0, (length - 1) as f64));
        order[..wanted]
            .iter()
            .map(|&at| if is_certain { Interval::point(at as f64) } else { any })
            .collect::<Vec<_>>()
    };
    keys.chunks(length).zip(order.words::<i64>().chunks(length)).flat_map(row).collect()
}
