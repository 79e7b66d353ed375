//! Spells legal kernels in OpenCL C 1.2.
//!
//! A `bool` is an `int` as the language's comparisons give it: 1 in a scalar, and -1 in a lane.

use std::collections::HashMap;

use precast_kernel::{
    Access, Binary, Compare, Expression, Kernel, Scope, Statement, TargetOp, Type, Unary, Value,
};
use precast_tensor::{DType, Range, Size, Symbol};

use super::layout::{Arguments, Linear, alignment, bytes, index_type};

/// Whether `op` is printed as it is. Products of bytes stay whole for a GPU that may have `dp4a`.
pub fn has(op: TargetOp, has_dots: bool) -> bool {
    op == TargetOp::WidenHalf || has_dots && op == TargetOp::DotU8I8
}

/// One source that defines all of `kernels`, and what their `f64` and their dot products need.
pub fn print(kernels: &[Kernel], has_f64: bool, has_dots: bool) -> String {
    let mut text = String::from("#pragma OPENCL FP_CONTRACT OFF\n");
    if has_f64 {
        text += "#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n";
    }
    if has_dots {
        text += include_str!("dot.cl");
    }
    for kernel in kernels {
        Printer { kernel, text: &mut text, depth: 0, aliases: HashMap::new() }.kernel();
    }
    text
}

struct Printer<'a> {
    kernel: &'a Kernel,
    text: &'a mut String,
    depth: usize,
    /// The value that each index was taken from.
    aliases: HashMap<&'a Symbol, Value>,
}

impl<'a> Printer<'a> {
    fn line(&mut self, line: &str) {
        self.text.extend(std::iter::repeat_n("  ", self.depth).chain([line, "\n"]));
    }

    fn kernel(&mut self) {
        let (kernel, arguments) = (self.kernel, Arguments::of(self.kernel));
        let bindings = (0..arguments.bindings).map(|n| format!("global uchar *restrict b{n}, ulong o{n}"));
        let scalars = kernel.scalars[..arguments.scalars].iter().map(|symbol| format!("long {symbol}"));
        let mut parameters: Vec<String> = bindings.chain(scalars).collect();
        parameters.push("global uchar *scratch, ulong scratch_bytes, global uint *fault, uint site".into());
        parameters
            .extend(arguments.table_scalars.map(|_| "global uchar *spill, global const long *table".into()));
        let [x, y, z] = kernel.workgroup_size();
        self.line(&format!("\n__attribute__((reqd_work_group_size({x}, {y}, {z})))"));
        self.line(&format!("kernel void {}(\n    {}) {{", kernel.name, parameters.join(",\n    ")));
        self.depth += 1;
        self.prologue(&arguments);
        self.depth -= 1;
        self.block(&kernel.body);
        self.line("}");
    }

    /// Names all that a kernel starts with.
    fn prologue(&mut self, arguments: &Arguments) {
        let kernel = self.kernel;
        for (indices, function) in [(&kernel.workgroup[..], "get_group_id"), (&kernel.items, "get_local_id")]
        {
            for (axis, index) in indices.iter().enumerate().filter(|&(_, index)| !Size::from(index).is(0)) {
                self.line(&format!("long {index} = {function}({axis});"));
            }
        }
        for (symbol, n) in
            kernel.scalars[arguments.scalars..].iter().zip(arguments.table_scalars.unwrap_or(0)..)
        {
            self.line(&format!("long {symbol} = table[{n}];"));
        }
        for (n, array) in kernel.arrays.iter().enumerate() {
            let element = format!("{} {}", space(&array.scope), name(Type::scalar(array.dtype)));
            let start = match array.scope {
                Scope::Global { binding, .. } if binding < arguments.bindings => {
                    format!("b{binding} + o{binding}")
                }
                Scope::Global { binding, .. } => format!("spill + table[{}]", binding - arguments.bindings),
                Scope::Local(_) => "scratch + scratch_bytes * (get_group_id(0) + get_num_groups(0) * \
                                    (get_group_id(1) + get_num_groups(1) * get_group_id(2)))"
                    .into(),
                Scope::Shared(count) | Scope::Private(count) => {
                    self.line(&format!("{element} a{n}[{count}] __attribute__((aligned(64)));"));
                    continue;
                }
                Scope::Vtcm => unreachable!("a GPU has no VTCM"),
            };
            self.line(&format!("{element} *a{n} = ({element} *)({start});"));
        }
    }

    fn block(&mut self, block: &'a [Statement]) {
        self.depth += 1;
        block.iter().for_each(|statement| self.statement(statement));
        self.depth -= 1;
    }

    fn statement(&mut self, statement: &'a Statement) {
        let line = match statement {
            Statement::Let(value, expression) => {
                let ty = self.ty(*value);
                format!("{} {} = {};", name(ty), local(*value), self.expression(expression, ty))
            }
            Statement::IndexFrom(index, value) => {
                self.aliases.insert(index, *value);
                return;
            }
            Statement::Declare(variable, x) => {
                format!("{} r{} = {};", name(self.ty(*x)), variable.0, local(*x))
            }
            Statement::Assign(variable, x) => format!("r{} = {};", variable.0, local(*x)),
            Statement::Store(access, x) => match self.pointer(access, self.ty(*x)) {
                (pointer, true) => format!("*{pointer} = {};", local(*x)),
                (pointer, false) => format!("vstore{}({}, 0, {pointer});", self.ty(*x).lanes, local(*x)),
            },
            Statement::Fault => "if (*fault == 0) *fault = site;".into(),
            Statement::Barrier => "barrier(CLK_LOCAL_MEM_FENCE);".into(),
            Statement::For(index @ Symbol { range: Range::Below(end), .. }, body) => {
                let (counter, end) = (name(Type::scalar(index_type(end))), self.size(end));
                self.line(&format!("for ({counter} {index} = 0; {index} < {end}; {index}++) {{"));
                self.block(body);
                "}".into()
            }
            Statement::If(condition, then, otherwise) => {
                self.line(&format!("if ({}) {{", local(*condition)));
                self.block(then);
                if !otherwise.is_empty() {
                    self.line("} else {");
                    self.block(otherwise);
                }
                "}".into()
            }
            _ => unreachable!("a legal kernel has no {statement:?}"),
        };
        self.line(&line);
    }

    fn ty(&self, value: Value) -> Type {
        self.kernel.values[value.0 as usize]
    }

    fn size(&self, size: &Size) -> String {
        let Linear { index, constant } = Linear::of(size);
        let Some((step, index)) = index else { return constant.to_string() };
        let index = self.aliases.get(index).map_or(index.to_string(), |&value| local(value));
        let multiple = if step == 1 { index } else { format!("{step}L * {index}") };
        if constant == 0 { multiple } else { format!("{multiple} + {constant}L") }
    }

    /// A pointer to a value of type `ty` if that is aligned, and else to its first lane; and which it is.
    fn pointer(&self, access: &Access, ty: Type) -> (String, bool) {
        let array = &self.kernel.arrays[access.array.0 as usize];
        let is_aligned = alignment(array, &access.offset) >= bytes(ty);
        let pointee = name(if is_aligned { ty } else { Type::scalar(ty.dtype) });
        let element = format!("a{}[{}]", access.array.0, self.size(&access.offset));
        (format!("({} {pointee} *)&{element}", space(&array.scope)), is_aligned)
    }

    fn expression(&self, expression: &Expression, ty: Type) -> String {
        let operands: Vec<String> = expression.operands().into_iter().map(local).collect();
        let call = |function: &str| format!("{function}({})", operands.join(", "));
        let vector = |lanes: Vec<String>| format!("({})({})", name(ty), lanes.join(", "));
        match *expression {
            Expression::Constant(bits) => vector(vec![literal(ty, bits)]),
            Expression::Size(ref size) => self.size(size),
            Expression::LaneNumbers => vector((0..ty.lanes).map(|lane| lane.to_string()).collect()),
            Expression::Read(variable) => format!("r{}", variable.0),
            Expression::Load(ref access) => match self.pointer(access, ty) {
                (pointer, true) => format!("*{pointer}"),
                (pointer, false) => format!("vload{}(0, {pointer})", ty.lanes),
            },
            Expression::Splat(x) => vector(vec![self.lane(x, 0)]),
            Expression::Extract(x, lane) if ty.dtype == DType::Bool => format!("{} & 1", self.lane(x, lane)),
            Expression::Extract(x, lane) => self.lane(x, lane),
            Expression::Shuffle(x, y, ref lanes) => {
                let each = self.ty(x).lanes;
                vector(lanes.iter().map(|lane| self.lane([x, y][lane / each], lane % each)).collect())
            }
            Expression::Unary(Unary::Neg, _) if ty.dtype.is_float() => call("-"),
            Expression::Unary(Unary::Neg, _) => {
                wrapping(ty, &format!("({})(0)", name(ty)), "-", &operands[0])
            }
            Expression::Unary(Unary::Not, _) => call(if ty.dtype == DType::Bool { "!" } else { "~" }),
            Expression::Unary(Unary::Sqrt, _) => call("sqrt"),
            Expression::Unary(Unary::Floor, _) => call("floor"),
            Expression::Unary(Unary::Round, _) => call("rint"),
            Expression::Binary(op, ..) => binary(op, ty, &operands[0], &operands[1]),
            Expression::Compare(op, x, _) => {
                let operator = match op {
                    Compare::Equal => " == ",
                    Compare::Less => " < ",
                    Compare::LessOrEqual => " <= ",
                };
                mask(operands.join(operator), self.ty(x), ty)
            }
            Expression::Select(..) if ty.lanes == 1 => {
                format!("{} ? {} : {}", operands[0], operands[1], operands[2])
            }
            Expression::Select(condition, ..) => {
                format!(
                    "select({}, {}, {})",
                    operands[2],
                    operands[1],
                    mask(local(condition), self.ty(condition), ty)
                )
            }
            Expression::MulAdd(..) => call("fma"),
            Expression::Convert(_) => call(&format!("convert_{}", name(ty))),
            Expression::Bitcast(_) => call(&format!("as_{}", name(ty))),
            Expression::Target(TargetOp::DotU8I8, ref words) => {
                let lanes =
                    |lane| words.iter().map(|&word| self.lane(word, lane)).collect::<Vec<_>>().join(", ");
                vector((0..ty.lanes).map(|lane| format!("dot_bytes({})", lanes(lane))).collect())
            }
            // Every device can load halves, even one that cannot compute with them.
            Expression::Target(..) => {
                format!("vload_half{}(0, (private half *)&{})", suffix(ty), operands[0])
            }
            Expression::Collective(_) => unreachable!("legalising has defined it"),
        }
    }

    /// One lane, as it is in a vector.
    fn lane(&self, x: Value, lane: usize) -> String {
        match self.ty(x) {
            Type { dtype: DType::Bool, lanes: 1 } => format!("-{}", local(x)),
            Type { lanes: 1, .. } => local(x),
            _ => format!("{}.s{lane:x}", local(x)),
        }
    }
}

fn local(value: Value) -> String {
    format!("t{}", value.0)
}

fn space(scope: &Scope) -> &'static str {
    match scope {
        Scope::Global { written: false, .. } => "global const",
        Scope::Shared(_) => "local",
        Scope::Private(_) => "private",
        _ => "global",
    }
}

fn suffix(ty: Type) -> String {
    if ty.lanes == 1 { String::new() } else { ty.lanes.to_string() }
}

/// The name of the signed integers that are as wide as those of `ty`.
fn signed(ty: Type) -> String {
    let width = if ty.dtype == DType::Bool { 4 } else { ty.dtype.bytes() };
    ["char", "short", "int", "long"][width.ilog2() as usize].to_owned() + &suffix(ty)
}

fn name(ty: Type) -> String {
    match ty.dtype {
        DType::F32 => format!("float{}", suffix(ty)),
        DType::F64 => format!("double{}", suffix(ty)),
        dtype if dtype.is_unsigned() => format!("u{}", signed(ty)),
        _ => signed(ty),
    }
}

/// A mask whose lanes are as wide as those of `from`, with lanes as wide as those of `to`.
fn mask(mask: String, from: Type, to: Type) -> String {
    if to.lanes == 1 || signed(from) == signed(to) { mask } else { format!("convert_{}({mask})", signed(to)) }
}

fn literal(ty: Type, bits: u64) -> String {
    let (single, double, unused) = (f32::from_bits(bits as u32), f64::from_bits(bits), 64 - ty.dtype.bits());
    match ty.dtype {
        DType::Bool if ty.lanes > 1 => format!("-{bits}"),
        DType::F32 if single.is_finite() => format!("{single:?}f"),
        DType::F64 if double.is_finite() => format!("{double:?}"),
        DType::F32 => format!("as_float({bits:#x}u)"),
        DType::F64 => format!("as_double({bits:#x}ul)"),
        DType::I64 if bits == 1 << 63 => "LONG_MIN".into(),
        dtype if dtype.is_signed() => ((bits << unused) as i64 >> unused).to_string(),
        _ => format!("{bits:#x}"),
    }
}

fn binary(op: Binary, ty: Type, x: &str, y: &str) -> String {
    let (operator, may_wrap) = match op {
        Binary::Add => ("+", true),
        Binary::Sub => ("-", true),
        Binary::Mul => ("*", true),
        Binary::Shl => ("<<", true),
        Binary::Div => ("/", false),
        Binary::Shr => (">>", false),
        Binary::And => ("&", false),
        Binary::Or => ("|", false),
        Binary::Xor => ("^", false),
        Binary::Min | Binary::Max => unreachable!("a legal kernel compares and selects"),
    };
    if may_wrap && ty.dtype.is_integer() {
        wrapping(ty, x, operator, y)
    } else {
        format!("{x} {operator} {y}")
    }
}

/// Only unsigned arithmetic wraps, and a narrow scalar would be promoted to `int`.
fn wrapping(ty: Type, x: &str, operator: &str, y: &str) -> String {
    match (ty.lanes, ty.dtype.bytes()) {
        (1, 8) => format!("(ulong){x} {operator} (ulong){y}"),
        (1, _) => format!("(uint){x} {operator} (uint){y}"),
        _ => format!("as_{}(as_u{signed}({x}) {operator} as_u{signed}({y}))", name(ty), signed = signed(ty)),
    }
}
