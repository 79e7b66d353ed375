//! The driver itself, its cards and their primary contexts.

use super::cards::{MEMORY_BYTES, Model};
use super::results::*;
use super::schedule::Clock;
use super::state::{Handle, Owner, State, enter};

/// The handle of card 0's context.
const FIRST_CONTEXT: Handle = 0x1000;

fn model(state: &State, device: i32) -> Outcome<Model> {
    Ok(state.cards.get(device as usize).ok_or(INVALID_DEVICE)?.model)
}

fn card_of(state: &State, context: Handle) -> Outcome<usize> {
    let card = context.wrapping_sub(FIRST_CONTEXT);
    if state.cards.get(card).is_some_and(|card| card.retained > 0) {
        return Ok(card);
    }
    Err(Failure::Violation(INVALID_CONTEXT, format!("{context:#x} is not a live context")))
}

#[unsafe(no_mangle)]
extern "C" fn cuGetErrorName(result: i32, mut name: Out<'_, *const u8>) -> i32 {
    let known = NAMES.iter().find(|(known, _)| *known == result);
    let given = give(&mut name, known.map_or(std::ptr::null(), |(_, name)| name.as_ptr()));
    if known.is_some() && given.is_ok() { 0 } else { INVALID_VALUE }
}

#[unsafe(no_mangle)]
extern "C" fn cuGetErrorString(result: i32, text: Out<'_, *const u8>) -> i32 {
    cuGetErrorName(result, text)
}

#[unsafe(no_mangle)]
extern "C" fn cuInit(flags: u32) -> i32 {
    enter("cuInit", |state| {
        require(flags == 0, "the flags must be 0")?;
        if state.cards.is_empty() || !crate::registers::has_vectors() {
            return Err(NO_DEVICE.into());
        }
        let process = std::process::id();
        if *state.process.get_or_insert(process) == process { Ok(()) } else { Err(NOT_INITIALIZED.into()) }
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDriverGetVersion(mut version: Out<'_, i32>) -> i32 {
    enter("cuDriverGetVersion", |_| give(&mut version, 13_000))
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetCount(mut count: Out<'_, i32>) -> i32 {
    enter("cuDeviceGetCount", |state| give(&mut count, state.cards.len() as i32))
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGet(mut device: Out<'_, i32>, number: i32) -> i32 {
    enter("cuDeviceGet", |state| model(state, number).and_then(|_| give(&mut device, number)))
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetName(name: *mut u8, capacity: i32, device: i32) -> i32 {
    enter("cuDeviceGetName", |state| {
        require(!name.is_null() && capacity > 0, "there is no room for the name")?;
        write_text(
            name,
            capacity as usize,
            &format!("PTX interpreter sm_{}", model(state, device)?.capability),
        );
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceTotalMem_v2(mut bytes: Out<'_, usize>, device: i32) -> i32 {
    enter("cuDeviceTotalMem_v2", |state| model(state, device).and_then(|_| give(&mut bytes, MEMORY_BYTES)))
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetAttribute(mut value: Out<'_, u32>, attribute: u32, device: i32) -> i32 {
    enter("cuDeviceGetAttribute", |state| {
        give(&mut value, model(state, device)?.attribute(attribute as usize).ok_or(INVALID_VALUE)?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxRetain(mut context: Out<'_, Handle>, device: i32) -> i32 {
    enter("cuDevicePrimaryCtxRetain", |state| {
        model(state, device)?;
        give(&mut context, FIRST_CONTEXT + device as usize)?;
        state.cards[device as usize].retained += 1;
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxRelease_v2(device: i32) -> i32 {
    enter("cuDevicePrimaryCtxRelease_v2", |state| {
        let card = model(state, device).and_then(|_| card_of(state, FIRST_CONTEXT + device as usize))?;
        state.cards[card].retained -= 1;
        if state.cards[card].retained == 0 {
            // After a sticky error nothing can be released in any other way.
            let leaked =
                state.live(|owner| owner == Owner::Context(card) && state.cards[card].error.is_none());
            state.reset(card);
            require(leaked.is_empty(), &format!("the context still has {leaked:?}"))?;
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxPushCurrent_v2(context: Handle) -> i32 {
    enter("cuCtxPushCurrent_v2", |state| card_of(state, context).map(|card| state.stack().push(card)))
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxPopCurrent_v2(mut context: Out<'_, Handle>) -> i32 {
    enter("cuCtxPopCurrent_v2", |state| {
        let card = state.stack().pop();
        let card =
            card.ok_or_else(|| Failure::Violation(INVALID_CONTEXT, "the thread has no context".to_owned()))?;
        if context.is_some() { give(&mut context, FIRST_CONTEXT + card) } else { Ok(()) }
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxSetCurrent(context: Handle) -> i32 {
    enter("cuCtxSetCurrent", |state| {
        let card = (context != 0).then(|| card_of(state, context)).transpose()?;
        state.stack().pop();
        state.stack().extend(card);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxGetCurrent(mut context: Out<'_, Handle>) -> i32 {
    enter("cuCtxGetCurrent", |state| {
        give(&mut context, state.stack().last().map_or(0, |card| FIRST_CONTEXT + card))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxSynchronize() -> i32 {
    enter("cuCtxSynchronize", |state| {
        let (card, mut end) = (state.current()?, Clock::default());
        state.cards[card].streams.iter().for_each(|&stream| end.join(&state.schedule.streams[stream]));
        state.wait(card, &end)
    })
}
