//! Sessions.

use std::mem::MaybeUninit;
use std::sync::Arc;

use precast::Port;

use crate::boundary::{
    Out, Result, Status, Text, array, array_mut, bad_argument, free, guarded, make, needed,
};
use crate::model::Model;
use crate::pending::Run;
use crate::ports::{Given, Slot, Tensors, cleared, deliver};
use crate::tensor::Owned;

pub struct Session {
    inner: precast::Session,
    inputs: Vec<Port>,
    outputs: Arc<[Port]>,
    /// The names of the outputs that are fed back.
    fed: Vec<String>,
}

#[unsafe(no_mangle)]
extern "C" fn precast_session_new(model: Option<&Model>, session: Out<Session>) -> Status {
    make(session, || {
        let model = needed(model, "model")?;
        let (inputs, outputs) = (model.loaded.inputs().into(), model.loaded.outputs().into());
        Ok(Session { inner: model.loaded.session()?, inputs, outputs, fed: Vec::new() })
    })
}

#[unsafe(no_mangle)]
extern "C" fn precast_session_free(session: Option<Box<Session>>) {
    free(session);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn precast_session_run(
    session: Option<&mut Session>,
    inputs: Tensors,
    input_count: usize,
    outputs: *mut Slot,
    output_count: usize,
) -> Status {
    guarded(|| {
        // SAFETY: the caller's promise.
        let (slots, session) = (unsafe { cleared(outputs, output_count) }?, needed(session, "session")?);
        // SAFETY: the caller's promise.
        let given = unsafe { Given::new(&session.inputs, inputs, input_count, "input") }?;
        deliver(&session.outputs, &session.fed, slots, || {
            session.inner.run_with(&given.inputs(), &Default::default())
        })
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn precast_session_submit(
    session: Option<&mut Session>,
    inputs: Tensors,
    input_count: usize,
    run: Out<Run>,
) -> Status {
    make(run, || {
        let session = needed(session, "session")?;
        // SAFETY: the caller's promise.
        let given = unsafe { Given::new(&session.inputs, inputs, input_count, "input") }?;
        Ok(Run::new(session.inner.submit(&given.inputs())?, session.outputs.clone(), session.fed.clone()))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn precast_session_run_into(
    session: Option<&mut Session>,
    inputs: Tensors,
    input_count: usize,
    destinations: Tensors,
    destination_count: usize,
) -> Status {
    guarded(|| {
        let session = needed(session, "session")?;
        // SAFETY: the caller's promise.
        let given = unsafe { Given::new(&session.inputs, inputs, input_count, "input") }?;
        // SAFETY: the caller's promise.
        let mut wanted = unsafe { Given::new(&session.outputs, destinations, destination_count, "output") }?;
        Ok(session.inner.run_into(&given.inputs(), &mut wanted.outputs()?)?)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn precast_session_output_shape(
    session: Option<&Session>,
    index: usize,
    shape: *mut MaybeUninit<i64>,
    rank: usize,
) -> Status {
    guarded(|| {
        let session = needed(session, "session")?;
        let port = session
            .outputs
            .get(index)
            .ok_or_else(|| bad_argument(format!("the model has no output {index}")))?;
        if rank != port.shape.len() {
            return Err(bad_argument(format!(
                "output {:?} has {} axes, not {rank}",
                port.name,
                port.shape.len()
            )));
        }
        let sizes = session.inner.output_shape(&port.name).filter(|sizes| sizes.len() == rank);
        let sizes = sizes.ok_or_else(|| bad_argument("the session has not been run"))?;
        // SAFETY: the caller's promise.
        for (slot, &size) in unsafe { array_mut(shape, rank, "shape") }?.iter_mut().zip(sizes) {
            slot.write(size as i64);
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn precast_session_feed_back(
    session: Option<&mut Session>,
    outputs: *const Text,
    inputs: *const Text,
    count: usize,
    capacity: usize,
) -> Status {
    guarded(|| {
        let session = needed(session, "session")?;
        // SAFETY: the caller's promise.
        let names = unsafe { array(outputs, count, "outputs")?.iter().zip(array(inputs, count, "inputs")?) };
        let pairs = names.map(|(output, input)| Ok((output.needed("a name")?, input.needed("a name")?)));
        let pairs = pairs.collect::<Result<Vec<_>>>()?;
        session.inner.feed_back(&pairs, (capacity > 0).then_some(capacity))?;
        session.fed = pairs.iter().map(|&(output, _)| output.to_owned()).collect();
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn precast_session_held(session: Option<&mut Session>, output: Text, value: Out<Owned>) -> Status {
    make(value, || {
        let (session, name) = (needed(session, "session")?, output.needed("output")?);
        let held = session.inner.held_writable(name)?;
        let port = session.outputs.iter().find(|port| port.name == name);
        Ok(Owned::new(held, port.expect("only an output can be held").dtype))
    })
}

#[unsafe(no_mangle)]
extern "C" fn precast_session_reset(session: Option<&mut Session>) -> Status {
    guarded(|| needed(session, "session").map(|session| session.inner.reset()))
}
