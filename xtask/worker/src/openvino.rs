//! OpenVINO in its throughput mode, through its C API. It serves models whose outputs are `f32`.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr::null_mut;
use std::slice;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, bail, ensure};
use libloading::Library;
use precast::{DType, Tensor};

use crate::Job;
use crate::orders::answer_shared;

/// An object of the API.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct Handle(*mut c_void);

// SAFETY: threads may share a compiled model, and each request has one caller at a time.
unsafe impl Send for Handle {}
// SAFETY: as above.
unsafe impl Sync for Handle {}

/// `ov_shape_t`.
#[repr(C)]
struct Shape {
    rank: i64,
    sizes: *const usize,
}

/// Calls a function of the API, and returns its failure if it has one.
macro_rules! call {
    ($api:ident.$function:ident($($argument:expr => $type:ty),*)) => {
        // SAFETY: the types are those of OpenVINO's headers, and each argument outlives the call.
        unsafe {
            let function = $api.get::<unsafe extern "C" fn($($type),*) -> c_int>(stringify!($function).as_bytes())?;
            if function($($argument),*) != 0 {
                let message = $api.get::<unsafe extern "C" fn() -> *const c_char>(b"ov_get_last_err_msg")?();
                bail!("{}: {:?}", stringify!($function), (!message.is_null()).then(|| CStr::from_ptr(message)));
            }
        }
    };
}

/// [`call!`] for a function whose last argument is where it puts a new object.
macro_rules! create {
    ($api:ident.$function:ident($($argument:expr => $type:ty),*)) => {{
        let mut created = Handle(null_mut());
        call!($api.$function($($argument => $type,)* &mut created => *mut Handle));
        created
    }};
}

/// A request, which owns its inputs and outputs, so that a run copies neither.
struct Request<'a>(&'a Library, Handle);

impl<'a> Request<'a> {
    fn new(api: &'a Library, model: Handle, job: &Job) -> Result<Self> {
        let request = create!(api.ov_compiled_model_create_infer_request(model => Handle));
        for (name, given) in &job.inputs {
            let name = CString::new(&**name)?;
            let input =
                create!(api.ov_infer_request_get_tensor(request => Handle, name.as_ptr() => *const c_char));
            let shape = Shape { rank: given.shape().len() as i64, sizes: given.shape().as_ptr() };
            call!(api.ov_tensor_set_shape(input => Handle, shape => Shape));
            let (data, length) = memory(api, input)?;
            ensure!(length == given.bytes().len(), "OpenVINO gives {name:?} another type");
            // SAFETY: the tensor has that many bytes.
            unsafe { data.copy_from(given.bytes().as_ptr(), length) };
        }
        Ok(Self(api, request))
    }

    /// Only an asynchronous run is queued for the next free stream.
    fn run(&self) -> Result<()> {
        let Self(api, request) = *self;
        call!(api.ov_infer_request_start_async(request => Handle));
        call!(api.ov_infer_request_wait(request => Handle));
        Ok(())
    }

    fn output(&self, index: usize) -> Result<Tensor> {
        let Self(api, request) = *self;
        let output =
            create!(api.ov_infer_request_get_output_tensor_by_index(request => Handle, index => usize));
        let (mut shape, (data, length)) = (Shape { rank: 0, sizes: [].as_ptr() }, memory(api, output)?);
        call!(api.ov_tensor_get_shape(output => Handle, &mut shape => *mut Shape));
        // SAFETY: a shape has `rank` sizes, and the tensor has that many bytes.
        let (sizes, bytes) = unsafe {
            (slice::from_raw_parts(shape.sizes, shape.rank as usize), slice::from_raw_parts(data, length))
        };
        Ok(Tensor::from_bytes(DType::F32, sizes, bytes.to_vec())?)
    }
}

fn memory(api: &Library, tensor: Handle) -> Result<(*mut u8, usize)> {
    let mut length = 0;
    call!(api.ov_tensor_get_byte_size(tensor => Handle, &mut length => *mut usize));
    Ok((create!(api.ov_tensor_data(tensor => Handle)).0.cast(), length))
}

/// OpenVINO chooses its own streams and threads. What is made here lasts as long as the process.
pub fn serve(library: &str, job: &Job) -> Result<()> {
    // SAFETY: the library is OpenVINO's, and is never unloaded.
    let api = &*Box::leak(Box::new(unsafe { Library::new(library) }?));
    let (start, path, core) = (Instant::now(), CString::new(&*job.model)?, create!(api.ov_core_create()));
    let properties = [[c"PERFORMANCE_HINT", c"THROUGHPUT"], [c"INFERENCE_PRECISION_HINT", c"f32"]];
    let properties = properties.map(|pair| pair.map(CStr::as_ptr));
    let model = create!(api.ov_core_compile_model_from_file_props(
        core => Handle,
        path.as_ptr() => *const c_char,
        c"CPU".as_ptr() => *const c_char,
        properties.len() => usize,
        properties.as_ptr() => *const [*const c_char; 2]
    ));
    let mut outputs = 0;
    call!(api.ov_compiled_model_outputs_size(model => Handle, &mut outputs => *mut usize));
    let new_caller = || {
        let request = Arc::new(Request::new(api, model, job)?);
        Ok(move || request.run().map(|()| request.clone()))
    };
    answer_shared(start, new_caller, |request| (0..outputs).map(|index| request.output(index)).collect())
}
