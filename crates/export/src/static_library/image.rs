//! Lays out a variant's ELF library as it would lie in memory.
//!
//! Kernels reach their constants and each other by relative addresses, and nothing else. So the
//! image runs wherever a linker puts it, in an object file of any format.

use std::collections::BTreeMap;
use std::ops::Range;

use object::elf::{self, FileHeader64};
use object::read::elf::{ElfFile64, SectionHeader};
use object::{LittleEndian, Object, ObjectSection, ObjectSymbol, SymbolKind};
use precast_artifact::{LINKED_CODE_BYTES, Variant};
use twox_hash::XxHash3_64;

use crate::Error;
use crate::names::identifier;

/// An image starts at a multiple of this, because Arm's `adrp` counts in such pages on every system.
pub const PAGE_BYTES: usize = 4096;

pub struct Image {
    /// The identifier, where the ELF header would be, and each section at its address.
    pub bytes: Vec<u8>,
    /// Where each function lies, by a name that is a C identifier. The entry points are among them.
    pub functions: BTreeMap<String, Range<u64>>,
}

impl Image {
    pub fn of(variant: &Variant) -> Result<Self, Error> {
        Self::read(variant).map_err(|reason| Error::Unlinkable { target: variant.target.to_string(), reason })
    }

    /// The hash of the library, by which the runtime tells that data was compiled with this image.
    pub fn identifier(&self) -> &[u8] {
        &self.bytes[..LINKED_CODE_BYTES]
    }

    fn read(variant: &Variant) -> Result<Self, String> {
        let file = ElfFile64::<LittleEndian>::parse(&*variant.code).map_err(|error| error.to_string())?;
        let mut bytes = vec![0; size_of::<FileHeader64<LittleEndian>>()];
        bytes[..LINKED_CODE_BYTES].copy_from_slice(&XxHash3_64::oneshot(&variant.code).to_le_bytes());
        for section in file.sections() {
            let (header, name) = (section.elf_section_header(), section.name().unwrap_or_default());
            let has = |flag: u32| header.sh_flags(LittleEndian) & u64::from(flag) != 0;
            let is_contents = matches!(header.sh_type(LittleEndian), elf::SHT_PROGBITS | elf::SHT_NOBITS);
            // Linkers add these for a dynamic loader, even where no code refers to them.
            let is_for_loader = [".got", ".got.plt", ".relro_padding"].contains(&name);
            if !has(elf::SHF_ALLOC) || is_for_loader || section.size() == 0 {
                continue;
            } else if name.starts_with(".rel") {
                // Each form has a type of its own, as in `.rela.dyn` and the packed `.relr.dyn`.
                return Err("they have relocations".into());
            } else if !is_contents {
                continue;
            } else if has(elf::SHF_WRITE) {
                return Err(format!("they have writable data, in {name}"));
            }
            let (start, data) =
                (section.address() as usize, section.data().map_err(|error| error.to_string())?);
            bytes.resize(bytes.len().max(start + data.len()), 0);
            bytes[start..][..data.len()].copy_from_slice(data);
        }

        let symbols = file.symbols().chain(file.dynamic_symbols());
        let functions: BTreeMap<_, _> = symbols
            .filter(|symbol| symbol.kind() == SymbolKind::Text && symbol.is_definition())
            .filter_map(|symbol| {
                Some((identifier(symbol.name().ok()?), symbol.address()..symbol.address() + symbol.size()))
            })
            .collect();
        match variant.program.entry_points.iter().find(|name| !functions.contains_key(*name)) {
            Some(name) => Err(format!("they have no entry point {name:?}")),
            None => Ok(Self { bytes, functions }),
        }
    }
}
