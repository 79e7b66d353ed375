//! Allocations and copies. Freeing does not wait for the work in streams, which a real driver only may do.

use super::cards::MEMORY_BYTES;
use super::results::*;
use super::schedule::Command;
use super::state::{Handle, State, enter};
use super::streams::Stream;
use crate::interpreter::Source;

const POINTER_MEMORY_TYPE: u32 = 2;
const POINTER_DEVICE_ORDINAL: u32 = 9;

fn allocate(state: &mut State, address: &mut Out<'_, u64>, bytes: usize, is_pinned: bool) -> Outcome {
    let card = state.current()?;
    require(bytes > 0, "an allocation has no bytes")?;
    let alike =
        state.memory.regions().iter().filter(|region| region.card == card && region.is_pinned == is_pinned);
    if bytes
        > MEMORY_BYTES - alike.map(|region| (region.addresses().end - region.start) as usize).sum::<usize>()
    {
        return Err(OUT_OF_MEMORY.into());
    }
    give(address, state.memory.allocate(card, bytes, is_pinned))
}

fn free(state: &mut State, address: u64, is_pinned: bool) -> Outcome {
    state.current()?;
    let region = state
        .memory
        .holder(address, 1)
        .filter(|region| region.start == address && region.is_pinned == is_pinned);
    require(address == 0 || region.is_some(), "no such allocation starts there")?;
    state.memory.free(|region| region.start == address);
    Ok(())
}

/// Whether a range is in memory that the driver gave out, and not in the host's own.
fn is_allocated(state: &mut State, address: u64, bytes: usize) -> Outcome<bool> {
    if state.memory.holder(address, bytes).is_some() {
        return Ok(true);
    }
    let is_hosts =
        address != 0 && !state.memory.is_device_address(address) && state.memory.holder(address, 1).is_none();
    if is_hosts {
        Ok(false)
    } else {
        Err(invalid(format!("the {bytes} bytes at {address:#x} are not within one allocation")))
    }
}

fn copy(state: &mut State, to: u64, from: u64, bytes: usize, stream: Stream) -> Outcome {
    if bytes == 0 {
        return Ok(());
    }
    require(to.abs_diff(from) >= bytes as u64, "the two ranges overlap")?;
    let source = match (is_allocated(state, to, bytes)?, is_allocated(state, from, bytes)?) {
        (true, true) => Source::Address(from),
        (true, false) => Source::Bytes(slice(from as *const u8, bytes).to_vec()),
        (false, true) => {
            stream.wait(state)?;
            // SAFETY: the API's caller promises that the bytes are there.
            let to = unsafe { std::slice::from_raw_parts_mut(to as *mut u8, bytes) };
            if let Err(fault) = state.memory.read(from, to, &[]) {
                state.fail(stream.card, *fault);
            }
            return state.usable(stream.card).map(drop);
        }
        (false, false) => return Err(invalid("neither range is the driver's")),
    };
    stream.enqueue(state, Command::Copy { source, to, bytes });
    Ok(())
}

/// A copy in the legacy stream, which the host waits for only if it uses pinned memory.
fn copy_by_default(state: &mut State, to: u64, from: u64, bytes: usize) -> Outcome {
    let stream = Stream::find(state, 0)?;
    let is_pinned = [to, from]
        .iter()
        .any(|&address| state.memory.holder(address, 1).is_some_and(|region| region.is_pinned));
    if is_pinned && state.control.is_stalled {
        return Err(Failure::Stalled);
    }
    copy(state, to, from, bytes, stream)?;
    if is_pinned { stream.wait(state) } else { Ok(()) }
}

fn fill(state: &mut State, to: u64, value: u8, bytes: usize, stream: Handle) -> Outcome {
    let stream = Stream::find(state, stream)?;
    if bytes > 0 {
        require(is_allocated(state, to, bytes)?, "the memory is not the driver's")?;
        stream.enqueue(state, Command::Copy { source: Source::Byte(value), to, bytes });
    }
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAlloc_v2(mut address: Out<'_, u64>, bytes: usize) -> i32 {
    enter("cuMemAlloc_v2", |state| allocate(state, &mut address, bytes, false))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemHostAlloc(mut address: Out<'_, u64>, bytes: usize, flags: u32) -> i32 {
    enter("cuMemHostAlloc", |state| {
        require(flags < 8, "the flags are unknown")?;
        allocate(state, &mut address, bytes, true)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemFree_v2(address: u64) -> i32 {
    enter("cuMemFree_v2", |state| free(state, address, false))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemFreeHost(address: u64) -> i32 {
    enter("cuMemFreeHost", |state| free(state, address, true))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemcpyAsync(to: u64, from: u64, bytes: usize, stream: Handle) -> i32 {
    enter("cuMemcpyAsync", |state| {
        Stream::find(state, stream).and_then(|stream| copy(state, to, from, bytes, stream))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemcpyHtoD_v2(to: u64, from: u64, bytes: usize) -> i32 {
    enter("cuMemcpyHtoD_v2", |state| copy_by_default(state, to, from, bytes))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemcpyDtoH_v2(to: u64, from: u64, bytes: usize) -> i32 {
    enter("cuMemcpyDtoH_v2", |state| copy_by_default(state, to, from, bytes))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemcpyDtoD_v2(to: u64, from: u64, bytes: usize) -> i32 {
    enter("cuMemcpyDtoD_v2", |state| copy_by_default(state, to, from, bytes))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemsetD8_v2(to: u64, value: u8, bytes: usize) -> i32 {
    enter("cuMemsetD8_v2", |state| fill(state, to, value, bytes, 0))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemsetD8Async(to: u64, value: u8, bytes: usize, stream: Handle) -> i32 {
    enter("cuMemsetD8Async", |state| fill(state, to, value, bytes, stream))
}

/// Of an address that the driver did not give out, the type is 0 and the card is `CU_DEVICE_INVALID`.
#[unsafe(no_mangle)]
extern "C" fn cuPointerGetAttributes(
    count: u32,
    attributes: *const u32,
    answers: *const *mut i32,
    address: u64,
) -> i32 {
    enter("cuPointerGetAttributes", |state| {
        let region = state.memory.holder(address, 1);
        let (kind, card) =
            region.map_or((0, -2), |region| (if region.is_pinned { 1 } else { 2 }, region.card as i32));
        for (attribute, &answer) in
            slice(attributes, count as usize).iter().zip(slice(answers, count as usize))
        {
            let value = match *attribute {
                POINTER_MEMORY_TYPE => kind,
                POINTER_DEVICE_ORDINAL => card,
                _ => return Err(invalid(format!("the test driver has no attribute {attribute}"))),
            };
            // SAFETY: the API's caller promises room for each answer.
            unsafe { answer.write(value) };
        }
        Ok(())
    })
}
