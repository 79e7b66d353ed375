//! ONNX Runtime through its C API, where Python's overhead or its lock would decide the contest. It
//! serves models whose inputs are `f32` or `i64`, and whose outputs are `f32`.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char};
use std::ptr::{null, null_mut};
use std::time::Instant;

use anyhow::{Result, bail, ensure};
use ort_sys::ONNXTensorElementDataType::{
    ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT as FLOAT, ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64 as INT64,
};
use ort_sys::{ORT_API_VERSION, OrtApi, OrtApiBase, OrtLoggingLevel, OrtSession, OrtValue};
use precast::{DType, Tensor};

use crate::Job;
use crate::orders::answer_shared;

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

// SAFETY: a value belongs to no thread.
unsafe impl Send for Value<'_> {}

impl Value<'_> {
    fn tensor(&self) -> Result<Tensor> {
        let Self(api, value) = *self;
        let (info, data) =
            (create!(api.GetTensorTypeAndShape(value)), create!(api.GetTensorMutableData(value)));
        let (mut rank, mut dtype) = (0, FLOAT);
        call!(api.GetTensorElementType(info, &mut dtype));
        ensure!(dtype == FLOAT, "an output is {dtype:?}");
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

/// A session, and the arguments of its runs.
struct Session<'a> {
    api: &'a OrtApi,
    session: *mut OrtSession,
    input_names: Vec<*const c_char>,
    inputs: Vec<*const OrtValue>,
    output_names: Vec<*const c_char>,
}

// SAFETY: any number of threads may run a session at once, and a run only reads its arguments.
unsafe impl Sync for Session<'_> {}

impl<'a> Session<'a> {
    fn run(&self) -> Result<Vec<Value<'a>>> {
        let (api, names, mut outputs) =
            (self.api, &self.output_names, vec![null_mut(); self.output_names.len()]);
        call!(api.Run(
            self.session,
            null(),
            self.input_names.as_ptr(),
            self.inputs.as_ptr(),
            self.inputs.len(),
            names.as_ptr(),
            names.len(),
            outputs.as_mut_ptr()
        ));
        Ok(outputs.into_iter().map(|value| Value(api, value)).collect())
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
    let mut session = Session { api, session, input_names: vec![], inputs: vec![], output_names: vec![] };
    for (name, tensor) in &job.inputs {
        let (shape, bytes) = (tensor.shape(), tensor.bytes());
        let dtype = match tensor.dtype() {
            DType::F32 => FLOAT,
            DType::I64 => INT64,
            other => bail!("{name} is {other}"),
        };
        let input = create!(api.CreateTensorAsOrtValue(allocator, shape.as_ptr().cast(), shape.len(), dtype));
        let data = create!(api.GetTensorMutableData(input));
        // SAFETY: the value has the tensor's type and shape.
        unsafe { data.cast::<u8>().copy_from(bytes.as_ptr(), bytes.len()) };
        session.input_names.push(CString::new(&**name)?.into_raw());
        session.inputs.push(input);
    }
    let mut outputs = 0;
    call!(api.SessionGetOutputCount(session.session, &mut outputs));
    for index in 0..outputs {
        session.output_names.push(create!(api.SessionGetOutputName(session.session, index, allocator)));
    }
    answer_shared(start, || Ok(|| session.run()), |outputs| outputs.iter().map(Value::tensor).collect())
}
