//! Tensor files, against ones that NumPy, ONNX and safetensors wrote (see `save.py`).

use std::fs;
use std::path::{Path, PathBuf};

use precast_tensor::file::{Role, decode, read_set, read_tensor, write_set};
use precast_tensor::{DType, Tensor};

fn saved(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/saved").join(name)
}

fn ramp() -> Tensor {
    Tensor::from_vec(vec![2, 3, 4], (0..24).map(|n| n as f32).collect()).unwrap()
}

fn refusal(bytes: &[u8]) -> String {
    decode(bytes.to_vec().into()).unwrap_err().to_string()
}

#[test]
fn every_way_of_saving_an_array_reads_the_same() {
    let ways = [
        ".npy",
        "-fortran.npy",
        "-big-endian.npy",
        "-version-3.npy",
        "-positional.npz",
        "-raw.pb",
        "-listed.pb",
    ];
    for way in ways {
        assert_eq!(read_tensor(&saved(&format!("ramp{way}"))).unwrap(), ramp(), "{way}");
    }
}

#[test]
fn sets_keep_their_names() {
    let ids = Tensor::from_vec(vec![1, 2], vec![-1i64, 1 << 40]).unwrap();
    for name in ["pair.npz", "pair-compressed.npz", "pair.safetensors"] {
        let set = read_set(&saved(name), Role::Input).unwrap();
        let set: Vec<_> = set.into_iter().map(|stored| (stored.name.unwrap(), stored.tensor)).collect();
        assert_eq!(set, [("ids".into(), ids.clone()), ("ramp".into(), ramp())], "{name}");
    }
}

#[test]
fn narrow_integers_are_unpacked_with_their_sign() {
    for name in ["i4-raw.pb", "i4-listed.pb", "i2-raw.pb", "i2-listed.pb"] {
        assert_eq!(*read_tensor(&saved(name)).unwrap().words::<i8>(), [-2, -1, 0, 1, -2], "{name}");
    }
}

#[test]
fn what_is_written_reads_back() {
    let folder = tempfile::tempdir().unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    for &dtype in DType::ALL {
        for shape in [vec![], vec![0, 3], vec![3, 1, 5]] {
            let length = precast_tensor::packed_bytes(dtype, &shape).unwrap();
            let tensor =
                Tensor::from_packed(dtype, shape, (0..length).map(|_| random.u8(..)).collect()).unwrap();
            let in_numpy = dtype.arithmetic() == dtype || dtype == DType::F16;
            let names = ["set/", "one.pb", "one.npy", "set.npz", "set.safetensors"];
            for name in &names[..if in_numpy { 5 } else { 2 }] {
                let path = folder.path().join(name);
                write_set(&path, Role::Output, &[("a/é:0", &tensor)]).unwrap();
                let [stored] = &read_set(&path, Role::Output).unwrap()[..] else { panic!("{name}") };
                assert_eq!(stored.tensor, tensor, "{name}");
                assert_eq!(stored.name.as_deref(), (*name != "one.npy").then_some("a/é:0"));
            }
        }
    }
}

#[test]
fn a_shorter_set_does_not_replace_a_longer_one_in_a_folder() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("");
    write_set(&path, Role::Input, &[("x", &ramp())]).unwrap();
    write_set(&path, Role::Output, &[("a", &ramp()), ("b", &ramp())]).unwrap();
    write_set(&path, Role::Output, &[("c", &ramp())]).unwrap_err();
    let names: Vec<_> =
        read_set(&path, Role::Output).unwrap().into_iter().flat_map(|stored| stored.name).collect();
    assert_eq!(names, ["a", "b"]);
    assert_eq!(read_set(&path, Role::Input).unwrap().len(), 1);
}

#[test]
fn a_failed_write_leaves_the_old_file_and_nothing_else() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("out.npz");
    fs::write(&path, "old").unwrap();
    let brain = Tensor::scalar(half::bf16::ONE);
    let error = write_set(&path, Role::Output, &[("a", &ramp()), ("b", &brain)]).unwrap_err();
    assert!(error.to_string().contains("NumPy has no type bf16"), "{error}");
    assert_eq!(fs::read(&path).unwrap(), b"old");
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
}

#[test]
fn a_file_of_another_kind_is_named() {
    for (name, hint) in [("dict.npy", "numpy.savez"), ("bf16.npy", "bfloat16")] {
        assert!(refusal(&fs::read(saved(name)).unwrap()).contains(hint), "{name}");
    }
    assert!(refusal(b"").contains("empty"));
    assert!(refusal(b"version https://git-lfs.github.com/spec/v1\n").contains("git lfs pull"));
    assert!(refusal(b"\n<!DOCTYPE html>").contains("web page"));
    assert!(refusal(b"1.0,2.0\n").contains("numpy.save"));
}

#[test]
fn a_header_that_promises_terabytes_is_refused() {
    let header = b"{'descr': '<f4', 'fortran_order': False, 'shape': (1000000, 1000000), }\n";
    assert!(
        refusal(&[b"\x93NUMPY\x01\x00", &[header.len() as u8, 0][..], header].concat()).contains("cut off")
    );
}

#[test]
fn a_cut_file_is_refused_and_a_damaged_one_does_not_panic() {
    let mut random = fastrand::Rng::with_seed(2);
    for entry in fs::read_dir(saved("")).unwrap() {
        let whole = fs::read(entry.unwrap().path()).unwrap();
        // A cut that takes only a `.pb` file's last field, an empty name, leaves a whole tensor.
        for length in 0..whole.len() - 2 {
            assert!(decode(whole[..length].to_vec().into()).is_err());
        }
        for _ in 0..300 {
            let mut damaged = whole.clone();
            damaged[random.usize(..whole.len())] = random.u8(..);
            decode(damaged.into()).ok();
        }
    }
}

#[test]
fn strings_and_sequences_are_written_and_read_back() {
    assert!(read_tensor(&saved("text.npy")).unwrap().strings().unwrap().eq(["seven"]));
    let strings = Tensor::from_strings(vec![2, 2], ["007", "", "東京", "a\0b"]).unwrap();
    let sequence = Tensor::sequence(&[ramp(), strings.clone()]).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let again = |name: &str, value: &Tensor| {
        let path = folder.path().join(name);
        write_set(&path, Role::Output, &[("y", value)]).and_then(|()| read_set(&path, Role::Output))
    };
    for value in [&strings, &sequence, &Tensor::sequence(&[]).unwrap(), &Tensor::absent()] {
        assert_eq!(again("y.pb", value).unwrap()[0].tensor, *value);
    }
    assert_eq!(again("y.npy", &strings).unwrap()[0].tensor, strings);
    let second = again("y.npz", &sequence).unwrap().remove(1);
    assert_eq!((second.name.as_deref(), second.tensor), (Some("y[1]"), strings));
    let ends_in_zero = Tensor::from_strings(vec![], ["a\0"]).unwrap();
    assert!(again("y.npy", &ends_in_zero).unwrap_err().to_string().contains("cut the end off"));
}

#[test]
fn the_data_of_a_sequence_is_checked() {
    let sequence = Tensor::sequence(&[Tensor::from_strings(vec![1], ["é"]).unwrap()]).unwrap();
    let from = |data: Vec<u8>| Tensor::from_bytes(DType::Sequence, vec![1], data.into());
    for n in 0..sequence.bytes().len() {
        let mut damaged = sequence.bytes().to_vec();
        damaged[n] = 0xff;
        assert!(from(damaged).is_err() && from(sequence.bytes()[..n].to_vec()).is_err(), "{n}");
    }
    assert!(Tensor::sequence(&[sequence]).is_err());
}
