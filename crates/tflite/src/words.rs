//! Wrapping arithmetic on tensors of unsigned words in Rust's own operators, so that a hash reads as it is published.

use std::cell::RefCell;
use std::ops::{Add, BitAnd, BitOr, BitXor, Mul, Shl, Shr};

use precast_graph::{Binary, Builder, Error, Value, integer_tensor};
use precast_tensor::DType;

use crate::Result;

/// A builder that keeps its first error for the end.
pub struct Words<'g> {
    g: RefCell<&'g mut Builder>,
    error: RefCell<Option<Error>>,
}

#[derive(Clone, Copy)]
pub struct Word<'w, 'g> {
    value: Value,
    words: &'w Words<'g>,
}

impl<'g> Words<'g> {
    /// The values of the words that `work` gives.
    pub fn compute<const N: usize>(
        g: &'g mut Builder,
        work: impl for<'w> FnOnce(&'w Self) -> [Word<'w, 'g>; N],
    ) -> Result<[Value; N]> {
        let words = Self { g: g.into(), error: None.into() };
        let values = work(&words).map(|word| word.value);
        words.error.take().map_or(Ok(values), Err)
    }

    pub fn of(&self, value: Value) -> Word<'_, 'g> {
        Word { value, words: self }
    }
}

impl Word<'_, '_> {
    /// What `step` makes of it.
    pub fn then(self, step: impl FnOnce(&mut Builder, Value) -> Result<Value>) -> Self {
        match step(&mut self.words.g.borrow_mut(), self.value) {
            Ok(value) => Self { value, ..self },
            Err(error) => {
                self.words.error.borrow_mut().get_or_insert(error);
                self
            }
        }
    }

    pub fn cast(self, dtype: DType) -> Self {
        self.then(|g, x| g.cast(x, dtype))
    }

    /// A number of its type.
    pub fn constant(self, number: u64) -> Self {
        self.then(|g, x| {
            Ok(g.constant(integer_tensor(g.dtype(x), Vec::new(), std::iter::once(number.into()))))
        })
    }

    pub fn rotate_left(self, count: u64) -> Self {
        let bits = self.words.g.borrow().dtype(self.value).bits() as u64;
        (self << count) | (self >> (bits - count))
    }
}

macro_rules! operators {
    ($($operator:ident $method:ident $function:ident),*) => {$(
        impl $operator for Word<'_, '_> {
            type Output = Self;

            fn $method(self, other: Self) -> Self {
                self.then(|g, x| g.binary(Binary::$function, x, other.value))
            }
        }

        impl $operator<u64> for Word<'_, '_> {
            type Output = Self;

            fn $method(self, number: u64) -> Self {
                self.$method(self.constant(number))
            }
        }
    )*};
}

operators!(Add add Add, Mul mul Mul, BitAnd bitand And, BitOr bitor Or, BitXor bitxor Xor, Shl shl Shl, Shr shr Shr);
