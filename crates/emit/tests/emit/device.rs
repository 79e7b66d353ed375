//! Runs cases through the device interface, with no runtime between.

#![allow(unsafe_code, reason = "kernels are loaded and launched directly")]

use std::sync::Arc;

use precast_device::{
    Buffer, Code, CodeFormat, Command, Device, DeviceError, Kernel, Launch, Location, Scope, StreamMode,
    Workgroup,
};
use precast_tensor::Tensor;

use crate::case::Case;

/// A case's kernel with its output as the first binding, since a GPU can write only the first few.
pub fn output_first(case: &Case) -> precast_kernel::Kernel {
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
    let size = case.kernel.workgroup_size().map(|count| count as u32);
    let workgroup = Workgroup { size, shared_bytes: case.kernel.shared_bytes() };
    let launch = Launch {
        kernel,
        bindings: &bindings,
        scalars: &scalars,
        grid: [1; 3],
        workgroup,
        scratch_bytes: 128,
        site: 7,
        concurrent: false,
    };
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

/// Runs the cases on `device`, in the code that `build` makes of their kernels.
pub fn check(
    device: &str,
    format: CodeFormat,
    cases: &[Case],
    build: impl FnOnce(&[precast_kernel::Kernel]) -> Vec<u8>,
) {
    let kernels: Vec<_> = cases.iter().map(output_first).collect();
    let code = build(&kernels);
    let device = precast_runtime::devices().open(device, &Default::default()).unwrap();
    let entry_points: Vec<_> = kernels.into_iter().map(|kernel| kernel.name).collect();
    // SAFETY: the emitter keeps to the ABI.
    let loaded = unsafe { device.load(Code::new(format, &code, &entry_points)) };
    let kernels = loaded.unwrap_or_else(|error| panic!("{error}")).kernels;
    let problem =
        |(case, kernel)| Case::mismatch(case, &run(&device, kernel, case), &case.expected, case.tolerance);
    let problems: Vec<_> = cases.iter().zip(&kernels).filter_map(problem).collect();
    assert!(problems.is_empty(), "{}", problems.join("\n"));
}
