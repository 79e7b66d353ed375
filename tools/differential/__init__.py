"""Compares precast with ONNX Runtime and ONNX's reference evaluator on seeded random models."""
