//! Values on which LiteRT fails a run, as precast must too: on every device, and in exported C.

use precast::{ErrorKind, Input, LoadOptions, Model};

use crate::sandbox::{Sandbox, assert_mentions};

/// For each input of `checked.tflite`: its node, the values at the edge of those that it takes, and
/// some beyond.
const CASES: [(&str, &[i32], &[i32]); 11] = [
    ("slice", &[0, 2], &[-1, -2, 3, i32::MAX]),
    ("gather", &[0, 3], &[-1, 4]),
    ("gather_nd", &[0, 3], &[-1, 4]),
    ("lookup", &[0, 3], &[-1, 4]),
    ("div", &[-1], &[0]),
    ("floor_div", &[-1], &[0]),
    ("floor_mod", &[-1], &[0]),
    ("pow", &[0], &[-1]),
    ("rsqrt_int8", &[0, 127], &[-1, -128]),
    ("rsqrt_int16", &[0, 32767], &[-1, -32768]),
    ("div_int8", &[-1], &[0]),
];

fn check_on(device: &str) {
    let sandbox = Sandbox::new();
    sandbox.ok(&format!("precast compile checked.tflite -o checked.precast --device {device}"));
    let model =
        Model::load_with(sandbox.path("checked.precast"), &LoadOptions::new().device(device)).unwrap();
    let run = |position: usize, value: i32| {
        let (one, value) = (1i32.to_le_bytes(), value.to_le_bytes());
        let inputs = model.inputs().iter().enumerate().map(|(n, port)| {
            let bytes = &if n == position { &value } else { &one }[..port.dtype.bytes()];
            Input::from_bytes(&port.name, port.dtype, &[1, 1][..port.shape.len()], bytes)
        });
        model.run(&inputs.collect::<Vec<_>>())
    };
    for (position, (node, good, bad)) in CASES.into_iter().enumerate() {
        for &value in bad {
            let error = run(position, value).expect_err(node);
            assert_eq!(error.kind(), ErrorKind::Input);
            assert_mentions(&error.to_string(), &["out of range", &format!("{node:?}")]);
        }
        good.iter().for_each(|&value| drop(run(position, value).expect(node)));
    }
    assert_eq!(*run(0, 2).unwrap()[0].values::<f32>().unwrap(), [2.0, 3.0]);
}

#[test]
fn they_fail_on_the_cpu() {
    check_on("cpu");
    let sandbox = Sandbox::new();
    sandbox.save_vector("a.npy", &[4, 0]);
    sandbox.refuses("precast run divide.onnx -i a=a.npy -i b=a.npy", &["out of range", "share_out"]);
}

#[test]
#[ignore = "needs cargo xtask test"]
fn they_fail_on_other_devices() {
    ["level-zero:0", "opencl:0", "hexagon-sim"].into_iter().for_each(check_on);
}

#[test]
fn they_fail_in_exported_c() {
    let sandbox = Sandbox::new();
    sandbox.write("checked.c", include_str!("../firmware/checked.c"));
    sandbox.ok("precast export-c checked.tflite -o c && cc checked.c c/*.c -o checked");
    for (position, (_, good, bad)) in CASES.into_iter().enumerate() {
        for (status, values) in [(0, good), (1, bad)] {
            values
                .iter()
                .for_each(|value| drop(sandbox.ends_with(status, &format!("./checked {position} {value}"))));
        }
    }
}
