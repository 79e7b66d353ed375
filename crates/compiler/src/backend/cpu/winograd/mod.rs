//! 3×3 convolution by Winograd's method: a patch of 4×4 outputs costs 36 multiplications for each
//! pair of channels in place of 144, and one of 2×2 costs 16 in place of 36. Bytes go through
//! it as 16-bit points, and their sums are exact. Floats have a [`guard`].

mod budget;
mod guard;
mod importance;
mod patch;

use std::collections::HashMap;
use std::ops::Range;

use precast_graph as graph;
use precast_kernel::{Array, Builder, Type, Value, maths};
use precast_tensor::{DType, Size};

use super::tile::{self, Cover, Sums, Tile};
use crate::choices::Chooser;
use crate::codegen::{Context, Frame, Lanes, Launch, Matrices, Memory, Packed, Temporaries};
use crate::fuse::Epilogue;
use crate::index;
use crate::machine::MatrixInstruction;
use crate::schedule::panels::{Corner, Panels};
pub use budget::choose_patches;
use guard::Energies;
use patch::{Patch, transform_square};

/// About how many patches are multiplied together. Their transforms must stay in the cache.
const BLOCK_PATCHES: usize = 28;

/// The dispatches for a convolution with its epilogue, if the method applies and pays.
/// `patches` says where it does, unless tuning has found otherwise.
pub fn schedule(
    context: &Context,
    epilogue: &Epilogue,
    patches: &HashMap<graph::Value, Patch>,
    temporaries: Temporaries,
    chooser: &mut Chooser,
) -> Option<Vec<Launch>> {
    let node = &context.graph[epilogue.source];
    let budget::Weights { tensor: weights, product, importance } =
        budget::weights(context.graph, epilogue.source, context.machine)
            .filter(|_| !context.options.direct)?;
    let &[.., inputs, outputs] = weights.shape() else { return None };
    let paying = patches.get(&epilogue.source).map_or(0, |patch| patch.outputs());
    let sides = Patch::all(product).iter().map(|patch| patch.outputs());
    let side = chooser.pick("winograd", paying, sides.chain([0]));
    let patch = *Patch::all(product).iter().find(|patch| patch.outputs() == side)?;
    let layout = budget::layout(context.graph, epilogue.source, patch);

    let (transformed, steps) = (patch.weights(weights), inputs.div_ceil(product.terms()));
    let rows_of = |point| {
        (0..steps * product.terms())
            .map(move |row| (row < inputs).then_some((point * inputs + row) * outputs))
    };
    let rows = (0..patch.matrices(product)).flat_map(rows_of).collect();
    let packed = Packed::new(
        &Matrices { tensor: &transformed, starts: vec![0], rows, columns: outputs, column_step: 1 },
        product,
    );
    let patches: Size = layout.iter().product();
    let vectors = outputs.div_ceil(context.lanes());
    let tile = Tile::choose(context.machine, product, &patches, &vectors.into(), chooser);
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
        importance: importance.map(|importance| Memory::Constant(importance.tensor().bytes().clone())),
        tile,
        cover,
        block_tiles,
    };

    // Small weights are swept by each block of patches, straight after its transform. Large ones
    // are divided among the cores, which then all read the transformed patches.
    let swept_bytes = winograd.packed.bytes / patch.matrices(product) * winograd.points();
    let is_fused = match blocks.fixed() {
        Some(blocks) => blocks >= 4 || blocks >= 2 && swept_bytes <= context.machine.l2_bytes,
        None => swept_bytes <= 4 * context.machine.l2_bytes,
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
    product: MatrixInstruction,
    inputs: usize,
    /// How many steps sum the input channels.
    steps: usize,
    outputs: usize,
    packed: Packed,
    /// What the guard knows of the weights, if they are floats.
    importance: Option<Memory>,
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
    /// For each patch of inputs, whether the guard has found it even.
    verdicts: Option<Array>,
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
        self.product.types[0]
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
            verdicts: None,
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
        let inputs = Points {
            verdicts: self
                .importance
                .as_ref()
                .map(|_| b.local(DType::Bool, self.block_tiles * self.cover.tallest())),
            ..self.local_points(b, self.point_type(), &block.first, self.input_pitch())
        };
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
        let verdicts = graph::Type { dtype: DType::Bool, shape: vec![patches.clone()] };
        let verdicts = self.importance.as_ref().map(|_| temporaries(&verdicts).memory);
        let shared = |b: &mut Builder, frame: &mut Frame, written| Points {
            array: frame.bind(b, &storage.memory, dtype, written),
            first: 0.into(),
            row_pitch: self.input_pitch(),
            point_pitch: point_pitch.clone(),
            verdicts: verdicts.as_ref().map(|verdicts| frame.bind(b, verdicts, DType::Bool, written)),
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
        let mut held = |first: &Size, offsets: Range<usize>, size: &Size, margin: usize| -> Vec<Size> {
            offsets.map(|n| b.index((first + n).lesser(size - margin), size)).collect()
        };
        // A patch that overhangs the edge repeats it. That changes only outputs that do not exist.
        let (rows, columns) = (held(&top, 0..side, &shape[1], 1), held(&left, 0..side, &shape[2], 1));
        // The edge itself is usually padding. What lies next to it is in the last windows too.
        let middle = side / 2 - 1..side / 2 + 1;
        let centre = [held(&top, middle.clone(), &shape[1], 2), held(&left, middle, &shape[2], 2)];

        let (source, stored) = (self.context.graph[self.input].ty.dtype, self.point_type());
        let arithmetic = stored.arithmetic();
        let energies = self
            .importance
            .as_ref()
            .map(|importance| Energies::new(b, frame, importance, self.ty(), [self.points(), self.inputs]));
        let width = self.context.lanes() * 4 / arithmetic.bytes();
        Lanes::sweep(b, &shape[3], (&0.into(), &shape[3]), width, |b, lanes| {
            let mut load = |b: &mut Builder, row: &Size, column: &Size| {
                let at = [item.clone(), row.clone(), column.clone(), lanes.position()];
                let element = frame.element(b, self.input, &at, Some(lanes));
                let point = maths::cast(b, element, source, arithmetic);
                b.splat(point, lanes.width)
            };
            if let Some(energies) = &energies {
                let pixels = [0, 1, 2, 3].map(|n| load(b, &centre[0][n / 2], &centre[1][n % 2]));
                energies.add_centres(b, lanes, pixels);
            }
            let load_row = |b: &mut Builder, y: usize| {
                let row: Vec<Value> = columns.iter().map(|column| load(b, &rows[y], column)).collect();
                if let Some(energies) = &energies {
                    energies.add_row(b, lanes, &row);
                }
                row
            };
            let store = |b: &mut Builder, y, x, point| {
                let point = maths::cast(b, point, arithmetic, stored);
                b.store(inputs.array, inputs.address(y * side + x, patch, &lanes.first), point)
            };
            transform_square(b, side, load_row, |b, line| self.patch.transform_inputs(b, line), store);
        });
        if let Some((energies, verdicts)) = energies.zip(inputs.verdicts) {
            let is_even = energies.is_even(b);
            b.store(verdicts, patch - &inputs.first, is_even);
        }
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
        let (ty, width, panels) = (self.ty(), self.width(), Panels::bind(&self.packed, b, frame));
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
                    tile::unrolled(b, &sums, &self.steps.into(), |b, step| {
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
            let is_even = match inputs.verdicts {
                Some(verdicts) => b.load(Type::scalar(DType::Bool), verdicts, &patch - &inputs.first),
                None => b.constant(Type::scalar(DType::Bool), 1),
            };
            b.repeat(&vectors, |b, vector| {
                let lanes = Lanes::clipped(b, &self.outputs.into(), &vector * ty.lanes + column, ty.lanes);
                let outputs = b.private(ty.dtype, self.patch.outputs().pow(2) * ty.lanes);
                b.branch(is_even, |b, is_even| match is_even {
                    true => self.transform_products(b, products, (&patch, &(&vector * ty.lanes)), outputs),
                    false => self.convolve(b, frame, panels, (&origin, &lanes.first), outputs),
                });
                self.conclude(b, frame, outputs, &origin, &lanes);
            });
        });
    }

    /// Stores in `outputs` one vector of channels of a patch, from its products.
    fn transform_products(
        &self,
        b: &mut Builder,
        products: &Points,
        (patch, channel): (&Size, &Size),
        outputs: Array,
    ) {
        let (side, ty) = (self.patch.inputs(), self.ty());
        let load_row = |b: &mut Builder, y: usize| {
            (0..side)
                .map(|x| b.load(ty, products.array, products.address(y * side + x, patch, channel)))
                .collect()
        };
        let store = |b: &mut Builder, y, x, output| {
            b.store(outputs, (y * self.patch.outputs() + x) * ty.lanes, output)
        };
        transform_square(b, side, load_row, |b, line| self.patch.transform_products(b, line), store);
    }

    /// Takes the `outputs` of a patch through the epilogue.
    fn conclude(
        &self,
        b: &mut Builder,
        frame: &mut Frame,
        outputs: Array,
        [item, top, left]: &[Size; 3],
        lanes: &Lanes,
    ) {
        let (side, ty, shape) =
            (self.patch.outputs(), self.ty(), &self.context.graph[self.epilogue.source].ty.shape);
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
