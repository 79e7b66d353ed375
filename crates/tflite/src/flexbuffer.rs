//! Reads the FlexBuffers maps of numbers in which custom operators keep their options.

use precast_graph::{bail, ensure};

use crate::Result;
use crate::flatbuffer::span;

const INT: u8 = 1;
const UINT: u8 = 2;
const FLOAT: u8 = 3;
const MAP: u8 = 9;
const VECTOR: u8 = 10;
const BOOL: u8 = 26;

/// One value. Where it is a list, its place holds the distance back to the elements.
#[derive(Clone, Copy)]
struct Item<'a> {
    bytes: &'a [u8],
    at: usize,
    width: usize,
    /// Its kind, above two bits that give the width of a list's elements.
    tag: u8,
}

/// A map from names to numbers and to lists of numbers.
pub struct Attributes<'a>(Item<'a>);

impl<'a> Item<'a> {
    fn unsigned(self) -> Result<u64> {
        ensure!(matches!(self.width, 1 | 2 | 4 | 8), "its options are damaged");
        Ok(span(self.bytes, self.at, self.width)?.iter().rfold(0, |high, &byte| high << 8 | u64::from(byte)))
    }

    fn number(self) -> Result<f64> {
        let bits = self.unsigned()?;
        Ok(match (self.tag >> 2, self.width) {
            (INT, width) => ((bits as i64) << (64 - 8 * width) >> (64 - 8 * width)) as f64,
            (UINT | BOOL, _) => bits as f64,
            (FLOAT, 4) => f32::from_bits(bits as u32).into(),
            (FLOAT, 8) => f64::from_bits(bits),
            _ => bail!("one of its options is not a number"),
        })
    }

    /// The first of the elements that it leads to.
    fn follow(self) -> Result<Self> {
        let at = self.at.wrapping_sub(self.unsigned()? as usize);
        Ok(Self { at, width: 1 << (self.tag & 3), ..self })
    }

    fn step(self, count: isize) -> Self {
        Self { at: self.at.wrapping_add_signed(count * self.width as isize), ..self }
    }

    fn elements(self) -> Result<impl Iterator<Item = Item<'a>>> {
        let (kind, first) = (self.tag >> 2, self.follow()?);
        ensure!((MAP..=VECTOR + FLOAT).contains(&kind), "one of its options is not a list");
        let count = first.step(-1).unsigned()? as usize;
        let end = span(self.bytes, first.at, count.saturating_mul(first.width))?.len() + first.at;
        // The elements' tags come after them, unless the list's own kind tells theirs.
        let tags = if kind <= VECTOR { span(self.bytes, end, count)? } else { &[] };
        let tag = move |n: usize| tags.get(n).copied().unwrap_or_else(|| (kind - VECTOR) << 2);
        Ok((0..count).map(move |n| Item { tag: tag(n), ..first.step(n as isize) }))
    }
}

impl<'a> Attributes<'a> {
    pub fn read(bytes: &'a [u8]) -> Result<Self> {
        let [.., tag, width] = *bytes else { bail!("it has no options") };
        ensure!(tag >> 2 == MAP, "its options are not a map");
        Ok(Self(Item { bytes, at: bytes.len() - 2, width: width.into(), tag }.step(-1)))
    }

    fn find(&self, name: &str) -> Result<Option<Item<'a>>> {
        let (values, name) = (self.0.follow()?, [name.as_bytes(), &[0]].concat());
        let keys = Item { width: values.step(-2).unsigned()? as u8 as usize, ..values.step(-3).follow()? };
        for (n, value) in self.0.elements()?.enumerate() {
            let key = keys.step(n as isize).follow()?;
            if span(key.bytes, key.at, name.len()).is_ok_and(|key| key == name) {
                return Ok(Some(value));
            }
        }
        Ok(None)
    }

    fn required(&self, name: &str) -> Result<Item<'a>> {
        let Some(item) = self.find(name)? else { bail!("its option {name:?} is missing") };
        Ok(item)
    }

    /// A number, which must be there unless it has a default.
    pub fn number(&self, name: &str, default: Option<f64>) -> Result<f64> {
        match default {
            Some(default) => self.find(name)?.map_or(Ok(default), Item::number),
            None => self.required(name)?.number(),
        }
    }

    /// As [`number`](Self::number), for a count or an index.
    pub fn count(&self, name: &str, default: Option<f64>) -> Result<usize> {
        let number = self.number(name, default)?;
        ensure!((0.0..=i32::MAX.into()).contains(&number), "its option {name:?} is {number}");
        Ok(number as usize)
    }

    pub fn numbers(&self, name: &str) -> Result<Vec<f64>> {
        self.required(name)?.elements()?.map(Item::number).collect()
    }
}
