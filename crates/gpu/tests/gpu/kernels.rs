//! The tests' kernels, as OpenCL C, SPIR-V and PTX, and a stream to run them on.

use std::fs;
use std::process::Command;
use std::sync::{Arc, LazyLock};

use precast_artifact::{CodeFormat, GPU_DIRECT_ARGUMENTS, GPU_KERNEL_ABI_HEADER};
use precast_device::conformance::KERNELS;
use precast_device::{
    Buffer, Code, CommandList, Device, Kernel, Launch, Location, Result, Scope, Stream, StreamMode,
};

pub static SOURCE: LazyLock<String> =
    LazyLock::new(|| [GPU_KERNEL_ABI_HEADER, include_str!("conformance.cl")].concat());

/// Intel's compiler translates them, so the devices are tested apart from precast's own emitter.
pub static SPIRV: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("kernels.cl"), &*SOURCE).unwrap();
    let arguments = "compile -q -file kernels.cl -device tgllp -spv_only -output kernels -output_no_suffix";
    let status = Command::new("ocloc").current_dir(&folder).args(arguments.split(' ')).status();
    assert!(status.expect("the tests need `ocloc`; `cargo xtask gpu-env` installs it").success());
    fs::read(folder.path().join("kernels.spv")).unwrap()
});

/// The kernels for `cuda-sm90` if they are to start early, and otherwise for `cuda-sm75`.
pub fn ptx(starts_early: bool) -> String {
    let direct = |line: &dyn Fn(usize) -> String| (0..GPU_DIRECT_ARGUMENTS).map(line).collect::<String>();
    let (header, start) = match starts_early {
        true => (".version 7.8\n.target sm_90", "griddepcontrol.launch_dependents; griddepcontrol.wait;"),
        false => (".version 6.5\n.target sm_75", ""),
    };
    let parameters = direct(&|n| format!(".param .u64 b{n}, .param .u64 b{n}_offset, "))
        + &direct(&|n| format!(".param .u64 s{n}, "));
    let sums = direct(&|n| {
        format!(
            "ld.param.u64 %at, [b{n}]; ld.param.u64 %value, [b{n}_offset]; add.u64 %at, %at, %value;
             ld.global.s32 %value, [%at]; add.s64 %sum, %sum, %value;
             ld.param.u64 %value, [s{n}]; add.s64 %sum, %sum, %value;\n"
        )
    });
    let dispatch = ".param .u64 scratch, .param .u64 scratch_bytes, .param .u64 fault, .param .u32 site";
    [("HEADER", header), ("START", start), ("DISPATCH", dispatch), ("DIRECT", &parameters), ("SUMS", &sums)]
        .into_iter()
        .fold(include_str!("conformance.ptx").to_owned(), |ptx, (name, text)| ptx.replace(name, text))
}

/// A stream with the kernels at hand. Its methods are safe as the tests use them.
pub struct Rig {
    pub device: Arc<dyn Device>,
    pub stream: Box<dyn Stream>,
    kernels: Vec<Kernel>,
}

impl Rig {
    pub fn new(device: Arc<dyn Device>) -> Result<Self> {
        let (format, names) = (device.attributes().code_formats[0], KERNELS.map(String::from));
        let starts_early = device.attributes().target.kernels_start_early();
        let image = match format {
            CodeFormat::Spirv => SPIRV.clone(),
            CodeFormat::Ptx => ptx(starts_early).into(),
            _ => SOURCE.clone().into(),
        };
        let code = Code { starts_early, ..Code::new(format, &image, &names) };
        // SAFETY: they keep to the ABI.
        let kernels = unsafe { device.load(code) }?.kernels;
        Ok(Self { stream: device.stream(StreamMode::Eager)?, device, kernels })
    }

    /// A list that launches `width` workgroups on the starts of the first `slots` slots.
    pub fn list(&self, kernel: &str, slots: usize, scalars: &[i64], width: u32) -> Box<dyn CommandList> {
        let kernel = &self.kernels[KERNELS.iter().position(|name| *name == kernel).unwrap()];
        let bindings = &(0..slots).map(|slot| Location { slot, offset: 0 }).collect::<Vec<_>>();
        let launch = Launch {
            kernel,
            bindings,
            scalars,
            grid: [width, 1, 1],
            workgroup: Default::default(),
            scratch_bytes: 0,
            site: 1,
            concurrent: false,
        };
        let mut list = self.device.command_list().unwrap();
        list.push(precast_device::Command::Launch(launch)).unwrap();
        list
    }

    pub fn submit(&mut self, list: &dyn CommandList, slots: &[Buffer]) {
        // SAFETY: see the type.
        unsafe { self.stream.submit(list, slots) }
    }

    pub fn copy(&mut self, from: &Buffer, to: &Buffer) {
        // SAFETY: see the type.
        unsafe { self.stream.copy(from, to) }
    }

    /// New memory that holds `values`.
    pub fn upload(&mut self, values: &[i32], scope: Scope) -> Result<Buffer> {
        let buffer = self.device.allocate(size_of_val(values), 64, scope)?;
        self.copy(&Buffer::borrowed(bytemuck::cast_slice(values)), &buffer);
        self.stream.wait().map(|()| buffer)
    }

    pub fn download(&mut self, buffer: &Buffer) -> Result<Vec<i32>> {
        let mut values = vec![-1; buffer.len() / 4];
        self.copy(buffer, &Buffer::borrowed_mut(bytemuck::cast_slice_mut(&mut values)));
        self.stream.wait().map(|()| values)
    }
}
