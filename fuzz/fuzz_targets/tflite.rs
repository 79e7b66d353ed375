//! Any bytes are a well-formed graph or an error.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    precast_tflite::summarise(bytes.to_vec().into(), None).ok();
    if let Ok(model) = precast_tflite::import(bytes.to_vec().into(), &Default::default()) {
        precast_graph::verify(&model.graph).unwrap();
    }
});
