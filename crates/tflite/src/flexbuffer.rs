//! Reads the FlexBuffers maps in which custom operators keep their options.

use bytes::Bytes;
use precast_graph::{bail, ensure};
use precast_onnx::Argument;

use crate::Result;
use crate::flatbuffer::span;

const INT: u8 = 1;
const UINT: u8 = 2;
const FLOAT: u8 = 3;
const STRING: u8 = 5;
const INDIRECT_INT: u8 = 6;
const INDIRECT_FLOAT: u8 = 8;
const MAP: u8 = 9;
const VECTOR: u8 = 10;
const INTS: u8 = 11;
const FLOATS: u8 = 13;
const TWO_INTS: u8 = 16;
const FOUR_FLOATS: u8 = 24;
const BOOL: u8 = 26;
const BOOLS: u8 = 36;

const MOST_TEXT_BYTES: usize = 1 << 20;

/// One value. Where it is a list, its place holds the distance back to the elements.
#[derive(Clone, Copy)]
struct Item<'a> {
    bytes: &'a [u8],
    at: usize,
    width: usize,
    /// Its kind, above two bits that give the width of a list's elements.
    tag: u8,
}

/// A map from names to numbers, strings and lists.
pub struct Attributes<'a>(Item<'a>);

impl<'a> Item<'a> {
    fn unsigned(self) -> Result<u64> {
        ensure!(matches!(self.width, 1 | 2 | 4 | 8), "its options are damaged");
        Ok(span(self.bytes, self.at, self.width)?.iter().rfold(0, |high, &byte| high << 8 | u64::from(byte)))
    }

    fn kind(self) -> u8 {
        self.tag >> 2
    }

    /// Its value, if that is no list.
    fn scalar(self) -> Result<Argument> {
        let bits = self.unsigned()?;
        Ok(match (self.kind(), self.width) {
            (INT, width) => Argument::Int((bits as i64) << (64 - 8 * width) >> (64 - 8 * width)),
            (UINT | BOOL, _) => Argument::Int(bits as i64),
            (FLOAT, 4) => Argument::Float(f32::from_bits(bits as u32).into()),
            (FLOAT, 8) => Argument::Float(f64::from_bits(bits)),
            (kind @ INDIRECT_INT..=INDIRECT_FLOAT, _) => {
                Self { tag: (kind - INDIRECT_INT + INT) << 2, ..self.follow()? }.scalar()?
            }
            (STRING, _) => {
                let first = self.follow()?;
                let text = span(self.bytes, first.at, first.step(-1).unsigned()? as usize)?;
                Argument::Text(Bytes::copy_from_slice(text))
            }
            _ => bail!("one of its options is not a number, a string or a list of those"),
        })
    }

    fn number(self) -> Result<f64> {
        match self.scalar()? {
            Argument::Int(number) => Ok(number as f64),
            Argument::Float(number) => Ok(number),
            _ => bail!("one of its options is not a number"),
        }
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
        let first = self.follow()?;
        let length = || first.step(-1).unsigned().map(|count| count as usize);
        // The elements' tags come after them, unless the list's own kind tells theirs.
        let (count, element) = match self.kind() {
            MAP | VECTOR => (length()?, None),
            kind @ INTS..=FLOATS => (length()?, Some(kind - INTS + INT)),
            kind @ TWO_INTS..=FOUR_FLOATS => {
                (usize::from(kind - TWO_INTS) / 3 + 2, Some((kind - TWO_INTS) % 3 + INT))
            }
            BOOLS => (length()?, Some(BOOL)),
            _ => bail!("one of its options is not a list"),
        };
        let end = span(self.bytes, first.at, count.saturating_mul(first.width))?.len() + first.at;
        let tags = if element.is_none() { span(self.bytes, end, count)? } else { &[] };
        let tag = move |n: usize| element.map_or_else(|| tags[n], |kind| kind << 2);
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

    /// An option of any kind, if it is there.
    pub fn argument(&self, name: &str) -> Result<Option<Argument>> {
        let Some(item) = self.find(name)? else { return Ok(None) };
        if !matches!(item.kind(), VECTOR..=FOUR_FLOATS | BOOLS) {
            return item.scalar().map(Some);
        }
        let (mut elements, mut text_bytes) = (Vec::new(), 0);
        for element in item.elements()? {
            elements.push(element.scalar()?);
            // Any number of them may be the same string.
            if let Some(Argument::Text(text)) = elements.last() {
                text_bytes += text.len();
                ensure!(text_bytes <= MOST_TEXT_BYTES, "the strings of its option {name:?} are over 1 MiB");
            }
        }
        Ok(Some(Argument::List(elements)))
    }

    pub fn numbers(&self, name: &str) -> Result<Vec<f64>> {
        self.required(name)?.elements()?.map(Item::number).collect()
    }
}
