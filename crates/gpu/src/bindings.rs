//! Declares the part of a C library that a device uses, to be opened at run time.

use std::ffi::{c_char, c_void};
use std::fmt;

use precast_device::DeviceError;
pub use precast_os::drivers::Interface;

/// A driver's name for one of its objects, or an address that only a driver follows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct Handle(pub *mut c_void);

// SAFETY: each API lets any thread use any object. Calls that must not overlap are made under a lock.
unsafe impl Send for Handle {}
// SAFETY: as above.
unsafe impl Sync for Handle {}

impl Handle {
    /// No object.
    pub const NULL: Self = Self(std::ptr::null_mut());

    /// The address `bytes` further on.
    pub fn offset(self, bytes: usize) -> Self {
        Self(self.0.wrapping_byte_add(bytes))
    }

    /// The address as a number.
    pub fn address(self) -> u64 {
        self.0.expose_provenance() as u64
    }
}

/// A call that failed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ApiError {
    /// The function.
    pub call: &'static str,
    /// Its result, as the API's header spells it.
    pub result: String,
}

impl ApiError {
    /// The failure of `call` with a result that may be among `names`.
    pub fn new(call: &'static str, code: i32, names: &[(&str, i32)]) -> Self {
        let name = names.iter().find(|(_, known)| *known == code);
        Self { call, result: name.map_or_else(|| format!("the result {code}"), |(name, _)| (*name).into()) }
    }
}

impl fmt::Display for ApiError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} gave {}", self.call, self.result)
    }
}

impl From<ApiError> for DeviceError {
    fn from(error: ApiError) -> Self {
        Self::Failed(error.to_string())
    }
}

/// What a call writes through its one pointer.
pub fn one<T: Default>(call: impl FnOnce(*mut T) -> Result<(), ApiError>) -> Result<T, ApiError> {
    let mut value = T::default();
    call(&mut value).map(|()| value)
}

/// The text in a buffer that a driver has filled, up to the first zero.
pub fn text(buffer: &[c_char]) -> String {
    let bytes: Vec<_> = buffer.iter().map(|&c| c.to_ne_bytes()[0]).take_while(|&byte| byte != 0).collect();
    String::from_utf8_lossy(&bytes).trim().to_owned()
}

/// Declares results, constants, structures and functions under their C names, and `claims`, with
/// which a test holds them all against the library's own header.
///
/// A function is a method of `Loader` that gives a [`ApiError`] for any result but 0. One marked
/// `creates` returns an object, and its result through a last parameter that is not written here.
/// One marked `returns T` has no result. A structure starts as zeros, but for the field that is
/// given a value.
#[macro_export]
macro_rules! bindings {
    (
        results { $($result:ident = $code:expr,)* }
        constants { $($constant:ident: $constant_type:ty = $value:expr,)* }
        structures { $($structure:ident { $($field:ident: $field_type:ty $(= $initial:expr)?,)* })* }
        functions { $(fn $function:ident($($name:ident: $type:ty),*) $($style:ident $($value_type:ty)?)?;)* }
    ) => {
        $(pub const $result: i32 = $code;)*
        pub const RESULTS: &[(&str, i32)] = &[$((stringify!($result), $result)),*];
        $(pub const $constant: $constant_type = $value;)*

        $(
            #[derive(Clone, Copy)]
            #[repr(C)]
            pub struct $structure { $(pub $field: $field_type,)* }

            impl Default for $structure {
                fn default() -> Self {
                    // SAFETY: its fields are numbers and raw pointers.
                    #[allow(unused_mut)]
                    let mut blank: Self = unsafe { std::mem::zeroed() };
                    $($(blank.$field = $initial;)?)*
                    blank
                }
            }
        )*

        /// The library. An older one may lack some functions.
        pub struct Loader { $($function: Option<unsafe extern "C" fn()>,)* }

        impl Loader {
            /// Opens it for the rest of the process, since drivers do not survive being unloaded.
            pub fn open(interface: $crate::bindings::Interface) -> Result<Self, String> {
                let library = std::mem::ManuallyDrop::new(interface.open()?);
                // SAFETY: each is given its true type before it is called.
                let find = |name: &str| unsafe { library.get(name.as_bytes()).ok().map(|symbol| *symbol) };
                Ok(Self { $($function: find(stringify!($function)),)* })
            }

            $($crate::bindings!(@method $function($($name: $type),*) $($style $($value_type)?)?);)*
        }

        /// C++ expressions that hold if these bindings match the header. `takes<N...>(f)` must say
        /// whether the parameters of `f` have those sizes.
        pub fn claims() -> Vec<String> {
            let mut claims = vec![
                $(format!("{} == {}", stringify!($result), $result),)*
                $(format!("{} == {}", stringify!($constant), $constant),)*
                $(format!("sizeof({}) == {}", stringify!($structure), size_of::<$structure>()),)*
                $($(format!(
                    "offsetof({0}, {1}) == {2} && sizeof({0}::{1}) == {3}",
                    stringify!($structure),
                    stringify!($field).trim_start_matches("r#"),
                    std::mem::offset_of!($structure, $field),
                    size_of::<$field_type>(),
                ),)*)*
            ];
            $(
                let mut sizes = vec![$(size_of::<$type>().to_string()),*];
                sizes.extend((stringify!($($style)?) == "creates").then(|| size_of::<usize>().to_string()));
                claims.push(format!("takes<{}>({})", sizes.join(", "), stringify!($function)));
            )*
            claims
        }
    };
    (@method $function:ident($($name:ident: $type:ty),*)) => {
        pub unsafe fn $function(&self, $($name: $type),*) -> Result<(), $crate::ApiError> {
            match $crate::bindings!(@call self.$function($($name => $type),*) -> i32) {
                0 => Ok(()),
                code => Err($crate::ApiError::new(stringify!($function), code, RESULTS)),
            }
        }
    };
    (@method $function:ident($($name:ident: $type:ty),*) creates) => {
        pub unsafe fn $function(&self, $($name: $type),*) -> Result<$crate::Handle, $crate::ApiError> {
            let mut code = 0;
            let object =
                $crate::bindings!(@call self.$function($($name => $type,)* &mut code => *mut i32) -> $crate::Handle);
            match code {
                0 => Ok(object),
                code => Err($crate::ApiError::new(stringify!($function), code, RESULTS)),
            }
        }
    };
    (@method $function:ident($($name:ident: $type:ty),*) returns $value_type:ty) => {
        pub unsafe fn $function(&self, $($name: $type),*) -> Result<$value_type, $crate::ApiError> {
            Ok($crate::bindings!(@call self.$function($($name => $type),*) -> $value_type))
        }
    };
    (@call $loader:ident.$function:ident($($argument:expr => $type:ty),*) -> $value_type:ty) => {{
        let absent = || $crate::ApiError {
            call: stringify!($function),
            result: "nothing, because the loader is too old to have it".to_owned(),
        };
        let function = $loader.$function.ok_or_else(absent)?;
        // SAFETY: this is its type in the header, and the caller keeps to the API's rules.
        unsafe {
            std::mem::transmute::<unsafe extern "C" fn(), unsafe extern "C" fn($($type),*) -> $value_type>(
                function,
            )($($argument),*)
        }
    }};
}
