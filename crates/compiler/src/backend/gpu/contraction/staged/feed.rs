//! Brings the slabs of an operand to shared memory, in chunks of up to 16 bytes. They are copied asynchronously
//! where they can be, and else they wait in registers while the slab before them is multiplied.

use precast_kernel::{Builder, Type, Value, Variable, maths};
use precast_tensor::{DType, Size};

use super::shape::{Right, Workgroup};
use super::tiles::round_to_tf32;
use crate::backend::gpu::grid::{Clamped, each_in_turn};
use crate::backend::gpu::slab::Along;
use crate::codegen::{Frame, PANEL};

#[derive(Clone, Copy, PartialEq)]
enum Operand {
    /// With whether each chunk is aligned, and lies in one piece.
    Rows(bool),
    Weights,
    /// With the way in which its elements are neighbours in memory.
    Computed(Along),
}

/// One work-item's share in bringing the slabs of one operand.
pub struct Feed<'a> {
    workgroup: &'a Workgroup<'a>,
    operand: Operand,
    /// The words in a chunk.
    words: usize,
    /// The line and the place in it of each of its chunks, and whether it has such a one.
    chunks: Vec<([Size; 2], Value)>,
    /// The registers of each, unless they are copied asynchronously.
    held: Option<Vec<Variable>>,
}

impl<'a> Feed<'a> {
    pub fn of_rows(b: &mut Builder, workgroup: &'a Workgroup<'a>) -> Self {
        let (shape, bytes) = (workgroup.shape, workgroup.operands.aligned_bytes());
        let words = bytes.map_or(1, |bytes| bytes / 4);
        Self::new(b, workgroup, Operand::Rows(bytes.is_some()), words, [shape.height, shape.depth() / words])
    }

    /// A line of fragments is a panel. Any other is a step, or a column if its steps are neighbours.
    pub fn of_right(b: &mut Builder, workgroup: &'a Workgroup<'a>) -> Self {
        let shape = workgroup.shape;
        let lines = match (shape.right, workgroup.operands.right_vectors) {
            (Right::Fragments(_), _) => shape.width / PANEL,
            (Right::Panels(_), _) => shape.depth(),
            (Right::Computed(_), (along, words)) => {
                let sizes = if along == Along::Steps {
                    [shape.width, shape.depth()]
                } else {
                    [shape.depth(), shape.width / words]
                };
                return Self::new(b, workgroup, Operand::Computed(along), words, sizes);
            }
        };
        Self::new(b, workgroup, Operand::Weights, 4, [lines, shape.right_words() / 4 / lines])
    }

    fn new(
        b: &mut Builder,
        workgroup: &'a Workgroup<'a>,
        operand: Operand,
        words: usize,
        sizes: [usize; 2],
    ) -> Self {
        let chunks = each_in_turn(b, workgroup.item, sizes);
        let is_held = matches!(operand, Operand::Rows(false) | Operand::Computed(_))
            || !workgroup.operands.context.machine.copies_ahead;
        let zero = b.constant(Type::vector(DType::I32, words), 0);
        let held = is_held.then(|| chunks.iter().map(|_| b.variable(zero)).collect());
        Self { workgroup, operand, words, chunks, held }
    }

    /// Asks for one of the first slabs.
    pub fn prime(&self, frame: &mut Frame, b: &mut Builder, slab: usize) {
        if self.held.is_none() || slab == 0 {
            self.ask(frame, b, &slab.into());
        }
    }

    /// Asks for the next slab that has not been asked for, when `slab` is about to be multiplied.
    pub fn advance(&self, frame: &mut Frame, b: &mut Builder, slab: &Size) {
        let shape = self.workgroup.shape;
        let next = slab + if self.held.is_some() { 1 } else { shape.stages - 1 };
        let exists = b.size_less(&next, shape.slabs);
        b.when(exists, |b| {
            let next = b.index(next, shape.slabs);
            self.ask(frame, b, &next);
        });
    }

    /// Stores the chunks of `slab` that have waited in registers.
    pub fn deliver(&self, b: &mut Builder, slab: &Size) {
        let Some(held) = &self.held else { return };
        let stage = self.workgroup.shape.stage(b, slab);
        for ((at, is_own), &words) in self.chunks.iter().zip(held) {
            b.when(*is_own, |b| {
                let words = b.read(words);
                b.store(self.workgroup.shared, self.destination(&stage, at), words);
            });
        }
    }

    fn ask(&self, frame: &mut Frame, b: &mut Builder, slab: &Size) {
        let (stage, ty) = (self.workgroup.shape.stage(b, slab), Type::vector(DType::I32, self.words));
        for (n, (at, is_own)) in self.chunks.iter().enumerate() {
            let words = match (self.operand, &self.held) {
                (Operand::Rows(false), _) => self.gather(frame, b, slab, at),
                (Operand::Computed(along), _) => {
                    self.compute(frame, b, slab, self.step_and_column(along, at))
                }
                (_, Some(_)) => {
                    let ((array, offset), exists) = self.source(frame, b, slab, at);
                    let words = b.load(ty, array, offset);
                    b.select(exists, words, 0)
                }
                (_, None) => {
                    let (to, (from, exists)) =
                        (self.destination(&stage, at), self.source(frame, b, slab, at));
                    b.when(*is_own, |b| {
                        b.start_copy((self.workgroup.shared, to), from, 4 * self.words, exists)
                    });
                    continue;
                }
            };
            self.held.iter().for_each(|held| b.assign(held[n], words));
        }
    }

    fn destination(&self, stage: &Size, at @ [line, place]: &[Size; 2]) -> Size {
        let (workgroup, shape) = (self.workgroup, self.workgroup.shape);
        match (self.operand, shape.right.core()) {
            (Operand::Rows(_), _) => workgroup.left().offset(place * self.words, stage * shape.height + line),
            (Operand::Weights, Some(_)) => workgroup.fragment(stage, line, &(place * 4)),
            (Operand::Weights, None) => workgroup
                .right()
                .offset(stage * shape.depth() + line, place * (16 / shape.right.stored().bytes())),
            (Operand::Computed(along), _) => {
                let [step, column] = self.step_and_column(along, at);
                workgroup.right().offset(stage * shape.depth() + step, column)
            }
        }
    }

    fn step_and_column(&self, along: Along, [line, place]: &[Size; 2]) -> [Size; 2] {
        if along == Along::Steps { [place.clone(), line.clone()] } else { [line.clone(), place * self.words] }
    }

    fn compute(&self, frame: &mut Frame, b: &mut Builder, slab: &Size, [step, column]: [Size; 2]) -> Value {
        let Workgroup { operands, weights, corner: [matrix, _, edge], .. } = self.workgroup;
        let at = [matrix, &(self.workgroup.first_word(slab) + step), &(edge + column)];
        let numbers = operands.right_or_zero(frame, b, *weights, at);
        let numbers = b.splat(numbers, self.words);
        round_to_tf32(b, numbers)
    }

    /// Where a chunk is, and whether it exists. If not, the place is that of some other.
    fn source(
        &self,
        frame: &mut Frame,
        b: &mut Builder,
        slab: &Size,
        [line, place]: &[Size; 2],
    ) -> ((precast_kernel::Array, Size), Value) {
        let Workgroup { shape, operands, corner: [matrix, top, edge], .. } = self.workgroup;
        let first = self.workgroup.first_word(slab);
        if self.operand != Operand::Weights {
            let per_word = 4 / operands.step_bytes();
            let step = (first + place * self.words) * per_word;
            let step = Clamped::new(b, &operands.steps, &step, self.words * per_word);
            let row = Clamped::new(b, &operands.problem.rows, &(top + line), 1);
            let start = operands.locate_left(frame, b, matrix, &row.lanes.first, &step.lanes.first);
            return (start, b.and(row.exists, step.exists));
        }
        // Columns past the last panel may hold anything, as nothing comes of their sums.
        let (packed, weights) = self.workgroup.packed();
        let each = 16 / packed.dtype.bytes();
        let (panel, offset, exists) = match shape.right.core() {
            Some(_) => {
                let word = first * PANEL + place * each;
                let word = Clamped::new(b, &(packed.rows * PANEL).into(), &word, each);
                (edge.floor_div(PANEL) + line, word.lanes.first, word.exists)
            }
            None => {
                let step = Clamped::new(b, &packed.rows.into(), &(first + line), 1);
                let offset = step.lanes.first * PANEL + place.modulo(PANEL / each) * each;
                (edge.floor_div(PANEL) + place.floor_div(PANEL / each), offset, step.exists)
            }
        };
        let panel = matrix * packed.panels + Clamped::new(b, &packed.panels.into(), &panel, 1).lanes.first;
        ((weights, panel * (packed.rows * PANEL) + offset), exists)
    }

    /// One word of a row, a step at a time.
    fn gather(&self, frame: &mut Frame, b: &mut Builder, slab: &Size, [line, place]: &[Size; 2]) -> Value {
        let Workgroup { operands, corner: [matrix, top, _], .. } = self.workgroup;
        let (row, per_word) =
            (Clamped::new(b, &operands.problem.rows, &(top + line), 1), 4 / operands.step_bytes());
        let step = |n: usize| {
            let step = Clamped::new(
                b,
                &operands.steps,
                &((self.workgroup.first_word(slab) + place) * per_word + n),
                1,
            );
            let stored = operands.left_as_stored(frame, b, [matrix, &row.lanes.first, &step.lanes.first], 1);
            step.or_zero(b, stored)
        };
        let steps: Vec<Value> = (0..per_word).map(step).collect();
        let word = maths::join_lanes(b, &steps);
        b.bitcast(word, DType::I32)
    }
}
