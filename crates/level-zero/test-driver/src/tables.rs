//! The tables through which the loader finds the driver's functions.

use std::any::type_name;
use std::time::Duration;

use precast_gpu::Handle;
use precast_level_zero::sys::ZE_RESULT_NOT_READY;

use crate::state::{Outcome, State, enter, short};

/// The first version whose global table has a place for `zeInitDrivers`.
const VERSION_1_10: u32 = 0x1_000a;

/// A method of [`State`] that has the name and the parameters of a function of the API.
trait Method<Parameters> {
    /// A C function that calls it.
    fn address(self) -> *const ();
}

macro_rules! methods_with_up_to {
    () => {};
    ($first:ident $($rest:ident)*) => {
        methods_with_up_to!($($rest)*);

        impl<M: Fn(&mut State, $first, $($rest),*) -> Outcome, $first, $($rest),*> Method<($first, $($rest),*)> for M {
            fn address(self) -> *const () {
                extern "C" fn call<M: Fn(&mut State, $first, $($rest),*) -> Outcome, $first, $($rest),*>(
                    $first: $first,
                    $($rest: $rest),*
                ) -> i32 {
                    const { assert!(size_of::<M>() == 0) };
                    // SAFETY: the type of a function has one value, of no bytes.
                    let method: M = unsafe { std::mem::zeroed() };
                    enter(short(type_name::<M>()), |state| method(state, $first, $($rest),*))
                }
                call::<M, $first, $($rest),*> as *const ()
            }
        }
    };
}

methods_with_up_to!(A B C D E F G H);

/// Exports a function for each table, which fills the places that are given.
macro_rules! tables {
    ($($table:ident { $($place:literal: $method:ident,)* })*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $table(_version: u32, _table: *mut *const ()) -> i32 {
            // SAFETY: every version of the table has these places.
            $(unsafe { _table.add($place).write(State::$method.address()) };)*
            0
        }
    )*};
}

#[unsafe(no_mangle)]
unsafe extern "C" fn zeGetGlobalProcAddrTable(version: u32, table: *mut *const ()) -> i32 {
    let functions = [State::zeInit.address(), State::zeInitDrivers.address()];
    // SAFETY: the version says how long the table is.
    unsafe { table.copy_from_nonoverlapping(functions.as_ptr(), 1 + usize::from(version >= VERSION_1_10)) };
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn zeGetFenceProcAddrTable(_: u32, table: *mut *const ()) -> i32 {
    /// A wait for ever on a stalled device must let go of the lock.
    extern "C" fn synchronize(fence: Handle, timeout: u64) -> i32 {
        loop {
            match enter("zeFenceHostSynchronize", |state| state.zeFenceHostSynchronize(fence, timeout)) {
                ZE_RESULT_NOT_READY if timeout == u64::MAX => std::thread::sleep(Duration::from_millis(1)),
                result => return result,
            }
        }
    }
    let (create, destroy) = (State::zeFenceCreate.address(), State::zeFenceDestroy.address());
    let functions =
        [create, destroy, synchronize as *const (), std::ptr::null(), State::zeFenceReset.address()];
    // SAFETY: every version of the table has these places.
    unsafe { table.copy_from_nonoverlapping(functions.as_ptr(), functions.len()) };
    0
}

tables! {
    zeGetDriverProcAddrTable {
        0: zeDriverGet, 1: zeDriverGetApiVersion, 2: zeDriverGetProperties, 4: zeDriverGetExtensionProperties,
    }
    zeGetDeviceProcAddrTable {
        0: zeDeviceGet, 2: zeDeviceGetProperties, 3: zeDeviceGetComputeProperties, 4: zeDeviceGetModuleProperties,
        5: zeDeviceGetCommandQueueGroupProperties, 6: zeDeviceGetMemoryProperties, 12: zeDeviceCanAccessPeer,
    }
    zeGetContextProcAddrTable { 0: zeContextCreate, 1: zeContextDestroy, 2: zeContextGetStatus, }
    zeGetCommandQueueProcAddrTable {
        0: zeCommandQueueCreate, 1: zeCommandQueueDestroy, 2: zeCommandQueueExecuteCommandLists,
    }
    zeGetCommandListProcAddrTable {
        0: zeCommandListCreate, 2: zeCommandListDestroy, 3: zeCommandListClose, 4: zeCommandListReset,
        6: zeCommandListAppendBarrier, 8: zeCommandListAppendMemoryCopy, 9: zeCommandListAppendMemoryFill,
        19: zeCommandListAppendWaitOnEvents, 22: zeCommandListAppendLaunchKernel,
    }
    zeGetEventPoolProcAddrTable { 0: zeEventPoolCreate, 1: zeEventPoolDestroy, }
    zeGetEventProcAddrTable {
        0: zeEventCreate, 1: zeEventDestroy, 5: zeEventHostReset, 6: zeEventQueryKernelTimestamp,
    }
    zeGetModuleProcAddrTable { 0: zeModuleCreate, 1: zeModuleDestroy, 3: zeModuleGetNativeBinary, }
    zeGetModuleBuildLogProcAddrTable { 0: zeModuleBuildLogDestroy, 1: zeModuleBuildLogGetString, }
    zeGetKernelProcAddrTable {
        0: zeKernelCreate, 1: zeKernelDestroy, 3: zeKernelSetGroupSize, 6: zeKernelSetArgumentValue,
        10: zeKernelGetProperties,
    }
    zeGetMemProcAddrTable { 0: zeMemAllocShared, 1: zeMemAllocDevice, 2: zeMemAllocHost, 3: zeMemFree, }

    // Debian's loader, 1.8, wants every table that it knows.
    zeGetDeviceExpProcAddrTable {} zeGetImageProcAddrTable {} zeGetImageExpProcAddrTable {}
    zeGetEventExpProcAddrTable {} zeGetKernelExpProcAddrTable {} zeGetSamplerProcAddrTable {}
    zeGetPhysicalMemProcAddrTable {} zeGetVirtualMemProcAddrTable {} zeGetFabricVertexExpProcAddrTable {}
    zeGetFabricEdgeExpProcAddrTable {} zetGetDeviceProcAddrTable {} zetGetContextProcAddrTable {}
    zetGetCommandListProcAddrTable {} zetGetModuleProcAddrTable {} zetGetKernelProcAddrTable {}
    zetGetMetricGroupProcAddrTable {} zetGetMetricGroupExpProcAddrTable {} zetGetMetricProcAddrTable {}
    zetGetMetricStreamerProcAddrTable {} zetGetMetricQueryPoolProcAddrTable {}
    zetGetMetricQueryProcAddrTable {} zetGetTracerExpProcAddrTable {} zetGetDebugProcAddrTable {}
    zesGetDriverProcAddrTable {} zesGetDeviceProcAddrTable {} zesGetSchedulerProcAddrTable {}
    zesGetPerformanceFactorProcAddrTable {} zesGetPowerProcAddrTable {} zesGetFrequencyProcAddrTable {}
    zesGetEngineProcAddrTable {} zesGetStandbyProcAddrTable {} zesGetFirmwareProcAddrTable {}
    zesGetMemoryProcAddrTable {} zesGetFabricPortProcAddrTable {} zesGetTemperatureProcAddrTable {}
    zesGetPsuProcAddrTable {} zesGetFanProcAddrTable {} zesGetLedProcAddrTable {} zesGetRasProcAddrTable {}
    zesGetDiagnosticsProcAddrTable {}
}
