//! The lines of one kernel, its registers, and the forms that a lane takes in them.

use std::fmt::{self, Display, Write};

use precast_tensor::DType::{self, Bool, F32, F64, U32, U64};

/// The prefix and the type of each class of register.
const CLASSES: [(char, &str); 4] = [('p', "pred"), ('h', "b16"), ('r', "b32"), ('d', "b64")];

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Register {
    class: usize,
    number: u32,
}

impl Display for Register {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "%{}{}", CLASSES[self.class].0, self.number)
    }
}

/// One lane of a value.
#[derive(Clone, Copy, PartialEq)]
pub enum Lane {
    /// A whole register. An integer of 8 or 16 bits is extended to 32, as its type has it.
    Register(Register),
    /// A constant.
    Bits(u64),
    /// An integer of 8 or 16 bits that starts at this byte of a word. It is extended only where it is computed
    /// with, so narrow lanes that are merely moved stay packed.
    Field(Register, usize),
}

/// The type in which a lane is moved, without regard to what it means.
pub fn raw(dtype: DType) -> DType {
    match dtype {
        F32 => U32,
        F64 => U64,
        _ => dtype,
    }
}

/// The width of the register that holds a number.
pub fn width(dtype: DType) -> usize {
    dtype.bits().max(32)
}

/// Registers as one operand.
pub fn vector(registers: &[Register]) -> String {
    format!("{{{}}}", registers.iter().map(Register::to_string).collect::<Vec<_>>().join(", "))
}

pub struct Code {
    /// The compute capability: 80 for 8.0.
    pub capability: u32,
    text: String,
    registers: [u32; CLASSES.len()],
    labels: u32,
}

impl Code {
    pub fn new(capability: u32) -> Self {
        Self { capability, text: String::new(), registers: [0; _], labels: 0 }
    }

    /// The declarations of the registers, and then all the lines.
    pub fn finish(self) -> String {
        let used = CLASSES.iter().zip(self.registers).filter(|&(_, count)| count > 0);
        used.map(|((prefix, ty), count)| format!("  .reg .{ty} %{prefix}<{count}>;\n")).collect::<String>()
            + &self.text
    }

    pub fn line(&mut self, line: impl Display) {
        writeln!(self.text, "  {line};").expect("writing to a string cannot fail");
    }

    pub fn labels<const N: usize>(&mut self) -> [String; N] {
        std::array::from_fn(|_| {
            self.labels += 1;
            format!("$L{}", self.labels)
        })
    }

    pub fn place(&mut self, label: &str) {
        self.text.extend([label, ":\n"]);
    }

    fn of_class(&mut self, class: usize) -> Register {
        self.registers[class] += 1;
        Register { class, number: self.registers[class] - 1 }
    }

    /// A new register for a lane of `dtype`.
    pub fn register(&mut self, dtype: DType) -> Register {
        self.of_class(if dtype == Bool { 0 } else { 1 + width(dtype) / 32 })
    }

    /// A new register of 16 bits, which only conversions of `f16` need.
    pub fn half(&mut self) -> Register {
        self.of_class(1)
    }

    /// Writes an instruction that has one result, of `dtype`.
    pub fn compute(
        &mut self,
        dtype: DType,
        instruction: impl Display,
        operands: impl IntoIterator<Item = impl Display>,
    ) -> Register {
        let result = self.register(dtype);
        let operands: String = operands.into_iter().map(|operand| format!(", {operand}")).collect();
        self.line(format_args!("{instruction} {result}{operands}"));
        result
    }

    pub fn assign(&mut self, to: Register, lane: Lane, dtype: DType) {
        let from = match lane {
            Lane::Bits(bits) if dtype == Bool => bits.to_string(),
            _ => self.operand(lane, raw(dtype)),
        };
        self.line(format_args!("mov.{} {to}, {from}", CLASSES[to.class].1));
    }

    /// A lane in a whole register.
    pub fn in_register(&mut self, lane: Lane, dtype: DType) -> Register {
        match lane {
            Lane::Register(register) => register,
            Lane::Field(word, byte) => {
                let instruction = if dtype.is_signed() { "bfe.s32" } else { "bfe.u32" };
                self.compute(dtype, instruction, [format!("{word}, {}, {}", 8 * byte, dtype.bits())])
            }
            Lane::Bits(_) => {
                let register = self.register(dtype);
                self.assign(register, lane, dtype);
                register
            }
        }
    }

    /// A lane as an operand of an instruction on `dtype`.
    pub fn operand(&mut self, lane: Lane, dtype: DType) -> String {
        match (lane, dtype) {
            (Lane::Bits(bits), F32) => format!("0f{bits:08X}"),
            (Lane::Bits(bits), F64) => format!("0d{bits:016X}"),
            (Lane::Bits(bits), _) if dtype.is_signed() && dtype.bits() < 64 => {
                let unused = 64 - dtype.bits();
                ((bits << unused) as i64 >> unused).to_string()
            }
            (Lane::Bits(bits), _) if dtype != Bool => format!("{bits:#x}"),
            _ => self.in_register(lane, dtype).to_string(),
        }
    }

    /// The bytes of some lanes, as words. Any bytes after the last lane hold anything.
    pub fn pack(&mut self, lanes: &[Lane], dtype: DType) -> Vec<Lane> {
        match dtype.bytes() {
            8 => lanes.iter().flat_map(|&lane| self.halve(lane)).collect(),
            4 => lanes.to_vec(),
            bytes => lanes.chunks(4 / bytes).map(|lanes| self.join(lanes, bytes)).collect(),
        }
    }

    /// The first `count` lanes of `dtype` in some words.
    pub fn unpack(&mut self, words: &[Lane], dtype: DType, count: usize) -> Vec<Lane> {
        let lane = |n: usize| match (dtype.bytes(), words[n * dtype.bytes() / 4]) {
            (8, _) => {
                let halves = self.registers(&words[2 * n..][..2]);
                Lane::Register(self.compute(U64, "mov.b64", [vector(&halves)]))
            }
            (4, word) => word,
            (bytes, Lane::Bits(bits)) => Lane::Bits(bits >> (8 * (n * bytes % 4)) & ((1 << (8 * bytes)) - 1)),
            (bytes, word) => Lane::Field(self.in_register(word, U32), n * bytes % 4),
        };
        (0..count).map(lane).collect()
    }

    /// Words, each in a register.
    pub fn registers(&mut self, words: &[Lane]) -> Vec<Register> {
        words.iter().map(|&word| self.in_register(word, U32)).collect()
    }

    fn halve(&mut self, lane: Lane) -> [Lane; 2] {
        let (whole, halves) = (self.in_register(lane, U64), [(); 2].map(|()| self.register(U32)));
        self.line(format_args!("mov.b64 {}, {whole}", vector(&halves)));
        halves.map(Lane::Register)
    }

    /// One word of lanes of so many `bytes`.
    fn join(&mut self, lanes: &[Lane], bytes: usize) -> Lane {
        let place = |lane: Lane| match lane {
            Lane::Field(word, byte) => (Lane::Register(word), byte),
            _ => (lane, 0),
        };
        // The word so far, and which of its bytes holds each byte of the lanes so far.
        let (mut word, first) = place(lanes[0]);
        let mut sources: Vec<usize> = (first..first + bytes).collect();
        for (other, first) in lanes[1..].iter().copied().map(place) {
            if other == word {
                sources.extend(first..first + bytes);
            } else {
                sources.extend(4 + first..4 + first + bytes);
                word = self.permute([word, other], &sources);
                sources = (0..sources.len()).collect();
            }
        }
        if sources.iter().copied().eq(0..sources.len()) { word } else { self.permute([word; 2], &sources) }
    }

    fn permute(&mut self, words: [Lane; 2], sources: &[usize]) -> Lane {
        let selector = sources.iter().rfold(0, |selector, source| selector << 4 | source);
        let [low, high] = words.map(|word| self.operand(word, U32));
        Lane::Register(self.compute(U32, "prmt.b32", [low, high, format!("{selector:#x}")]))
    }
}
