//! Depthwise convolution of images with no loop: a work-item takes a small patch of results for a vector of
//! channels, and loads each input under that once.

use precast_graph::{self as graph, Op, Window};
use precast_kernel::collective::SUBGROUP;
use precast_kernel::{Builder, Type, Value, maths};
use precast_tensor::{DType, Size};

use crate::backend::gpu::grid::{Clamped, LANES, each_item_in_turns, least, whole_width};
use crate::choices::Chooser;
use crate::codegen::{Context, Frame, Lanes, Launch};
use crate::fuse::Epilogue;

/// The most products of vectors in a work-item.
const MOST_UNROLLED: usize = 256;

/// The most taps along an axis.
const MOST_TAPS: i64 = 7;

/// What stands for a symbolic height or width.
const USUAL_SIDE: usize = 64;

/// The estimate of a patch's time, in instructions: of a load, of a vector's epilogue, and of a work-item's indices.
/// They are reasoned from the kernels' machine code, and not measured.
const LOAD_COST: usize = 12;
const EPILOGUE_COST: usize = 60;
const INDEX_COST: usize = 80;

/// The subgroups of a unit that can all hold their weights and wait for the kernel before.
const WAITING_SUBGROUPS: usize = 16;

/// The dispatch for a depthwise convolution, if it is of images and has few `taps`.
pub fn schedule(
    context: &Context,
    epilogue: &Epilogue,
    taps: &[Size],
    chooser: &mut Chooser,
) -> Option<Launch> {
    let (node, workers) = (&context.graph[epilogue.source], context.machine.workers);
    let (Op::Conv(windows), [batch, height, width, channels]) = (&node.op, &node.ty.shape[..]) else {
        return None;
    };
    let few = |taps: &Size| taps.fixed().filter(|&taps| taps <= MOST_TAPS).map(|taps| taps as usize);
    let axes = [
        Axis { window: windows[0], taps: few(&taps[0])? },
        Axis { window: windows[1], taps: few(&taps[1])? },
    ];
    let (lanes, taps) = (whole_width(channels, LANES), axes[0].taps * axes[1].taps);

    let subgroups = |patch: [usize; 2]| {
        let [down, across] = [(height, patch[0]), (width, patch[1])]
            .map(|(side, count)| side.fixed().map_or(USUAL_SIDE, |side| side as usize).div_ceil(count));
        least(&(batch * channels.floor_div(lanes))).saturating_mul(down * across).div_ceil(SUBGROUP)
    };
    // A unit has four schedulers, which each need two subgroups.
    let cycles = |&patch: &[usize; 2]| {
        let loads = axes[0].offsets(patch[0]).len() * axes[1].offsets(patch[1]).len() + taps;
        let each = LOAD_COST * loads + patch[0] * patch[1] * (LANES * taps + EPILOGUE_COST) + INDEX_COST;
        subgroups(patch).div_ceil(4 * workers).max(2).saturating_mul(each)
    };
    let mut patches: Vec<_> =
        [1, 2, 4].into_iter().flat_map(|rows| [1, 2, 4, 7].map(|n| [rows, n])).collect();
    patches.retain(|[rows, positions]| rows * positions <= 8 && rows * positions * taps <= MOST_UNROLLED);
    patches.sort_by_key(cycles);
    let patch @ [rows, positions] = chooser.pick_together(["rows", "positions"], patches);

    let shape = [batch.clone(), height.ceil_div(rows), width.ceil_div(positions), channels.floor_div(lanes)];
    let mut frame = Frame::new(context, Some(epilogue.end()));
    let written = each_item_in_turns(&mut frame, &shape, 1, |frame, b, turns| {
        let (at, exists) = &turns[0];
        let at: Vec<_> = at.iter().zip(&shape).map(|(at, size)| b.index(at.clone(), size)).collect();
        let (lanes, corner) =
            (Lanes::new(b, channels, &at[3] * lanes, lanes), [&at[1] * rows, &at[2] * positions]);
        let patch = Patch { epilogue, axes, size: patch, image: &at[0], corner, lanes };
        let sums = patch.sums(frame, b);
        patch.conclude(frame, b, sums, *exists);
    });
    let is_one_wave = subgroups(patch) <= workers * WAITING_SUBGROUPS;
    Some(if is_one_wave { written.loading_early() } else { written }.finish(frame, "depthwise"))
}

#[derive(Clone, Copy)]
struct Axis {
    window: Window,
    taps: usize,
}

impl Axis {
    /// The inputs under so many neighbouring results, each once and in order.
    fn offsets(&self, count: usize) -> Vec<usize> {
        let mut offsets: Vec<usize> = self.uses(count).map(|(_, _, offset)| offset).collect();
        offsets.sort_unstable();
        offsets.dedup();
        offsets
    }

    /// Each of those results with each tap, and the input that it meets.
    fn uses(&self, count: usize) -> impl Iterator<Item = (usize, usize, usize)> {
        let Window { stride, dilation } = self.window;
        (0..count).flat_map(move |n| (0..self.taps).map(move |tap| (n, tap, n * stride + tap * dilation)))
    }
}

/// One work-item's results.
struct Patch<'a> {
    epilogue: &'a Epilogue,
    axes: [Axis; 2],
    size: [usize; 2],
    image: &'a Size,
    corner: [Size; 2],
    lanes: Lanes,
}

impl Patch<'_> {
    fn load(&self, frame: &mut Frame, b: &mut Builder, operand: graph::Value, at: &[Size]) -> Value {
        let element = frame.element(b, operand, at, Some(&self.lanes));
        maths::cast(b, element, frame.context().graph[operand].ty.dtype, DType::F32)
    }

    /// The sums, row after row. Those outside the image hold anything.
    fn sums(&self, frame: &mut Frame, b: &mut Builder) -> Vec<Value> {
        let graph = frame.context().graph;
        let (input, weights) = (graph[self.epilogue.source].inputs[0], graph[self.epilogue.source].inputs[1]);
        let [rows, columns] = [0, 1].map(|n| {
            let (axis, first) = (self.axes[n], &self.corner[n] * self.axes[n].window.stride);
            let input = |offset: usize| {
                let uses: Vec<_> = axis.uses(self.size[n]).filter(|&(.., other)| other == offset).collect();
                (Clamped::new(b, &graph[input].ty.shape[n + 1], &(&first + offset), 1).lanes.first, uses)
            };
            axis.offsets(self.size[n]).into_iter().map(input).collect::<Vec<_>>()
        });
        let mut sums =
            vec![b.constant(Type::vector(DType::F32, self.lanes.width), 0); self.size[0] * self.size[1]];
        for ((row, down), (column, across)) in
            rows.iter().flat_map(|row| columns.iter().map(move |column| (row, column)))
        {
            let x = self.load(
                frame,
                b,
                input,
                &[self.image.clone(), row.clone(), column.clone(), self.lanes.position()],
            );
            for (&(y, first, _), &(n, second, _)) in
                down.iter().flat_map(|y| across.iter().map(move |x| (y, x)))
            {
                let at = [self.lanes.position(), first.into(), second.into(), 0.into(), 0.into()];
                let (weight, sum) = (self.load(frame, b, weights, &at), &mut sums[y * self.size[1] + n]);
                *sum = b.mul_add(x, weight, *sum);
            }
        }
        sums
    }

    /// Takes all the sums through the epilogue before it stores one, since no load is moved above a store.
    fn conclude(&self, frame: &mut Frame, b: &mut Builder, sums: Vec<Value>, exists: Value) {
        let (context, ty) = (frame.context(), &frame.context().graph[self.epilogue.source].ty);
        let [rows, columns] = [0, 1].map(|n| {
            let place = |offset: usize| Clamped::new(b, &ty.shape[n + 1], &(&self.corner[n] + offset), 1);
            (0..self.size[n]).map(place).collect::<Vec<_>>()
        });
        let places = rows.iter().flat_map(|row| columns.iter().map(move |column| [row, column]));
        let result = |(place @ [row, column], sum): ([&Clamped; 2], Value)| {
            let at = [
                self.image.clone(),
                row.lanes.first.clone(),
                column.lanes.first.clone(),
                self.lanes.position(),
            ];
            let sum = b.convert(sum, ty.dtype);
            (place.map(|axis| axis.exists), frame.apply(b, self.epilogue, sum, &at, &self.lanes))
        };
        let results: Vec<_> = places.zip(sums).map(result).collect();
        b.when(exists, |b| {
            for ([in_height, in_width], (result, at)) in results {
                let store = |b: &mut Builder| {
                    frame.store(b, context.storage(self.epilogue.end()), &at, &self.lanes, result)
                };
                b.when(in_height, |b| b.when(in_width, store));
            }
        });
    }
}
