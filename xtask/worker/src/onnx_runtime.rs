//! ONNX Runtime through its C API, for a model so small that Python's overhead would decide the
//! contest. It serves a model of one `f32` input and one `f32` output.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString};
use std::ptr::{null, null_mut};
use std::time::Instant;

use anyhow::{Result, bail};
use ort_sys::ONNXTensorElementDataType::ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT as FLOAT;
use ort_sys::{ORT_API_VERSION, OrtAllocatorType, OrtApi, OrtApiBase, OrtLoggingLevel, OrtMemType, OrtValue};
use precast::Tensor;

use crate::{Job, answer};

/// Calls a function of the API, and returns its failure if it has one.
macro_rules! call {
    ($api:ident.$function:ident($($argument:expr),*)) => {{
        // SAFETY: each argument is a live object of this API, or memory that outlives its use.
        let status = unsafe { ($api.$function)($($argument),*) }.0;
        if !status.is_null() {
            // SAFETY: a status holds a C string.
            bail!("{:?}", unsafe { CStr::from_ptr(($api.GetErrorMessage)(status)) });
        }
    }};
}

/// [`call!`] for a function whose last argument is where it puts a new object.
macro_rules! create {
    ($api:ident.$function:ident($($argument:expr),*)) => {{
        let mut created = null_mut();
        call!($api.$function($($argument,)* &mut created));
        created
    }};
}

/// An output, which ONNX Runtime allocates as precast's `run` does.
struct Value<'a>(&'a OrtApi, *mut OrtValue);

impl Value<'_> {
    fn tensor(&self) -> Result<Tensor> {
        let Self(api, value) = *self;
        let (info, data) =
            (create!(api.GetTensorTypeAndShape(value)), create!(api.GetTensorMutableData(value)));
        let mut rank = 0;
        call!(api.GetDimensionsCount(info, &mut rank));
        let mut shape = vec![0usize; rank];
        call!(api.GetDimensions(info, shape.as_mut_ptr().cast(), rank));
        // SAFETY: the value is a dense `f32` tensor of this shape.
        let values = unsafe { std::slice::from_raw_parts(data.cast::<f32>(), shape.iter().product()) };
        Ok(Tensor::new(shape, values.to_vec())?)
    }
}

impl Drop for Value<'_> {
    fn drop(&mut self) {
        // SAFETY: nothing else holds the value.
        unsafe { (self.0.ReleaseValue)(self.1) }
    }
}

/// What is made here lasts as long as the process, and so is not released.
pub fn serve(library: &str, job: &Job) -> Result<()> {
    // SAFETY: the library is ONNX Runtime, whose entry point has this type. It is never unloaded.
    let api = unsafe {
        let library = Box::leak(Box::new(libloading::Library::new(library)?));
        let base = library.get::<unsafe extern "system" fn() -> *const OrtApiBase>(b"OrtGetApiBase")?();
        &*((*base).GetApi)(ORT_API_VERSION)
    };
    let (start, model) = (Instant::now(), CString::new(&*job.model)?);
    let environment = create!(api.CreateEnv(OrtLoggingLevel::ORT_LOGGING_LEVEL_WARNING, c"bench".as_ptr()));
    call!(api.DisableTelemetryEvents(environment));
    let options = create!(api.CreateSessionOptions());
    call!(api.SetIntraOpNumThreads(options, job.threads as i32));
    let session = create!(api.CreateSession(environment, model.as_ptr(), options));

    let allocator = create!(api.GetAllocatorWithDefaultOptions());
    let input_name = create!(api.SessionGetInputName(session, 0, allocator)).cast_const();
    let output_name = create!(api.SessionGetOutputName(session, 0, allocator)).cast_const();
    let memory =
        create!(api.CreateCpuMemoryInfo(OrtAllocatorType::OrtArenaAllocator, OrtMemType::OrtMemTypeDefault));
    let (shape, mut values) = (job.inputs[0].1.shape(), job.inputs[0].1.values::<f32>()?.to_vec());
    let (data, bytes, sizes) = (values.as_mut_ptr().cast(), size_of_val(&values[..]), shape.as_ptr().cast());
    let input = create!(api.CreateTensorWithDataAsOrtValue(memory, data, bytes, sizes, shape.len(), FLOAT))
        .cast_const();
    let run = || Ok(Value(api, create!(api.Run(session, null(), &input_name, &input, 1, &output_name, 1))));
    answer(start, run, |output| Ok(vec![output.tensor()?]))
}
