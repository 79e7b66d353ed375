//! Writes the body of a C function, one named result a line.

use std::collections::{HashMap, HashSet};

use precast_kernel::{Array, ArrayDecl, Binary, Compare, Type, Unary};
use precast_tensor::{DType, Size};

use super::blocks::Blocks;
use super::dialect::{Dialect, Family};
use super::size;

/// A C local that holds a value.
#[derive(Clone)]
pub struct Local {
    pub name: String,
    pub ty: Type,
    /// The bits in each lane, if it is a constant.
    pub constant: Option<u64>,
    /// Whether an instruction may as well take it from memory: a constant, or a load used once.
    pub in_memory: bool,
    /// Whether it is dead after its next use, so that an instruction may overwrite it.
    pub spent: bool,
    /// The scalar that it has in every lane, if it is a splat.
    pub repeated: Option<String>,
    /// The vector and the lane that it was taken from, if it is one lane or a splat of one.
    pub taken_from: Option<(Box<Local>, usize)>,
}

impl Local {
    pub fn new(name: String, ty: Type) -> Self {
        Self { name, ty, constant: None, in_memory: false, spent: false, repeated: None, taken_from: None }
    }
}

impl std::fmt::Display for Local {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.name)
    }
}

/// An operation that works lane by lane.
#[derive(Clone, Copy, PartialEq)]
pub enum Operation {
    Unary(Unary),
    Binary(Binary),
    Compare(Compare),
    Select,
    MulAdd,
    Convert,
}

/// Writes a target operation, given the type of its result and its operands.
pub type Instruction = fn(&mut Writer, Type, &[&Local]) -> Local;

/// The width of a value in memory.
pub fn bytes(ty: Type) -> usize {
    ty.lanes * ty.dtype.bytes()
}

/// Whether this is a `bool` vector.
pub fn is_mask(ty: Type) -> bool {
    ty.dtype == DType::Bool && ty.lanes > 1
}

/// The signed integer type as wide as `dtype`.
pub fn signed(dtype: DType) -> DType {
    [DType::I8, DType::I16, DType::I32, DType::I64][dtype.bytes().ilog2() as usize]
}

/// What a writer remembers of its vectors in C for Cortex-M.
#[derive(Default)]
pub struct Vectors {
    /// Each array's pointer in this stretch of code, and how many bytes in it points.
    pub pointers: HashMap<Array, (Local, Size)>,
    /// The words that are known to hold just the value of their low byte, as this type.
    pub extended: HashSet<(String, DType)>,
}

impl Vectors {
    /// Forgets the pointers, at a place that can be reached in more than one way.
    pub fn join_paths(&mut self) {
        self.pointers.clear();
    }
}

/// A function's body so far.
pub struct Writer<'a> {
    pub dialect: Dialect<'a>,
    pub arrays: &'a [ArrayDecl],
    pub blocks: Blocks,
    pub vectors: Vectors,
    /// Whether what is defined goes into the expression that uses it, and not into a local.
    pub inlines: bool,
    locals: usize,
}

impl<'a> Writer<'a> {
    pub fn new(dialect: Dialect<'a>, arrays: &'a [ArrayDecl]) -> Self {
        Self {
            dialect,
            arrays,
            blocks: Blocks::new(dialect.target.index_bits()),
            vectors: Default::default(),
            inlines: false,
            locals: 0,
        }
    }

    pub fn line(&mut self, line: &str) {
        self.blocks.line(line);
    }

    /// A size as a C expression.
    pub fn size(&mut self, size: &Size) -> String {
        size::print(&mut self.blocks, size)
    }

    /// The name that the prelude has for a type.
    pub fn type_name(&self, ty: Type) -> String {
        match ty {
            Type { dtype: DType::Bool, lanes: 1 } => "u8".into(),
            Type { dtype: DType::Bool, lanes } if self.dialect.bit_masks() => format!("u{}", lanes.max(16)),
            Type { dtype: DType::Bool, lanes } => format!("i32x{lanes}"),
            Type { dtype, lanes: 1 } => dtype.name().into(),
            Type { dtype, lanes } => format!("{dtype}x{lanes}"),
        }
    }

    pub fn fresh(&mut self, ty: Type) -> Local {
        self.locals += 1;
        Local { spent: true, ..Local::new(format!("t{}", self.locals), ty) }
    }

    /// Names a C expression.
    pub fn define(&mut self, ty: Type, expression: &str) -> Local {
        if self.inlines {
            return Local::new(format!("(({})({expression}))", self.type_name(ty)), ty);
        }
        let local = self.fresh(ty);
        self.line(&format!("{} {local} = {expression};", self.type_name(ty)));
        local
    }

    /// Names the vector whose lane `l` is a C expression.
    pub fn each_lane(&mut self, ty: Type, lane: &str) -> Local {
        let local = self.define(ty, "{0}");
        let store = match ty.dtype {
            DType::Bool if self.dialect.bit_masks() => format!("{local} |= (u64)({lane}) << l"),
            DType::Bool => format!("{local}[l] = -({lane})"),
            _ => format!("{local}[l] = {lane}"),
        };
        self.line(&format!("for (int l = 0; l < {}; l++) {store};", ty.lanes));
        local
    }

    /// Names the result of one instruction. Each input is a constraint and a C expression.
    pub fn asm(&mut self, ty: Type, template: &str, output: &str, inputs: &[(&str, &str)]) -> Local {
        let local = self.fresh(ty);
        let inputs: Vec<_> =
            inputs.iter().map(|(constraint, input)| format!("\"{constraint}\"({input})")).collect();
        let (name, inputs) = (self.type_name(ty), inputs.join(", "));
        self.line(&format!("{name} {local}; asm(\"{template}\" : \"={output}\"({local}) : {inputs});"));
        local
    }

    /// The same bits as lanes of another type. Neither may be `bool`.
    pub fn bitcast(&mut self, x: &Local, dtype: DType) -> Local {
        let ty = Type::vector(dtype, bytes(x.ty) / dtype.bytes());
        if x.ty == ty {
            x.clone()
        } else if ty.lanes > 1 && x.ty.lanes > 1 {
            self.define(ty, &format!("({}){x}", self.type_name(ty)))
        } else {
            self.define(ty, &format!("BITS({}, {}, {x})", self.type_name(ty), self.type_name(x.ty)))
        }
    }

    /// These bits in every lane.
    pub fn constant(&mut self, ty: Type, bits: u64) -> Local {
        let unused = 64 - 8 * ty.dtype.bytes();
        let (single, double) = (f32::from_bits(bits as u32), f64::from_bits(bits));
        let lane = match ty.dtype {
            DType::Bool if is_mask(ty) => if bits == 0 { "0" } else { "-1" }.into(),
            DType::F32 if single.is_finite() => format!("{single:?}f"),
            DType::F64 if double.is_finite() => format!("{double:?}"),
            dtype if dtype.is_float() => format!("BITS({dtype}, u{}, {bits:#x})", dtype.bits()),
            dtype if dtype.is_signed() => size::literal((bits << unused) as i64 >> unused),
            _ => format!("{bits:#x}"),
        };
        let local = match ty.lanes == 1 || is_mask(ty) && self.dialect.bit_masks() {
            true => self.define(ty, &lane),
            // It is not named, since an instruction may take the scalar instead.
            false if self.dialect.is_c99() => Local::new(format!("vdup({lane})"), ty),
            false => self.define(ty, &format!("{{X{}({lane})}}", ty.lanes)),
        };
        Local { constant: Some(bits), in_memory: true, spent: false, ..local }
    }

    /// A whole number in every lane.
    pub fn number(&mut self, ty: Type, number: u64) -> Local {
        let bits = match ty.dtype {
            DType::F32 => (number as f32).to_bits().into(),
            DType::F64 => (number as f64).to_bits(),
            _ => number,
        };
        self.constant(ty, bits)
    }

    pub fn lane_numbers(&mut self, ty: Type) -> Local {
        let numbers = self.define(ty, &format!("{{{}}}", list(0..ty.lanes)));
        Local { in_memory: true, ..numbers }
    }

    pub fn splat(&mut self, x: &Local, lanes: usize) -> Local {
        let ty = Type::vector(x.ty.dtype, lanes);
        match ty.dtype {
            _ if self.dialect.is_c99() => self.define(ty, &format!("vdup({x})")),
            DType::Bool if self.dialect.bit_masks() => self.define(ty, &format!("-(u64){x}")),
            DType::Bool => self.define(ty, &format!("{{X{lanes}(-{x})}}")),
            _ => Local {
                repeated: Some(x.name.clone()),
                taken_from: x.taken_from.clone(),
                ..self.define(ty, &format!("{{X{lanes}({x})}}"))
            },
        }
    }

    pub fn extract(&mut self, x: &Local, lane: usize) -> Local {
        let scalar = self.define(Type::scalar(x.ty.dtype), &self.lane(x, &lane.to_string()));
        Local { taken_from: Some((x.clone().into(), lane)), ..scalar }
    }

    /// A C expression for the lane whose number is the C expression `lane`.
    pub fn lane(&self, x: &Local, lane: &str) -> String {
        match x.ty {
            Type { lanes: 1, .. } => x.name.clone(),
            Type { dtype: DType::Bool, .. } if self.dialect.bit_masks() => format!("({x} >> {lane} & 1)"),
            Type { dtype: DType::Bool, .. } => format!("({x}[{lane}] & 1)"),
            _ => format!("{x}[{lane}]"),
        }
    }

    /// These lanes of `a` and `b` laid end to end. They may not be `bool`.
    pub fn shuffle(&mut self, a: &Local, b: &Local, lanes: &[usize]) -> Local {
        let (ty, count) = (Type::vector(a.ty.dtype, lanes.len()), a.ty.lanes);
        let expression = match self.dialect.family {
            Family::Clang | Family::Gcc(12..) if ty.lanes > 1 && count > 1 => {
                format!("__builtin_shufflevector({a}, {b}, {})", list(lanes))
            }
            Family::Gcc(_) if ty == a.ty && count > 1 => {
                let numbers = self.type_name(ty.of(signed(ty.dtype)));
                format!("__builtin_shuffle({a}, {b}, ({numbers}){{{}}})", list(lanes))
            }
            _ => {
                let lanes =
                    lanes.iter().map(|lane| self.lane([a, b][lane / count], &(lane % count).to_string()));
                format!("{{{}}}", list(lanes))
            }
        };
        self.define(ty, &expression)
    }
}

/// Items with commas between them.
pub fn list(items: impl IntoIterator<Item: ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}
