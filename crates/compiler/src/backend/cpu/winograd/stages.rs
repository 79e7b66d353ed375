//! Winograd's method as a kernel for each of its three stages.
//!
//! Each point of the transform is a product of its own, so even a few patches give many threads work,
//! and each thread reads only its own part of the weights.

use precast_graph as graph;
use precast_kernel::Builder;
use precast_tensor::{DType, Size};

use super::{Points, Winograd, line};
use crate::codegen::grid::{self, Span};
use crate::codegen::{Frame, Launch, Memory, Temporaries, UNBOUNDED};
use crate::index;
use crate::schedule::panels::Panels;
use crate::schedule::tasks::each_task;

/// The most tiles of patches that pass over the weights of one point while those are in the cache.
const BLOCK_TILES: usize = 32;

/// The points of all the patches, in a temporary.
struct Stored {
    memory: Memory,
    dtype: DType,
    row_pitch: usize,
    point_pitch: Size,
    verdicts: Option<Memory>,
}

impl Stored {
    fn bind(&self, b: &mut Builder, frame: &mut Frame, written: bool) -> Points {
        Points {
            array: frame.bind(b, &self.memory, self.dtype, written),
            first: 0.into(),
            row_pitch: self.row_pitch,
            point_pitch: self.point_pitch.clone(),
            verdicts: self.verdicts.as_ref().map(|verdicts| frame.bind(b, verdicts, DType::Bool, written)),
        }
    }
}

impl Winograd<'_> {
    /// The transform of the inputs, the products, and the transform of those.
    pub(super) fn in_stages(&self, temporaries: Temporaries) -> [Launch; 3] {
        let (patches, sums) = (self.patches(), self.ty().dtype);
        let mut temporary = |dtype, length| temporaries(&graph::Type { dtype, shape: vec![length] }).memory;
        let mut verdicts = self.importance.as_ref().map(|_| temporary(DType::Bool, patches.clone()));
        let pitches =
            [(self.point_type(), self.input_pitch()), (sums, self.outputs.next_multiple_of(line(sums)))];
        let [inputs, products] = pitches.map(|(dtype, row_pitch)| {
            let point_pitch = Points::pitch(dtype, &patches, row_pitch);
            let memory = temporary(dtype, &point_pitch * self.points());
            Stored { memory, dtype, row_pitch, point_pitch, verdicts: verdicts.take() }
        });

        let cost = (self.points() * self.inputs).into();
        let transform =
            each_task(self.context, (None, "winograd_input"), &[patches], &cost, |frame, b, patch| {
                let inputs = inputs.bind(b, frame, true);
                self.transform_input(b, frame, &inputs, &patch[0]);
            });
        let (multiply, conclude) =
            (self.multiply_all(&inputs, &products), self.conclude_all(&inputs, &products));
        let nodes = vec![self.context.graph[self.epilogue.source].origin.to_string()];
        let flops = &conclude.flops - &multiply.flops;
        [Launch { nodes, ..transform }, multiply, Launch { flops, ..conclude }]
    }

    /// Goes a point at a time, so that its inputs stay in the cache while the weights pass by.
    fn multiply_all(&self, inputs: &Stored, products: &Stored) -> Launch {
        let (mut frame, tiles) = (Frame::new(self.context, None), &self.cover.tiles);
        frame.credit(self.epilogue.source);
        let (across, points) = (self.outputs.div_ceil(self.width()), self.points());
        let shape = [points.into(), tiles.ceil_div(BLOCK_TILES), across.into()];
        let (blocks, tasks) = (shape.iter().product(), tiles * (points * across));
        let (mut b, workgroup) =
            frame.start(grid::for_blocks(self.context.threads, &blocks, &tasks, BLOCK_TILES));
        let (inputs, products) =
            (inputs.bind(&mut b, &mut frame, false), products.bind(&mut b, &mut frame, true));
        let panels = Panels::bind(&self.packed, &mut b, &mut frame);
        let shape = shape.map(|count| b.index(count, UNBOUNDED));
        workgroup.each_block(&mut b, &blocks, |b, block, part| {
            let mut place = |block: &Size| {
                let at = index::unflatten(block, &shape);
                [0, 1, 2].map(|axis| b.index(at[axis].clone(), &shape[axis]))
            };
            let ([point, y, x], [next_point, _, next_x]) =
                (place(&block), place(&(&block + 1).lesser(&blocks - 1)));
            let tiles = Span::block(b, (&y, &shape[1]), tiles, BLOCK_TILES).cut(b, part, BLOCK_TILES);
            let (column, next) = (x * self.width(), self.corner(&next_point, next_x * self.width()));
            self.multiply(b, panels, [&inputs, &products], &tiles, [&point, &column, &column], &next);
        });
        frame.finish(b, "winograd", workgroup.grid)
    }

    fn conclude_all(&self, inputs: &Stored, products: &Stored) -> Launch {
        let (mut frame, patches) = (Frame::new(self.context, Some(self.epilogue.end())), self.patches());
        frame.credit(self.epilogue.source);
        let (lanes, line) = (self.context.lanes(), line(products.dtype));
        let (lines, cost) = (self.outputs.div_ceil(line), (self.points() * line).into());
        let (mut b, workgroup) =
            frame.start(grid::for_tasks(self.context.threads, &(&patches * lines), &cost));
        let [inputs, products] = [inputs, products].map(|points| points.bind(&mut b, &mut frame, false));
        // Only a patch that the guard has refused reads the weights.
        let panels = Panels::bind(&self.packed, &mut b, &mut frame);
        frame.traffic_bytes = &products.point_pitch * (self.points() * 4);
        workgroup.each_block(&mut b, &patches, |b, patch, part| {
            let own = part.of(b, &lines.into(), lines);
            let (first, count) = (own.first * (line / lanes), own.count * (line / lanes));
            let count = count.lesser(Size::from(self.outputs.div_ceil(lanes)) - &first);
            self.transform_output(
                b,
                &mut frame,
                panels,
                [&inputs, &products],
                (&patch, &0.into()),
                &Span { first, count },
            );
        });
        frame.finish(b, "winograd_output", workgroup.grid)
    }
}
