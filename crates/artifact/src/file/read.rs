//! Reads an artifact a section at a time, and checks each one that is asked for.

use std::ops::Range;
use std::{fmt, io};

use bytes::{Buf, Bytes};
use serde::de::DeserializeOwned;

use super::checksum::{checksum, checksums};
use super::{ENTRY_BYTES, FORMAT_VERSION, FormatError, HEADER_BYTES, MAGIC, Manifest, Section, VariantEntry};
use crate::{
    ALIGNMENT, CodeFormat, Fallback, Interface, Lifetimes, Plan, Program, Source, Target, Variant, version1,
};

/// What the manifest says of a variant, none of whose own bytes need be read for it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct VariantSummary {
    /// Its target's name.
    pub name: String,
    /// Its target, unless that is one that only a later precast knows.
    pub target: Option<Target>,
    /// See [`Variant::os`].
    pub os: String,
    /// The form of its code, unless that is one that only a later precast knows.
    pub format: Option<CodeFormat>,
    /// The version of the kernel ABI that its code keeps to.
    pub abi: u32,
    /// The length of its code.
    pub code_bytes: usize,
    /// The length of its constants, those that other variants share included.
    pub constant_bytes: usize,
    /// Whether it has debug information.
    pub debug: bool,
}

impl VariantSummary {
    /// The one operating system that it runs under, if it does not run under all. Version 1 of the
    /// format names a system for a GPU's code too, which has no bearing on it.
    pub fn required_os(&self) -> Option<&str> {
        (self.os != crate::NO_OS && self.target.as_ref().is_none_or(Target::is_cpu)).then_some(&self.os)
    }
}

/// Gives a range of a file's bytes.
struct Reader(Box<dyn Fn(Range<usize>) -> io::Result<Bytes> + Send + Sync>);

impl Reader {
    fn read(&self, range: Range<usize>) -> Result<Bytes, FormatError> {
        self.0(range).map_err(|error| FormatError::Unreadable(error.to_string()))
    }
}

impl fmt::Debug for Reader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Reader")
    }
}

/// An artifact whose header, table and manifest have been checked.
#[derive(Debug)]
pub struct ArtifactFile {
    reader: Reader,
    version: u32,
    checksum: u64,
    sections: Vec<Section>,
    manifest: Manifest,
}

fn damaged(what: impl Into<String>) -> FormatError {
    FormatError::Damaged(what.into())
}

fn mismatch(what: &str) -> FormatError {
    damaged(format!("the checksum of its {what} is wrong"))
}

/// The format's version, the table's checksum, and its sections, each of which lies inside the file.
fn read_front(file: &Reader, length: usize) -> Result<(u32, u64, Vec<Section>), FormatError> {
    let start = file.read(0..length.min(HEADER_BYTES))?;
    if start.is_empty() || !start.iter().zip(MAGIC).all(|(&byte, magic)| byte == magic) {
        return Err(FormatError::NotAnArtifact);
    }
    let has = length as u64;
    let cut_off = FormatError::CutOff { has, needs: HEADER_BYTES as u64 };
    let mut header = start.get(MAGIC.len()..HEADER_BYTES).ok_or(cut_off)?;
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
    let end = HEADER_BYTES + count * ENTRY_BYTES;
    let table = (end <= length).then(|| file.read(HEADER_BYTES..end)).transpose()?;
    let table =
        table.filter(|table| checksum(table) == expected).ok_or_else(|| mismatch("table of sections"))?;
    let entry = |mut entry: &[u8]| {
        let (offset, length, checksum) = (entry.get_u64_le(), entry.get_u64_le(), entry.get_u64_le());
        match offset.checked_add(length).is_some_and(|end| end <= has) {
            true => Ok(Section { offset: offset as usize, length: length as usize, checksum }),
            false => Err(damaged("a section lies outside the file")),
        }
    };
    Ok((version, expected, table.chunks(ENTRY_BYTES).map(entry).collect::<Result<_, _>>()?))
}

impl Section {
    fn end(&self) -> usize {
        self.offset + self.length
    }

    fn checked(&self, file: &Reader, what: &str) -> Result<Bytes, FormatError> {
        Some(file.read(self.offset..self.end())?)
            .filter(|data| checksum(data) == self.checksum)
            .ok_or_else(|| mismatch(what))
    }

    fn json<T: DeserializeOwned>(&self, file: &Reader, what: &str) -> Result<T, FormatError> {
        parse_json(&self.checked(file, what)?, what)
    }
}

fn parse_json<T: DeserializeOwned>(text: &[u8], what: &str) -> Result<T, FormatError> {
    serde_json::from_slice(text)
        .map_err(|error| FormatError::Unknown(format!("{what} is not one that this precast reads ({error})")))
}

impl Variant {
    /// Its first program, and then its fallbacks.
    pub fn programs(&self) -> Result<Vec<Program>, FormatError> {
        let lengths: Vec<_> = self.constants.iter().map(Bytes::len).collect();
        let fallbacks = self.fallbacks.iter().map(|fallback| fallback.program(&self.program, &lengths));
        [Ok(self.program.clone())].into_iter().chain(fallbacks).collect()
    }
}

impl Fallback {
    /// The program, validated against the `first` of its variant and the lengths of their constants.
    pub fn program(&self, first: &Program, constants: &[usize]) -> Result<Program, FormatError> {
        let program: Program = parse_json(&self.0, "program")?;
        program.validate(constants)?;
        program.validate_beside(first)?;
        Ok(program)
    }
}

impl VariantEntry {
    fn sections(&self) -> impl Iterator<Item = usize> {
        let sources = self.sources.iter().map(|&(_, section)| section);
        [self.code, self.program]
            .into_iter()
            .chain(self.fallbacks.iter().copied())
            .chain(self.plan)
            .chain(sources)
            .chain(self.constants.iter().copied())
    }
}

/// The methods that take a variant's position panic if there is no such variant.
impl ArtifactFile {
    /// [`open`](Self::open) for a file that is in memory, whose sections are not copied.
    pub fn parse(bytes: Bytes) -> Result<Self, FormatError> {
        Self::open(bytes.len(), move |range| Ok(bytes.slice(range)))
    }

    /// Reads the front of a file and its manifest, and nothing else. `read` is asked for ranges
    /// within `length`, and gives the whole of each.
    pub fn open(
        length: usize,
        read: impl Fn(Range<usize>) -> io::Result<Bytes> + Send + Sync + 'static,
    ) -> Result<Self, FormatError> {
        let reader = Reader(Box::new(read));
        let (version, checksum, sections) = read_front(&reader, length)?;
        let last = sections.last().ok_or_else(|| damaged("it has no sections"))?;
        let mut manifest: Manifest = last.json(&reader, "manifest")?;
        if manifest.variants.iter().flat_map(VariantEntry::sections).any(|n| n >= sections.len()) {
            return Err(damaged("its manifest names a section that it does not have"));
        }
        for entry in manifest.variants.iter_mut().filter(|_| version == 1) {
            let format = entry.target.parse().map_or("", |target: Target| target.code_format().key());
            (entry.format, entry.abi) = (format.to_owned(), version1::KERNEL_ABI);
        }
        Ok(Self { reader, version, checksum, sections, manifest })
    }

    /// The version of the format that the file is in.
    pub fn version(&self) -> u32 {
        self.version
    }

    /// The checksum of its table of sections, which has the checksums of all else.
    pub fn checksum(&self) -> u64 {
        self.checksum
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
            format: CodeFormat::from_key(&entry.format),
            abi: entry.abi,
            code_bytes: self.sections[entry.code].length,
            constant_bytes: self.constant_lengths(entry).fold(0, usize::saturating_add),
            debug: !entry.sources.is_empty(),
        };
        self.manifest.variants.iter().map(summary).collect()
    }

    fn constant_lengths(&self, entry: &VariantEntry) -> impl Iterator<Item = usize> {
        entry.constants.iter().map(|&n| self.sections[n].length)
    }

    /// A variant's first program, validated. Its constants are not touched, nor its code unless the file is of
    /// version 1.
    pub fn program(&self, variant: usize) -> Result<Program, FormatError> {
        let entry = &self.manifest.variants[variant];
        let mut program: Program = self.sections[entry.program].json(&self.reader, "program")?;
        program.validate(&self.constant_lengths(entry).collect::<Vec<_>>())?;
        if let Some(format) = CodeFormat::from_key(&entry.format)
            && self.version == 1
            && format != CodeFormat::Elf
        {
            let code = self.sections[entry.code].checked(&self.reader, "code")?;
            version1::declare_workgroups(&mut program, format, &code)
                .ok_or_else(|| damaged("its code does not state the workgroup of every kernel"))?;
        }
        Ok(program)
    }

    /// The plan that was solved when compiling, if the sizes in a variant's `program` are fixed.
    pub fn plan(&self, variant: usize, program: &Program) -> Result<Option<Plan>, FormatError> {
        let Some(section) = self.manifest.variants[variant].plan else { return Ok(None) };
        let plan = self.sections[section].json(&self.reader, "memory plan")?;
        match Lifetimes::of(program).admits(&plan, program) {
            true => Ok(Some(plan)),
            false => Err(damaged("its memory plan does not fit its buffers")),
        }
    }

    /// A whole variant. Its sections are checked on at most `threads` threads, and no other
    /// variant's are read.
    pub fn variant(&self, variant: usize, threads: usize) -> Result<Variant, FormatError> {
        let entry = &self.manifest.variants[variant];
        let unknown = |what: &str, name: &str| FormatError::Unknown(format!("{what} {name:?} is unknown"));
        let source = |(name, n): &(String, usize)| {
            Ok(Source { name: name.clone(), text: self.sections[*n].checked(&self.reader, "sources")? })
        };
        let fallback = |&n: &usize| self.sections[n].checked(&self.reader, "program").map(Fallback);
        Ok(Variant {
            target: entry.target.parse().map_err(|_| unknown("target", &entry.target))?,
            format: CodeFormat::from_key(&entry.format)
                .ok_or_else(|| unknown("code format", &entry.format))?,
            abi: entry.abi,
            os: entry.os.clone(),
            code: self.sections[entry.code].checked(&self.reader, "code")?,
            sources: entry.sources.iter().map(source).collect::<Result<_, FormatError>>()?,
            program: self.program(variant)?,
            fallbacks: entry.fallbacks.iter().map(fallback).collect::<Result<_, _>>()?,
            constants: self.constants(entry, threads)?,
        })
    }

    fn constants(&self, entry: &VariantEntry, threads: usize) -> Result<Vec<Bytes>, FormatError> {
        let mut distinct = entry.constants.clone();
        distinct.sort_unstable_by_key(|&n| (self.sections[n].offset, n));
        distinct.dedup();
        // Neighbours are read as one range, which keeps their alignment and lets them share pages.
        let mut data = vec![Bytes::new(); self.sections.len()];
        for run in distinct.chunk_by(|&a, &b| self.sections[b].offset < self.sections[a].end() + ALIGNMENT) {
            let start = self.sections[run[0]].offset;
            let end = run.iter().map(|&n| self.sections[n].end()).fold(start, usize::max);
            let bytes = self.reader.read(start..end)?;
            for &n in run {
                data[n] = bytes.slice(self.sections[n].offset - start..self.sections[n].end() - start);
            }
        }
        let found = checksums(&distinct.iter().map(|&n| &data[n][..]).collect::<Vec<_>>(), threads);
        if !distinct.iter().map(|&n| self.sections[n].checksum).eq(found) {
            return Err(mismatch("weights"));
        }
        Ok(entry.constants.iter().map(|&n| data[n].clone()).collect())
    }
}
