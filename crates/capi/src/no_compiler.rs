//! The functions that compile, in a library that only runs artifacts. Each fails.

use std::ffi::c_void;

use crate::boundary::{Failure, Out, Result, Status, guarded, make};

type Unused = *const c_void;

fn refuse<T>() -> Result<T> {
    Err(Failure(
        Status::Toolchain,
        "this library only runs artifacts; make one with `precast compile`".into(),
    ))
}

macro_rules! refusing {
    ($($name:ident($($parameter:ty),*) $(-> $out:ident)?;)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name($(_: $parameter,)* $($out: Out<()>)?) -> Status {
            refusing!(@body $($out)?)
        }
    )*};
    (@body) => { guarded(refuse) };
    (@body $out:ident) => { make($out, refuse) };
}

refusing! {
    precast_compile(Unused, Unused, Unused);
    precast_compile_with(Unused, Unused, Unused);
    precast_compile_static_library(Unused, Unused, Unused, Unused);
    precast_options_new() -> options;
    precast_options_set(Unused, Unused, Unused);
    precast_options_dim(Unused, Unused, usize);
    precast_options_shape(Unused, Unused, Unused, usize);
    precast_options_constant(Unused, Unused, Unused);
    precast_model_load_with(Unused, Unused, Unused) -> model;
    precast_model_load_bytes_with(Unused, usize, Unused, Unused) -> model;
}

#[unsafe(no_mangle)]
extern "C" fn precast_options_free(_: Unused) {}
