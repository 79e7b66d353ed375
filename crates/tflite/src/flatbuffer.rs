//! Reads FlatBuffers tables, checking every offset as it is followed.

use std::cell::Cell;

use bytemuck::Pod;
use precast_graph::{Error, ensure};

use crate::Result;

/// Tables may share their lists, so a small file could otherwise decode into a huge one.
const MOST_GROWTH: usize = 16;

/// A whole buffer, and how many more bytes of lists may be copied out of it.
pub struct Reader<'a> {
    bytes: &'a [u8],
    allowance: Cell<usize>,
}

impl<'a> Reader<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, allowance: Cell::new(bytes.len().saturating_mul(MOST_GROWTH)) }
    }

    pub fn root(&self) -> Result<Table<'a>> {
        Table::behind(self.bytes, 0)
    }

    fn spend(&self, bytes: usize) -> Result<()> {
        ensure!(bytes <= self.allowance.get(), "its tables refer to the same lists too many times");
        self.allowance.set(self.allowance.get() - bytes);
        Ok(())
    }

    /// A field that is a list of numbers. An absent list is empty.
    pub fn list<T: Pod>(&self, table: Table, field: usize) -> Result<Vec<T>> {
        self.spend(table.vector(field, size_of::<T>())?.1.len())?;
        table.list(field)
    }

    /// A field that is a string.
    pub fn text(&self, table: Table, field: usize) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.list(table, field)?).into())
    }

    /// A field that is a list of tables, each of which `read` decodes.
    pub fn tables<T>(
        &self,
        table: Table<'a>,
        field: usize,
        mut read: impl FnMut(Table<'a>) -> Result<T>,
    ) -> Result<Vec<T>> {
        let (start, offsets) = table.vector(field, 4)?;
        self.spend(offsets.len())?;
        (start..start + offsets.len()).step_by(4).map(|at| read(Table::behind(self.bytes, at)?)).collect()
    }
}

/// A table, whose fields go by their numbers. The default one has every field absent.
#[derive(Clone, Copy, Default)]
pub struct Table<'a> {
    bytes: &'a [u8],
    start: usize,
    /// Each field's distance from the start, in two bytes.
    fields: &'a [u8],
}

/// The `length` bytes from `start` on.
pub fn span(bytes: &[u8], start: usize, length: usize) -> Result<&[u8]> {
    let found = bytes.get(start..).and_then(|rest| rest.get(..length));
    found.ok_or_else(|| Error::Invalid("an offset leads outside the file".into()))
}

fn number<T: Pod>(bytes: &[u8], at: usize) -> Result<T> {
    span(bytes, at, size_of::<T>()).map(bytemuck::pod_read_unaligned)
}

/// Where the offset stored at `at` leads.
fn follow(bytes: &[u8], at: usize) -> Result<usize> {
    Ok(at.saturating_add(number::<u32>(bytes, at)? as usize))
}

impl<'a> Table<'a> {
    fn behind(bytes: &'a [u8], at: usize) -> Result<Self> {
        let start = follow(bytes, at)?;
        let layout = start.wrapping_sub(number::<i32>(bytes, start)? as usize);
        let fields = span(bytes, layout, number::<u16>(bytes, layout)?.into())?;
        Ok(Self { bytes, start, fields: fields.get(4..).unwrap_or_default() })
    }

    fn position(self, field: usize) -> Option<usize> {
        let distance = number::<u16>(self.fields, 2 * field).ok().filter(|&distance| distance != 0)?;
        Some(self.start + usize::from(distance))
    }

    /// A field that is a number, or `default` where it is absent.
    pub fn number<T: Pod>(self, field: usize, default: T) -> Result<T> {
        self.position(field).map_or(Ok(default), |at| number(self.bytes, at))
    }

    /// A field that is false by default.
    pub fn flag(self, field: usize) -> Result<bool> {
        Ok(self.number(field, 0u8)? != 0)
    }

    /// Whether a field is there.
    pub fn has(self, field: usize) -> bool {
        self.position(field).is_some()
    }

    /// A field that is a table.
    pub fn table(self, field: usize) -> Result<Self> {
        self.position(field).map_or(Ok(Self::default()), |at| Self::behind(self.bytes, at))
    }

    /// Where the elements of a list start, and their bytes.
    pub fn vector(self, field: usize, element_bytes: usize) -> Result<(usize, &'a [u8])> {
        let Some(at) = self.position(field) else { return Ok((0, &[])) };
        let start = follow(self.bytes, at)?;
        let length = (number::<u32>(self.bytes, start)? as usize).saturating_mul(element_bytes);
        Ok((start + 4, span(self.bytes, start + 4, length)?))
    }

    /// A field that is a list of numbers.
    pub fn list<T: Pod>(self, field: usize) -> Result<Vec<T>> {
        let (_, bytes) = self.vector(field, size_of::<T>())?;
        Ok(bytes.chunks_exact(size_of::<T>()).map(bytemuck::pod_read_unaligned).collect())
    }
}
