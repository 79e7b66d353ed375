//! Sparse constants, which become dense as they are imported.

use precast_graph::{MAX_RANK, bail, ensure};
use precast_tensor::Tensor;

use crate::Result;
use crate::flatbuffer::{Reader, Table};

/// Which elements of a tensor are stored. They are the leaves of a tree, each of whose levels stands for an
/// axis of the tensor, counted in blocks, or for an axis of a block.
pub struct Sparsity {
    levels: Vec<Level>,
    /// The tensor's axis along which each axis of a block lies.
    block_axes: Vec<u32>,
}

struct Level {
    /// Those of a block come after the tensor's own.
    axis: usize,
    branches: Branches,
}

enum Branches {
    /// So many, and none is left out.
    Dense(usize),
    /// The children of node `n` are at `indices[segments[n]..segments[n + 1]]`.
    Compressed { segments: Vec<u32>, indices: Vec<u32> },
}

/// A list whose elements have the width that the field before it names.
fn index_list(reader: &Reader, level: Table, field: usize) -> Result<Vec<u32>> {
    let list = level.table(field)?;
    Ok(match level.number(field - 1, 0u8)? {
        1 => reader.list(list, 0)?,
        2 => reader.list::<u16>(list, 0)?.into_iter().map(u32::from).collect(),
        3 => reader.list::<u8>(list, 0)?.into_iter().map(u32::from).collect(),
        kind => bail!("a sparse tensor has indices of type {kind}"),
    })
}

impl Sparsity {
    pub fn decode<'a>(reader: &Reader<'a>, table: Table<'a>) -> Result<Self> {
        let mut order = reader.list::<u32>(table, 0)?.into_iter();
        let levels = reader.tables(table, 2, |level| {
            let Some(axis) = order.next() else { bail!("a sparse tensor has more levels than axes") };
            let branches = match level.flag(0)? {
                false => Branches::Dense(level.number(1, 0u32)? as usize),
                true => Branches::Compressed {
                    segments: index_list(reader, level, 3)?,
                    indices: index_list(reader, level, 5)?,
                },
            };
            Ok(Level { axis: axis as usize, branches })
        })?;
        Ok(Self { levels, block_axes: reader.list(table, 1)? })
    }

    /// The size and the stride of each axis that a level can stand for.
    fn axes(&self, shape: &[usize]) -> Result<Vec<(usize, usize)>> {
        let count = shape.len() + self.block_axes.len();
        let level = |axis: usize| self.levels.iter().find(|level| level.axis == axis);
        let is_order = self.levels.len() == count
            && count <= 2 * MAX_RANK
            && (0..count).all(|axis| level(axis).is_some());
        ensure!(is_order, "its levels are not an order of its axes");
        let mut axes: Vec<_> =
            (0..shape.len()).map(|axis| (shape[axis], shape[axis + 1..].iter().product())).collect();
        for &along in &self.block_axes {
            let along = along as usize;
            match (level(axes.len()).map(|level| &level.branches), axes[..shape.len()].get(along)) {
                (Some(&Branches::Dense(block @ 1..)), Some(&(size, stride)))
                    if size > 0 && size % block == 0 =>
                {
                    axes[along] = (size / block, stride * block);
                    axes.push((block, stride));
                }
                _ => bail!("its blocks do not suit its shape"),
            }
        }
        Ok(axes)
    }

    /// The row-major position of each stored element.
    pub fn positions(&self, shape: &[usize]) -> Result<Vec<usize>> {
        let (axes, mut nodes) = (self.axes(shape)?, vec![0]);
        for Level { axis, branches } in &self.levels {
            let ((size, stride), mut children) = (axes[*axis], Vec::new());
            for (number, start) in nodes.into_iter().enumerate() {
                let Branches::Compressed { segments, indices } = branches else {
                    children.extend((0..size).map(|index| start + index * stride));
                    continue;
                };
                let own = segments
                    .get(number..number + 2)
                    .and_then(|ends| indices.get(ends[0] as usize..ends[1] as usize));
                let fits =
                    |own: &&[u32]| own.len() <= size && own.iter().all(|&index| (index as usize) < size);
                let Some(own) = own.filter(fits) else { bail!("its indices do not suit its shape") };
                children.extend(own.iter().map(|&index| start + index as usize * stride));
            }
            nodes = children;
        }
        Ok(nodes)
    }
}

/// A tensor of zeros, but for the `stored` elements at these positions.
pub fn densify(stored: &Tensor, positions: &[usize], shape: &[usize]) -> Tensor {
    let width = stored.dtype().bytes();
    let mut bytes = vec![0; shape.iter().product::<usize>() * width];
    for (element, position) in stored.bytes().chunks(width).zip(positions) {
        bytes[position * width..][..width].copy_from_slice(element);
    }
    Tensor::from_bytes(stored.dtype(), shape.into(), bytes.into())
        .expect("the bytes are as many as the shape says")
}
