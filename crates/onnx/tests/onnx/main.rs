//! The importer on models that the tests write. ONNX's own cases and random models go through
//! compiled kernels, in the driver's and the command's tests.

mod bad_models;
mod bad_values;
mod bodies;
mod classical;
mod extras;
mod files;
mod halves;
mod mutations;
mod noise;
mod resampling;
mod reshape;
mod sizes;
mod sketch;

#[test]
fn the_manual_lists_the_operator_table() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/operators.md");
    let manual = precast_onnx::operator_manual();
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(path, &manual).unwrap();
    }
    assert!(std::fs::read_to_string(path).unwrap() == manual, "run this test with UPDATE_DOCS=1");
}
