//! Complex numbers. A tensor of them is two values, so it can only be inside a subgraph.

use precast_graph::{Builder, Unary, Value, bail, ensure};

use super::{Rule, only_moves};
use crate::Result;
use crate::node::{Input, Node};

pub const OPERATORS: &[(&str, Rule)] = &[
    ("COMPLEX_ABS", Rule::One(magnitude)),
    ("IMAG", Rule::One(|node, g| Ok(parts(node.input(0)?, g)?[1]))),
    ("REAL", Rule::One(|node, _| node.value(0))),
    ("RFFT2D", Rule::Complex(fourier)),
];

/// The results of any operator, and where they are complex, their imaginary parts.
pub fn apply(name: &str, rule: Rule, mut node: Node, g: &mut Builder) -> Result<(Vec<Value>, Vec<Value>)> {
    if !node.output.is_complex() {
        let is_real = node.inputs.iter().flatten().all(|input| input.imaginary.is_none());
        let takes_complex = matches!(name, "CAST" | "COMPLEX_ABS" | "IMAG" | "RANK" | "REAL" | "SHAPE");
        ensure!(is_real || takes_complex, "it is not supported on complex numbers");
        return Ok((rule.apply(&node, g)?, Vec::new()));
    }
    let [real, imaginary] = match (name, rule) {
        (_, Rule::Complex(rule)) => rule(&node, g)?,
        ("MUL", _) => product(&node, g)?,
        ("CAST", _) => {
            let ([real, imaginary], dtype) = (parts(node.input(0)?, g)?, node.output.part_dtype()?);
            [g.cast(real, dtype)?, g.cast(imaginary, dtype)?]
        }
        _ => {
            ensure!(
                only_moves(name) || matches!(name, "ADD" | "SUB"),
                "it is not supported on complex numbers"
            );
            let real = rule.apply(&node, g)?;
            node.inputs
                .iter_mut()
                .flatten()
                .for_each(|input| input.value = input.imaginary.unwrap_or(input.value));
            return Ok((real, rule.apply(&node, g)?));
        }
    };
    Ok((vec![real], vec![imaginary]))
}

fn parts(input: &Input, g: &mut Builder) -> Result<[Value; 2]> {
    Ok([input.value, input.imaginary.map_or_else(|| g.full(input.dtype, &input.shape, 0), Ok)?])
}

fn product(node: &Node, g: &mut Builder) -> Result<[Value; 2]> {
    let ([a, b], [c, d]) = (parts(node.input(0)?, g)?, parts(node.input(1)?, g)?);
    let (ac, bd, bc) = (g.times(a, c)?, g.times(b, d)?, g.times(b, c)?);
    Ok([g.minus(ac, bd)?, g.mul_add(a, d, bc)?])
}

/// The greater part is taken out of the root, so that no square overflows.
fn magnitude(node: &Node, g: &mut Builder) -> Result<Value> {
    let [a, b] = parts(node.input(0)?, g)?;
    let (a, b) = (g.unary(Unary::Abs, a)?, g.unary(Unary::Abs, b)?);
    let (less, more, are_equal) = (g.min(a, b)?, g.max(a, b)?, g.equal(a, b)?);
    let ratio = g.divide(less, more)?;
    let ratio = g.select(are_equal, 1, ratio)?;
    let square = g.mul_add(ratio, ratio, 1)?;
    let root = g.unary(Unary::Sqrt, square)?;
    g.times(more, root)
}

fn fourier(node: &Node, g: &mut Builder) -> Result<[Value; 2]> {
    let (input, rank) = (node.input(0)?, node.input(0)?.rank());
    let ([height, width], 2..) = (&node.extents(1, g)?[..], rank) else {
        bail!("it needs two axes, and a length for each")
    };
    g.require_at_most(1, height.lesser(width), "it has a length of 0")?;
    let rows = g.stride_axis(input.floats()?, rank - 2, 0, 1, input.shape[rank - 2].lesser(height))?;
    let rows = g.unsqueeze(rows, rank)?;
    let mut bins = g.fourier(rows, width.clone(), false, width.floor_div(2) + 1, 2)?;
    if !(height.is(1) && g.axis_size(rows, rank - 2)?.is(1)) {
        let columns = g.move_axis(bins, rank - 2, rank - 1)?;
        let columns = g.fourier(columns, height.clone(), false, height.clone(), 2)?;
        bins = g.move_axis(columns, rank - 2, rank - 1)?;
    }
    Ok([g.at(bins, rank, 0)?, g.at(bins, rank, 1)?])
}
