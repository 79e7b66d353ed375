//! Runs the cases as SPIR-V and as OpenCL C, on the drivers of `cargo xtask gpu-env`.

#![allow(unsafe_code, reason = "kernels are loaded and launched with no runtime between")]

use std::sync::Arc;

use precast_artifact::Target;
use precast_device::{
    Buffer, Code, Command, Device, DeviceError, Kernel, Launch, Location, Scope, StreamMode,
};
use precast_emit::gpu::Module;
use precast_harness::gpu::{INTEL, POCL, build, sample};
use precast_kernel::Type;
use precast_tensor::DType::{F64, I32, I64, U8};
use precast_tensor::{Range, Size, Symbol, Tensor};

use crate::case::{self, Case};
use crate::{maths, operations, primitives};

/// The target operations that GPU schedules may write. The cases of the others are named after them too.
const TARGET_OPS: [&str; 5] = ["DotU8I8_", "DotI16_", "WidenHalf_", "RoundToInt_", "Scale_"];

/// The cases that only GPUs have, and one in `step` of those that all targets have.
fn cases(step: usize) -> Vec<Case> {
    let mut operations = operations::cases(4, true);
    operations.retain(|case| {
        let name = &case.kernel.name["test_".len()..];
        name.starts_with(char::is_lowercase) || TARGET_OPS.iter().any(|op| name.starts_with(op))
    });
    let control =
        operations.remove(operations.iter().position(|case| case.kernel.name == "test_control").unwrap());
    let shared = [operations, primitives::cases(4), maths::cases(4)].into_iter().flatten();
    [control, reversal(), many_arguments(), wide_vectors()].into_iter().chain(sample(shared, step)).collect()
}

/// Work-items along three axes pass their elements to each other through shared memory.
fn reversal() -> Case {
    let [input, expected] =
        [Tensor::vector((0..48).collect()), Tensor::vector((0..48).rev().collect::<Vec<i32>>())];
    Case::new("reversal", &[input], expected, |b, inputs, output| {
        let [x, y, z] = [8, 3, 2].map(|count| b.work_items(count));
        let (item, shared, ty) = (x + y * 8 + z * 24, b.shared(I32, 48), Type::scalar(I32));
        let own = b.load(ty, inputs[0], &item);
        b.store(shared, &item, own);
        b.barrier();
        let other = b.load(ty, shared, Size::from(47) - &item);
        b.store(output, item, other);
    })
}

/// More bindings and scalars than can be arguments, each with a weight of its own.
fn many_arguments() -> Case {
    let inputs: Vec<_> = (0..40i64).map(|n| Tensor::vector(vec![n * n])).collect();
    let scalars: Vec<i64> = (0..35).map(|n| n << 33).collect();
    let total = (0..40).map(|n| n * n * n).chain((0..35).map(|n| (n << 33) * n)).sum::<i64>();
    let case = Case::new("many_arguments", &inputs, Tensor::vector(vec![total]), |b, inputs, output| {
        let scalar = |id: u32| Size::from(&Symbol { id, range: Range::Any });
        let mut sum = b.size(scalar(0) + (1..35).map(|id| scalar(id) * i64::from(id)).sum::<Size>());
        for (&input, weight) in inputs.iter().zip(0..) {
            let element = b.load(Type::scalar(I64), input, 0);
            sum = b.mul_add(element, weight, sum);
        }
        b.store(output, 0, sum);
    });
    Case { scalars, ..case }
}

/// Vectors of more lanes than either language has: reversed, counted along and reinterpreted.
fn wide_vectors() -> Case {
    let input = case::sample(U8, 64, 1);
    let bytes: Vec<u8> = input.bytes().iter().rev().zip(0..).map(|(byte, n)| byte.wrapping_add(n)).collect();
    Case::new("wide_vectors", &[input], Tensor::vector(bytes), |b, inputs, output| {
        let words = b.load(Type::vector(I64, 8), inputs[0], 0);
        let (bytes, numbers) = (b.bitcast(words, U8), b.lane_numbers(Type::vector(U8, 64)));
        let reversed = b.shuffle(numbers, bytes, (64..128).rev().collect());
        let sum = b.add(reversed, numbers);
        let words = b.bitcast(sum, I32);
        b.store(output, 0, words);
    })
}

/// A case's kernel with its output as the first binding, since only the first few can be written.
fn output_first(case: &Case) -> precast_kernel::Kernel {
    let mut kernel = case.kernel.clone();
    for array in &mut kernel.arrays {
        if let precast_kernel::Scope::Global { binding, .. } = &mut array.scope {
            *binding = (*binding + 1) % (case.inputs.len() + 1);
        }
    }
    precast_kernel::verify(&kernel).unwrap();
    kernel
}

fn run(device: &Arc<dyn Device>, kernel: &Kernel, case: &Case) -> Tensor {
    let mut output = vec![Case::UNTOUCHED; case.expected.bytes().len()];
    let mut stream = device.stream(StreamMode::Eager).unwrap();
    let contents = [&output[..]].into_iter().chain(case.inputs.iter().map(|input| &input.bytes()[..]));
    let upload = |bytes: &[u8]| {
        let buffer = device.allocate(bytes.len(), 64, Scope::Device).unwrap();
        // SAFETY: the buffer is as long as the bytes, which outlast the wait.
        unsafe { stream.copy(&Buffer::borrowed(bytes), &buffer) };
        stream.wait().unwrap();
        buffer
    };
    let slots: Vec<Buffer> = contents.map(upload).collect();
    let bindings: Vec<_> = (0..slots.len()).map(|slot| Location { slot, offset: 0 }).collect();
    let scalars: Vec<i64> =
        case.kernel.scalars.iter().map(|symbol| case.scalars[symbol.id as usize]).collect();
    let launch =
        Launch { kernel, bindings: &bindings, scalars: &scalars, grid: [1; 3], scratch_bytes: 128, site: 7 };
    let mut list = device.command_list().unwrap();
    list.push(Command::Launch(launch)).unwrap();
    // SAFETY: a case stays inside its buffers.
    unsafe { stream.submit(&*list, &slots) };
    match stream.wait() {
        Err(DeviceError::Fault(7)) if case.faults => {}
        outcome => assert!(outcome.is_ok() && !case.faults, "{}: {outcome:?}", case.kernel.name),
    }
    // SAFETY: as for the uploads.
    unsafe { stream.copy(&slots[0], &Buffer::borrowed_mut(&mut output)) };
    stream.wait().unwrap();
    Tensor::from_bytes(case.expected.dtype(), case.expected.shape().to_vec(), output.into()).unwrap()
}

fn check(target: &str, device: &str, cases: &[Case]) {
    let kernels: Vec<_> = cases.iter().map(output_first).collect();
    let code = build(&kernels, &target.parse().unwrap());
    let device = precast_runtime::devices().open(device, &Default::default()).unwrap();
    let entry_points: Vec<_> = kernels.into_iter().map(|kernel| kernel.name).collect();
    // SAFETY: the emitter keeps to the ABI.
    let loaded = unsafe { device.load(Code { image: &code, entry_points: &entry_points, sources: &[] }) };
    let kernels = loaded.unwrap_or_else(|error| panic!("{error}")).kernels;
    let problem =
        |(case, kernel)| Case::mismatch(case, &run(&device, kernel, case), &case.expected, case.tolerance);
    let problems: Vec<_> = cases.iter().zip(&kernels).filter_map(problem).collect();
    assert!(problems.is_empty(), "{}", problems.join("\n"));
}

#[test]
#[ignore = "needs cargo xtask test"]
fn spirv() {
    check("spirv", INTEL, &cases(7));
}

#[test]
#[ignore = "needs cargo xtask test"]
fn opencl_c() {
    check("opencl", INTEL, &cases(12));
}

#[test]
#[ignore = "needs cargo xtask test"]
fn opencl_c_multiplies_bytes_for_a_wide_gpu() {
    let mut cases = operations::cases(4, true);
    cases.retain(|case| case.kernel.name.contains("DotU8I8_"));
    assert!(!cases.is_empty());
    check("opencl+units=1", INTEL, &cases);
}

#[test]
#[ignore = "needs cargo xtask test"]
fn opencl_c_on_another_driver() {
    check("opencl", POCL, &cases(150));
}

#[test]
#[ignore = "needs cargo xtask test"]
fn intels_compiler_for_gpus_takes_the_spirv() {
    let (folder, kernels) =
        (tempfile::tempdir().unwrap(), cases(40).iter().map(output_first).collect::<Vec<_>>());
    std::fs::write(folder.path().join("cases.spv"), build(&kernels, &"spirv".parse().unwrap())).unwrap();
    let arguments = ["compile", "-spirv_input", "-file", "cases.spv", "-device", "pvc"];
    let built = std::process::Command::new("ocloc").args(arguments).current_dir(&folder).output().unwrap();
    assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stdout));
}

#[test]
#[ignore = "needs cargo xtask test"]
fn a_module_with_no_kernel_is_valid() {
    build(&[], &"spirv".parse().unwrap());
}

#[test]
fn f64_is_added_to_the_target_only_where_it_is_used() {
    let target =
        |case: Case| Module::new(&[case.kernel], &"spirv".parse::<Target>().unwrap()).target.to_string();
    let moved = |dtype| {
        let data = case::sample(dtype, 4, 0);
        Case::lanewise("moved", 1, std::slice::from_ref(&data), data.clone(), |_, x| x[0])
    };
    assert_eq!([I64, F64].map(|dtype| target(moved(dtype))), ["spirv", "spirv+f64"]);
}
