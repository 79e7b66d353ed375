//! The values of `CUresult`, and how a call fails.

macro_rules! results {
    ($($name:ident = $value:literal),* $(,)?) => {
        $(pub const $name: i32 = $value;)*
        /// The name of each result, as a C string.
        pub const NAMES: &[(i32, &str)] =
            &[(0, "CUDA_SUCCESS\0"), $(($name, concat!("CUDA_ERROR_", stringify!($name), "\0"))),*];
    };
}

results! {
    INVALID_VALUE = 1, OUT_OF_MEMORY = 2, NOT_INITIALIZED = 3, DEINITIALIZED = 4, STUB_LIBRARY = 34,
    DEVICE_UNAVAILABLE = 46, NO_DEVICE = 100, INVALID_DEVICE = 101, INVALID_IMAGE = 200, INVALID_CONTEXT = 201,
    NO_BINARY_FOR_GPU = 209, ECC_UNCORRECTABLE = 214, INVALID_PTX = 218, JIT_COMPILER_NOT_FOUND = 221,
    UNSUPPORTED_PTX_VERSION = 222, OPERATING_SYSTEM = 304, INVALID_HANDLE = 400, NOT_FOUND = 500, NOT_READY = 600,
    ILLEGAL_ADDRESS = 700, LAUNCH_OUT_OF_RESOURCES = 701, LAUNCH_TIMEOUT = 702, CONTEXT_IS_DESTROYED = 709,
    ASSERT = 710, HARDWARE_STACK_ERROR = 714, ILLEGAL_INSTRUCTION = 715, MISALIGNED_ADDRESS = 716,
    INVALID_ADDRESS_SPACE = 717, INVALID_PC = 718, LAUNCH_FAILED = 719, NOT_PERMITTED = 800, NOT_SUPPORTED = 801,
    SYSTEM_DRIVER_MISMATCH = 803, GRAPH_EXEC_UPDATE_FAILURE = 910, UNKNOWN = 999,
}

/// Whether every later call in the context gives this result too.
pub fn is_sticky(result: i32) -> bool {
    matches!(
        result,
        ECC_UNCORRECTABLE | ILLEGAL_ADDRESS | LAUNCH_TIMEOUT | ASSERT | HARDWARE_STACK_ERROR..=LAUNCH_FAILED
    )
}

pub enum Failure {
    /// A result that a correct program can get.
    Result(i32),
    /// A breach of the API's rules, and the result that it gets.
    Violation(i32, String),
    /// The call must wait for cards that have been stopped.
    Stalled,
}

impl From<i32> for Failure {
    fn from(result: i32) -> Self {
        Self::Result(result)
    }
}

pub type Outcome<T = ()> = Result<T, Failure>;

/// A violation with the result `CUDA_ERROR_INVALID_VALUE`.
pub fn invalid(why: impl Into<String>) -> Failure {
    Failure::Violation(INVALID_VALUE, why.into())
}

pub fn require(holds: bool, otherwise: &str) -> Outcome {
    if holds { Ok(()) } else { Err(invalid(otherwise)) }
}

/// Where a call puts an answer.
pub type Out<'a, T> = Option<&'a mut std::mem::MaybeUninit<T>>;

pub fn give<T>(out: &mut Out<'_, T>, value: T) -> Outcome {
    out.as_mut().ok_or_else(|| invalid("there is nowhere to put the answer"))?.write(value);
    Ok(())
}

/// The `count` values at `start`.
pub fn slice<'a, T>(start: *const T, count: usize) -> &'a [T] {
    // SAFETY: the API's caller promises that they are there.
    if count == 0 { &[] } else { unsafe { std::slice::from_raw_parts(start, count) } }
}

/// Writes a C string into a buffer, or as much as fits, and gives its length.
pub fn write_text(buffer: *mut u8, capacity: usize, text: &str) -> usize {
    let Some(room) = capacity.checked_sub(1).filter(|_| !buffer.is_null()) else { return 0 };
    let length = text.len().min(room);
    // SAFETY: the API's caller promises `capacity` bytes.
    unsafe {
        buffer.copy_from_nonoverlapping(text.as_ptr(), length);
        buffer.add(length).write(0);
    }
    length
}

pub fn read_text<'a>(start: *const u8) -> Outcome<&'a [u8]> {
    require(!start.is_null(), "a string is null")?;
    // SAFETY: the API's caller promises a C string.
    Ok(unsafe { std::ffi::CStr::from_ptr(start.cast()) }.to_bytes())
}
