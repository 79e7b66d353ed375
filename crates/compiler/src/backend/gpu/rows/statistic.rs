//! Finds the reductions in a group that a team should compute together.

use precast_graph::{self as graph, Combine, Op};
use precast_tensor::{Size, Symbol};

use crate::codegen::Context;
use crate::index::{self, Unknowns};

/// One element of a reduction.
pub struct Statistic {
    pub value: graph::Value,
    pub index: Vec<Size>,
    pub operand: graph::Value,
    pub combine: Combine,
    /// The axes that it reduces, their sizes, and the product of those.
    pub axes: Vec<usize>,
    sizes: Vec<Size>,
    pub length: Size,
}

impl Statistic {
    /// The reductions that `root` needs at an index, or all along a `row` of so many `columns`, each after those
    /// that it needs itself. Only those that `is_long` accepts are given.
    pub fn all(
        context: &Context,
        root: graph::Value,
        (row, columns): (&[Size], Option<&Size>),
        is_long: &dyn Fn(&Self) -> bool,
    ) -> Vec<Self> {
        let (source, unknowns) = (Unknowns::default(), Vec::new());
        let mut search =
            Search { context, root, is_long, source, unknowns, seen: Vec::new(), found: Vec::new() };
        let column = columns.map(|columns| search.unknown(columns));
        search.visit(root, row.iter().cloned().chain(column).collect());
        search.found
    }

    /// The index of the term at `position`, which runs along all its axes as one.
    pub fn term(&self, position: &Size) -> Vec<Size> {
        let (mut at, coordinates) = (self.index.clone(), index::unflatten(position, &self.sizes));
        self.axes.iter().zip(coordinates).for_each(|(&axis, coordinate)| at[axis] = coordinate);
        at
    }
}

/// A walk through the fused nodes, with the indices that a frame will ask for them at.
struct Search<'a> {
    context: &'a Context<'a>,
    root: graph::Value,
    is_long: &'a dyn Fn(&Statistic) -> bool,
    source: Unknowns,
    /// What changes along a row, or along a reduction.
    unknowns: Vec<Symbol>,
    seen: Vec<(graph::Value, Vec<Size>)>,
    found: Vec<Statistic>,
}

impl Search<'_> {
    fn unknown(&mut self, extent: &Size) -> Size {
        self.unknowns.push(self.source.symbol(extent));
        if extent.is(1) { 0.into() } else { Size::from(&self.unknowns[self.unknowns.len() - 1]) }
    }

    fn visit(&mut self, value: graph::Value, index: Vec<Size>) {
        let context = self.context;
        let (node, key) = (&context.graph[value], (value, index.clone()));
        if value != self.root && context.placement[value.index()].is_some() || self.seen.contains(&key) {
            return;
        }
        self.seen.push(key);
        match node.op {
            Op::View(_) => self.visit(node.inputs[0], index::pull(context.graph, value, &index)),
            Op::Map(_) => node.inputs.iter().for_each(|&input| self.visit(input, index.clone())),
            Op::Reduce(combine, ref axes) => {
                let (operand, mut inner) = (node.inputs[0], index.clone());
                let sizes = index::permute(&context.graph[operand].ty.shape, axes);
                axes.iter().zip(&sizes).for_each(|(&axis, size)| inner[axis] = self.unknown(size));
                self.visit(operand, inner);
                let varies = index.iter().any(|at| self.unknowns.iter().any(|unknown| at.mentions(unknown)));
                let (axes, length) = (axes.clone(), sizes.iter().product());
                let statistic = Statistic { value, index, operand, combine, axes, sizes, length };
                if !varies && (self.is_long)(&statistic) {
                    self.found.push(statistic);
                }
            }
            _ => {}
        }
    }
}
