//! Writes an artifact from front to back, storing equal sections once.

use std::collections::HashMap;
use std::io::{self, Read, Write};

use bytes::Bytes;
use serde::Serialize;

use super::checksum::checksum;
use super::{ENTRY_BYTES, FORMAT_VERSION, HEADER_BYTES, MAGIC, Manifest, PAGE_BYTES, VariantEntry};
use crate::{ALIGNMENT, Artifact, Variant};

struct Pending {
    data: Bytes,
    checksum: u64,
    is_constant: bool,
}

#[derive(Default)]
struct Sections {
    all: Vec<Pending>,
    by_checksum: HashMap<u64, usize>,
}

impl Sections {
    fn add(&mut self, data: &Bytes, is_constant: bool) -> usize {
        let checksum = checksum(data);
        let known = self.by_checksum.get(&checksum).copied().filter(|&n| self.all[n].data == data);
        let n = known.unwrap_or_else(|| {
            self.all.push(Pending { data: data.clone(), checksum, is_constant });
            self.all.len() - 1
        });
        self.by_checksum.insert(checksum, n);
        self.all[n].is_constant |= is_constant;
        n
    }

    fn add_json(&mut self, value: &impl Serialize) -> io::Result<usize> {
        Ok(self.add(&serde_json::to_vec(value)?.into(), false))
    }

    fn add_variant(&mut self, variant: &Variant) -> io::Result<VariantEntry> {
        let lengths: Vec<_> = variant.constants.iter().map(Bytes::len).collect();
        variant
            .program
            .validate(&lengths)
            .map_err(|error| io::Error::new(io::ErrorKind::InvalidInput, error))?;
        for fallback in &variant.fallbacks {
            let program = fallback.program(&variant.program, &lengths);
            program.map_err(|error| io::Error::new(io::ErrorKind::InvalidInput, error))?;
        }
        Ok(VariantEntry {
            target: variant.target.to_string(),
            os: variant.os.clone(),
            code: self.add(&variant.code, false),
            format: variant.format.key().to_owned(),
            abi: variant.abi,
            program: self.add_json(&variant.program)?,
            fallbacks: variant.fallbacks.iter().map(|fallback| self.add(&fallback.0, false)).collect(),
            plan: variant.program.plan(&[]).map(|plan| self.add_json(&plan)).transpose()?,
            sources: variant
                .sources
                .iter()
                .map(|file| (file.name.clone(), self.add(&file.text, false)))
                .collect(),
            constants: variant.constants.iter().map(|constant| self.add(constant, true)).collect(),
        })
    }

    /// The sections' numbers in the order of the file, each with its offset, and the file's length.
    fn lay_out(&self) -> (Vec<(usize, usize)>, usize) {
        let mut end = HEADER_BYTES + self.all.len() * ENTRY_BYTES;
        let mut placed = Vec::new();
        for constants in [false, true] {
            let mut alignment = if constants { PAGE_BYTES } else { ALIGNMENT };
            for (n, section) in self.all.iter().enumerate().filter(|(_, s)| s.is_constant == constants) {
                let offset = end.next_multiple_of(std::mem::replace(&mut alignment, ALIGNMENT));
                placed.push((n, offset));
                end = offset + section.data.len();
            }
        }
        (placed, end)
    }

    fn table(&self, placed: &[(usize, usize)]) -> Vec<u8> {
        let mut table = vec![[0; 3]; self.all.len()];
        for &(n, offset) in placed {
            table[n] = [offset as u64, self.all[n].data.len() as u64, self.all[n].checksum];
        }
        table.into_iter().flatten().flat_map(u64::to_le_bytes).collect()
    }

    /// The header and the table of sections.
    fn front(&self, placed: &[(usize, usize)], length: usize) -> Vec<u8> {
        let table = self.table(placed);
        let (version, count) = (FORMAT_VERSION.to_le_bytes(), (self.all.len() as u32).to_le_bytes());
        let (length, checksum) = ((length as u64).to_le_bytes(), checksum(&table).to_le_bytes());
        [&MAGIC[..], &version, &count, &length, &checksum, &table].concat()
    }
}

impl Artifact {
    /// Writes the file. Equal artifacts give equal bytes, and no constant is copied on the way.
    ///
    /// A program that is not valid gives [`io::ErrorKind::InvalidInput`] before anything is written.
    pub fn write(&self, mut to: impl Write) -> io::Result<()> {
        let sections = self.sections()?;
        let (placed, length) = sections.lay_out();
        let front = sections.front(&placed, length);
        to.write_all(&front)?;
        let mut end = front.len();
        for (n, offset) in placed {
            io::copy(&mut io::repeat(0).take((offset - end) as u64), &mut to)?;
            to.write_all(&sections.all[n].data)?;
            end = offset + sections.all[n].data.len();
        }
        to.flush()
    }

    /// The length that the file would have, and its [checksum](crate::ArtifactFile::checksum).
    pub fn length_and_checksum(&self) -> io::Result<(usize, u64)> {
        let sections = self.sections()?;
        let (placed, length) = sections.lay_out();
        Ok((length, checksum(&sections.table(&placed))))
    }

    fn sections(&self) -> io::Result<Sections> {
        let mut sections = Sections::default();
        let variants = self.variants.iter().map(|variant| sections.add_variant(variant));
        let manifest =
            Manifest { interface: self.interface.clone(), variants: variants.collect::<io::Result<_>>()? };
        // The manifest must come last, even if some other section had the same bytes.
        sections.by_checksum.clear();
        sections.add_json(&manifest)?;
        Ok(sections)
    }
}
