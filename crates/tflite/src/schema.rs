//! The parts of TFLite's schema that are read. Operators read their own options.

use std::collections::HashSet;

use bytes::Bytes;
use precast_graph::import::Error;
use precast_graph::{bail, ensure};
use precast_tensor::{DType, Tensor};

use crate::flatbuffer::{Reader, Table, span};
use crate::{Result, is_tflite};

/// The names of the built-in operators, in the order of their codes.
const BUILTINS: &str = include_str!("builtins.txt");

/// A model, in which every index of a tensor is in range and there is a first subgraph.
pub struct File<'a> {
    pub subgraphs: Vec<Subgraph<'a>>,
    pub operator_codes: Vec<OperatorCode>,
    pub metadata: Vec<(String, String)>,
}

pub struct OperatorCode {
    pub name: String,
    pub is_custom: bool,
}

pub struct Subgraph<'a> {
    pub tensors: Vec<TensorInfo>,
    pub inputs: Vec<usize>,
    pub outputs: Vec<usize>,
    pub operators: Vec<Operator<'a>>,
}

pub struct Operator<'a> {
    /// Its place in [`File::operator_codes`].
    pub code: usize,
    pub inputs: Vec<Option<usize>>,
    pub outputs: Vec<usize>,
    pub options: Table<'a>,
}

pub struct TensorInfo {
    /// Its name, or one made up, which no other tensor of its subgraph has.
    pub name: String,
    pub shape: Vec<usize>,
    /// Whether its signature leaves a size open, so that `shape` may be a mere placeholder.
    pub is_open: bool,
    pub is_variable: bool,
    pub scales: Vec<f32>,
    pub zero_points: Vec<i64>,
    /// The axis along which there are several scales.
    pub quantised_axis: usize,
    type_code: u8,
    is_sparse: bool,
    data: Bytes,
}

impl<'a> File<'a> {
    pub fn read(bytes: &'a Bytes) -> Result<Self, Error> {
        Self::decode(bytes).map_err(|why| Error::unreadable("a TFLite", why))
    }

    fn decode(bytes: &'a Bytes) -> Result<Self> {
        ensure!(is_tflite(bytes), "it lacks the identifier TFL3");
        let reader = Reader::new(bytes);
        let model = reader.root()?;
        let version = model.number(0, 0u32)?;
        ensure!(version == 3, "its schema is of version {version}, not 3");

        let builtins: Vec<_> = BUILTINS.split_whitespace().collect();
        let operator_codes = reader.tables(model, 1, |code| {
            // Codes outgrew the first field, and a file may fill in either.
            let number = i32::from(code.number(0, 0i8)?).max(code.number(3, 0)?);
            Ok(match builtins.get(number as usize) {
                Some(&"CUSTOM") => OperatorCode { name: reader.text(code, 1)?, is_custom: true },
                Some(&name) => OperatorCode { name: name.into(), is_custom: false },
                None => OperatorCode { name: format!("built-in operator {number}"), is_custom: false },
            })
        })?;
        let buffers = reader.tables(model, 4, |buffer| {
            // A model too large for 32-bit offsets has its data after the tables.
            let data = match (buffer.number(1, 0u64)?, buffer.number(2, 0u64)?) {
                (offset @ 2.., length) => span(bytes, offset as usize, length as usize)?,
                _ => buffer.vector(0, 1)?.1,
            };
            Ok(bytes.slice_ref(data))
        })?;
        let subgraphs = reader
            .tables(model, 2, |table| Subgraph::decode(&reader, table, &buffers, operator_codes.len()))?;
        ensure!(!subgraphs.is_empty(), "it has no graph");

        let mut metadata = vec![("description".to_owned(), reader.text(model, 3)?)];
        metadata.extend(reader.tables(model, 6, |entry| {
            let (name, data) = (reader.text(entry, 0)?, buffers.get(entry.number(1, 0u32)? as usize));
            ensure!(name != "COMPRESSION_METADATA", "its weights are compressed, which is not supported");
            Ok((name, data.and_then(|data| printable(data)).unwrap_or_default().to_owned()))
        })?);
        metadata.retain(|(_, value)| !value.is_empty());
        Ok(Self { subgraphs, operator_codes, metadata })
    }

    /// The name of an operator's kind.
    pub fn kind(&self, operator: &Operator) -> &str {
        &self.operator_codes[operator.code].name
    }
}

/// A metadata value, if it is a short text and not some tool's own format.
fn printable(data: &[u8]) -> Option<&str> {
    let text = str::from_utf8(Some(data).filter(|data| data.len() <= 256)?).ok()?.trim_end_matches('\0');
    (!text.contains(char::is_control)).then_some(text)
}

impl<'a> Subgraph<'a> {
    fn decode(reader: &Reader<'a>, table: Table<'a>, buffers: &[Bytes], codes: usize) -> Result<Self> {
        let tensors = reader.tables(table, 0, |tensor| TensorInfo::decode(reader, tensor, buffers))?;
        let optional = |table: Table, field| -> Result<Vec<_>> {
            let index = |index: i32| {
                ensure!(index == -1 || (index as usize) < tensors.len(), "there is no tensor {index}");
                Ok(usize::try_from(index).ok())
            };
            reader.list(table, field)?.into_iter().map(index).collect()
        };
        let required = |table: Table, field| -> Result<Vec<_>> {
            Ok(optional(table, field)?.into_iter().flatten().collect())
        };
        let operators = reader.tables(table, 3, |operator| {
            let code = operator.number(0, 0u32)? as usize;
            ensure!(code < codes, "there is no operator code {code}");
            let (inputs, outputs) = (optional(operator, 1)?, required(operator, 2)?);
            Ok(Operator { code, inputs, outputs, options: operator.table(4)? })
        })?;
        let (inputs, outputs) = (required(table, 1)?, required(table, 2)?);
        let mut subgraph = Self { tensors, inputs, outputs, operators };
        subgraph.name_tensors();
        Ok(subgraph)
    }

    /// Names the unnamed tensors, and tells namesakes apart. Inputs and outputs have first choice.
    fn name_tensors(&mut self) {
        let inputs = self.inputs.iter().enumerate().map(|(n, &tensor)| ("input", n, tensor));
        let outputs = self.outputs.iter().enumerate().map(|(n, &tensor)| ("output", n, tensor));
        let all = (0..self.tensors.len()).map(|tensor| ("tensor", tensor, tensor));
        let (mut taken, mut is_named) = (HashSet::new(), vec![false; self.tensors.len()]);
        for (role, number, tensor) in inputs.chain(outputs).chain(all) {
            if std::mem::replace(&mut is_named[tensor], true) {
                continue;
            }
            let name = &mut self.tensors[tensor].name;
            if name.is_empty() {
                *name = format!("{role}_{number}");
            }
            while !taken.insert(name.clone()) {
                *name = format!("{name}_{tensor}");
            }
        }
    }

    /// Operators have no names, so each goes by that of its first result.
    pub fn name_of(&self, operator: &Operator) -> &str {
        operator.outputs.first().map_or("", |&tensor| &self.tensors[tensor].name)
    }
}

impl TensorInfo {
    fn decode(reader: &Reader, table: Table, buffers: &[Bytes]) -> Result<Self> {
        let (name, quantisation) = (reader.text(table, 3)?, table.table(4)?);
        let shape: Result<_, _> = reader.list::<i32>(table, 0)?.into_iter().map(usize::try_from).collect();
        let Ok(shape) = shape else { bail!("tensor {name:?} has a negative size") };
        let data = match table.number(2, 0u32)? as usize {
            0 => Bytes::new(),
            buffer if buffer < buffers.len() => buffers[buffer].clone(),
            buffer => bail!("there is no buffer {buffer}"),
        };
        Ok(Self {
            name,
            shape,
            is_open: reader.list::<i32>(table, 7)?.contains(&-1),
            is_variable: table.flag(5)?,
            scales: reader.list(quantisation, 2)?,
            zero_points: reader.list(quantisation, 3)?,
            quantised_axis: quantisation.number(6, 0u32)? as usize,
            type_code: table.number(1, 0)?,
            is_sparse: table.has(6),
            data,
        })
    }

    pub fn dtype(&self) -> Result<DType> {
        Ok(match self.type_code {
            0 => DType::F32,
            1 => DType::F16,
            2 => DType::I32,
            3 => DType::U8,
            4 => DType::I64,
            6 => DType::Bool,
            7 => DType::I16,
            9 => DType::I8,
            10 => DType::F64,
            12 => DType::U64,
            15 => DType::U32,
            16 => DType::U16,
            17 => DType::I4,
            18 => DType::BF16,
            code => {
                let kind = match code {
                    5 => "strings".into(),
                    8 | 11 => "complex numbers".into(),
                    13 | 14 => "a handle".into(),
                    _ => format!("elements of type {code}"),
                };
                bail!("tensor {:?} holds {kind}, where plain numbers are needed", self.name)
            }
        })
    }

    /// Its elements, if the file has them.
    pub fn constant(&self) -> Result<Option<Tensor>> {
        if self.data.is_empty() && !self.shape.contains(&0) {
            return Ok(None);
        }
        let (name, dtype) = (&self.name, self.dtype()?);
        ensure!(!self.is_sparse, "tensor {name:?} is sparse, which is not supported");
        precast_graph::check_limits(&crate::node::sizes(&self.shape))?;
        let length = (self.shape.iter().product::<usize>() * dtype.bits()).div_ceil(8);
        let data = self.data.slice(..length.min(self.data.len()));
        let Some(tensor) = Tensor::from_packed(dtype, self.shape.clone(), data) else {
            bail!("tensor {name:?} has {} bytes, and its shape needs {length}", self.data.len());
        };
        Ok(Some(tensor))
    }
}
