//! Says what a file is, when it is one that people mistake for a model.

use std::path::Path;

use precast_tensor::file::mistaken_for;

/// What the file is and what to do instead, if it is surely no model that precast reads.
pub fn not_a_model(path: &Path, bytes: &[u8]) -> Option<&'static str> {
    const PYTORCH: &str = "it is a PyTorch checkpoint; export the model with `torch.onnx.export`";
    let start = &bytes[..bytes.len().min(256)];
    let mentions = |word: &[u8]| start.windows(word.len()).any(|window| window == word);
    let extension = path.extension().unwrap_or_default();
    if precast_tflite::is_tflite(bytes) {
        return None;
    }
    mistaken_for(bytes).or(match start {
        [b'P', b'K', 3, 4, ..] if mentions(b".npy") => Some(TENSORS),
        [b'P', b'K', 3, 4, ..] if mentions(b".pkl") || mentions(b"/data") => Some(PYTORCH),
        [b'P', b'K', 3, 4, ..] if extension == "keras" => Some(KERAS),
        [b'P', b'K', 3, 4, ..] | [0x1f, 0x8b, ..] => {
            Some("it is an archive; unpack it, and name the .onnx file in it")
        }
        [0x80, 2, 0x8a, 0x0a, ..] => Some(PYTORCH),
        [0x80, 2..=5, ..] => {
            Some("it is a Python pickle, such as a PyTorch checkpoint; export the model to ONNX")
        }
        [0x93, b'N', b'U', b'M', b'P', b'Y', ..] => Some(TENSORS),
        [0x89, b'H', b'D', b'F', ..] => Some(KERAS),
        [b'G', b'G', b'U', b'F', ..] => {
            Some("it is a GGUF file, which has weights but no graph; use an ONNX export")
        }
        [_, _, _, _, 0, 0, 0, 0, b'{', ..] => {
            Some("it is a safetensors file, which has weights but no graph; export the model to ONNX")
        }
        [_, _, _, _, b'O', b'R', b'T', b'M', ..] => {
            Some("it is in ONNX Runtime's own format; use the .onnx file that it was made from")
        }
        [b'{', ..] => Some("it is JSON, not an ONNX model"),
        _ if path.ends_with("saved_model.pb") => {
            Some("it is a TensorFlow SavedModel; convert it with tf2onnx")
        }
        _ => None,
    })
}

const KERAS: &str = "it is a Keras model; export it with `model.export(path, format=\"onnx\")`";
const TENSORS: &str = "it holds NumPy arrays, not a model; inputs go after --inputs or -i";
