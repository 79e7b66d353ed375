//! Einstein sums, as a matrix product for each pair of operands from left to right.

use precast_graph::{Builder, Combine, Coordinate, MAX_RANK, Value, bail, ensure};

use super::{Operator, one};
use crate::error::Result;
use crate::node::Node;

pub(super) const OPERATORS: &[Operator] = &[one("Einsum", 12, einsum)];

/// What an axis is called. The order is that of an output which the equation leaves out.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Label {
    /// One of the axes under an ellipsis, which are counted back from -1 so that they broadcast.
    Batch(isize),
    Letter(char),
}

/// The labels in a term whose ellipsis, if it has one, stands for `hidden(letters)` axes.
fn labels(term: &str, hidden: impl FnOnce(usize) -> usize) -> Result<Vec<Label>> {
    let (before, after) = term.split_once("...").unwrap_or((term, ""));
    let letters = before.len() + after.len();
    let is_plain =
        letters <= MAX_RANK && before.chars().chain(after.chars()).all(|c| c.is_ascii_alphabetic());
    ensure!(is_plain, "{term:?} is not a term of an equation");
    let hidden = if letters < term.len() { hidden(letters) as isize } else { 0 };
    let batch = (-hidden..0).map(Label::Batch);
    Ok(before.chars().map(Label::Letter).chain(batch).chain(after.chars().map(Label::Letter)).collect())
}

/// A tensor whose axes all have different labels.
struct Term {
    value: Value,
    labels: Vec<Label>,
}

impl Term {
    /// Where labels repeat, the diagonal.
    fn new(g: &mut Builder, value: Value, given: &[Label]) -> Result<Self> {
        ensure!(given.len() == g.rank(value), "the equation gives {} axes to {}", given.len(), g.ty(value));
        let (mut labels, mut shape, mut coordinates) = (Vec::new(), Vec::new(), Vec::new());
        for (label, size) in given.iter().zip(g.shape(value)) {
            let axis = labels.iter().position(|known| known == label).unwrap_or(labels.len());
            if axis == labels.len() {
                labels.push(*label);
                shape.push(size.clone());
            }
            g.require_equal(&shape[axis], size, "axes of sizes {left} and {right} have no diagonal")?;
            coordinates.push(Coordinate::Axis(axis));
        }
        let value = if labels == given { value } else { g.gather(value, &coordinates, &[], &shape)? };
        Ok(Self { value, labels })
    }

    fn having(&self, wanted: impl Fn(&Label) -> bool) -> Vec<Label> {
        self.labels.iter().copied().filter(wanted).collect()
    }

    /// The axes that have these labels, in their order, with all the others summed away.
    fn arranged(&self, g: &mut Builder, labels: &[Label]) -> Result<Value> {
        let summed: Vec<_> = (0..self.labels.len()).filter(|&n| !labels.contains(&self.labels[n])).collect();
        let sums = g.reduce(Combine::Sum, self.value, &summed)?;
        let (value, left) = (g.remove_axes(sums, &summed)?, self.having(|label| labels.contains(label)));
        let order = labels.iter().map(|label| left.iter().position(|own| own == label));
        let Some(order) = order.collect::<Option<Vec<_>>>() else {
            bail!("the equation's output has a letter that no input has")
        };
        g.transpose(value, &order)
    }

    /// The product, summed along the axes that are not `needed` any more.
    fn times(&self, g: &mut Builder, other: &Term, needed: impl Fn(&Label) -> bool) -> Result<Term> {
        let batch = self.having(|label| other.labels.contains(label) && needed(label));
        let inner = self.having(|label| other.labels.contains(label) && !needed(label));
        let rows = self.having(|label| !other.labels.contains(label) && needed(label));
        let columns = other.having(|label| !self.labels.contains(label) && needed(label));
        let operands = [
            self.arranged(g, &[&batch[..], &rows, &inner].concat())?,
            other.arranged(g, &[&batch[..], &columns, &inner].concat())?,
        ];
        let depths = operands.map(|x| g.shape(x).split_off(g.rank(x) - inner.len()));
        let (depth, first, mut outer) = (g.common_shape(&depths)?, batch.len(), Vec::new());
        let [a, b] = operands.map(|x| {
            let own = &g.shape(x)[..g.rank(x) - inner.len()];
            outer.extend_from_slice(&own[first..]);
            let x = g.broadcast(x, &[own, &depth].concat())?;
            g.reshape(x, &[&own[..first], &[own[first..].iter().product(), depth.iter().product()]].concat())
        });
        let b = g.move_axis(b?, first + 1, first)?;
        let product = if inner.is_empty() { g.times(a?, b)? } else { g.matmul(a?, b)? };
        let value = g.reshape_axes(product, first..first + 2, &outer)?;
        Ok(Term { value, labels: [batch, rows, columns].concat() })
    }
}

fn einsum(node: &Node, g: &mut Builder) -> Result<Value> {
    let (equation, operands) = (node.required("equation", Node::string)?.replace(' ', ""), node.inputs()?);
    let (left, right) = equation.split_once("->").map_or((&equation[..], None), |(l, r)| (l, Some(r)));
    let count = left.split(',').count();
    ensure!(count == operands.len(), "the equation has {count} terms for {} inputs", operands.len());
    let (mut terms, mut uses) = (Vec::new(), std::collections::BTreeMap::new());
    for (number, (term, value)) in left.split(',').zip(operands).enumerate() {
        let labels = labels(term, |letters| g.rank(value).saturating_sub(letters))?;
        for &label in &labels {
            let (count, last) = uses.entry(label).or_insert((0, 0));
            (*count, *last) = (*count + 1, number);
        }
        terms.push(Term::new(g, value, &labels)?);
    }
    let is_batch = |label: &Label| matches!(label, Label::Batch(_));
    let output = match right {
        Some(term) => labels(term, |_| uses.keys().copied().filter(is_batch).count())?,
        None => uses.keys().copied().filter(|label| is_batch(label) || uses[label].0 == 1).collect(),
    };
    let mut product = terms.remove(0);
    for (number, term) in (1..).zip(&terms) {
        product = product.times(g, term, |label| output.contains(label) || uses[label].1 > number)?;
    }
    product.arranged(g, &output)
}
