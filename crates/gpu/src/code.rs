//! Builds an artifact's code, through a cache of the drivers' native binaries.

use std::ffi::CString;
use std::sync::Arc;

use precast_access::Readers;
use precast_artifact::Feature;
use precast_cache::{Cache, Key};
use precast_device::{Code, DeviceError, Kernel, Module, Result};
use twox_hash::XxHash3_128;

use crate::hardware::Hardware;
use crate::{Api, Built, Image, KernelInfo};

const SPIRV_MAGIC: [u8; 4] = 0x0723_0203_u32.to_le_bytes();

pub struct EntryPoint<A: Api> {
    pub name: String,
    pub kernel: Arc<A::Kernel>,
    pub arguments: usize,
    pub home: Arc<Hardware<A>>,
}

impl<A: Api> Hardware<A> {
    pub fn load(self: &Arc<Self>, code: Code<'_>) -> Result<Module> {
        // A model that only copies has no kernel, and drivers refuse an empty module.
        if code.entry_points.is_empty() {
            return Ok(Module { kernels: Vec::new(), build_log: String::new() });
        }
        let (image, needed) = match code.image.starts_with(&SPIRV_MAGIC) {
            true => (Image::Spirv(code.image), Feature::Spirv),
            false => (Image::Source(code.image), Feature::OpenClC),
        };
        if !self.attributes.target.has(needed) {
            return Err(DeviceError::Load(format!(
                "it needs {needed}, and {} has none",
                self.attributes.name
            )));
        }
        let stored = Cache::from_environment().map(|cache| StoredBinary::new(cache, self, code.image));
        let restored = stored.as_ref().and_then(|stored| stored.read());
        // A driver that was updated and kept its version may refuse what it once gave.
        let restored = restored.and_then(|binary| self.api.build(Image::Native(&binary)).program.ok());
        let (program, build_log) = match restored {
            Some(program) => (program, String::new()),
            None => {
                let Built { program, log } = self.api.build(image);
                let program = program
                    .map_err(|refusal| DeviceError::Load(format!("{refusal}\n{log}").trim().into()))?;
                if let Some(stored) = stored
                    && let Some(binary) = self.api.native_binary(&program)
                {
                    stored.write(&binary);
                }
                (program, log)
            }
        };
        let entry_point = |name: &String| {
            self.entry_point(&program, name)
                .map_err(|why| DeviceError::Load(format!("kernel {name:?}: {why}")))
        };
        Ok(Module { kernels: code.entry_points.iter().map(entry_point).collect::<Result<_>>()?, build_log })
    }

    fn entry_point(self: &Arc<Self>, program: &A::Program, name: &str) -> Result<Kernel, String> {
        let symbol = CString::new(name).map_err(|error| error.to_string())?;
        let (kernel, KernelInfo { workgroup, local_bytes, arguments }) =
            self.api.kernel(program, &symbol).map_err(|refusal| refusal.to_string())?;
        let (items, device) = (workgroup.iter().product::<usize>(), &self.attributes.name);
        let (most_items, most_bytes) = (self.properties.workgroup_items, self.properties.local_bytes);
        if items == 0 {
            Err("it states no workgroup size".to_owned())
        } else if items > most_items {
            Err(format!("its workgroups have {items} work-items, and those of {device} at most {most_items}"))
        } else if local_bytes > most_bytes {
            Err(format!("it needs {local_bytes} bytes of local memory, and {device} has {most_bytes}"))
        } else {
            let (name, kernel) = (name.to_owned(), Arc::new(kernel));
            Ok(Arc::new(EntryPoint { name, kernel, arguments, home: self.clone() }))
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
