//! Reads an artifact in place, checking each section when it is first asked for.

use bytes::{Buf, Bytes};
use serde::de::DeserializeOwned;

use super::checksum::{checksum, checksums};
use super::{ENTRY_BYTES, FORMAT_VERSION, FormatError, HEADER_BYTES, MAGIC, Manifest, Section, VariantEntry};
use crate::{Interface, Lifetimes, Plan, Program, Source, Target, Variant};

/// What the manifest says of a variant, none of whose own bytes need be read for it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct VariantSummary {
    /// Its target's name.
    pub name: String,
    /// Its target, unless that is one that only a later precast knows.
    pub target: Option<Target>,
    /// The operating system that it needs.
    pub os: String,
    /// The length of its code.
    pub code_bytes: usize,
    /// The length of its constants, those that other variants share included.
    pub constant_bytes: usize,
    /// Whether it has debug information.
    pub debug: bool,
}

/// An artifact whose header, table and manifest have been checked.
#[derive(Debug)]
pub struct ArtifactFile {
    bytes: Bytes,
    version: u32,
    sections: Vec<Section>,
    manifest: Manifest,
}

fn damaged(what: impl Into<String>) -> FormatError {
    FormatError::Damaged(what.into())
}

fn mismatch(what: &str) -> FormatError {
    damaged(format!("the checksum of its {what} is wrong"))
}

/// The format's version and the table of sections, each of which lies inside the file.
fn read_front(file: &[u8]) -> Result<(u32, Vec<Section>), FormatError> {
    if file.is_empty() || !file.iter().zip(MAGIC).all(|(&byte, magic)| byte == magic) {
        return Err(FormatError::NotAnArtifact);
    }
    let has = file.len() as u64;
    let cut_off = FormatError::CutOff { has, needs: HEADER_BYTES as u64 };
    let mut header = file.get(MAGIC.len()..HEADER_BYTES).ok_or(cut_off)?;
    let (version, count) = (header.get_u32_le(), header.get_u32_le() as usize);
    let (needs, expected) = (header.get_u64_le(), header.get_u64_le());
    match version {
        0 => return Err(damaged("its format version is 0")),
        1..=FORMAT_VERSION => {}
        _ => return Err(FormatError::Newer(version)),
    }
    if has < needs {
        return Err(FormatError::CutOff { has, needs });
    } else if has > needs {
        return Err(damaged(format!("it has {has} bytes where its header says {needs}")));
    }
    let table = file[HEADER_BYTES..].get(..count * ENTRY_BYTES).filter(|table| checksum(table) == expected);
    let entry = |mut entry: &[u8]| {
        let (offset, length, checksum) = (entry.get_u64_le(), entry.get_u64_le(), entry.get_u64_le());
        match offset.checked_add(length).is_some_and(|end| end <= has) {
            true => Ok(Section { offset: offset as usize, length: length as usize, checksum }),
            false => Err(damaged("a section lies outside the file")),
        }
    };
    let entries = table.ok_or_else(|| mismatch("table of sections"))?.chunks(ENTRY_BYTES);
    Ok((version, entries.map(entry).collect::<Result<_, _>>()?))
}

impl Section {
    fn unchecked(&self, file: &Bytes) -> Bytes {
        file.slice(self.offset..self.offset + self.length)
    }

    fn checked(&self, file: &Bytes, what: &str) -> Result<Bytes, FormatError> {
        Some(self.unchecked(file))
            .filter(|data| checksum(data) == self.checksum)
            .ok_or_else(|| mismatch(what))
    }

    fn json<T: DeserializeOwned>(&self, file: &Bytes, what: &str) -> Result<T, FormatError> {
        serde_json::from_slice(&self.checked(file, what)?).map_err(|error| {
            FormatError::Unknown(format!("{what} is not one that this precast reads ({error})"))
        })
    }
}

impl VariantEntry {
    fn sections(&self) -> impl Iterator<Item = usize> {
        let sources = self.sources.iter().map(|&(_, section)| section);
        [self.code, self.program]
            .into_iter()
            .chain(self.plan)
            .chain(sources)
            .chain(self.constants.iter().copied())
    }
}

/// The methods that take a variant's position panic if there is no such variant.
impl ArtifactFile {
    /// Reads the front of a file and its manifest, and touches nothing else.
    pub fn parse(bytes: Bytes) -> Result<Self, FormatError> {
        let (version, sections) = read_front(&bytes)?;
        let last = sections.last().ok_or_else(|| damaged("it has no sections"))?;
        let manifest: Manifest = last.json(&bytes, "manifest")?;
        if manifest.variants.iter().flat_map(VariantEntry::sections).any(|n| n >= sections.len()) {
            return Err(damaged("its manifest names a section that it does not have"));
        }
        Ok(Self { bytes, version, sections, manifest })
    }

    /// The version of the format that the file is in.
    pub fn version(&self) -> u32 {
        self.version
    }

    /// The model's metadata, inputs and outputs.
    pub fn interface(&self) -> &Interface {
        &self.manifest.interface
    }

    /// The variants, in the order written.
    pub fn variants(&self) -> Vec<VariantSummary> {
        let summary = |entry: &VariantEntry| VariantSummary {
            name: entry.target.clone(),
            target: entry.target.parse().ok(),
            os: entry.os.clone(),
            code_bytes: self.sections[entry.code].length,
            constant_bytes: self.constant_lengths(entry).fold(0, usize::saturating_add),
            debug: !entry.sources.is_empty(),
        };
        self.manifest.variants.iter().map(summary).collect()
    }

    fn constant_lengths(&self, entry: &VariantEntry) -> impl Iterator<Item = usize> {
        entry.constants.iter().map(|&n| self.sections[n].length)
    }

    /// A variant's program, validated. Neither its code nor its constants are touched.
    pub fn program(&self, variant: usize) -> Result<Program, FormatError> {
        let entry = &self.manifest.variants[variant];
        let program: Program = self.sections[entry.program].json(&self.bytes, "program")?;
        program.validate(&self.constant_lengths(entry).collect::<Vec<_>>())?;
        Ok(program)
    }

    /// The plan that was solved when compiling, if the sizes in a variant's `program` are fixed.
    pub fn plan(&self, variant: usize, program: &Program) -> Result<Option<Plan>, FormatError> {
        let Some(section) = self.manifest.variants[variant].plan else { return Ok(None) };
        let plan = self.sections[section].json(&self.bytes, "memory plan")?;
        match Lifetimes::of(program).admits(&plan, program) {
            true => Ok(Some(plan)),
            false => Err(damaged("its memory plan does not fit its buffers")),
        }
    }

    /// A whole variant, whose code and constants are slices of the file. Its sections are checked,
    /// on at most `threads` threads, and no other variant's are touched.
    pub fn variant(&self, variant: usize, threads: usize) -> Result<Variant, FormatError> {
        let entry = &self.manifest.variants[variant];
        let unknown = |_| FormatError::Unknown(format!("target {:?} is unknown", entry.target));
        let source = |(name, n): &(String, usize)| {
            Ok(Source { name: name.clone(), text: self.sections[*n].checked(&self.bytes, "sources")? })
        };
        Ok(Variant {
            target: entry.target.parse().map_err(unknown)?,
            os: entry.os.clone(),
            code: self.sections[entry.code].checked(&self.bytes, "code")?,
            sources: entry.sources.iter().map(source).collect::<Result<_, FormatError>>()?,
            program: self.program(variant)?,
            constants: self.constants(entry, threads)?,
        })
    }

    fn constants(&self, entry: &VariantEntry, threads: usize) -> Result<Vec<Bytes>, FormatError> {
        let mut distinct = entry.constants.clone();
        distinct.sort_unstable();
        distinct.dedup();
        let sections = distinct.iter().map(|&n| self.sections[n]);
        let data: Vec<_> =
            sections.clone().map(|section| &self.bytes[section.offset..][..section.length]).collect();
        if !sections.map(|section| section.checksum).eq(checksums(&data, threads)) {
            return Err(mismatch("weights"));
        }
        Ok(entry.constants.iter().map(|&n| self.sections[n].unchecked(&self.bytes)).collect())
    }
}
