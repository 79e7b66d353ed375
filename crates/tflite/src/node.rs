//! One use of an operator, as its rule sees it.

use precast_graph::{Builder, Map, Value, bail, ensure, integers};
use precast_tensor::{DType, Size, Tensor};

use crate::Result;
use crate::coding::{Activation, Coding};
use crate::flatbuffer::Table;
use crate::schema::TensorInfo;

pub struct Node<'a> {
    pub inputs: Vec<Option<Input<'a>>>,
    /// The first output, as it is declared.
    pub output: &'a TensorInfo,
    pub output_count: usize,
    pub options: Table<'a>,
    /// Whether declared shapes no longer hold.
    pub is_resized: bool,
}

pub struct Input<'a> {
    pub value: Value,
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub info: &'a TensorInfo,
}

pub fn sizes(shape: &[usize]) -> Vec<Size> {
    shape.iter().map(|&size| size.into()).collect()
}

impl<'a> Node<'a> {
    pub fn optional(&self, position: usize) -> Option<&Input<'a>> {
        self.inputs.get(position)?.as_ref()
    }

    pub fn input(&self, position: usize) -> Result<&Input<'a>> {
        let Some(input) = self.optional(position) else { bail!("its input {position} is missing") };
        Ok(input)
    }

    pub fn value(&self, position: usize) -> Result<Value> {
        Ok(self.input(position)?.value)
    }

    /// The values of all of its inputs.
    pub fn values(&self) -> Vec<Value> {
        self.inputs.iter().flatten().map(|input| input.value).collect()
    }

    /// The elements of an input that decides a shape, and so must be known.
    pub fn integers(&self, position: usize, g: &Builder) -> Result<Vec<i64>> {
        let input = self.input(position)?;
        let what = format!("its input {:?}", input.info.name);
        ensure!(input.dtype.is_integer(), "{what} must hold integers");
        let held = |integer: i128| integer.clamp(i32::MIN.into(), i32::MAX.into()) as i64;
        Ok(integers(&g.fixed(input.value, &what)?).into_iter().map(held).collect())
    }

    /// As [`integers`](Self::integers), where none may be negative.
    pub fn counts(&self, position: usize, g: &Builder) -> Result<Vec<usize>> {
        let integers = self.integers(position, g)?;
        ensure!(integers.iter().all(|&count| count >= 0), "its input {position} has a negative element");
        Ok(integers.into_iter().map(|count| count as usize).collect())
    }

    /// As [`counts`](Self::counts), but that -1 may stand for whatever is left.
    pub fn sizes_or_rest(&self, position: usize, g: &Builder) -> Result<Vec<i64>> {
        let integers = self.integers(position, g)?;
        ensure!(integers.iter().all(|&size| size >= -1), "its input {position} has a size below -1");
        Ok(integers)
    }

    /// As [`counts`](Self::counts), where there must be just one.
    pub fn count(&self, position: usize, g: &Builder) -> Result<usize> {
        let [count] = self.counts(position, g)?[..] else { bail!("its input {position} must be one number") };
        Ok(count)
    }

    /// The one axis, of so many, that an input names.
    pub fn axis_from(&self, position: usize, rank: usize, g: &Builder) -> Result<usize> {
        let [given] = self.integers(position, g)?[..] else { bail!("it must be given one axis") };
        axis(given, rank)
    }

    /// The axis, of so many, that an option names.
    pub fn axis_option(&self, field: usize, rank: usize) -> Result<usize> {
        axis(self.options.number(field, 0i32)?.into(), rank)
    }

    /// An option that is a stride, a window's size or the like.
    pub fn positive(&self, field: usize, default: i32, what: &str) -> Result<usize> {
        let number = self.options.number(field, default)?;
        ensure!((1..=1 << 20).contains(&number), "its {what} is {number}, and must be from 1 to 2^20");
        Ok(number as usize)
    }

    /// The fused activation that an option names.
    pub fn activation(&self, field: usize) -> Result<Activation> {
        Activation::from_code(self.options.number(field, 0)?)
    }

    /// How its output is quantised.
    pub fn coding(&self) -> Result<Coding> {
        Coding::of(self.output)
    }
}

/// An axis that may count from the end.
pub fn axis(given: i64, rank: usize) -> Result<usize> {
    let axis = if given < 0 { given + rank as i64 } else { given };
    ensure!((0..rank as i64).contains(&axis), "a tensor of rank {rank} has no axis {given}");
    Ok(axis as usize)
}

impl Input<'_> {
    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// Its shape, which must have `N` axes.
    pub fn dims<const N: usize>(&self) -> Result<[usize; N]> {
        let Ok(dims) = self.shape[..].try_into() else {
            bail!("its input {:?} has {} axes, and must have {N}", self.info.name, self.rank());
        };
        Ok(dims)
    }

    /// Whether its elements are codes for real numbers.
    pub fn is_quantised(&self) -> bool {
        matches!(self.dtype, DType::I8 | DType::U8 | DType::I16) && !self.info.scales.is_empty()
    }

    pub fn coding(&self) -> Result<Coding> {
        Coding::of(self.info)
    }

    /// Its value, which must not be codes.
    pub fn plain(&self) -> Result<Value> {
        ensure!(!self.is_quantised(), "it is not supported on quantised tensors");
        Ok(self.value)
    }

    /// Its value, which must be of floats.
    pub fn floats(&self) -> Result<Value> {
        ensure!(self.dtype == DType::F32, "it is not supported on this {} tensor", self.dtype);
        Ok(self.value)
    }

    /// Its codes less the zero point, as `i32`.
    pub fn centred(&self, g: &mut Builder) -> Result<Value> {
        self.coding()?.centre(self.value, g)
    }

    /// The floats that it stands for, under one scale or one for each channel.
    pub fn real(&self, g: &mut Builder) -> Result<Value> {
        if self.dtype.is_float() {
            return g.cast(self.value, DType::F32);
        }
        let (info, Coding { scale, zero, .. }) = (self.info, self.coding()?);
        let (mut scale, mut zero) = (g.scalar(DType::F32, scale)?, g.scalar(self.dtype, zero)?);
        if info.scales.len() > 1 {
            // Some converters name an axis that a vector does not have.
            let axis = if self.rank() == 1 { 0 } else { info.quantised_axis };
            scale = g.constant(Tensor::vector(info.scales.clone()));
            scale = g.along(scale, axis, self.rank())?;
            ensure!(
                self.shape[axis] == info.scales.len(),
                "tensor {:?} has the wrong number of scales",
                info.name
            );
            if info.zero_points.len() > 1 {
                zero = g.constant(Tensor::vector(info.zero_points.clone()));
                zero = g.cast(zero, self.dtype)?;
                zero = g.along(zero, axis, self.rank())?;
            }
        }
        g.map(Map::Dequantise, &[self.value, scale, zero], DType::F32)
    }
}
