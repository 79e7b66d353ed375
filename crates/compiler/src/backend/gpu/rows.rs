//! Groups that reduce long rows, as a softmax or a norm does: a team of work-items takes each row,
//! computes its statistics together, and then its results side by side.

use precast_graph::{self as graph, Combine, Op};
use precast_kernel::{Builder, Type, Value, maths};
use precast_tensor::{Size, Symbol};

use super::grid::{Clamped, ITEMS, LANES, each_workgroup, sweep, sweep_in_blocks, whole_width};
use super::team::Team;
use crate::codegen::summation::{Blocks, REDUCTION_BLOCK};
use crate::codegen::{Context, Frame, Lanes, Launch, Storage, Survey, maps};
use crate::index::{self, Unknowns};

/// A reduction of up to this many elements is left to each work-item that needs it.
const SHORT: usize = 16;

/// Where neighbouring results read neighbouring elements, up to this many are.
const SHORT_COLUMN: usize = 256;

/// From this many results on, a work-item for each fills a device.
const MANY_RESULTS: usize = 4096;

/// The dispatch for `root`, if a team should compute some reduction in it.
pub fn schedule(context: &Context, root: graph::Value, destination: &Storage) -> Option<Launch> {
    let shape = &context.graph[root].ty.shape;
    // A row of the result shares its statistics, or else each element has its own.
    let (rows, longest) = [shape.len().saturating_sub(1), shape.len()].into_iter().find_map(|axes| {
        let rows = Rows { context, root, outer: &shape[..axes], columns: shape.get(axes) };
        let statistics = rows.statistics(&index::probe(rows.outer).1);
        let lengths = statistics.iter().map(|statistic| statistic.sizes(context).iter().product::<Size>());
        Some((rows, lengths.map(|length| length.fixed()).max_by_key(|length| length.unwrap_or(i64::MAX))?))
    })?;
    // Each member takes two vectors at least, and only a very long row gets more than the usual number.
    let most = context.machine.workgroup_items;
    let usual = if context.machine.is_wide() { most } else { ITEMS };
    let members = match longest.map(|length| length as usize / (2 * LANES)) {
        Some(enough) if enough >= 2 * most => most,
        Some(enough) => enough.next_power_of_two().min(usual),
        None => usual,
    };
    let (count, teams): (Size, _) = (rows.outer.iter().product(), (ITEMS / members).max(1));

    let width = if rows.keeps_vectors(destination) { LANES } else { 1 };

    let mut frame = Frame::new(context, Some(root));
    let written =
        each_workgroup(&mut frame, &[count.ceil_div(teams)], [members, teams], |frame, b, group, item| {
            let (team, row) =
                (Team::across(item), Clamped::new(b, &count, &(&group[0] * teams + &item.y), 1));
            let at = index::unflatten(&row.lanes.first, rows.outer);
            for statistic in rows.statistics(&at) {
                let total = statistic.compute(context, frame, b, &team, width);
                frame.remember(statistic.value, statistic.index, total);
            }
            let columns = rows.columns.cloned().unwrap_or(1.into());
            b.when(row.exists, |b| {
                sweep(b, &columns, (&team.member, members), whole_width(&columns, width), |b, lanes| {
                    let at = rows.index(&at, lanes);
                    let element = frame.element(b, root, &at, Some(lanes));
                    frame.store(b, destination, &at, lanes, element);
                });
            });
        });
    Some(written.finish(frame, "rows"))
}

/// A result, seen as rows.
#[derive(Clone, Copy)]
struct Rows<'a> {
    context: &'a Context<'a>,
    root: graph::Value,
    outer: &'a [Size],
    /// The length of a row, unless each element is one.
    columns: Option<&'a Size>,
}

impl Rows<'_> {
    fn index(&self, row: &[Size], lanes: &Lanes) -> Vec<Size> {
        row.iter().cloned().chain(self.columns.map(|_| lanes.position())).collect()
    }

    /// Whether vectors would be read and stored whole, for the statistics and for the results.
    fn keeps_vectors(&self, destination: &Storage) -> bool {
        let (context, row) = (self.context, index::probe(self.outer).1);
        let mut survey = Survey::new(Frame::new(context, Some(self.root)));
        let columns = self.columns.cloned().unwrap_or(1.into());
        let lanes = survey.lanes(&columns, whole_width(&columns, LANES));
        survey.moves_whole(self.root, destination, &self.index(&row, &lanes), &lanes)
            && self.statistics(&row).iter().all(|statistic| {
                let length: Size = statistic.sizes(context).iter().product();
                let lanes = survey.lanes(&length, whole_width(&length, LANES));
                survey.reads_whole(statistic.operand, &statistic.term(context, &lanes), Some(&lanes))
            })
    }

    /// The long reductions that are the same all along `row`, each after those that it needs.
    fn statistics(&self, row: &[Size]) -> Vec<Statistic> {
        let mut search = Search {
            rows: *self,
            source: Unknowns::default(),
            unknowns: Vec::new(),
            seen: Vec::new(),
            found: Vec::new(),
        };
        let column = self.columns.map(|columns| search.unknown(columns));
        search.visit(self.root, row.iter().cloned().chain(column).collect());
        search.found
    }

    fn is_long(&self, statistic: &Statistic) -> bool {
        let length: Size = statistic.sizes(self.context).iter().product();
        let is_row = |&axis| Frame::new(self.context, Some(self.root)).is_contiguous(statistic.operand, axis);
        let is_shared = self.columns.is_some_and(|columns| !columns.is(1));
        match is_shared || statistic.axes.last().is_some_and(is_row) {
            true => !length.known_at_most(SHORT),
            false => {
                let results: Size = self.outer.iter().product();
                !length.known_at_most(SHORT_COLUMN) && results.known_at_most(MANY_RESULTS - 1)
            }
        }
    }
}

/// A walk through the fused nodes, with the indices that a [`Frame`] will ask for them at.
struct Search<'a> {
    rows: Rows<'a>,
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
        let Rows { context, root, .. } = self.rows;
        let (node, key) = (&context.graph[value], (value, index.clone()));
        if value != root && context.placement[value.index()].is_some() || self.seen.contains(&key) {
            return;
        }
        self.seen.push(key);
        match &node.op {
            Op::View(_) => self.visit(node.inputs[0], index::pull(context.graph, value, &index)),
            Op::Map(_) => node.inputs.iter().for_each(|&input| self.visit(input, index.clone())),
            Op::Reduce(combine, axes) => {
                let (operand, mut inner) = (node.inputs[0], index.clone());
                axes.iter()
                    .for_each(|&axis| inner[axis] = self.unknown(&context.graph[operand].ty.shape[axis]));
                self.visit(operand, inner);
                let varies = index.iter().any(|at| self.unknowns.iter().any(|unknown| at.mentions(unknown)));
                let statistic = Statistic { value, index, operand, combine: *combine, axes: axes.clone() };
                if !varies && self.rows.is_long(&statistic) {
                    self.found.push(statistic);
                }
            }
            _ => {}
        }
    }
}

/// One element of a reduction.
struct Statistic {
    value: graph::Value,
    index: Vec<Size>,
    operand: graph::Value,
    combine: Combine,
    axes: Vec<usize>,
}

impl Statistic {
    /// The sizes of the axes that it reduces.
    fn sizes(&self, context: &Context) -> Vec<Size> {
        index::permute(&context.graph[self.operand].ty.shape, &self.axes)
    }

    /// The index of the terms in `lanes`, which run along all those axes as one.
    fn term(&self, context: &Context, lanes: &Lanes) -> Vec<Size> {
        let mut at = self.index.clone();
        let coordinates = index::unflatten(&lanes.position(), &self.sizes(context));
        self.axes.iter().zip(coordinates).for_each(|(&axis, coordinate)| at[axis] = coordinate);
        at
    }

    fn compute(
        &self,
        context: &Context,
        frame: &mut Frame,
        b: &mut Builder,
        team: &Team,
        width: usize,
    ) -> Value {
        let (sizes, combine) =
            (self.sizes(context), |b: &mut Builder, x, y| maps::combine(b, self.combine, x, y));
        let length: Size = sizes.iter().product();
        let ty = Type::vector(context.graph[self.value].ty.dtype, whole_width(&length, width));
        let identity = maps::identity(b, self.combine, ty);
        let part = b.variable(identity);
        let take = |b: &mut Builder, lanes: &Lanes| {
            let element = frame.element(b, self.operand, &self.term(context, lanes), Some(lanes));
            b.update(part, |b, so_far| combine(b, so_far, element));
        };
        let (sum, terms) =
            ((self.combine == Combine::Sum).then_some(part), length.ceil_div(team.size * ty.lanes));
        Blocks::sum(b, sum, (&terms, REDUCTION_BLOCK), |b, blocks| {
            sweep_in_blocks(b, (blocks, 1), &length, (&team.member, team.size), ty.lanes, take);
        });
        let part = b.read(part);
        let part = maths::fold_lanes(b, part, combine);
        team.combine(b, part, combine)
    }
}
