//! `hexagon-sim`: each library is loaded by its own program, under `qemu-hexagon`. All of them map
//! one file, which is the device's memory.

use std::fs::File;
use std::num::ParseIntError;
use std::path::PathBuf;
use std::ptr::NonNull;
use std::str::FromStr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{env, io};

use memmap2::MmapRaw;
use precast_artifact::Target;
use precast_device::{DeviceError, Result};
use precast_os::emulation::{self, memory_file};

use crate::driver::{Route, target};
use crate::emulator::Emulator;
use crate::heap::{Heap, MEMORY_BYTES, span};
use crate::library::Library;
use crate::link::{Clock, Handle, Link, Region, Span};

/// Only the pages that are written cost memory.
const FILE_BYTES: usize = MEMORY_BYTES + (1 << 19);

/// The call that tells the emulator's program how many HVX contexts are free, in its low byte.
const SET_CONTEXTS: u32 = 31 << 24;

/// The route to the device called `hexagon-sim`. What it is not told, it takes from the environment.
#[derive(Clone, Debug, Default)]
pub struct Simulator {
    /// The emulator: `PRECAST_HEXAGON_EMULATOR`, or else `qemu-hexagon` on the PATH.
    pub emulator: Option<PathBuf>,
    /// How long it may be silent before it is taken to hang: `PRECAST_HEXAGON_TIMEOUT`, or else 30 s.
    pub timeout: Option<Duration>,
    /// How much VTCM is free: `PRECAST_HEXAGON_VTCM`, or else all that a library's target has.
    pub vtcm_bytes: Option<u32>,
    /// How many HVX contexts it has: `PRECAST_HEXAGON_CONTEXTS`, or else 4.
    pub contexts: Option<u8>,
    /// How many of those another process holds.
    pub busy_contexts: u8,
}

fn number<T: FromStr<Err = ParseIntError>>(variable: &str) -> Result<Option<T>, String> {
    let parse = |text: String| {
        text.parse().map_err(|why| format!("{variable} is {text:?}, not a whole number that will do: {why}"))
    };
    env::var(variable).ok().filter(|text| !text.is_empty()).map(parse).transpose()
}

impl Simulator {
    fn emulator(&self) -> Result<PathBuf, String> {
        if !emulation::IS_SUPPORTED {
            return Err("it needs `qemu-hexagon`, which exists only for Linux; \
                        use a Linux machine's, through `precast serve`"
                .to_owned());
        }
        let variable = env::var_os("PRECAST_HEXAGON_EMULATOR").filter(|path| !path.is_empty());
        if let Some(path) = self.emulator.clone().or(variable.map(PathBuf::from)) {
            let missing = format!("PRECAST_HEXAGON_EMULATOR names {}, which is not a file", path.display());
            return if path.is_file() { Ok(path) } else { Err(missing) };
        }
        let folders = env::var_os("PATH").unwrap_or_default();
        let in_folder =
            |folder: PathBuf| ["qemu-hexagon", "qemu-hexagon-static"].map(|name| folder.join(name));
        env::split_paths(&folders).flat_map(in_folder).find(|path| path.is_file()).ok_or_else(|| {
            "there is no `qemu-hexagon` on the PATH; install QEMU 7.2 or later (`apt install qemu-user`), \
             or name it with PRECAST_HEXAGON_EMULATOR"
                .to_owned()
        })
    }
}

impl Route for Simulator {
    const NAME: &str = "hexagon-sim";
    const DESCRIPTION: &str = "Hexagon with HVX, emulated by QEMU";

    fn connect(&self) -> Result<(Target, Box<dyn Link>), String> {
        let seconds: u32 = number("PRECAST_HEXAGON_TIMEOUT")?.unwrap_or(30).max(1);
        let contexts = self.contexts.or(number("PRECAST_HEXAGON_CONTEXTS")?).unwrap_or(4).max(1);
        let link = SimulatorLink {
            emulator: self.emulator()?,
            timeout: self.timeout.unwrap_or(Duration::from_secs(seconds.into())),
            vtcm_bytes: self.vtcm_bytes.or(number("PRECAST_HEXAGON_VTCM")?).unwrap_or(u32::MAX),
            free_contexts: contexts.saturating_sub(self.busy_contexts),
            memory: OnceLock::new(),
        };
        // Code for the later architectures keeps to instructions that the emulator has.
        Ok((target(0x73, contexts.into(), None), Box::new(link)))
    }
}

struct Memory {
    file: File,
    /// The number that the file has in each emulator.
    descriptor: u32,
    map: MmapRaw,
}

impl Memory {
    fn new() -> io::Result<Self> {
        let file = memory_file()?;
        file.set_len(FILE_BYTES as u64)?;
        Ok(Self { map: MmapRaw::map_raw(&file)?, descriptor: emulation::descriptor(&file)?, file })
    }

    fn offset(&self, span: Span) -> Result<u32> {
        let offset = span.start.addr().get().wrapping_sub(self.map.as_ptr().addr());
        if offset < FILE_BYTES { Ok(offset as u32) } else { Err(DeviceError::foreign("buffer")) }
    }
}

struct SimulatorLink {
    emulator: PathBuf,
    timeout: Duration,
    vtcm_bytes: u32,
    free_contexts: u8,
    /// The one region, once it has been asked for.
    memory: OnceLock<Arc<Memory>>,
}

impl Link for SimulatorLink {
    fn clock(&self) -> Clock {
        Clock::Packets
    }

    /// Each library's program has as much as its target.
    fn vtcm_bytes(&self) -> Option<usize> {
        None
    }

    fn is_coherent(&self) -> bool {
        true
    }

    /// A crash ends only one library's emulator.
    fn is_lost(&self) -> bool {
        false
    }

    fn keep_mapped(&self, _: Span) -> bool {
        true
    }

    fn region(&self, bytes: usize, _: bool) -> Result<Region> {
        let refusal = |reason| DeviceError::OutOfMemory { bytes, reason };
        let memory = Arc::new(Memory::new().map_err(|error| refusal(error.to_string()))?);
        let taken = self.memory.set(memory.clone());
        taken.map_err(|_| {
            refusal(format!("too much is in use of the {MEMORY_BYTES} that a Hexagon DSP holds"))
        })?;
        let start = NonNull::new(memory.map.as_mut_ptr()).expect("a mapping has an address");
        Ok(Region { span: Span { start, bytes: FILE_BYTES }, _owner: Box::new(memory) })
    }

    fn open(&self, library: &Library<'_>, heap: &Heap) -> Result<Box<dyn Handle>> {
        let image = heap.holding(library.image)?;
        let memory = self.memory.get().expect("the image lies in the region").clone();
        let started = Emulator::start(&self.emulator, library.simulator()?, &memory.file, self.timeout);
        let mut emulator = started.map_err(|error| {
            DeviceError::Failed(format!(
                "the emulator {} cannot be started: {error}",
                self.emulator.display()
            ))
        })?;
        let start = [memory.descriptor, FILE_BYTES as u32, memory.offset(span(&image))?, self.vtcm_bytes];
        match emulator.exchange(&start).map_err(DeviceError::Failed)? {
            0 => {
                // A program of release 0.1.0 refuses this, and has no threads.
                emulator
                    .exchange(&[SET_CONTEXTS | u32::from(self.free_contexts)])
                    .map_err(DeviceError::Failed)?;
                Ok(Box::new(Program { emulator, memory, words: Vec::new() }))
            }
            _ => {
                Err(DeviceError::Failed(format!("{} does not answer as QEMU does", self.emulator.display())))
            }
        }
    }
}

struct Program {
    emulator: Emulator,
    memory: Arc<Memory>,
    words: Vec<u32>,
}

impl Handle for Program {
    unsafe fn invoke(&mut self, call: u32, buffers: &[Span]) -> Result<()> {
        self.words.clear();
        self.words.push(call);
        for &span in buffers {
            self.words.extend([self.memory.offset(span)?, span.bytes as u32]);
        }
        match self.emulator.exchange(&self.words).map_err(DeviceError::Failed)? {
            0 => Ok(()),
            code => Err(DeviceError::Failed(format!("the library refused a call, with error {code:#x}"))),
        }
    }
}
