//! The part of the CUDA driver API that precast calls: 12.0, with later calls where a driver has them.
#![allow(missing_docs, non_snake_case, non_camel_case_types)]
#![allow(clippy::missing_safety_doc, clippy::too_many_arguments)]

use std::ffi::{c_char, c_void};

use precast_gpu::Handle;

precast_gpu::bindings! {
    results {
        CUDA_ERROR_INVALID_VALUE = 1,
        CUDA_ERROR_OUT_OF_MEMORY = 2,
        CUDA_ERROR_NOT_INITIALIZED = 3,
        CUDA_ERROR_DEINITIALIZED = 4,
        CUDA_ERROR_STUB_LIBRARY = 34,
        CUDA_ERROR_CALL_REQUIRES_NEWER_DRIVER = 36,
        CUDA_ERROR_DEVICE_UNAVAILABLE = 46,
        CUDA_ERROR_NO_DEVICE = 100,
        CUDA_ERROR_INVALID_DEVICE = 101,
        CUDA_ERROR_DEVICE_NOT_LICENSED = 102,
        CUDA_ERROR_INVALID_IMAGE = 200,
        CUDA_ERROR_INVALID_CONTEXT = 201,
        CUDA_ERROR_NO_BINARY_FOR_GPU = 209,
        CUDA_ERROR_ECC_UNCORRECTABLE = 214,
        CUDA_ERROR_CONTEXT_ALREADY_IN_USE = 216,
        CUDA_ERROR_INVALID_PTX = 218,
        CUDA_ERROR_NVLINK_UNCORRECTABLE = 220,
        CUDA_ERROR_JIT_COMPILER_NOT_FOUND = 221,
        CUDA_ERROR_UNSUPPORTED_PTX_VERSION = 222,
        CUDA_ERROR_JIT_COMPILATION_DISABLED = 223,
        CUDA_ERROR_CONTAINED = 226,
        CUDA_ERROR_SHARED_OBJECT_SYMBOL_NOT_FOUND = 302,
        CUDA_ERROR_SHARED_OBJECT_INIT_FAILED = 303,
        CUDA_ERROR_OPERATING_SYSTEM = 304,
        CUDA_ERROR_INVALID_HANDLE = 400,
        CUDA_ERROR_ILLEGAL_STATE = 401,
        CUDA_ERROR_NOT_FOUND = 500,
        CUDA_ERROR_NOT_READY = 600,
        CUDA_ERROR_ILLEGAL_ADDRESS = 700,
        CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES = 701,
        CUDA_ERROR_LAUNCH_TIMEOUT = 702,
        CUDA_ERROR_CONTEXT_IS_DESTROYED = 709,
        CUDA_ERROR_ASSERT = 710,
        CUDA_ERROR_HARDWARE_STACK_ERROR = 714,
        CUDA_ERROR_ILLEGAL_INSTRUCTION = 715,
        CUDA_ERROR_MISALIGNED_ADDRESS = 716,
        CUDA_ERROR_INVALID_ADDRESS_SPACE = 717,
        CUDA_ERROR_INVALID_PC = 718,
        CUDA_ERROR_LAUNCH_FAILED = 719,
        CUDA_ERROR_NOT_PERMITTED = 800,
        CUDA_ERROR_NOT_SUPPORTED = 801,
        CUDA_ERROR_SYSTEM_NOT_READY = 802,
        CUDA_ERROR_SYSTEM_DRIVER_MISMATCH = 803,
        CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE = 804,
        CUDA_ERROR_MPS_CONNECTION_FAILED = 805,
        CUDA_ERROR_MPS_RPC_FAILURE = 806,
        CUDA_ERROR_MPS_SERVER_NOT_READY = 807,
        CUDA_ERROR_MPS_MAX_CLIENTS_REACHED = 808,
        CUDA_ERROR_MPS_MAX_CONNECTIONS_REACHED = 809,
        CUDA_ERROR_MPS_CLIENT_TERMINATED = 810,
        CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED = 900,
        CUDA_ERROR_STREAM_CAPTURE_INVALIDATED = 901,
        CUDA_ERROR_STREAM_CAPTURE_ISOLATION = 905,
        CUDA_ERROR_STREAM_CAPTURE_IMPLICIT = 906,
        CUDA_ERROR_CAPTURED_EVENT = 907,
        CUDA_ERROR_TIMEOUT = 909,
        CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE = 910,
        CUDA_ERROR_EXTERNAL_DEVICE = 911,
        CUDA_ERROR_FUNCTION_NOT_LOADED = 913,
        CUDA_ERROR_UNKNOWN = 999,
    }
    constants {
        CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK: u32 = 1,
        CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: u32 = 16,
        CU_DEVICE_ATTRIBUTE_COMPUTE_MODE: u32 = 20,
        CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: u32 = 75,
        CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: u32 = 76,
        CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: u32 = 97,
        CU_COMPUTEMODE_PROHIBITED: usize = 2,
        CU_MEMHOSTALLOC_PORTABLE: u32 = 1,
        CU_MEMHOSTALLOC_DEVICEMAP: u32 = 2,
        CU_POINTER_ATTRIBUTE_MEMORY_TYPE: u32 = 2,
        CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: u32 = 9,
        CU_MEMORYTYPE_DEVICE: u32 = 2,
        CU_JIT_INFO_LOG_BUFFER: u32 = 3,
        CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES: u32 = 4,
        CU_JIT_ERROR_LOG_BUFFER: u32 = 5,
        CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES: u32 = 6,
        CU_JIT_SPLIT_COMPILE: u32 = 34,
        CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES: u32 = 8,
        CU_STREAM_NON_BLOCKING: u32 = 1,
        CU_EVENT_DISABLE_TIMING: u32 = 2,
        CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC: u8 = 1,
        CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC: u8 = 1,
    }
    structures {
        CUDA_KERNEL_NODE_PARAMS_v2 {
            func: Handle,
            gridDimX: u32,
            gridDimY: u32,
            gridDimZ: u32,
            blockDimX: u32,
            blockDimY: u32,
            blockDimZ: u32,
            sharedMemBytes: u32,
            kernelParams: *const *const u64,
            extra: Handle,
            kern: Handle,
            ctx: Handle,
        }
        CUgraphEdgeData {
            from_port: u8,
            to_port: u8,
            r#type: u8,
            reserved: [u8; 5],
        }
    }
    functions {
        fn cuInit(flags: u32);
        fn cuDriverGetVersion(version: *mut i32);
        fn cuDeviceGetCount(count: *mut i32);
        fn cuDeviceGet(device: *mut i32, ordinal: i32);
        fn cuDeviceGetName(name: *mut c_char, capacity: i32, device: i32);
        fn cuDeviceTotalMem_v2(bytes: *mut usize, device: i32);
        fn cuDeviceGetAttribute(value: *mut i32, attribute: u32, device: i32);
        fn cuDevicePrimaryCtxRetain(context: *mut Handle, device: i32);
        fn cuDevicePrimaryCtxRelease_v2(device: i32);
        fn cuCtxPushCurrent_v2(context: Handle);
        fn cuCtxPopCurrent_v2(context: *mut Handle);
        fn cuCtxSynchronize();

        fn cuMemAlloc_v2(address: *mut Handle, bytes: usize);
        fn cuMemFree_v2(address: Handle);
        fn cuMemHostAlloc(address: *mut Handle, bytes: usize, flags: u32);
        fn cuMemFreeHost(address: Handle);
        fn cuPointerGetAttributes(count: u32, attributes: *mut u32, values: *mut *mut u32, address: Handle);
        fn cuMemcpyAsync(to: Handle, from: Handle, bytes: usize, stream: Handle);
        fn cuMemcpyDtoH_v2(to: *mut c_void, from: Handle, bytes: usize);

        fn cuModuleLoadDataEx(module: *mut Handle, image: *const u8, count: u32, options: *mut u32, values: *mut *mut c_char);
        fn cuModuleUnload(module: Handle);
        fn cuModuleGetFunction(function: *mut Handle, module: Handle, name: *const c_char);
        fn cuFuncSetAttribute(function: Handle, attribute: u32, value: i32);
        fn cuFuncGetParamInfo(function: Handle, index: usize, offset: *mut usize, size: *mut usize);

        fn cuStreamCreate(stream: *mut Handle, flags: u32);
        fn cuStreamDestroy_v2(stream: Handle);
        fn cuStreamQuery(stream: Handle);
        fn cuStreamSynchronize(stream: Handle);
        fn cuStreamWaitEvent(stream: Handle, event: Handle, flags: u32);
        fn cuEventCreate(event: *mut Handle, flags: u32);
        fn cuEventDestroy_v2(event: Handle);
        fn cuEventRecord(event: Handle, stream: Handle);
        fn cuEventQuery(event: Handle) returns i32;

        fn cuGraphCreate(graph: *mut Handle, flags: u32);
        fn cuGraphDestroy(graph: Handle);
        fn cuGraphAddKernelNode_v2(node: *mut Handle, graph: Handle, after: *const Handle, count: usize, parameters: *const CUDA_KERNEL_NODE_PARAMS_v2);
        fn cuGraphAddDependencies_v2(graph: Handle, from: *const Handle, to: *const Handle, edges: *const CUgraphEdgeData, count: usize);
        fn cuGraphInstantiateWithFlags(executable: *mut Handle, graph: Handle, flags: u64);
        fn cuGraphExecDestroy(executable: Handle);
        fn cuGraphExecKernelNodeSetParams_v2(executable: Handle, node: Handle, parameters: *const CUDA_KERNEL_NODE_PARAMS_v2);
        fn cuGraphLaunch(executable: Handle, stream: Handle);
    }
}

/// The versions of the driver, as `cuDriverGetVersion` gives them, that brought what precast uses.
pub mod since {
    pub const KERNEL_NODES_V2: i32 = 12_000;
    pub const PROGRAMMATIC_EDGES: i32 = 12_030;
    pub const PARAMETER_INFO: i32 = 12_040;
    pub const SPLIT_COMPILE: i32 = 13_000;
}
