"""Measures precast beside ONNX Runtime and OpenVINO. `cargo xtask bench` runs it."""
