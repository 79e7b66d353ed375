//! 3×3 convolution by Winograd's method: a patch of 4×4 outputs costs 36 multiplications for each
//! pair of channels in place of 144, and one of 2×2 costs 16 in place of 36. Bytes go through
//! it as 16-bit points, and their sums are exact.

mod budget;
mod patch;

use precast_graph as graph;
use precast_kernel::{Array, Builder, Type, Value, maths};
use precast_tensor::{DType, Size};

use super::pack::{Corner, Matrices, Packed};
use super::product::Product;
use super::tile::{self, Cover, Sums, Tile};
use super::{Context, Launch, Temporaries};
use crate::choices::Chooser;
use crate::frame::{Frame, Lanes};
use crate::fuse::Epilogue;
use crate::index;
pub use budget::choose_patches;
pub use patch::Patch;
use patch::transform_square;

/// About how many patches are multiplied together. Their transforms must stay in the cache.
const BLOCK_PATCHES: usize = 28;

/// The dispatches for a convolution with its epilogue, if the method applies and pays.
pub fn schedule(
    context: &Context,
    epilogue: &Epilogue,
    temporaries: Temporaries,
    chooser: &mut Chooser,
) -> Option<Vec<Launch>> {
    let node = &context.graph[epilogue.source];
    let (weights, product) = budget::weights(context.graph, epilogue.source, context.target)
        .filter(|_| !context.options.direct)?;
    let &[.., inputs, outputs] = weights.shape() else { return None };
    let paying = context.patches.get(&epilogue.source).map_or(0, |patch| patch.outputs());
    let side = chooser.pick("winograd", paying, [0, 2, if product == Product::BFloatPair { 2 } else { 4 }]);
    let patch = [Patch::Four, Patch::Two].into_iter().find(|patch| patch.outputs() == side)?;
    let (points, layout) = (patch.inputs().pow(2), budget::layout(context.graph, epilogue.source, patch));

    let (transformed, steps) = (patch.weights(weights), inputs.div_ceil(product.terms()));
    let rows_of = |point| {
        (0..steps * product.terms())
            .map(move |row| (row < inputs).then_some((point * inputs + row) * outputs))
    };
    let rows = (0..points).flat_map(rows_of).collect();
    let packed = Packed::new(
        &Matrices { tensor: &transformed, starts: vec![0], rows, columns: outputs, column_step: 1 },
        product,
    );
    let patches: Size = layout.iter().product();
    let vectors = outputs.div_ceil(context.lanes());
    let tile = Tile::choose(context.target, product, &patches, &vectors.into(), chooser);
    let cover = Cover::new(&patches, tile.rows, 1..=usize::MAX);
    let block_tiles = chooser.pick("block_patches", BLOCK_PATCHES, [14, 56]).div_ceil(cover.tallest());
    let blocks = cover.tiles.ceil_div(block_tiles);
    let winograd = Winograd {
        context,
        epilogue,
        input: node.inputs[0],
        patch,
        layout,
        product,
        inputs,
        steps,
        outputs,
        packed,
        tile,
        cover,
        block_tiles,
    };

    // Small weights are swept by each block of patches, straight after its transform. Large ones
    // are divided among the cores, which then all read the transformed patches.
    let is_fused = match blocks.fixed() {
        Some(blocks) => blocks >= 4 || blocks >= 2 && winograd.packed.bytes <= context.target.l2_bytes(),
        None => winograd.packed.bytes <= 4 * context.target.l2_bytes(),
    };
    Some(match chooser.flag("fused", is_fused) {
        true => vec![winograd.fused(if blocks.fixed().is_some() {
            blocks.round_up(2).lesser(&winograd.cover.tiles)
        } else {
            blocks
        })],
        false => winograd.split(blocks, &patches, temporaries).into(),
    })
}

struct Winograd<'a> {
    context: &'a Context<'a>,
    epilogue: &'a Epilogue,
    input: graph::Value,
    patch: Patch,
    /// How many patches there are along the batch, down and across.
    layout: [Size; 3],
    product: Product,
    inputs: usize,
    /// How many steps sum the input channels.
    steps: usize,
    outputs: usize,
    packed: Packed,
    tile: Tile,
    cover: Cover,
    block_tiles: usize,
}

/// Transformed patches: for each point of the transform, a row of channels for each patch.
struct Points {
    array: Array,
    /// The patch whose row comes first.
    first: Size,
    row_pitch: usize,
    point_pitch: Size,
}

/// The elements of a cache line.
fn line(dtype: DType) -> usize {
    64 / dtype.bytes()
}

impl Points {
    /// The pitch of the points. The extra cache line keeps them out of each other's sets.
    fn pitch(dtype: DType, rows: impl Into<Size>, row_pitch: usize) -> Size {
        (rows.into() * row_pitch).round_up(2 * line(dtype)) + line(dtype)
    }

    fn address(&self, point: impl Into<Size>, patch: &Size, channel: impl Into<Size>) -> Size {
        &self.point_pitch * point + (patch - &self.first) * self.row_pitch + channel
    }
}

impl Winograd<'_> {
    fn points(&self) -> usize {
        self.patch.inputs().pow(2)
    }

    /// A vector of sums.
    fn ty(&self) -> Type {
        Type::vector(self.context.graph[self.epilogue.source].ty.dtype, self.context.lanes())
    }

    /// The type of the transformed inputs.
    fn point_type(&self) -> DType {
        match self.product {
            Product::Single => DType::F32,
            Product::BFloatPair => DType::BF16,
            _ => DType::I16,
        }
    }

    fn width(&self) -> usize {
        self.tile.vectors * self.context.lanes()
    }

    fn input_pitch(&self) -> usize {
        let line = line(self.point_type());
        self.inputs.next_multiple_of(line) + if self.inputs.is_multiple_of(16 * line) { line } else { 0 }
    }

    /// Room in a workgroup's scratch memory for the points of one block.
    fn local_points(&self, b: &mut Builder, dtype: DType, first: &Size, row_pitch: usize) -> Points {
        let point_pitch = Points::pitch(dtype, self.block_tiles * self.cover.tallest(), row_pitch);
        Points {
            array: b.local(maths::carrier(dtype), &point_pitch * self.points()),
            first: first.clone(),
            row_pitch,
            point_pitch,
        }
    }

    /// The tiles and the patches of one of `blocks`, each as its first and their number.
    fn block(&self, b: &mut Builder, block: &Size, blocks: &Size) -> Block {
        let patches: Size = self.layout.iter().product();
        let [first_tile, end_tile] = [0, 1].map(|next| {
            b.index(((block + next) * &self.cover.tiles).floor_div(blocks), &self.cover.tiles + 1)
        });
        let [first, end] = [&first_tile, &end_tile].map(|tile| b.index(self.cover.start(tile), &patches + 1));
        Block { tiles: end_tile - &first_tile, first_tile, patches: end - &first, first }
    }

    fn fused(&self, blocks: Size) -> Launch {
        let grid = [blocks.clone(), 1.into(), 1.into()];
        let (mut frame, mut builder) =
            (Frame::new(self.context, Some(self.epilogue.end())), Builder::new(&grid));
        let b = &mut builder;
        let [x, ..] = b.workgroup();
        let block = self.block(b, &x, &blocks);
        let inputs = self.local_points(b, self.point_type(), &block.first, self.input_pitch());
        let products = self.local_points(b, self.ty().dtype, &block.first, self.width());
        b.repeat(&block.patches, |b, patch| {
            self.transform_input(b, &mut frame, &inputs, &(patch + &block.first))
        });
        b.repeat(self.outputs.div_ceil(self.width()), |b, across| {
            self.multiply(b, &mut frame, &block, &inputs, &products, &(across * self.width()));
        });
        frame.finish(builder, "winograd", grid)
    }

    fn split(&self, blocks: Size, patches: &Size, temporaries: Temporaries) -> [Launch; 2] {
        let dtype = self.point_type();
        let point_pitch = Points::pitch(dtype, patches, self.input_pitch());
        let storage = temporaries(&graph::Type { dtype, shape: vec![&point_pitch * self.points()] });
        let shared = |b: &mut Builder, frame: &mut Frame, written| Points {
            array: frame.bind(b, &storage.memory, dtype, written),
            first: 0.into(),
            row_pitch: self.input_pitch(),
            point_pitch: point_pitch.clone(),
        };

        let grid = [patches.clone(), 1.into(), 1.into()];
        let (mut frame, mut b) = (Frame::new(self.context, None), Builder::new(&grid));
        let (inputs, [patch, ..]) = (shared(&mut b, &mut frame, true), b.workgroup());
        self.transform_input(&mut b, &mut frame, &inputs, &patch);
        let nodes = vec![self.context.graph[self.epilogue.source].origin.to_string()];
        let transform = Launch { nodes, ..frame.finish(b, "winograd_input", grid) };

        let grid = [blocks.clone(), self.outputs.div_ceil(self.width()).into(), 1.into()];
        let (mut frame, mut b) = (Frame::new(self.context, Some(self.epilogue.end())), Builder::new(&grid));
        let (inputs, [x, y, _]) = (shared(&mut b, &mut frame, false), b.workgroup());
        let block = self.block(&mut b, &x, &blocks);
        let products = self.local_points(&mut b, self.ty().dtype, &block.first, self.width());
        self.multiply(&mut b, &mut frame, &block, &inputs, &products, &(y * self.width()));
        [transform, frame.finish(b, "winograd", grid)]
    }

    /// The item of the batch, and the row and the column at which a patch starts.
    fn origin(&self, b: &mut Builder, patch: &Size) -> [Size; 3] {
        let at =
            index::unflatten(&b.index(patch.clone(), self.layout.iter().product::<Size>()), &self.layout);
        let [item, down, across] = [0, 1, 2].map(|axis| b.index(at[axis].clone(), &self.layout[axis]));
        [item, down * self.patch.outputs(), across * self.patch.outputs()]
    }

    fn transform_input(&self, b: &mut Builder, frame: &mut Frame, inputs: &Points, patch: &Size) {
        let (side, shape) = (self.patch.inputs(), &self.context.graph[self.input].ty.shape);
        let [item, top, left] = self.origin(b, patch);
        // A patch that overhangs the edge repeats it. That changes only outputs that do not exist.
        let mut held = |first: &Size, size: &Size| -> Vec<Size> {
            (0..side).map(|n| (first + n).lesser(size - 1)).map(|at| b.index(at, size)).collect()
        };
        let (rows, columns) = (held(&top, &shape[1]), held(&left, &shape[2]));
        let (source, stored) = (self.context.graph[self.input].ty.dtype, self.point_type());
        let arithmetic = stored.arithmetic();
        Lanes::sweep(
            b,
            &shape[3],
            (&0.into(), &shape[3]),
            self.context.lanes() * 4 / arithmetic.bytes(),
            |b, lanes| {
                let load = |b: &mut Builder, y: usize, x: usize| {
                    let at = [item.clone(), rows[y].clone(), columns[x].clone(), lanes.position()];
                    let element = frame.element(b, self.input, &at, Some(lanes));
                    let point = maths::cast(b, element, source, arithmetic);
                    b.splat(point, lanes.width)
                };
                let store = |b: &mut Builder, y, x, point| {
                    let point = maths::cast(b, point, arithmetic, stored);
                    b.store(inputs.array, inputs.address(y * side + x, patch, &lanes.first), point)
                };
                transform_square(b, side, load, |b, line| self.patch.transform_inputs(b, line), store);
            },
        );
    }

    /// Computes the outputs of one block of patches, for the tile of channels from `column`.
    fn multiply(
        &self,
        b: &mut Builder,
        frame: &mut Frame,
        block: &Block,
        inputs: &Points,
        products: &Points,
        column: &Size,
    ) {
        let (ty, width, panels) = (self.ty(), self.width(), self.packed.bind(b, frame));
        let all_vectors = Size::from(self.outputs.div_ceil(ty.lanes));
        let vectors = (&all_vectors - column.floor_div(ty.lanes)).lesser(self.tile.vectors);
        let corner = |step: Size, column: Size| Corner { matrix: 0.into(), step, column };
        let tiles =
            self.cover.tiles.fixed().map_or(self.block_tiles, |tiles| (tiles as usize).min(self.block_tiles));
        b.repeat(self.points(), |b, point| {
            let wraps = (&point + 1).floor_div(self.points());
            let next = corner((&point + 1).modulo(self.points()) * self.steps, column + wraps * width);
            b.repeat(&block.tiles, |b, local| {
                let (first, height) = self.cover.place(b, &(&block.first_tile + &local));
                let prefetch = panels.share(b, &next, (&self.steps.into(), width), &local, tiles);
                let product = |b: &mut Builder, height: usize, vectors: usize| {
                    let sums = Sums::new(b, ty, height, vectors);
                    tile::unrolled(b, &self.steps.into(), |b, step| {
                        let left = |b: &mut Builder, row: usize| {
                            b.load(
                                Type::scalar(self.product.lane()),
                                inputs.array,
                                inputs.address(&point, &(&first + row), self.product.start(&step)),
                            )
                        };
                        let right = |b: &mut Builder, vector: usize| {
                            panels.load(
                                b,
                                &corner(&point * self.steps + &step, column + vector * ty.lanes),
                                ty.lanes,
                            )
                        };
                        sums.step(b, self.product, left, right);
                        prefetch.step(b, &step);
                    });
                    sums.store(b, products.array, &products.address(&point, &first, 0), width);
                };
                tile::specialise(
                    b,
                    &vectors,
                    &tile::widths(&all_vectors, self.tile.vectors),
                    &mut |b, vectors| {
                        self.cover
                            .specialise(b, &height, |b, height| b.routine(|b| product(b, height, vectors)));
                    },
                );
            });
        });
        b.repeat(&block.patches, |b, patch| {
            let patch = patch + &block.first;
            let origin = self.origin(b, &patch);
            b.repeat(&vectors, |b, vector| {
                let lanes = Lanes::clipped(b, &self.outputs.into(), &vector * ty.lanes + column, ty.lanes);
                let load = |b: &mut Builder, y: usize, x: usize| {
                    b.load(
                        ty,
                        products.array,
                        products.address(y * self.patch.inputs() + x, &patch, &vector * ty.lanes),
                    )
                };
                self.transform_output(b, frame, load, &origin, &lanes);
            });
        });
    }

    fn transform_output(
        &self,
        b: &mut Builder,
        frame: &mut Frame,
        load: impl FnMut(&mut Builder, usize, usize) -> Value,
        [item, top, left]: &[Size; 3],
        lanes: &Lanes,
    ) {
        let (side, ty, shape) =
            (self.patch.outputs(), self.ty(), &self.context.graph[self.epilogue.source].ty.shape);
        let outputs = b.private(ty.dtype, side * side * ty.lanes);
        let store = |b: &mut Builder, y, x, output| b.store(outputs, (y * side + x) * ty.lanes, output);
        transform_square(
            b,
            self.patch.inputs(),
            load,
            |b, line| self.patch.transform_products(b, line),
            store,
        );
        b.repeat((&shape[1] - top).lesser(side), |b, y| {
            let row = b.index(top + &y, &shape[1]);
            for x in 0..side {
                let exists = b.size_less(left + x, &shape[2]);
                b.when(exists, |b| {
                    let output = b.load(ty, outputs, (&y * side + x) * ty.lanes);
                    let output =
                        if ty.dtype == DType::F32 { output } else { self.patch.exact_sum(b, output) };
                    let at = [item.clone(), row.clone(), b.index(left + x, &shape[2]), lanes.position()];
                    frame.conclude(b, self.epilogue, output, &at, lanes);
                });
            }
        });
    }
}

/// Some consecutive patches, in whole tiles.
struct Block {
    first_tile: Size,
    tiles: Size,
    first: Size,
    patches: Size,
}
