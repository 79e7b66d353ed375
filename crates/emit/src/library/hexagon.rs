//! What a Hexagon library holds besides its kernels, and how it is linked.
//!
//! It holds the remote method that runs a list of commands, and as data, the program that loads it
//! under the emulator. So it is all that either device needs.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use object::LittleEndian;
use object::elf::{PF_W, PT_LOAD};
use object::read::elf::{ElfFile32, ProgramHeader};
use precast_artifact::Target;
use precast_kernel::{Kernel, vtcm};

use super::build::{Build, folder_error, hexagon_flags, object_name};
use crate::c::Unit;
use crate::linker::Linker;
use crate::{Error, Source};

const SIMULATOR: &str = "simulator.c";

const PAGE_BYTES: u32 = 4096;

/// What lld needs to lay out a library as the SDK's linker does by itself.
const LLD_LAYOUT: [&str; 5] = ["--no-rosegment", "-z", "norelro", "-z", "separate-loadable-segments"];

/// Exports the linked program as `precast_simulator`.
const EMBEDDING: &str = r#"	.section .rodata
	.globl precast_simulator
	.type precast_simulator, @object
precast_simulator:
	.incbin "simulator"
	.size precast_simulator, . - precast_simulator
"#;

/// The headers and the units of the code around `kernels`.
pub fn sources(kernels: &[Kernel], target: &Target) -> (Vec<Source>, Vec<Unit>) {
    let source = |name: &str, text: &str| Source { name: name.into(), text: text.into() };
    let peaks: Vec<_> = kernels.iter().map(vtcm::peak).collect();
    let figures = [
        ("CAPACITY", target.vtcm_bytes()),
        ("ALIGNMENT", vtcm::ALIGNMENT),
        ("NEEDED", peaks.iter().map(|peak| peak.bytes).max().unwrap_or(0)),
        ("DEPTH", peaks.iter().map(|peak| peak.arrays).max().unwrap_or(0)),
    ];
    let figures = figures.map(|(name, value)| format!("#define VTCM_{name} {value}u\n")).concat();
    let units = [
        source("builtins.c", include_str!("../hexagon/builtins.c")),
        source("executor.c", include_str!("../hexagon/executor.c")),
        source(SIMULATOR, include_str!("../hexagon/simulator.c")),
    ];
    let headers = vec![
        source("imports.h", include_str!("../hexagon/imports.h")),
        source("linux.h", include_str!("../hexagon/linux.h")),
        source("remote.h", include_str!("../hexagon/remote.h")),
        source("threads.h", include_str!("../hexagon/threads.h")),
        source("vtcm.h", &figures),
        source("workers.h", include_str!("../hexagon/workers.h")),
    ];
    (headers, units.map(|source| Unit { source, kernels: 0 }).into())
}

/// Says what a DSP's loader would refuse in a library's layout. It takes a segment of code and one of data,
/// and protects each by whole pages.
fn check_segments(library: &[u8]) -> Result<(), String> {
    let file = ElfFile32::<LittleEndian>::parse(library).map_err(|error| error.to_string())?;
    let loads = file.elf_program_headers().iter().filter(|header| header.p_type(LittleEndian) == PT_LOAD);
    let is_written: Vec<_> = loads.clone().map(|header| header.p_flags(LittleEndian) & PF_W != 0).collect();
    let mut starts = loads.flat_map(|header| [header.p_offset(LittleEndian), header.p_vaddr(LittleEndian)]);
    let fault = match starts.find(|start| !start.is_multiple_of(PAGE_BYTES)) {
        _ if is_written != [false, true] => format!("{} loadable segments", is_written.len()),
        Some(start) => format!("a segment that starts at {start:#x}"),
        None => return Ok(()),
    };
    Err(format!(
        "its library has {fault}, and a DSP loads only one of code and then one of data, \
         each starting on a page of {PAGE_BYTES} bytes"
    ))
}

impl Build<'_> {
    pub(super) fn link_for_hexagon(&self, linker: &Linker, units: &[Unit]) -> Result<Vec<u8>, Error> {
        let objects = |is_wanted: &dyn Fn(&str) -> bool| -> Vec<PathBuf> {
            let wanted = units.iter().filter(|unit| is_wanted(&unit.source.name));
            wanted.map(|unit| self.folder.join(object_name(unit))).collect()
        };
        let program = objects(&|name| [SIMULATOR, "builtins.c", "support.c"].contains(&name));
        self.link_with(linker, "simulator", &program, &["-static", "-s"], |_| Ok(()))?;
        fs::write(self.folder.join("embedded.s"), EMBEDDING).map_err(folder_error)?;
        self.run(
            self.compiler.compiling().args(hexagon_flags(self.dialect.target)).args(["-c", "embedded.s"]),
        )?;

        let mut library = objects(&|name| name != SIMULATOR);
        library.push(self.folder.join("embedded.o"));
        let mut flags = vec!["-shared", "-Bsymbolic", "--hash-style=sysv", "-z", "max-page-size=4096"];
        flags.extend((!self.dialect.options.debug).then_some("-s"));
        let link = |more: &[&str]| {
            self.link_with(linker, "kernels.so", &library, &[&flags, more].concat(), check_segments)
        };
        match linker {
            Linker::Lld(_) => link(&[&LLD_LAYOUT[..], &["-z", "defs"]].concat()),
            // Any program or function may be lld underneath, and other linkers do not know its flags.
            _ => link(&[]).or_else(|first| link(&LLD_LAYOUT).map_err(|_| first)),
        }
    }

    fn link_with(
        &self,
        linker: &Linker,
        name: &str,
        objects: &[PathBuf],
        flags: &[&str],
        check: fn(&[u8]) -> Result<(), String>,
    ) -> Result<Vec<u8>, Error> {
        let output = self.folder.join(name);
        let run = |mut command: Command, libraries: &[PathBuf]| {
            // A program has no use for a shared library.
            let suits = |library: &&PathBuf| {
                flags.contains(&"-shared") || library.extension().is_some_and(|end| end == "a")
            };
            command.args(flags).arg("-o").arg(&output).args(objects).args(libraries.iter().filter(suits));
            self.log_link(&command);
            let problem = match self.run(&mut command) {
                Err(Error::Unusable { reason, .. }) => Some(reason),
                Err(Error::Failed { status, log, .. }) => {
                    Some(format!("{status}\n{log}").trim_end().to_owned())
                }
                outcome => outcome.map(|()| None)?,
            };
            Ok((command.get_program().display().to_string(), problem))
        };
        let (linker, problem) = match linker {
            Linker::Lld(command) => run(command(), &[])?,
            Linker::Program(program, libraries) => run(precast_os::programs::command(program), libraries)?,
            Linker::Function(name, link) => {
                self.log_link(Command::new(name).args(flags).arg("-o").arg(&output).args(objects));
                (name.clone(), link(&output, objects, flags).err().map(|error| error.to_string()))
            }
        };
        let linked =
            problem.map_or_else(|| fs::read(&output).map_err(|_| format!("it did not write {name}")), Err);
        let checked = linked.and_then(|file| match file.starts_with(b"\x7fELF") {
            true => check(&file).map(|()| file),
            false => Err(format!("the {name} that it wrote is not an ELF file")),
        });
        checked.map_err(|problem| Error::LinkFailed { linker, problem })
    }
}
