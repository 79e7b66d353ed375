//! Modules, which the driver compiles from PTX, and their kernels.

use std::ffi::{CStr, c_char};
use std::ptr::without_provenance_mut;
use std::sync::Arc;

use precast_gpu::bindings::{one, text};
use precast_gpu::{ApiError, Built, Handle};

use crate::context::{Context, Object};
use crate::sys::*;

const LOG_BYTES: usize = 16 << 10;

/// The shared memory that a kernel may have without asking.
const DEFAULT_SHARED_BYTES: usize = 48 << 10;

/// Compiled code.
pub struct Module {
    object: Object,
    starts_early: bool,
}

/// An entry point, which keeps its module loaded.
#[derive(Clone)]
pub struct Kernel {
    pub(crate) function: Handle,
    module: Arc<Module>,
}

impl Module {
    pub(crate) fn build(context: &Arc<Context>, ptx: &[u8], starts_early: bool) -> Built<Arc<Self>> {
        let ptx = [ptx, b"\0"].concat();
        let mut logs: [Vec<c_char>; 2] = [vec![0; LOG_BYTES], vec![0; LOG_BYTES]];
        let mut options = vec![
            (CU_JIT_ERROR_LOG_BUFFER, logs[0].as_mut_ptr()),
            (CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES, without_provenance_mut(LOG_BYTES)),
            (CU_JIT_INFO_LOG_BUFFER, logs[1].as_mut_ptr()),
            (CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES, without_provenance_mut(LOG_BYTES)),
        ];
        if context.adapter.version >= since::SPLIT_COMPILE {
            let threads = std::thread::available_parallelism().map_or(1, usize::from);
            options.push((CU_JIT_SPLIT_COMPILE, without_provenance_mut(threads)));
        }
        let (mut names, mut values): (Vec<_>, Vec<_>) = options.into_iter().unzip();
        // SAFETY: the text ends with a zero, and the logs are as long as they are said to be.
        let object = unsafe {
            let (count, names, values) = (names.len() as u32, names.as_mut_ptr(), values.as_mut_ptr());
            context.object(
                |cu, out| cu.cuModuleLoadDataEx(out, ptx.as_ptr(), count, names, values),
                Loader::cuModuleUnload,
            )
        };
        let starts_early = starts_early && context.adapter.has_programmatic_edges;
        let log = logs.map(|log| text(&log)).join("\n").trim().to_owned();
        Built { program: object.map(|object| Arc::new(Self { object, starts_early })), log }
    }

    pub(crate) fn kernel(self: &Arc<Self>, name: &CStr) -> Result<Kernel, ApiError> {
        let Object { handle, context, .. } = &self.object;
        // SAFETY: the module is loaded.
        let function =
            context.enter(|cu| one(|out| unsafe { cu.cuModuleGetFunction(out, *handle, name.as_ptr()) }))?;
        Ok(Kernel { function, module: self.clone() })
    }
}

impl Kernel {
    /// Whether it waits for the kernel before it, and lets the next start.
    pub(crate) fn starts_early(&self) -> bool {
        self.module.starts_early
    }

    /// How many parameters it has, if the driver can say. It refuses the first index past their end.
    pub(crate) fn count_parameters(&self) -> Result<Option<usize>, ApiError> {
        let context = &self.module.object.context;
        if context.adapter.version < since::PARAMETER_INFO {
            return Ok(None);
        }
        context.enter(|cu| {
            let mut count = 0;
            loop {
                // SAFETY: it is given space for both answers.
                match unsafe { cu.cuFuncGetParamInfo(self.function, count, &mut 0, &mut 0) } {
                    Ok(()) => count += 1,
                    Err(error) if error.result == "CUDA_ERROR_INVALID_VALUE" => return Ok(Some(count)),
                    Err(error) => return Err(error),
                }
            }
        })
    }

    /// Lets it be launched with `bytes` of shared memory. It is allowed all that there is, so that
    /// launches of different sizes do not undo each other's request.
    pub(crate) fn allow_shared(&self, bytes: usize) -> Result<(), ApiError> {
        if bytes <= DEFAULT_SHARED_BYTES {
            return Ok(());
        }
        let (context, name) = (&self.module.object.context, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES);
        // SAFETY: the module is loaded.
        context.enter(|cu| unsafe {
            cu.cuFuncSetAttribute(self.function, name, context.adapter.shared_bytes as i32)
        })
    }
}

impl PartialEq for Kernel {
    fn eq(&self, other: &Self) -> bool {
        self.function == other.function
    }
}
