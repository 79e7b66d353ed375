//! Loads an ELF shared object that needs no other, in the same way under every operating system.

use std::collections::HashMap;
use std::ops::Range;

use object::LittleEndian as LE;
use object::elf::{self, FileHeader64, Rela64};
use object::read::elf::{FileHeader, ProgramHeader, Rela, SectionHeader, SectionTable, Sym, SymbolTable};
use precast_os::code::{Pages, Protection, page_bytes};

type Header = FileHeader64<LE>;

/// The error ends a sentence about the code.
type Result<T> = std::result::Result<T, String>;

/// The most memory that a library may ask for. Those of the largest models need a few megabytes.
const MAX_BYTES: u64 = 1 << 30;

/// An architecture, and its kinds of relocation. Each of those fills a word.
struct Machine {
    number: u16,
    /// With the library's address and an addend.
    relative: u32,
    /// With a symbol's address and an addend.
    symbolic: [u32; 3],
}

#[cfg(target_arch = "x86_64")]
const MACHINE: Machine = Machine {
    number: elf::EM_X86_64,
    relative: elf::R_X86_64_RELATIVE,
    symbolic: [elf::R_X86_64_64, elf::R_X86_64_GLOB_DAT, elf::R_X86_64_JUMP_SLOT],
};
#[cfg(target_arch = "aarch64")]
const MACHINE: Machine = Machine {
    number: elf::EM_AARCH64,
    relative: elf::R_AARCH64_RELATIVE,
    symbolic: [elf::R_AARCH64_ABS64, elf::R_AARCH64_GLOB_DAT, elf::R_AARCH64_JUMP_SLOT],
};

/// A part of the library's memory. Zeros follow its data.
struct Segment<'a> {
    range: Range<usize>,
    data: &'a [u8],
    protection: Protection,
}

pub struct Library<'a> {
    image: &'a [u8],
    segments: Vec<Segment<'a>>,
    sections: SectionTable<'a, Header>,
    symbols: SymbolTable<'a, Header>,
}

fn damaged(error: object::Error) -> String {
    format!("it is not a whole ELF library: {error}")
}

impl<'a> Library<'a> {
    pub fn parse(image: &'a [u8]) -> Result<Self> {
        let header = Header::parse(image).map_err(damaged)?;
        if header.endian().is_err()
            || header.e_type(LE) != elf::ET_DYN
            || header.e_machine(LE) != MACHINE.number
        {
            return Err(format!("it is not a shared library for {}", std::env::consts::ARCH));
        }
        let segments = header.program_headers(LE, image).map_err(damaged)?;
        let segments = segments.iter().filter(|segment| segment.p_type(LE) == elf::PT_LOAD);
        let segments = segments.map(|segment| Segment::parse(segment, image)).collect::<Result<_>>()?;
        let sections = header.sections(LE, image).map_err(damaged)?;
        for section in sections.iter() {
            if section.sh_type(LE) == elf::SHT_INIT_ARRAY {
                return Err("it has initialisers, which kernels may not".to_owned());
            } else if section.sh_flags(LE) & u64::from(elf::SHF_TLS) != 0 {
                return Err("it has thread-local variables, which kernels may not".to_owned());
            }
        }
        let symbols = sections.symbols(LE, image, elf::SHT_DYNSYM).map_err(damaged)?;
        Ok(Self { image, segments, sections, symbols })
    }

    /// How far each of these functions is from the start of the loaded library.
    pub fn entry_points(&self, names: &[String]) -> Result<Vec<usize>> {
        let functions = self.symbols.iter().filter(|symbol| symbol.st_type() == elf::STT_FUNC);
        let offsets: HashMap<_, _> = functions
            .filter(|symbol| !symbol.is_undefined(LE))
            .filter_map(|symbol| {
                Some((self.symbols.symbol_name(LE, symbol).ok()?, symbol.st_value(LE) as usize))
            })
            .collect();
        let is_code = |offset: &usize| {
            self.segments
                .iter()
                .any(|part| part.protection == Protection::Execute && part.range.contains(offset))
        };
        let find = |name: &String| {
            let offset = offsets.get(name.as_bytes()).copied().filter(is_code);
            offset.ok_or_else(|| format!("it has no entry point {name:?}"))
        };
        names.iter().map(find).collect()
    }

    pub fn load(&self) -> Result<Pages> {
        let fill = |memory: &mut [u8]| {
            for Segment { range, data, .. } in &self.segments {
                memory[range.start..][..data.len()].copy_from_slice(data);
            }
            self.relocate(memory)
        };
        Pages::new(&protections(&self.segments, page_bytes())?, fill).map_err(|error| {
            format!(
                "the system gives this program no executable memory ({error}); where it never will, link the \
                 model into the program with `precast compile --static-library`"
            )
        })?
    }

    fn relocate(&self, memory: &mut [u8]) -> Result<()> {
        let start = memory.as_ptr().expose_provenance() as u64;
        let mut update = |offset: u64, value: &dyn Fn(u64) -> u64| {
            let word = memory.get_mut(offset as usize..).and_then(<[u8]>::first_chunk_mut);
            let word = word.ok_or("it has a relocation outside its memory")?;
            *word = value(u64::from_le_bytes(*word)).to_le_bytes();
            Result::Ok(())
        };
        let loaded =
            self.sections.iter().filter(|section| section.sh_flags(LE) & u64::from(elf::SHF_ALLOC) != 0);
        for section in loaded {
            if let Some((relocations, _)) = section.rela(LE, self.image).map_err(damaged)? {
                // Linkers leave a relocation of kind 0 in the place of one that they did not need.
                for relocation in relocations.iter().filter(|relocation| relocation.r_type(LE, false) != 0) {
                    let value = self.resolve(relocation, start)?;
                    update(relocation.r_offset(LE), &|_| value)?;
                }
            } else if let Some(mut offsets) = section.relr(LE, self.image).map_err(damaged)? {
                offsets.try_for_each(|offset| update(offset, &|word| word.wrapping_add(start)))?;
            } else if matches!(section.sh_type(LE), elf::SHT_REL | SHT_ANDROID_RELA | SHT_ANDROID_RELR) {
                return Err("its relocations are packed in a form that precast does not read".to_owned());
            }
        }
        Ok(())
    }

    /// The word that a relocation stands for, in a library that is loaded at `start`.
    fn resolve(&self, relocation: &Rela64<LE>, start: u64) -> Result<u64> {
        let kind = relocation.r_type(LE, false);
        let address = match relocation.symbol(LE, false) {
            _ if kind == MACHINE.relative => start,
            Some(number) if MACHINE.symbolic.contains(&kind) => {
                let symbol = self.symbols.symbol(number).map_err(damaged)?;
                if symbol.is_undefined(LE) {
                    let name = self.symbols.symbol_name(LE, symbol).map_err(damaged)?;
                    return Err(format!("it needs \"{}\" from another library", name.escape_ascii()));
                }
                start.wrapping_add(symbol.st_value(LE))
            }
            _ => return Err(format!("it has a relocation of kind {kind}, which kernels may not")),
        };
        Ok(address.wrapping_add_signed(relocation.r_addend(LE)))
    }
}

const SHT_ANDROID_RELA: u32 = 0x6000_0002;
const SHT_ANDROID_RELR: u32 = 0x6fff_ff00;

impl<'a> Segment<'a> {
    fn parse(header: &elf::ProgramHeader64<LE>, image: &'a [u8]) -> Result<Self> {
        let (start, bytes) = (header.p_vaddr(LE), header.p_memsz(LE));
        if start.saturating_add(bytes) > MAX_BYTES {
            return Err(format!("it asks for more than {} MiB of memory", MAX_BYTES >> 20));
        }
        let data = header.data(LE, image).ok().filter(|data| data.len() as u64 <= bytes);
        let protection = match (header.p_flags(LE) & elf::PF_W != 0, header.p_flags(LE) & elf::PF_X != 0) {
            (false, false) => Protection::Read,
            (true, false) => Protection::Write,
            (false, true) => Protection::Execute,
            (true, true) => return Err("it has a segment that is both writable and executable".to_owned()),
        };
        let range = start as usize..(start + bytes) as usize;
        Ok(Self { range, data: data.ok_or("a segment of it is cut off")?, protection })
    }
}

/// What each page needs. A linker that expected smaller pages may have put two segments in one.
fn protections(segments: &[Segment<'_>], page: usize) -> Result<Vec<Protection>> {
    let end = segments.iter().map(|segment| segment.range.end).max().unwrap_or(0);
    let mut pages = vec![Protection::Read; end.div_ceil(page).max(1)];
    for Segment { range, protection, .. } in
        segments.iter().filter(|part| part.protection != Protection::Read)
    {
        for page_protection in &mut pages[range.start / page..range.end.div_ceil(page)] {
            if ![Protection::Read, *protection].contains(page_protection) {
                let kib = page >> 10;
                return Err(format!(
                    "its code and data share one of this system's {kib} KiB pages; compile it again"
                ));
            }
            *page_protection = *protection;
        }
    }
    Ok(pages)
}

#[cfg(test)]
mod tests {
    use super::Protection::{Execute, Read, Write};
    use super::*;

    #[test]
    fn segments_may_share_a_large_page_unless_it_would_be_writable_and_executable() {
        let layout = |data: usize| {
            [(0..0x400, Read), (0x1000..0x4800, Execute), (0x5000..0x5100, Read), (data..data + 8, Write)]
                .map(|(range, protection)| Segment { range, data: &[], protection })
        };
        let small = protections(&layout(0x6f00), 4 << 10).unwrap();
        assert_eq!(small, [Read, Execute, Execute, Execute, Execute, Read, Write]);
        assert!(protections(&layout(0x6f00), 16 << 10).unwrap_err().contains("16 KiB"));
        assert_eq!(
            protections(&layout(0x1_5100), 16 << 10).unwrap(),
            [Execute, Execute, Read, Read, Read, Write]
        );
        assert_eq!(protections(&layout(0x1_5100), 64 << 10).unwrap(), [Execute, Write]);
    }
}
