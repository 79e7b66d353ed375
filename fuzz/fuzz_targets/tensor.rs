//! Any bytes are tensors or an error.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    precast_tensor::file::decode(bytes.to_vec().into()).ok();
});
