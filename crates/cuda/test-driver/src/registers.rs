//! A warp's registers, and how a function of one lane's values becomes an operation on all 32.

/// A value for each lane of a warp.
pub type Lanes<T> = [T; 32];

/// A bit for each lane.
pub type Mask = u32;

/// What a value holds where the ISA leaves it undefined.
pub const UNDEFINED: u32 = 0xffad_ffad;

/// The lanes of a mask, from the lowest.
#[inline(always)]
pub fn lanes(mut mask: Mask) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (mask != 0).then(|| mask.trailing_zeros() as usize % 32);
        mask &= mask.wrapping_sub(1);
        lane
    })
}

/// Where a register is: 32 bits for each lane. One of 64 bits has its upper half in the next row. The bits
/// above a narrower one mean nothing, and a predicate is a mask in the row's first word.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Row(pub u32);

impl Row {
    pub fn upper(self) -> Self {
        Self(self.0 + 1)
    }
}

/// A type that a register can be read or written as.
pub trait Value: Copy + Default + 'static {
    const IS_WIDE: bool = size_of::<Self>() == 8;
    fn decode(bits: u64) -> Self;
    fn encode(self) -> u64;
}

macro_rules! values {
    ($($type:ty),*: |$bits:ident| $decode:expr, |$value:ident| $encode:expr) => {$(
        impl Value for $type {
            #[inline(always)]
            fn decode($bits: u64) -> Self {
                $decode
            }

            #[inline(always)]
            fn encode(self) -> u64 {
                let $value = self;
                $encode
            }
        }
    )*};
}

values!(u16, i16, u32, i32, u64, i64: |bits| bits as Self, |value| value as u64);
// A card's arithmetic gives one NaN of 32 bits, whatever the operands' payloads.
values!(f32: |bits| f32::from_bits(bits as u32), |value| (if value.is_nan() { !0 >> 1 } else { value.to_bits() }).into());
values!(f64: |bits| f64::from_bits(bits), |value| value.to_bits());

#[derive(Clone, Copy)]
#[repr(align(64))]
struct Words(Lanes<u32>);

pub struct Registers(Box<[Words]>);

impl Registers {
    pub fn new(rows: usize) -> Self {
        Self(vec![Words([UNDEFINED; 32]); rows].into())
    }

    #[inline(always)]
    pub fn words(&self, row: Row) -> &Lanes<u32> {
        &self.0[row.0 as usize].0
    }

    #[inline(always)]
    pub fn set_words(&mut self, row: Row, mask: Mask, words: &Lanes<u32>) {
        let kept = &mut self.0[row.0 as usize].0;
        if mask == !0 {
            *kept = *words;
        } else {
            for lane in 0..32 {
                let chosen = (mask >> lane & 1).wrapping_neg();
                kept[lane] = words[lane] & chosen | kept[lane] & !chosen;
            }
        }
    }

    #[inline(always)]
    pub fn read<T: Value>(&self, row: Row) -> Lanes<T> {
        let (lower, upper) = (self.words(row), self.words(if T::IS_WIDE { row.upper() } else { row }));
        map(|lane| T::decode(u64::from(upper[lane]) << 32 | u64::from(lower[lane])))
    }

    #[inline(always)]
    pub fn write<T: Value>(&mut self, row: Row, mask: Mask, values: &Lanes<T>) {
        self.set_words(row, mask, &map(|lane| values[lane].encode() as u32));
        if T::IS_WIDE {
            self.set_words(row.upper(), mask, &map(|lane| (values[lane].encode() >> 32) as u32));
        }
    }

    #[inline(always)]
    pub fn predicate(&self, row: Row) -> Mask {
        self.words(row)[0]
    }

    #[inline(always)]
    pub fn set_predicate(&mut self, row: Row, mask: Mask, value: Mask) {
        let kept = &mut self.0[row.0 as usize].0[0];
        *kept = value & mask | *kept & !mask;
    }
}

/// `array::from_fn`, but sure to be compiled with its caller's vector instructions.
#[inline(always)]
pub fn map<T: Copy + Default>(value: impl Fn(usize) -> T) -> Lanes<T> {
    let mut values = [T::default(); 32];
    for lane in 0..32 {
        values[lane] = value(lane);
    }
    values
}

/// The lanes for which `holds` does.
#[inline(always)]
pub fn ballot(holds: impl Fn(usize) -> bool) -> Mask {
    // Written so that it compiles to vector instructions.
    let (bits, mut mask) = (map(|lane| Mask::from(holds(lane)).wrapping_neg()), 0);
    for lane in 0..32 {
        mask |= bits[lane] & 1 << lane;
    }
    mask
}

/// What an instruction that touches only registers does in the lanes of a mask.
pub type Compute = Box<dyn Fn(&mut Registers, Mask) + Send + Sync>;

/// Whether this processor has the instructions that [`vectorised`] uses.
pub fn has_vectors() -> bool {
    #[cfg(target_arch = "x86_64")]
    return is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma");
    #[cfg(not(target_arch = "x86_64"))]
    true
}

/// Runs `work`, and all that is inlined in it, with the widest vectors that test machines have.
#[inline(always)]
pub fn vectorised<T>(work: impl FnOnce() -> T) -> T {
    #[cfg_attr(target_arch = "x86_64", target_feature(enable = "avx2,fma"))]
    unsafe fn run<T>(work: impl FnOnce() -> T) -> T {
        work()
    }
    // SAFETY: `cuInit` fails unless `has_vectors`.
    unsafe { run(work) }
}

/// Makes a [`Compute`] of a closure's text, which is inlined so that it is [`vectorised`].
macro_rules! compute {
    (|$registers:ident, $mask:ident| $body:expr) => {
        Box::new(move |$registers: &mut $crate::registers::Registers, $mask: $crate::registers::Mask| {
            $crate::registers::vectorised(
                #[inline(always)]
                || $body,
            )
        }) as $crate::registers::Compute
    };
}
pub(crate) use compute;

/// Applies a function in each lane to rows `a`, `b` and `c`, and writes row `d`. It is applied in the lanes
/// outside the mask too, so it must not panic. An operand that it lacks can be any row.
pub fn lanewise<A: Value, B: Value, C: Value, D: Value>(
    [d, a, b, c]: [Row; 4],
    function: impl Fn(A, B, C) -> D + Send + Sync + 'static,
) -> Compute {
    compute!(|registers, mask| {
        let (a, b, c) = (registers.read(a), registers.read(b), registers.read(c));
        let mut results = [D::default(); 32];
        for lane in 0..32 {
            results[lane] = function(a[lane], b[lane], c[lane]);
        }
        registers.write(d, mask, &results);
    })
}
