//! The tile of a depthwise convolution: a few positions in a row, for one vector of channels.

use precast_graph::{self as graph, Op, Window};
use precast_kernel::{Builder, Type, Value, Variable, maths};
use precast_tensor::{DType, Size};

use crate::codegen::summation::{Blocks, PRODUCT_BLOCK};
use crate::codegen::{Context, Frame, Lanes};
use crate::fuse::{Epilogue, Margins};
use crate::index;
use crate::pattern::Nodes;

/// A row of up to this many taps is held in registers, so that each input is loaded once for it.
const HELD_TAPS: i64 = 7;

/// `f32` holds a sum of this many products of bytes exactly, and multiplies faster than `i32`.
const EXACT_TAPS: usize = (1 << 24) / (255 * 255);

/// A depthwise convolution with its epilogue.
pub struct Depthwise<'a> {
    epilogue: &'a Epilogue,
    input: graph::Value,
    /// The padding of the input, if that is not stored.
    pub margins: Option<Margins<'a>>,
    weights: graph::Value,
    windows: &'a [Window],
    pub taps: &'a [Size],
    width: &'a Size,
    dtype: DType,
}

impl<'a> Depthwise<'a> {
    /// The source of `epilogue`, if it is such a convolution and `f32` holds its sums.
    pub fn new(context: &Context<'a>, epilogue: &'a Epilogue) -> Option<Self> {
        let graph = context.graph;
        let node = &graph[epilogue.source];
        let (Op::Conv(windows), &[input, weights]) = (&node.op, &node.inputs[..]) else { return None };
        let taps = graph.depthwise_taps(epilogue.source)?;
        let tap_count = taps.iter().product::<Size>().fixed().filter(|&count| count > 0)? as usize;
        let (dtype, [.., width, _]) = (node.ty.dtype, &node.ty.shape[..]) else { return None };
        let is_exact = dtype == DType::F32
            || graph[input].ty.dtype.bytes() == 1 && dtype == DType::I32 && tap_count <= EXACT_TAPS;
        let applies = is_exact && !windows.is_empty();
        let margins =
            Margins::of(graph, epilogue.source).filter(|_| context.placement[input.index()].is_none());
        applies.then_some(Self { epilogue, input, margins, weights, windows, taps, width, dtype })
    }

    fn load(
        &self,
        frame: &mut Frame,
        b: &mut Builder,
        operand: graph::Value,
        at: &[Size],
        lanes: &Lanes,
    ) -> Value {
        let element = frame.element(b, operand, at, Some(lanes));
        let widened = maths::cast(b, element, frame.context().graph[operand].ty.dtype, self.dtype);
        b.convert(widened, DType::F32)
    }

    /// Makes `row` an index of what is stored of the input, and says whether that has such a row.
    fn enter(&self, b: &mut Builder, row: &mut [Size]) -> Value {
        let Some(margins) = &self.margins else { return b.constant(Type::scalar(DType::Bool), 1) };
        row[1] = &row[1] - &margins.before[1];
        let (has_begun, goes_on) = (b.size_less(-1, &row[1]), b.size_less(&row[1], &margins.shape[1]));
        b.and(has_begun, goes_on)
    }

    /// What holds a column of the input, and which column it is there. Only the tiles at the ends
    /// of a row reach the margins, and their columns are numbers.
    fn stored_column(&self, column: Size) -> Option<(graph::Value, Size)> {
        let Some(margins) = &self.margins else { return Some((self.input, column)) };
        let column = column - &margins.before[2];
        let is_margin = column.known_at_most(-1) || margins.shape[2].known_at_most(&column);
        (!is_margin).then_some((margins.interior, column))
    }

    /// Computes `count` positions from `first` of the row at `outer`, for one vector of channels.
    pub fn tile(
        &self,
        frame: &mut Frame,
        b: &mut Builder,
        outer: &[Size],
        (first, count): (&Size, usize),
        is_whole: bool,
        lanes: &Lanes,
    ) {
        let ty = Type::vector(DType::F32, lanes.width);
        let zero = b.constant(ty, 0);
        let sums: Vec<Variable> = (0..count).map(|_| b.variable(zero)).collect();
        let position = |n: usize| if is_whole { first + n } else { (first + n).lesser(self.width - 1) };
        let positions: Vec<Size> = (0..count).map(position).collect();
        let (row_taps, outer_taps) = self.taps.split_last().expect("a convolution has an axis");
        let held = row_taps.fixed().filter(|&taps| taps <= HELD_TAPS && is_whole).unwrap_or(1) as usize;
        let steps = [outer_taps, &[row_taps.floor_div(held)]].concat();

        let add = |b: &mut Builder, step: Size| {
            let mut tap = index::unflatten(&step, &steps);
            let first_tap = tap.pop().expect("a row has taps") * held;
            let mut row = outer.to_vec();
            for (axis, tap) in tap.iter().enumerate() {
                row[axis + 1] =
                    &outer[axis + 1] * self.windows[axis].stride + tap * self.windows[axis].dilation;
            }
            let is_inside = self.enter(b, &mut row);
            b.when(is_inside, |b| {
                let weight = |n: usize| {
                    [&[lanes.position()], &tap[..], &[&first_tap + n, 0.into(), 0.into()]].concat()
                };
                let weights: Vec<Value> =
                    (0..held).map(|n| self.load(frame, b, self.weights, &weight(n), lanes)).collect();

                // In the order of the inputs, each is used up as soon as it is loaded.
                let Window { stride, dilation } = self.windows[tap.len()];
                let mut uses: Vec<(usize, usize)> =
                    (0..count).flat_map(|n| (0..held).map(move |tap| (n, tap))).collect();
                uses.sort_by_key(|(n, tap)| n * stride + tap * dilation);
                for (n, tap) in uses {
                    let column = &positions[n] * stride + (&first_tap + tap) * dilation;
                    let Some((input, column)) = self.stored_column(column) else { continue };
                    let x =
                        self.load(frame, b, input, &index::extended(&row, column, lanes.position()), lanes);
                    b.update(sums[n], |b, so_far| b.mul_add(x, weights[tap], so_far));
                }
            });
        };
        let rounds: Size = steps.iter().product();
        Blocks::sum(b, sums.clone(), (&(&rounds * held), PRODUCT_BLOCK), |b, blocks| {
            blocks.repeat(b, &rounds, held, add)
        });
        for (sum, position) in sums.into_iter().zip(positions) {
            let sum = b.read(sum);
            let sum = b.convert(sum, self.dtype);
            frame.conclude(b, self.epilogue, sum, &index::extended(outer, position, lanes.position()), lanes);
        }
    }
}
