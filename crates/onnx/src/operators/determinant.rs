//! Determinants, by Gaussian elimination with partial pivoting.

use precast_graph::{Builder, Combine, Unary, Value};

use super::reductions::first_extreme;
use super::{Operator, one};
use crate::error::Result;
use crate::node::{Node, axis};

pub(super) const OPERATORS: &[Operator] = &[one("Det", 11, determinant)];

fn determinant(node: &Node, g: &mut Builder) -> Result<Value> {
    let x = node.input(0)?;
    let (down, shape) = (axis(-2, g.rank(x))?, g.shape(x));
    g.require_equal(
        &shape[down],
        &shape[down + 1],
        "a matrix of {left} rows and {right} columns is not square",
    )?;
    let one = g.full(g.dtype(x), &[&shape[..down], &[1.into(), 1.into()]].concat(), 1)?;
    let results = g.repeat(shape[down].clone(), false, &[x, one], |g, step, carried| -> Result<_> {
        let column = g.stride_axis(carried[0], down + 1, step, 1, 1)?;
        let (rows, magnitudes) =
            (super::constants::positions(g, column, down)?, g.unary(Unary::Abs, column)?);
        let is_done = g.less(rows, step)?;
        let candidates = g.select(is_done, -1, magnitudes)?;
        let (best, _) = first_extreme(g, candidates, down, Combine::Max, Combine::Min)?;

        let (is_best, is_current) = (g.equal(rows, best)?, g.equal(rows, step)?);
        let sources = g.select(is_best, step, rows)?;
        let sources = g.select(is_current, best, sources)?;
        let matrix = g.gather(carried[0], &g.indexed_along(x, down), &[sources], &shape)?;

        // Rows from the pivot's upwards are never read again, so they are reduced with the rest.
        let (row, column) =
            (g.stride_axis(matrix, down, step, 1, 1)?, g.stride_axis(matrix, down + 1, step, 1, 1)?);
        let pivot = g.stride_axis(row, down + 1, step, 1, 1)?;
        let (is_singular, factors) = (g.equal(pivot, 0)?, g.divide(column, pivot)?);
        let factors = g.select(is_singular, 0, factors)?;
        let multiples = g.times(factors, row)?;
        let (stayed, negated) = (g.equal(best, step)?, g.unary(Unary::Neg, pivot)?);
        let signed = g.select(stayed, pivot, negated)?;
        Ok(vec![g.minus(matrix, multiples)?, g.times(carried[1], signed)?])
    })?;
    g.reshape(results[1], &shape[..down])
}
