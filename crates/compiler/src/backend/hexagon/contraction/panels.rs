//! The right operand as a tile reads it: panels of a few vectors, each with four steps of the depth
//! in each word.
//!
//! Only HVX's dot product of an unsigned vector with a scalar issues twice in a packet. So a weight
//! is stored as 128 more than it is, and each cell takes 128 times the sum of its bytes off again.

use precast_kernel::{Array, Builder, Type};
use precast_tensor::{DType, Size};

use super::cells::Cells;
use crate::backend::hexagon::term::Bounds;
use crate::backend::hexagon::{VECTOR_BYTES, WORDS};
use crate::codegen::{Context, Frame, Memory};
use crate::index;
use crate::pattern::Nodes;

/// What is added to a weight.
pub const EXCESS: u8 = 128;

/// The shape of the panels of one matrix.
#[derive(Clone, Copy)]
pub struct Panels {
    pub count: usize,
    /// How many vectors each is wide.
    pub vectors: usize,
    /// The depth, filled up to whole steps.
    pub depth: usize,
}

impl Panels {
    pub fn bytes(&self) -> usize {
        self.depth * self.vectors * WORDS
    }

    /// Copies the panel at `offset` of `from`.
    pub fn stage(&self, b: &mut Builder, (from, offset): (Array, &Size), to: Array) {
        b.repeat(self.depth / 8, |b, step| {
            for vector in 0..2 * self.vectors {
                let at = (&step * (2 * self.vectors) + vector) * VECTOR_BYTES;
                let weights = b.load(Type::vector(DType::U8, VECTOR_BYTES), from, offset + &at);
                b.store(to, at, weights);
            }
        });
    }

    /// Computes a panel of the matrix of a group for a row, an element at a time.
    pub fn gather(
        &self,
        frame: &mut Frame,
        b: &mut Builder,
        cells: &Cells,
        (row, group): (&[Size], &Size),
        panel: &Size,
        to: Array,
    ) {
        let nothing = b.constant(Type::vector(DType::U8, VECTOR_BYTES), EXCESS.into());
        b.repeat(self.bytes() / VECTOR_BYTES, |b, vector| b.store(to, vector * VECTOR_BYTES, nothing));
        let width = self.vectors * WORDS;
        let columns = (Size::from(cells.columns) - panel * width).lesser(width);
        index::nest(b, cells.depths, &mut |b, depth| {
            let step = index::flatten(depth, cells.depths);
            b.repeat(&columns, |b, lane| {
                let column = b.index(panel * width + &lane, cells.columns);
                let weight =
                    frame.element(b, cells.right, &cells.right_index(row, group, depth, &column), None);
                let weight = b.bitcast(weight, DType::U8);
                let weight = b.xor(weight, i64::from(EXCESS));
                b.store(to, (step.floor_div(4) * width + lane) * 4 + step.modulo(4), weight);
            });
        });
    }
}

/// A right operand that is a constant, and the same for every row.
pub struct Weights<'a> {
    bytes: &'a [u8],
    first: i64,
    group_step: i64,
    column_step: i64,
    /// How far each step of the depth lies from the first.
    depth: Vec<i64>,
}

impl<'a> Weights<'a> {
    pub fn of(context: &Context<'a>, cells: &Cells) -> Option<Self> {
        context.packing.is_allowed().then_some(())?;
        let (symbols, probe) = index::probe(&context.graph[cells.right].ty.shape);
        let (base, at) = context.unview(cells.right, &probe);
        let (tensor, mut address) =
            (context.graph.tensor(base)?, index::flatten(&at, &context.graph[base].ty.shape));
        let mut steps = Vec::new();
        for symbol in &symbols {
            let (rest, step) = address.linear_in(symbol)?;
            steps.push(step.fixed()?);
            address = rest;
        }
        let (&column_step, steps) = steps.split_last().filter(|_| cells.batch_axes == 0)?;
        let mut depth = vec![0];
        for (size, step) in cells.depths.iter().zip(&steps[steps.len() - cells.depths.len()..]) {
            let size = size.fixed()?;
            depth = depth.iter().flat_map(|outer| (0..size).map(move |n| outer + n * step)).collect();
        }
        Some(Self {
            bytes: tensor.bytes(),
            first: address.fixed()?,
            group_step: steps[0],
            column_step,
            depth,
        })
    }

    fn column(&self, group: usize, column: usize) -> impl Iterator<Item = i8> {
        let first = self.first + group as i64 * self.group_step + column as i64 * self.column_step;
        self.depth.iter().map(move |offset| self.bytes[(first + offset) as usize] as i8)
    }

    /// The panels of each group in turn, and the range of the sums in each column of the result.
    pub fn pack(&self, cells: &Cells, panels: Panels) -> (Memory, Bounds) {
        let (mut packed, mut bounds) =
            (vec![EXCESS; cells.groups * panels.count * panels.bytes()], Vec::new());
        let (width, run) = (panels.vectors * WORDS, cells.run());
        let steps: Vec<usize> =
            (0..self.depth.len()).map(|n| n / cells.row_run * run + n % cells.row_run).collect();
        for (group, lane) in
            (0..cells.groups).flat_map(|group| (0..cells.width()).map(move |lane| (group, lane)))
        {
            let start = (group * panels.count + lane / width) * panels.bytes() + lane % width * 4;
            let (skipped, mut range) = (lane / cells.columns * cells.spacing, (0, 0));
            for (step, weight) in steps.iter().zip(self.column(group, lane % cells.columns)) {
                packed[start + (step + skipped) / 4 * 4 * width + (step + skipped) % 4] =
                    weight as u8 ^ EXCESS;
                *(if weight < 0 { &mut range.0 } else { &mut range.1 }) += 255 * i64::from(weight);
            }
            bounds.extend((lane < cells.columns).then_some(range));
        }
        (Memory::Constant(packed.into()), bounds.into_iter().collect())
    }
}
