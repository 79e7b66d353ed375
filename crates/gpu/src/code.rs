//! Builds an artifact's code, through a cache of the drivers' native binaries.

use std::ffi::CString;
use std::fmt::Display;
use std::sync::Arc;

use precast_access::Readers;
use precast_artifact::{Arch, Target};
use precast_cache::{Cache, Key};
use precast_device::{Code, CodeFormat, DeviceError, Kernel, Module, Result, Workgroup};
use twox_hash::XxHash3_128;

use crate::hardware::Hardware;
use crate::unfuse::unfused;
use crate::{Api, Built, Image, KernelInfo};

pub struct EntryPoint<A: Api> {
    pub name: String,
    pub kernel: Arc<A::Kernel>,
    pub info: KernelInfo,
    pub hardware: Arc<Hardware<A>>,
}

impl<A: Api> Hardware<A> {
    pub fn load(self: &Arc<Self>, code: Code<'_>) -> Result<Module> {
        code.check(&self.attributes)?;
        // A model that only copies has no kernel, and drivers refuse an empty module.
        if code.entry_points.is_empty() {
            return Ok(Module { kernels: Vec::new(), build_log: String::new() });
        }
        let unfused = if self.properties.has_fma { None } else { unfused(code.format, code.image) };
        let code = Code { image: unfused.as_deref().unwrap_or(code.image), ..code };
        let image = match code.format {
            CodeFormat::Spirv => Image::Spirv(code.image),
            CodeFormat::OpenClC => Image::Source(code.image),
            CodeFormat::Ptx => Image::Ptx { text: code.image, starts_early: code.starts_early },
            CodeFormat::Elf | CodeFormat::Linked => unreachable!("no GPU declares it"),
        };
        let stored = Cache::from_environment().map(|cache| StoredBinary::new(cache, self, code.image));
        let restored = stored.as_ref().and_then(|stored| stored.read());
        // A driver that was updated and kept its version may refuse what it once gave.
        let restored = restored.and_then(|binary| self.api.build(Image::Native(&binary)).program.ok());
        let (program, build_log) = match restored {
            Some(program) => (program, String::new()),
            None => {
                let Built { program, log } = self.api.build(image);
                let program =
                    program.map_err(|error| DeviceError::Load(format!("{error}\n{log}").trim().into()))?;
                if let Some(stored) = stored
                    && let Some(binary) = self.api.native_binary(&program)
                {
                    stored.write(&binary);
                }
                (program, log)
            }
        };
        let entry_point = |name: &String| self.entry_point(&program, name);
        Ok(Module { kernels: code.entry_points.iter().map(entry_point).collect::<Result<_>>()?, build_log })
    }

    fn entry_point(self: &Arc<Self>, program: &A::Program, name: &str) -> Result<Kernel> {
        let symbol = CString::new(name).map_err(|error| refusal(name, error))?;
        let (kernel, info) = self.api.kernel(program, &symbol).map_err(|error| refusal(name, error))?;
        let entry_point =
            EntryPoint { name: name.to_owned(), kernel: Arc::new(kernel), info, hardware: self.clone() };
        entry_point.check_limits(info.workgroup, info.local_bytes)?;
        Ok(Arc::new(entry_point))
    }
}

fn refusal(kernel: &str, why: impl Display) -> DeviceError {
    DeviceError::Load(format!("kernel {kernel:?}: {why}"))
}

impl<A: Api> EntryPoint<A> {
    /// Refuses a workgroup of this size and shared memory, if the device cannot run it.
    fn check_limits(&self, size: [usize; 3], local_bytes: usize) -> Result<()> {
        let Hardware { properties, attributes, .. } = &*self.hardware;
        let (items, device) = (size.into_iter().fold(1, usize::saturating_mul), &attributes.name);
        let most_items = self.info.most_items.unwrap_or(usize::MAX).min(properties.workgroup_items);
        let (why, workgroup_items) = if items > most_items {
            let help = Target::new(Arch::Gpu, &[]).with_fewer_items(most_items).map(|smaller| {
                format!(
                    "\nhelp: compile the model with +items={} after its target",
                    smaller.workgroup_items()
                )
            });
            let why =
                format!("its workgroups have {items} work-items, and {device} takes at most {most_items}");
            (why + &help.unwrap_or_default(), Some(most_items))
        } else if local_bytes > properties.local_bytes {
            (
                format!(
                    "it needs {local_bytes} bytes of local memory, and {device} has {}",
                    properties.local_bytes
                ),
                None,
            )
        } else {
            return Ok(());
        };
        Err(DeviceError::BeyondLimits { reason: format!("kernel {:?}: {why}", self.name), workgroup_items })
    }

    /// Refuses a launch that does not suit the kernel or the device.
    pub fn check_launch(&self, workgroup: Workgroup, arguments: usize) -> Result<()> {
        let (size, KernelInfo { workgroup: required, arguments: taken, .. }) =
            (workgroup.size.map(|count| count as usize), self.info);
        if let Some(taken) = taken.filter(|&taken| taken != arguments) {
            Err(refusal(&self.name, format!("it takes {taken} arguments, not {arguments}")))
        } else if required != [0; 3] && required != size {
            Err(refusal(&self.name, format!("it is written for workgroups of {required:?}, not {size:?}")))
        } else {
            self.check_limits(size, workgroup.shared_bytes)
        }
    }
}

/// A native binary's entry in the cache. It starts with a checksum, as drivers run what they are given.
struct StoredBinary {
    cache: Cache,
    key: Key,
}

impl StoredBinary {
    fn new<A: Api>(cache: Cache, hardware: &Hardware<A>, image: &[u8]) -> Self {
        let (version, device) = (env!("CARGO_PKG_VERSION"), &hardware.attributes.description);
        Self { cache, key: Key::of(&(A::KIND, version, device, image)) }
    }

    fn read(&self) -> Option<Vec<u8>> {
        let entry = self.cache.get(&self.key)?;
        let (checksum, binary) = entry.split_first_chunk()?;
        (u128::from_le_bytes(*checksum) == XxHash3_128::oneshot(binary)).then(|| binary.to_vec())
    }

    fn write(&self, binary: &[u8]) {
        // Code can show a model's constants, and who may read this model is not known here.
        self.cache.put(&self.key, &Readers::default(), |file| {
            file.write_all(&XxHash3_128::oneshot(binary).to_le_bytes())?;
            file.write_all(binary)
        });
    }
}
