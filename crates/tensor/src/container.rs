//! What an input or an output of a model may be besides a tensor of numbers, which is all that a program has.

use std::collections::HashMap;
use std::fmt;

use serde::{Deserialize, Serialize};

/// What holds the tensors of an input or an output. By default nothing does, and it is one tensor.
///
/// A program has these *parts* for it, in this order:
///
/// - for a tensor, itself;
/// - for a sequence with a `length`, each element;
/// - for any other sequence, its elements stacked along a new first axis and each padded at the end to the
///   greatest, then their shapes as `i64[length, rank]`, with -1 for each leading axis that an element lacks;
/// - and for an optional, last, a `bool` that says whether the other parts mean anything.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Container {
    /// Whether it may be absent.
    pub optional: bool,
    /// Whether it is a sequence.
    pub sequence: bool,
    /// The length of the sequence, if that is the same in every run.
    pub length: Option<usize>,
}

impl Container {
    /// Whether it is just a tensor.
    pub fn is_none(&self) -> bool {
        *self == Self::default()
    }

    /// How many parts it has.
    pub fn parts(&self) -> usize {
        let own = if self.sequence { self.length.unwrap_or(2) } else { 1 };
        own.saturating_add(self.optional.into())
    }
}

/// The words that go before the type of its tensors: `optional sequence of `.
impl fmt::Display for Container {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.optional { "optional " } else { "" })?;
        f.write_str(if self.sequence { "sequence of " } else { "" })?;
        self.length.map_or(Ok(()), |length| write!(f, "{length} "))
    }
}

/// What flags, files and messages call an element of a sequence: `boxes[2]`.
pub fn element_name(sequence: &str, position: usize) -> String {
    format!("{sequence}[{position}]")
}

/// The sequence and the position that an [`element_name`] is made of.
pub fn split_element_name(name: &str) -> Option<(&str, usize)> {
    let (sequence, position) = name.strip_suffix(']')?.rsplit_once('[')?;
    Some((sequence, position.parse().ok()?))
}

/// Distinct strings. The position of each is its *code*, the `i32` that kernels see in its place.
#[derive(Clone, Debug, Default)]
pub struct StringTable {
    strings: Vec<String>,
    codes: HashMap<String, usize>,
}

impl StringTable {
    /// The code of a string, if it is there.
    pub fn find(&self, string: &str) -> Option<usize> {
        self.codes.get(string).copied()
    }

    /// The code of a string, which is added if it is new.
    pub fn intern(&mut self, string: &str) -> usize {
        self.find(string).unwrap_or_else(|| {
            self.codes.insert(string.into(), self.strings.len());
            self.strings.push(string.into());
            self.strings.len() - 1
        })
    }

    /// The strings, by code.
    pub fn strings(&self) -> &[String] {
        &self.strings
    }
}

impl From<&[String]> for StringTable {
    fn from(strings: &[String]) -> Self {
        let mut table = Self::default();
        strings.iter().for_each(|string| _ = table.intern(string));
        table
    }
}
