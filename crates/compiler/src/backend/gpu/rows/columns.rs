//! Groups whose neighbouring results reduce neighbouring elements, as a pool over a channels-last image does. Work-items
//! across take vectors of results, and those down share the terms. A very long reduction is first cut into pieces.

use precast_graph::{self as graph, Combine};
use precast_kernel::collective::SUBGROUP;
use precast_kernel::{Builder, Type, Value};
use precast_tensor::Size;

use super::SHORT;
use super::statistic::Statistic;
use crate::backend::gpu::grid::{Clamped, Item, LANES, each_workgroup, least, whole_width};
use crate::backend::gpu::team::Team;
use crate::choices::Chooser;
use crate::codegen::summation::{Blocks, REDUCTION_BLOCK};
use crate::codegen::{Context, Frame, Lanes, Launch, Storage, Survey, Temporaries, maps};
use crate::index;

/// The loads that a work-item has on their way at once.
const IN_FLIGHT: usize = 8;

/// The results that a workgroup has side by side if it can, and at least: a cache line of `f32`, and a sector of one.
const LINE: usize = 32;
const SECTOR: usize = 8;

/// A unit takes a cycle for each term. Beyond this many, that is longer than a second launch.
const LONGEST_WHOLE: usize = 4096;

/// The terms in a piece.
const PIECE: usize = 256;

/// With this many vectors of results for each unit, a work-item for each fills the device.
const VECTORS_PER_UNIT: usize = 1024;

/// A result whose statistics differ along `axis`, in which their operands lie.
pub struct Columns<'a> {
    context: &'a Context<'a>,
    root: graph::Value,
    axis: usize,
    /// The sizes of the other axes.
    outer: Vec<Size>,
    extent: &'a Size,
    width: usize,
}

impl<'a> Columns<'a> {
    pub fn new(context: &'a Context<'a>, root: graph::Value) -> Option<Self> {
        let (shape, frame) = (&context.graph[root].ty.shape, Frame::new(context, Some(root)));
        let (axis, mut outer) = (shape.iter().rposition(|size| !size.is(1))?, shape.clone());
        outer.remove(axis);
        let columns = Self { context, root, axis, outer, extent: &shape[axis], width: 1 };

        let (symbols, at) = index::probe(shape);
        let is_column = |statistic: &Statistic| {
            let lies_along = |axis: usize| frame.is_contiguous(statistic.operand, axis);
            statistic.axes.last().is_some_and(|&last| !lies_along(last))
                && (0..statistic.index.len())
                    .any(|n| statistic.index[n].mentions(&symbols[axis]) && lies_along(n))
        };
        let statistics = columns.statistics(&at);
        (!statistics.is_empty() && statistics.iter().all(is_column)).then_some(())?;

        let mut survey = Survey::new(frame);
        let (row, lanes) =
            (survey.index(&columns.outer), survey.lanes(columns.extent, whole_width(columns.extent, LANES)));
        let is_whole = survey.moves_whole(root, context.storage(root), &columns.index(&row, &lanes), &lanes);
        let width = if is_whole { lanes.width } else { 1 };
        let is_scarce = least(&shape.iter().product()) / width < context.machine.workers * VECTORS_PER_UNIT;
        is_scarce.then_some(Self { width, ..columns })
    }

    fn index(&self, row: &[Size], lanes: &Lanes) -> Vec<Size> {
        [&row[..self.axis], &[lanes.position()], &row[self.axis..]].concat()
    }

    fn statistics(&self, at: &[Size]) -> Vec<Statistic> {
        Statistic::all(self.context, self.root, (at, None), &|statistic| {
            !statistic.length.known_at_most(SHORT)
        })
    }

    pub fn schedule(&self, temporaries: Temporaries, chooser: &mut Chooser) -> Vec<Launch> {
        let (context, shape) = (self.context, &self.context.graph[self.root].ty.shape);
        let statistics = self.statistics(&index::probe(shape).1);
        let lengths = statistics.iter().map(|statistic| &statistic.length);
        let length = lengths.max_by_key(|length| length.bounds().1).expect("there is a statistic");
        if statistics.len() > 1 || !chooser.flag("pieces", !length.known_at_most(LONGEST_WHOLE)) {
            return vec![self.finish(length, None, chooser)];
        }
        let (dtype, pieces) = (context.graph[statistics[0].value].ty.dtype, length.ceil_div(PIECE));
        let shape = [std::slice::from_ref(&pieces), shape].concat();
        let partials = temporaries(&graph::Type { dtype, shape });
        let first = self.each_vector(&pieces, &PIECE.into(), chooser, |frame, b, item, piece, at, lanes| {
            let (statistic, first) = (self.statistics(at).remove(0), piece * PIECE);
            let count = b.index((length - &first).lesser(PIECE), PIECE + 1);
            let term = |b: &mut Builder, n: &Size| {
                let position = b.index(&first + n, length);
                frame.element(b, statistic.operand, &statistic.term(&position), Some(lanes))
            };
            let part =
                combine_down(b, item, (statistic.combine, Type::vector(dtype, self.width)), &count, term);
            (part, &partials, [std::slice::from_ref(piece), at].concat())
        });
        vec![first, self.finish(&pieces, Some(&partials), chooser)]
    }

    /// The kernel that gives the results, from so many `terms` of the operands, or of the `partials` if there are any.
    fn finish(&self, terms: &Size, partials: Option<&Storage>, chooser: &mut Chooser) -> Launch {
        self.each_vector(&1.into(), terms, chooser, |frame, b, item, _, at, lanes| {
            for statistic in self.statistics(at) {
                let ty = Type::vector(self.context.graph[statistic.value].ty.dtype, self.width);
                let term = |b: &mut Builder, n: &Size| match partials {
                    Some(partials) => {
                        let array = frame.bind(b, &partials.memory, ty.dtype, false);
                        let address = partials.address(&[std::slice::from_ref(n), at].concat());
                        b.load(ty, array, lanes.at(&address, &0.into()))
                    }
                    None => frame.element(b, statistic.operand, &statistic.term(n), Some(lanes)),
                };
                let count = if partials.is_some() { terms } else { &statistic.length };
                let total = combine_down(b, item, (statistic.combine, ty), count, term);
                frame.remember(statistic.value, statistic.index, total);
            }
            (frame.element(b, self.root, at, Some(lanes)), self.context.storage(self.root), at.to_vec())
        })
    }

    /// A kernel in which a team takes so many `terms` for each vector of results and each of so many `pieces`.
    /// `body` is given the piece and the index, and says what to store and where.
    fn each_vector<'s>(
        &self,
        pieces: &Size,
        terms: &Size,
        chooser: &mut Chooser,
        body: impl FnOnce(
            &mut Frame,
            &mut Builder,
            &Item,
            &Size,
            &[Size],
            &Lanes,
        ) -> (Value, &'s Storage, Vec<Size>),
    ) -> Launch {
        let machine = self.context.machine;
        let groups = |across: usize| {
            [self.outer.iter().product(), pieces.clone(), self.extent.ceil_div(across * self.width)]
        };
        let sides = [LINE, LINE / 2, SECTOR].map(|results| results / self.width);
        let fills = |&across: &usize| least(&groups(across).iter().product()) >= machine.workers;
        let across = chooser.pick("across", sides.into_iter().find(fills).unwrap_or(sides[2]), sides);
        let wanted = (terms.bounds().1 as usize).div_ceil(IN_FLIGHT / 2).next_power_of_two();
        let down = wanted.clamp(SUBGROUP.div_ceil(across), machine.workgroup_items / across);

        let mut frame = Frame::new(self.context, Some(self.root));
        let written = each_workgroup(&mut frame, &groups(across), [across, down], |frame, b, group, item| {
            let vector =
                Clamped::new(b, self.extent, &((&group[2] * across + &item.x) * self.width), self.width);
            let at = self.index(&index::unflatten(&group[0], &self.outer), &vector.lanes);
            let (element, storage, at) = body(frame, b, item, &group[1], &at, &vector.lanes);
            let leads = b.size_less(&item.y, 1);
            let stores = b.and(vector.exists, leads);
            b.when(stores, |b| frame.store(b, storage, &at, &vector.lanes, element));
        });
        written.loading_early().finish(frame, "columns")
    }
}

/// What so many terms of type `ty` make, which the work-items above and below `item` share.
fn combine_down(
    b: &mut Builder,
    item: &Item,
    (kind, ty): (Combine, Type),
    count: &Size,
    mut term: impl FnMut(&mut Builder, &Size) -> Value,
) -> Value {
    let (combine, identity) =
        (|b: &mut Builder, x, y| maps::combine(b, kind, x, y), maps::identity(b, kind, ty));
    let each = (count.bounds().1 as usize).div_ceil(item.down).clamp(1, IN_FLIGHT);
    let (part, rounds) = (b.variable(identity), count.ceil_div(each * item.down));
    Blocks::sum(
        b,
        (kind == Combine::Sum).then_some(part),
        (&(&rounds * each), REDUCTION_BLOCK),
        |b, blocks| {
            blocks.repeat(b, &rounds, each, |b, round| {
                for n in 0..each {
                    let position = Clamped::new(b, count, &((&round * each + n) * item.down + &item.y), 1);
                    let element = term(b, &position.lanes.first);
                    let element = b.select(position.exists, element, identity);
                    b.update(part, |b, so_far| combine(b, so_far, element));
                }
            });
        },
    );
    let part = b.read(part);
    Team::down(item).combine(b, part, combine)
}
