//! The driver's calls, wrapped for the tests.

use std::ffi::{CStr, CString, c_char};
use std::ptr::{null, null_mut};
use std::sync::{Mutex, MutexGuard, PoisonError};

use bytemuck::Pod;
use cuda_test_driver as _;

pub type Handle = usize;

/// `CUDA_KERNEL_NODE_PARAMS`.
#[repr(C)]
struct NodeParameters {
    function: Handle,
    blocks: [u32; 3],
    threads: [u32; 3],
    shared: u32,
    arguments: *const &'static u64,
    unused: [usize; 3],
}

// The tests give these only pointers to what lives through the call.
#[expect(improper_ctypes, reason = "the driver only hands the lines back")]
unsafe extern "C" {
    safe fn cuInit(flags: u32) -> i32;
    safe fn cuGetErrorName(result: i32, name: &mut *const c_char) -> i32;
    safe fn cuDevicePrimaryCtxRetain(context: &mut Handle, device: i32) -> i32;
    safe fn cuDevicePrimaryCtxRelease_v2(device: i32) -> i32;
    safe fn cuCtxSetCurrent(context: Handle) -> i32;
    pub safe fn cuCtxSynchronize() -> i32;
    pub safe fn cuMemAlloc_v2(address: &mut u64, bytes: usize) -> i32;
    pub safe fn cuMemFree_v2(address: u64) -> i32;
    safe fn cuMemcpyHtoD_v2(to: u64, from: *const u8, bytes: usize) -> i32;
    safe fn cuMemcpyDtoH_v2(to: *mut u8, from: u64, bytes: usize) -> i32;
    pub safe fn cuMemsetD8Async(to: u64, value: u8, bytes: usize, stream: Handle) -> i32;
    safe fn cuModuleLoadDataEx(
        module: &mut Handle,
        text: *const c_char,
        count: u32,
        names: *const u32,
        values: *mut usize,
    ) -> i32;
    pub safe fn cuModuleGetFunction(function: &mut Handle, module: Handle, name: *const c_char) -> i32;
    pub safe fn cuFuncSetAttribute(function: Handle, attribute: u32, value: u32) -> i32;
    pub safe fn cuStreamCreate(stream: &mut Handle, flags: u32) -> i32;
    pub safe fn cuStreamWaitEvent(stream: Handle, event: Handle, flags: u32) -> i32;
    pub safe fn cuEventCreate(event: &mut Handle, flags: u32) -> i32;
    pub safe fn cuEventRecord(event: Handle, stream: Handle) -> i32;
    safe fn cuGraphCreate(graph: &mut Handle, flags: u32) -> i32;
    safe fn cuGraphDestroy(graph: Handle) -> i32;
    safe fn cuGraphAddKernelNode_v2(
        node: &mut Handle,
        graph: Handle,
        after: *const Handle,
        count: usize,
        parameters: &NodeParameters,
    ) -> i32;
    safe fn cuGraphAddDependencies_v2(
        graph: Handle,
        from: &Handle,
        to: &Handle,
        data: &[u8; 8],
        count: usize,
    ) -> i32;
    safe fn cuGraphInstantiateWithFlags(executable: &mut Handle, graph: Handle, flags: u64) -> i32;
    safe fn cuGraphLaunch(executable: Handle, stream: Handle) -> i32;
    safe fn cuda_test_inject(fault: *const c_char);
    safe fn cuda_test_report(
        show: extern "C" fn(&mut Vec<String>, *const u8, usize, u64),
        lines: &mut Vec<String>,
    );
}

pub fn name(result: i32) -> &'static str {
    let mut name = null();
    assert_eq!(cuGetErrorName(result, &mut name), 0);
    // SAFETY: the driver's names are static C strings.
    unsafe { CStr::from_ptr(name) }.to_str().unwrap()
}

/// What a call that must succeed gives.
#[track_caller]
pub fn make<T: Default>(call: impl FnOnce(&mut T) -> i32) -> T {
    let mut made = T::default();
    assert_eq!(name(call(&mut made)), "CUDA_SUCCESS");
    made
}

/// How a launch follows the one before it.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Edge {
    #[default]
    Full,
    Programmatic,
    None,
}

#[derive(Clone, Default)]
pub struct Launch {
    pub function: Handle,
    pub blocks: [u32; 2],
    pub threads: u32,
    pub shared: u32,
    pub arguments: Vec<u64>,
    pub edge: Edge,
}

/// The only user of the driver, with a new context.
pub struct Card(i32, #[expect(dead_code)] MutexGuard<'static, ()>);

impl Card {
    pub fn open(capability: u32) -> Self {
        static TURN: Mutex<()> = Mutex::new(());
        let device = [(90, 0), (80, 2), (75, 3)].into_iter().find(|card| card.0 == capability).unwrap().1;
        let card = Self(device, TURN.lock().unwrap_or_else(PoisonError::into_inner));
        assert_eq!(cuInit(0), 0);
        assert_eq!(cuCtxSetCurrent(make(|context| cuDevicePrimaryCtxRetain(context, device))), 0);
        card
    }

    /// A module, or else the result and the log.
    pub fn module(&self, text: &str) -> Result<Handle, (i32, String)> {
        let (text, mut log, mut module) = (CString::new(text).unwrap(), [0_u8; 512], 0);
        let mut values = [log.as_mut_ptr() as usize, log.len()];
        match cuModuleLoadDataEx(&mut module, text.as_ptr(), 2, [5, 6].as_ptr(), values.as_mut_ptr()) {
            0 => Ok(module),
            result => Err((result, String::from_utf8_lossy(&log[..values[1]]).into_owned())),
        }
    }

    pub fn function(&self, text: &str, name: &str) -> Handle {
        let (module, name) = (self.module(text).unwrap(), CString::new(name).unwrap());
        make(|function| cuModuleGetFunction(function, module, name.as_ptr()))
    }

    pub fn upload<T: Pod>(&self, values: &[T]) -> u64 {
        let address = make(|address| cuMemAlloc_v2(address, size_of_val(values)));
        assert_eq!(cuMemcpyHtoD_v2(address, values.as_ptr().cast(), size_of_val(values)), 0);
        assert_eq!(cuCtxSynchronize(), 0);
        address
    }

    pub fn download<T: Pod>(&self, address: u64, count: usize) -> Vec<T> {
        let mut values = vec![T::zeroed(); count];
        assert_eq!(cuMemcpyDtoH_v2(values.as_mut_ptr().cast(), address, size_of_val(&*values)), 0);
        values
    }

    /// Puts launches in a stream as one graph, and gives the first result that is not a success.
    pub fn enqueue(&self, launches: &[Launch], stream: Handle) -> i32 {
        let (graph, mut last) = (make(|graph| cuGraphCreate(graph, 0)), None);
        let added = launches.iter().try_for_each(
            |&Launch { function, blocks: [x, y], threads, shared, ref arguments, edge }| {
                let (addresses, mut node) = (arguments.iter().collect::<Vec<_>>(), 0);
                let (blocks, threads, arguments) = ([x, y, 1], [threads, 1, 1], addresses.as_ptr().cast());
                let parameters =
                    NodeParameters { function, blocks, threads, shared, arguments, unused: [0; 3] };
                if let failure @ 1.. = cuGraphAddKernelNode_v2(&mut node, graph, null_mut(), 0, &parameters) {
                    return Err(failure);
                }
                if let Some(last) = last.replace(node).filter(|_| edge != Edge::None) {
                    let kind = u8::from(edge == Edge::Programmatic);
                    assert_eq!(
                        cuGraphAddDependencies_v2(graph, &last, &node, &[kind, 0, kind, 0, 0, 0, 0, 0], 1),
                        0
                    );
                }
                Ok(())
            },
        );
        let launch =
            || cuGraphLaunch(make(|executable| cuGraphInstantiateWithFlags(executable, graph, 0)), stream);
        let result = added.err().unwrap_or_else(launch);
        assert_eq!(cuGraphDestroy(graph), 0);
        result
    }

    /// Runs launches, and gives the violations that the driver has seen, each on a line.
    pub fn run(&self, launches: &[Launch]) -> String {
        self.enqueue(launches, 0);
        self.finish()
    }

    pub fn finish(&self) -> String {
        let (result, violations) = (cuCtxSynchronize(), self.violations());
        assert!(result == 0 || !violations.is_empty(), "{}", name(result));
        violations
    }

    pub fn violations(&self) -> String {
        extern "C" fn show(lines: &mut Vec<String>, text: *const u8, length: usize, _count: u64) {
            // SAFETY: the driver gives a line with its length.
            let line = String::from_utf8_lossy(unsafe { std::slice::from_raw_parts(text, length) });
            lines.extend(line.strip_prefix("violation ").map(str::to_owned));
        }
        let mut lines = Vec::new();
        cuda_test_report(show, &mut lines);
        lines.join("\n")
    }
}

impl Drop for Card {
    /// A context with a sticky error takes all that was made in it along.
    fn drop(&mut self) {
        cuda_test_inject(c"cuCtxSynchronize:CUDA_ERROR_LAUNCH_FAILED:0".as_ptr());
        assert_eq!(name(cuCtxSynchronize()), "CUDA_ERROR_LAUNCH_FAILED");
        assert_eq!(cuDevicePrimaryCtxRelease_v2(self.0), 0);
    }
}
