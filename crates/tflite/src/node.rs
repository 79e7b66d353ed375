//! One use of an operator, as its rule sees it.

use precast_graph::{Builder, Map, Value, bail, ensure, integers};
use precast_tensor::{DType, MAX_EXTENT, Size, Tensor};

use crate::Result;
use crate::coding::{Activation, Coding};
use crate::flatbuffer::Table;
use crate::flexbuffer::Attributes;
use crate::schema::TensorInfo;

pub struct Node<'a> {
    pub inputs: Vec<Option<Input<'a>>>,
    /// The first output, as it is declared.
    pub output: &'a TensorInfo,
    pub outputs: Vec<&'a TensorInfo>,
    pub intermediates: Vec<&'a TensorInfo>,
    pub options: Table<'a>,
    pub custom_options: &'a [u8],
    pub version: i32,
    /// Whether declared shapes no longer hold.
    pub is_resized: bool,
}

pub struct Input<'a> {
    /// Its value, or the real part.
    pub value: Value,
    pub imaginary: Option<Value>,
    pub dtype: DType,
    pub shape: Vec<Size>,
    pub blocks: Option<BlockCoding>,
    pub info: &'a TensorInfo,
}

/// The parameters of each run of `size` codes along a tensor's last axis.
pub struct BlockCoding {
    pub scales: Value,
    pub zero_points: Option<Value>,
    pub size: usize,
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

    /// The elements of an input that decides a rank or an axis, and so must be known.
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

    /// The elements of an input that the model may compute, as sizes.
    pub fn sizes(&self, position: usize, g: &mut Builder) -> Result<Vec<Size>> {
        let held = |size: Size| size.fixed().map_or(size, |size| size.clamp(-MAX_EXTENT, MAX_EXTENT).into());
        Ok(g.sizes(self.value(position)?)?.into_iter().map(held).collect())
    }

    /// As [`sizes`](Self::sizes), where none may be negative.
    pub fn extents(&self, position: usize, g: &mut Builder) -> Result<Vec<Size>> {
        self.sizes(position, g)?.into_iter().map(|size| g.extent(size)).collect()
    }

    /// As [`extents`](Self::extents), where there must be just one.
    pub fn extent(&self, position: usize, g: &mut Builder) -> Result<Size> {
        let [extent] = &self.extents(position, g)?[..] else {
            bail!("its input {position} must be one number")
        };
        Ok(extent.clone())
    }

    /// The options of a custom operator that keeps them in a map.
    pub fn attributes(&self) -> Result<Attributes<'a>> {
        Attributes::read(self.custom_options)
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
        positive(self.options.number::<i32>(field, default)?.into(), what)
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

/// A stride, a window's size or the like.
pub fn positive(number: i64, what: &str) -> Result<usize> {
    ensure!((1..=1 << 20).contains(&number), "its {what} is {number}, and must be from 1 to 2^20");
    Ok(number as usize)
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
    pub fn dims<const N: usize>(&self) -> Result<[Size; N]> {
        let Ok(dims) = self.shape.clone().try_into() else {
            bail!("its input {:?} has {} axes, and must have {N}", self.info.name, self.rank());
        };
        Ok(dims)
    }

    /// As [`dims`](Self::dims), where they must be known, as those of weights are.
    pub fn fixed_dims<const N: usize>(&self, g: &Builder) -> Result<[usize; N]> {
        let (mut fixed, what) = ([0; N], format!("the shape of {:?}", self.info.name));
        for (fixed, size) in fixed.iter_mut().zip(self.dims::<N>()?) {
            *fixed = g.fixed_size(&size, &what)? as usize;
        }
        Ok(fixed)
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
        ensure!(self.dtype.is_float(), "it is not supported on this {} tensor", self.dtype);
        Ok(self.value)
    }

    /// Its codes less the zero point, as `i32`.
    pub fn centred(&self, g: &mut Builder) -> Result<Value> {
        self.coding()?.centre(self.value, g)
    }

    /// The floats that it stands for, under one scale, or one for each channel or block.
    pub fn real(&self, g: &mut Builder) -> Result<Value> {
        if self.dtype.is_float() {
            return g.cast(self.value, DType::F32);
        }
        if let Some(blocks) = &self.blocks {
            return blocks.dequantise(self.value, g);
        }
        let (info, Coding { scale, zero, .. }) = (self.info, self.coding()?);
        let (mut scale, mut zero) = (g.scalar(DType::F32, scale)?, g.scalar(self.dtype, zero)?);
        if info.scales.len() > 1 {
            // Some converters name an axis that a vector does not have.
            let axis = if self.rank() == 1 { 0 } else { info.quantised_axis };
            scale = g.constant(Tensor::vector(info.scales.clone()));
            scale = g.along(scale, axis, self.rank())?;
            ensure!(
                self.shape[axis].is(info.scales.len() as i64),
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

impl BlockCoding {
    fn dequantise(&self, codes: Value, g: &mut Builder) -> Result<Value> {
        let last = axis(-1, g.rank(codes))?;
        let (length, size) = (g.axis_size(codes, last)?, positive(self.size as i64, "block size")?);
        let blocks = g.reshape_axes(codes, last..last + 1, &[length.floor_div(size), size.into()])?;
        let shape = [&g.ty(blocks).shape[..=last], &[1.into()]].concat();
        let each =
            |parameter, dtype, g: &mut Builder| g.cast(parameter, dtype).and_then(|x| g.reshape(x, &shape));
        let (scales, dtype) = (each(self.scales, DType::F32, g)?, g.dtype(codes));
        let zero_points = match self.zero_points {
            Some(zero_points) => each(zero_points, dtype, g)?,
            None => g.scalar(dtype, 0)?,
        };
        let real = g.map(Map::Dequantise, &[blocks, scales, zero_points], DType::F32)?;
        g.merge_axes(real, last..last + 2)
    }
}
