//! Models as ONNX Runtime's optimisers and quantisers leave them, against its own results.

use crate::sandbox::{Sandbox, assert_mentions};

/// Each model that the script writes, and the operators that it is there for.
const MODELS: &[(&str, &[&str])] = &[
    (
        "text",
        &["BiasGelu", "FusedMatMul", "QuickGelu", "SimplifiedLayerNormalization", "SkipLayerNormalization"],
    ),
    ("text-dynamic", &["DynamicQuantizeMatMul", "MatMulIntegerToFloat", "com.microsoft.Gelu"]),
    ("image", &["FusedConv", "FusedGemm"]),
    (
        "image-static",
        &["QGemm", "QLinearAdd", "QLinearAveragePool", "QLinearConcat", "QLinearConv", "QLinearMul"],
    ),
    ("recurrent-dynamic", &["DynamicQuantizeLSTM"]),
];

#[test]
#[ignore = "needs cargo xtask test"]
fn rewritten_models_give_what_onnxruntime_gives() {
    let sandbox = Sandbox::new();
    sandbox.write("rewritten.py", include_str!("rewritten.py"));
    sandbox.ok("\"${PRECAST_TEST_PYTHON:?}\" rewritten.py");
    for (name, operators) in MODELS {
        assert_mentions(&sandbox.ok(&format!("precast inspect {name}/model.onnx")), operators);
        let verify = format!(
            "precast verify {name}/model.onnx --inputs {name}/inputs.npz --expected {name}/expected.npz"
        );
        assert_mentions(&sandbox.ok(&verify), &["1 of 1 tensors agree"]);
    }
}
