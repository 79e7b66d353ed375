//! Each operation in plain C, or in terms of simpler operations.

use precast_kernel::{Binary, Compare, TargetOp, Type, Unary};
use precast_tensor::DType;

use super::writer::{Local, Operation, Writer, bytes, is_mask, signed};

/// Writes `operation` with no instruction of its own. `ty` is the type of its result.
pub fn definition(w: &mut Writer, operation: Operation, ty: Type, operands: &[&Local]) -> Local {
    let x = operands[0];
    match operation {
        Operation::Unary(op) => unary(w, op, x),
        Operation::Binary(op) => binary(w, op, x, operands[1]),
        Operation::Compare(op) => compare(w, op, x, operands[1]),
        Operation::Select => select(w, x, operands[1], operands[2]),
        Operation::MulAdd => mul_add(w, operands),
        Operation::Convert => convert(w, x, ty),
        Operation::Target(TargetOp::WidenHalf) => widen_half(w, x),
        Operation::Target(TargetOp::RoundToInt) => {
            let whole = w.unary(Unary::Round, x);
            w.convert(&whole, DType::I32)
        }
        Operation::Target(TargetOp::Scale) => scale(w, x, operands[1]),
        Operation::Target(TargetOp::DotU8I8 | TargetOp::DotU8I8Short) => {
            dot_bytes(w, x, operands[1], operands[2])
        }
        Operation::Target(TargetOp::DotBf16) => ["& -65536", "<< 16"].iter().fold(x.clone(), |sum, half| {
            let [a, b] = [operands[1], operands[2]].map(|pair| {
                let bits = w.define(pair.ty, &format!("{pair} {half}"));
                w.bitcast(&bits, DType::F32)
            });
            // A product of two is exact, so this rounds as often as the instruction does.
            w.define(ty, &format!("{sum} + {a} * {b}"))
        }),
        Operation::Target(TargetOp::DotI16) => {
            let (a, b) = (operands[1], operands[2]);
            w.define(ty, &format!("{x} + ({a} << 16 >> 16) * ({b} << 16 >> 16) + ({a} >> 16) * ({b} >> 16)"))
        }
        Operation::Target(TargetOp::MulUpper) => {
            let high = w.apply(Operation::Target(TargetOp::MulHigh), ty, operands);
            w.define(ty, &format!("{high} >> 1"))
        }
        Operation::Target(TargetOp::PackI16) => pack(w, operands, DType::I32, DType::I16),
        Operation::Target(TargetOp::PackU8) => pack(w, operands, DType::I16, DType::U8),
        Operation::Target(TargetOp::PackI8) => pack(w, operands, DType::I16, DType::I8),
        Operation::Target(TargetOp::DotAcross) => {
            let (sum, a, b) = (w.define(ty, &x.name), operands[1], operands[2]);
            w.line(&format!("for (int l = 0; l < 16; l++) {sum} += {a}[l] * {b}[l];"));
            sum
        }
        Operation::Target(TargetOp::Join) => {
            w.define(ty, &format!("{{{x}, {}, {}, {}}}", operands[1], operands[2], operands[3]))
        }
        Operation::Target(op) => {
            let lane =
                fixed_point(op, &operands.iter().map(|operand| w.lane(operand, "l")).collect::<Vec<_>>());
            if ty.lanes == 1 { w.define(ty, &lane) } else { w.each_lane(ty, &lane) }
        }
    }
}

/// One lane of an operation on words, in C that needs no flag to be defined.
fn fixed_point(op: TargetOp, operands: &[String]) -> String {
    let byte = |x: &str, shift: usize| format!("(u32)(u16)(i8)({x} >> {shift})");
    match (op, operands) {
        (TargetOp::EvenBytes, [x]) => format!("(i32)({} | {} << 16)", byte(x, 0), byte(x, 16)),
        (TargetOp::OddBytes, [x]) => format!("(i32)({} | {} << 16)", byte(x, 8), byte(x, 24)),
        (TargetOp::MulAddLow, [sum, a, b]) => format!("(i32)((u32){sum} + (u32)((i16){a} * (i16){b}))"),
        (TargetOp::MulAddHigh, [sum, a, b]) => {
            format!("(i32)((u32){sum} + (u32)(({a} >> 16) * ({b} >> 16)))")
        }
        (TargetOp::MulQ31 | TargetOp::MulHigh, [x, m]) => {
            format!("(i32)(((i64){x} * {m} + 0x40000000) >> 31)")
        }
        (TargetOp::RoundingShift, [x, n]) => format!("({x} >> -{n}) + ({x} >> ~{n} & 1)"),
        (TargetOp::MulHalf, [x, y]) => format!("(i32)((u32){x} * (u16){y})"),
        (TargetOp::DotU8U8, [sum, a, b]) => {
            let products = [0, 8, 16, 24].map(|shift| format!("(u8)({a} >> {shift}) * (u8)({b} >> {shift})"));
            format!("(i32)((u32){sum} + {})", products.join(" + "))
        }
        (TargetOp::AddBytes, [sum, a, b]) => {
            let [low, high] = [0, 32].map(|half| {
                let bytes =
                    [0, 8, 16, 24].map(|shift| format!("(u8)({a} >> {0}) + (u8)({b} >> {0})", half + shift));
                format!("(u64)(u32)(({sum} >> {half}) + {}) << {half}", bytes.join(" + "))
            });
            format!("{low} | {high}")
        }
        (TargetOp::SaturateI8, [x]) => format!("{x} < -128 ? -128 : {x} > 127 ? 127 : {x}"),
        _ => unreachable!("the verifier counts an operation's operands"),
    }
}

/// The `from` elements of two vectors of words, held to the range of `to` and stored as that.
fn pack(w: &mut Writer, operands: &[&Local], from: DType, to: DType) -> Local {
    let (least, most) = to.integer_range().expect("only integers are packed");
    let [low, high] = [0, 1].map(|n| w.bitcast(operands[n], from));
    let (count, [low, high]) =
        (low.ty.lanes, [low, high].map(|x| w.lane(&x, &format!("l % {}", x.ty.lanes))));
    let x = format!("(l < {count} ? {low} : {high})");
    let packed = w.each_lane(Type::vector(to, 2 * count), &format!("max32(min32({x}, {most}), {least})"));
    w.bitcast(&packed, DType::I32)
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

/// Moves the fields into place, and lets a multiplication mend the bias and the subnormals.
fn widen_half(w: &mut Writer, half: &Local) -> Local {
    let bits = w.convert(half, DType::I32);
    let magnitude = w.define(bits.ty, &format!("({bits} & 0x7fff) << 13"));
    let small = w.bitcast(&magnitude, DType::F32);
    let finite = w.define(small.ty, &format!("{small} * 0x1p112f"));
    let finite = w.bitcast(&finite, DType::I32);
    // The first difference is negative for infinities and NaNs, the second for NaNs alone.
    let special = format!("(0xf7fffff - {magnitude}) >> 31 & 0x7f800000");
    let quiet = format!("(0xf800000 - {magnitude}) >> 31 & 0x400000");
    let single =
        w.define(bits.ty, &format!("{finite} | ({special}) | ({quiet}) | ({bits} >> 15) * INT32_MIN"));
    w.bitcast(&single, DType::F32)
}

/// Two factors, since neither need then leave the range of normal numbers.
fn scale(w: &mut Writer, x: &Local, power: &Local) -> Local {
    let power = w.convert(power, DType::I32);
    let first = w.define(power.ty, &format!("(({power} >> 1) + 127) << 23"));
    let second = w.define(power.ty, &format!("({power} - ({power} >> 1) + 127) << 23"));
    let [first, second] = [first, second].map(|bits| w.bitcast(&bits, DType::F32));
    w.define(x.ty, &format!("{x} * {first} * {second}"))
}

/// Even bytes and odd bytes as 16-bit halves, whose products cannot saturate.
fn dot_bytes(w: &mut Writer, sum: &Local, a: &Local, b: &Local) -> Local {
    let (a, b) = (w.bitcast(a, DType::U16), w.bitcast(b, DType::I16));
    [("& 0xff", "<< 8 >> 8"), (">> 8", ">> 8")].iter().fold(sum.clone(), |sum, (of_a, of_b)| {
        let halves = [w.define(a.ty, &format!("{a} {of_a}")), w.define(b.ty, &format!("{b} {of_b}"))];
        let [a, b] = halves.map(|halves| w.bitcast(&halves, DType::I32));
        w.apply(Operation::Target(TargetOp::DotI16), sum.ty, &[&sum, &a, &b])
    })
}
