//! Addresses, and the widest loads and stores that their alignment allows.

use std::fmt::{self, Display};

use precast_kernel::Type;
use precast_tensor::DType::{self, I64, U32, U64};

use super::code::{Code, Lane, Register, vector};

#[derive(Clone, Copy, PartialEq)]
pub enum Space {
    Global,
    /// Its addresses have 32 bits.
    Shared,
    Local,
}

#[derive(Clone, Copy)]
pub struct Address {
    pub space: Space,
    pub start: Register,
    /// The bytes after `start`. They fit an `i32`.
    pub offset: i64,
    /// What divides the whole, up to 16.
    pub alignment: usize,
}

impl Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.offset {
            0 => write!(f, "[{}]", self.start),
            offset => write!(f, "[{}+{offset}]", self.start),
        }
    }
}

impl Address {
    /// `start`, plus so many `bytes` for each step of an index.
    pub fn step(self, code: &mut Code, (index, dtype): (Register, DType), bytes: i64) -> Register {
        let (result, instruction, index) = match (self.space, dtype) {
            (Space::Shared, I64) => (U32, "mad.lo.s32", code.compute(U32, "cvt.u32.u64", [index])),
            (Space::Shared, _) => (U32, "mad.lo.s32", index),
            (_, I64) => (U64, "mad.lo.s64", index),
            _ => (U64, "mad.wide.s32", index),
        };
        code.compute(result, instruction, [format!("{index}, {bytes}, {}", self.start)])
    }

    /// So many `bytes` further on. The alignment stays as it is said to be.
    pub fn plus(self, code: &mut Code, bytes: i64) -> Self {
        let offset = self.offset + bytes;
        if i32::try_from(offset).is_ok() {
            return Self { offset, ..self };
        }
        Self { start: code.compute(U64, "add.s64", [format!("{}, {offset}", self.start)]), offset: 0, ..self }
    }

    /// For a value of type `ty`: how many lanes one instruction moves, how many registers those take, and
    /// the instruction's suffixes.
    fn moves(self, ty: Type) -> (usize, usize, String) {
        let bytes = self.alignment.min(ty.lanes * ty.dtype.bytes());
        let space = match self.space {
            Space::Global => "global",
            Space::Shared => "shared",
            Space::Local => "local",
        };
        let suffixes = match bytes {
            ..=4 => format!("{space}.u{}", 8 * bytes),
            _ => format!("{space}.v{}.u32", bytes / 4),
        };
        (bytes / ty.dtype.bytes(), bytes.div_ceil(4), suffixes)
    }

    /// No load is `.nc`: memory that a kernel only reads may have been written after it started, by the one before.
    pub fn load(self, code: &mut Code, ty: Type) -> Vec<Lane> {
        let (lanes, count, suffixes) = self.moves(ty);
        let piece = |first: usize| {
            let address = self.plus(code, (first * ty.dtype.bytes()) as i64);
            let words: Vec<Register> = (0..count).map(|_| code.register(U32)).collect();
            code.line(format_args!("ld.{suffixes} {}, {address}", operand(&words)));
            code.unpack(&words.into_iter().map(Lane::Register).collect::<Vec<_>>(), ty.dtype, lanes)
        };
        (0..ty.lanes).step_by(lanes).flat_map(piece).collect()
    }

    pub fn store(self, code: &mut Code, value: &[Lane], dtype: DType) {
        let (lanes, _, suffixes) = self.moves(Type::vector(dtype, value.len()));
        for (n, piece) in value.chunks(lanes).enumerate() {
            let (address, words) =
                (self.plus(code, (n * lanes * dtype.bytes()) as i64), code.pack(piece, dtype));
            let words = code.registers(&words);
            code.line(format_args!("st.{suffixes} {address}, {}", operand(&words)));
        }
    }
}

fn operand(words: &[Register]) -> String {
    if let [word] = words { word.to_string() } else { vector(words) }
}
