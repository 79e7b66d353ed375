//! Writes each operation as the target's instruction, or else in plain C or as simpler operations.

use precast_artifact::Arch;
use precast_kernel::{Binary, Compare, TargetOp, Type, Unary};
use precast_tensor::DType;

use super::dialect::Dialect;
use super::writer::{Instruction, Local, Operation, Writer, bytes, is_mask, signed};
use super::{arm, c99, hexagon, x86};

/// What writes `op` with a result of type `ty`, if the target has it.
pub fn target_op(dialect: Dialect, op: TargetOp, ty: Type) -> Option<Instruction> {
    match dialect.arch()? {
        Arch::X86_64 => x86::target_op(dialect, op, ty),
        Arch::Aarch64 => arm::target_op(dialect, op, ty),
        Arch::Hexagon => hexagon::target_op(op, ty),
        Arch::Microcontroller => c99::target_op(dialect, op, ty),
        Arch::Gpu => None,
    }
}

impl Writer<'_> {
    /// An operation, as the target's own instruction if it has one.
    pub fn apply(&mut self, operation: Operation, ty: Type, operands: &[&Local]) -> Local {
        let instruction = match self.dialect.arch() {
            Some(Arch::X86_64) => x86::instruction(self, operation, ty, operands),
            Some(Arch::Microcontroller) => c99::instruction(self, operation, ty, operands),
            Some(Arch::Aarch64) => arm::instruction(self, operation, ty, operands),
            Some(Arch::Hexagon) => hexagon::instruction(self, operation, ty, operands),
            _ => None,
        };
        instruction.unwrap_or_else(|| plain(self, operation, ty, operands))
    }

    fn unary(&mut self, op: Unary, x: &Local) -> Local {
        self.apply(Operation::Unary(op), x.ty, &[x])
    }

    fn compare(&mut self, op: Compare, a: &Local, b: &Local) -> Local {
        self.apply(Operation::Compare(op), a.ty.of(DType::Bool), &[a, b])
    }

    fn select(&mut self, condition: &Local, then: &Local, otherwise: &Local) -> Local {
        self.apply(Operation::Select, then.ty, &[condition, then, otherwise])
    }

    pub fn convert(&mut self, x: &Local, dtype: DType) -> Local {
        if x.ty.dtype == dtype { x.clone() } else { self.apply(Operation::Convert, x.ty.of(dtype), &[x]) }
    }
}

/// Writes `operation` with no instruction of its own. `ty` is the type of its result.
fn plain(w: &mut Writer, operation: Operation, ty: Type, operands: &[&Local]) -> Local {
    let x = operands[0];
    match operation {
        Operation::Unary(op) => unary(w, op, x),
        Operation::Binary(op) => binary(w, op, x, operands[1]),
        Operation::Compare(op) => compare(w, op, x, operands[1]),
        Operation::Select => select(w, x, operands[1], operands[2]),
        Operation::MulAdd => mul_add(w, operands),
        Operation::Convert => convert(w, x, ty),
    }
}

/// The same bits as lanes of another type. The bits of a `bool` are those of 0 or 1.
pub fn bitcast(w: &mut Writer, x: &Local, dtype: DType) -> Local {
    if x.ty.dtype == dtype {
        return x.clone();
    }
    let stored = |dtype| if dtype == DType::Bool { DType::U8 } else { dtype };
    let bits = w.convert(x, stored(x.ty.dtype));
    let bits = w.bitcast(&bits, stored(dtype));
    w.convert(&bits, dtype)
}

/// These lanes of `a` and `b` laid end to end. A `bool` is moved as a number.
pub fn shuffle(w: &mut Writer, a: &Local, b: &Local, lanes: &[usize]) -> Local {
    let dtype = a.ty.dtype;
    let [a, b] = [a, b].map(|x| w.convert(x, if dtype == DType::Bool { DType::I32 } else { dtype }));
    let moved = w.shuffle(&a, &b, lanes);
    w.convert(&moved, dtype)
}

/// A C function of scalars, called for each lane.
fn call(w: &mut Writer, function: &str, operands: &[&Local]) -> Local {
    let arguments: Vec<_> = operands.iter().map(|operand| w.lane(operand, "l")).collect();
    let (ty, call) = (operands[0].ty, format!("{function}({})", arguments.join(", ")));
    if ty.lanes == 1 { w.define(ty, &call) } else { w.each_lane(ty, &call) }
}

fn unary(w: &mut Writer, op: Unary, x: &Local) -> Local {
    match op {
        Unary::Neg => w.define(x.ty, &format!("-{x}")),
        Unary::Not if x.ty == Type::scalar(DType::Bool) => w.define(x.ty, &format!("!{x}")),
        Unary::Not => w.define(x.ty, &format!("~{x}")),
        Unary::Sqrt => {
            call(w, if x.ty.dtype == DType::F32 { "__builtin_sqrtf" } else { "__builtin_sqrt" }, &[x])
        }
        Unary::Round => round(w, x),
        Unary::Floor => {
            let nearest = w.unary(Unary::Round, x);
            let too_great = w.compare(Compare::Less, x, &nearest);
            let excess = w.convert(&too_great, x.ty.dtype);
            w.define(x.ty, &format!("{nearest} - {excess}"))
        }
    }
}

/// Adding a number so great that it has no fraction bits makes the hardware round.
fn round(w: &mut Writer, x: &Local) -> Local {
    let dtype = x.ty.dtype;
    let bits = w.bitcast(x, signed(dtype));
    let sign_bit = w.constant(bits.ty, 1 << (dtype.bits() - 1));
    let magnitude = w.define(bits.ty, &format!("{bits} & ~{sign_bit}"));
    let magnitude = w.bitcast(&magnitude, dtype);
    let great = w.number(x.ty, if dtype == DType::F32 { 1 << 23 } else { 1 << 52 });
    let rounded = w.define(x.ty, &format!("{magnitude} + {great} - {great}"));
    let rounded = w.bitcast(&rounded, signed(dtype));
    let rounded = w.define(bits.ty, &format!("{rounded} | ({bits} & {sign_bit})"));
    let rounded = w.bitcast(&rounded, dtype);
    let has_fraction = w.compare(Compare::Less, &magnitude, &great);
    w.select(&has_fraction, &rounded, x)
}

fn binary(w: &mut Writer, op: Binary, a: &Local, b: &Local) -> Local {
    let operator = match op {
        Binary::Min | Binary::Max if a.ty.dtype != DType::Bool => {
            let (low, high) = if op == Binary::Min { (a, b) } else { (b, a) };
            let first = w.compare(Compare::Less, low, high);
            return w.select(&first, a, b);
        }
        Binary::Add => "+",
        Binary::Sub => "-",
        Binary::Mul => "*",
        Binary::Div => "/",
        Binary::And | Binary::Min => "&",
        Binary::Or | Binary::Max => "|",
        Binary::Xor => "^",
        Binary::Shl => "<<",
        Binary::Shr => ">>",
    };
    w.define(a.ty, &format!("{a} {operator} {b}"))
}

fn compare(w: &mut Writer, op: Compare, a: &Local, b: &Local) -> Local {
    let operator = match op {
        Compare::Equal => "==",
        Compare::Less => "<",
        Compare::LessOrEqual => "<=",
    };
    let ty = a.ty.of(DType::Bool);
    if ty.lanes == 1 {
        w.define(ty, &format!("{a} {operator} {b}"))
    } else if a.ty.dtype.bytes() < 4 {
        let [a, b] = [a, b].map(|x| w.convert(x, DType::I32));
        w.compare(op, &a, &b)
    } else if w.dialect.bit_masks() || bytes(a.ty) > w.dialect.register_bytes() {
        w.each_lane(ty, &format!("{a}[l] {operator} {b}[l]"))
    } else {
        let wide = w.define(a.ty.of(signed(a.ty.dtype)), &format!("{a} {operator} {b}"));
        Local { ty, ..w.convert(&wide, DType::I32) }
    }
}

fn select(w: &mut Writer, condition: &Local, then: &Local, otherwise: &Local) -> Local {
    let ty = then.ty;
    if ty.lanes == 1 {
        return w.define(ty, &format!("{condition} ? {then} : {otherwise}"));
    }
    let blend = |mask: &Local, a: &Local, b: &Local| format!("({mask} & {a}) | (~{mask} & {b})");
    if is_mask(ty) {
        return w.define(ty, &blend(condition, then, otherwise));
    }
    if w.dialect.bit_masks() {
        return w.each_lane(ty, &format!("{} ? {then}[l] : {otherwise}[l]", w.lane(condition, "l")));
    }
    let mask = w.convert(&Local { ty: ty.of(DType::I32), ..condition.clone() }, signed(ty.dtype));
    let [a, b] = [then, otherwise].map(|x| w.bitcast(x, mask.ty.dtype));
    let bits = w.define(mask.ty, &blend(&mask, &a, &b));
    w.bitcast(&bits, ty.dtype)
}

fn mul_add(w: &mut Writer, operands: &[&Local]) -> Local {
    let ty = operands[0].ty;
    if !w.dialect.target.has_fma() {
        w.define(ty, &format!("{} * {} + {}", operands[0], operands[1], operands[2]))
    } else if w.dialect.options.portable {
        call(w, &format!("fused_{}", ty.dtype), operands)
    } else {
        call(w, if ty.dtype == DType::F32 { "__builtin_fmaf" } else { "__builtin_fma" }, operands)
    }
}

fn convert(w: &mut Writer, x: &Local, ty: Type) -> Local {
    let (from, to) = (x.ty.dtype, ty.dtype);
    let narrow_meets_float = |a: DType, b: DType| a.bytes() < 4 && b.is_float();
    if ty.lanes == 1 {
        w.define(ty, &if to == DType::Bool { format!("{x} != 0") } else { x.to_string() })
    } else if to == DType::Bool {
        let zero = w.number(x.ty, 0);
        let is_zero = w.compare(Compare::Equal, x, &zero);
        w.unary(Unary::Not, &is_zero)
    } else if from == DType::Bool {
        let [one, zero] = [1, 0].map(|number| w.number(ty, number));
        w.select(x, &one, &zero)
    } else if narrow_meets_float(from, to) || narrow_meets_float(to, from) {
        let between = w.convert(x, DType::I32);
        w.convert(&between, to)
    } else {
        w.define(ty, &format!("__builtin_convertvector({x}, {})", w.type_name(ty)))
    }
}
