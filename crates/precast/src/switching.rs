//! Moves a session from one compile of its model to another, as its inputs require.

use std::sync::Arc;

use precast_driver::Specialisation;
use precast_runtime::{AsyncSession, RunError};

use crate::specialiser::{Specialiser, not_fixed};
use crate::{Error, ErrorKind, Input, Result, RunOptions, Tensor};

/// What a session needs to be made again for another compile.
#[derive(Debug)]
pub(crate) struct Switching {
    model: Arc<Specialiser>,
    /// What the present session's compile was told.
    known: Specialisation,
    /// The outputs that are fed back, each with its input.
    pairs: Vec<(String, String)>,
    capacity: Option<usize>,
}

impl Switching {
    pub(crate) fn new(model: Arc<Specialiser>) -> Self {
        Self { model, known: Specialisation::default(), pairs: Vec::new(), capacity: None }
    }

    /// Whether the present session's compile may lack one of these inputs, though the model has it.
    pub(crate) fn may_lack(&self, pairs: &[(&str, &str)]) -> bool {
        pairs.iter().any(|(_, input)| self.model.signature.is_optional(input) || self.known.fixes(input))
    }

    pub(crate) fn feed_back(&mut self, pairs: &[(&str, &str)], capacity: Option<usize>) {
        self.pairs = pairs.iter().map(|&(output, input)| (output.into(), input.into())).collect();
        self.capacity = capacity;
    }

    /// Does `run` in the `present` session if that serves. Otherwise a new one takes over what it holds, and takes its
    /// place if the run succeeds.
    pub(crate) fn run<T>(
        &mut self,
        present: &mut Option<AsyncSession>,
        inputs: &[Input<'_>],
        options: &RunOptions,
        mut run: impl FnMut(&mut AsyncSession, &[Input<'_>]) -> Result<T, RunError>,
    ) -> Result<T> {
        let (signature, given, mut held) = (&self.model.signature, Input::inner(inputs), Vec::new());
        if let Some(session) = present {
            let general = self.model.general.as_ref().ok().map(|general| general.model.interface());
            let inner = session.get_mut().map_err(Error::run)?;
            let (has_state, has_values) = (inner.has_state(), self.known.has_values_of(given));
            if has_state && !has_values {
                let message = "these inputs need another compile, which would lose the model's state; reset the session first";
                return Err(Error::new(ErrorKind::Input, message));
            }
            // A run that is submitted finds a wrong shape too late to be moved, so the shapes are looked at first.
            if has_state
                || (has_values && !signature.rules_out(&self.known, general, given, inner.held_shapes()))
            {
                match run(session, &not_fixed(&self.known, inputs)) {
                    Err(error) if !has_state && self.may_be_served(&error, session, inputs) => {}
                    outcome => return outcome.map_err(Error::run),
                }
            }
            held = self.held(session.get_mut().map_err(Error::run)?, inputs)?;
        }

        let held = held.iter().map(|(input, value)| Input::new(input, value));
        let inputs: Vec<_> = inputs.iter().cloned().chain(held).collect();
        let pairs: Vec<_> = self.pairs.iter().map(|(output, input)| (&**output, &**input)).collect();
        let (outputs, session, known) = self.model.search(&inputs, options, |loaded, known, inputs| {
            if known.is_empty()
                && let Some(why) = signature.narrowing(loaded.model.interface(), Input::inner(inputs))
            {
                return Err(Error::new(ErrorKind::Input, why));
            }
            let is_constant = |input: &str| {
                known.fixes(input) || loaded.model.interface().initialisers.iter().any(|name| name == input)
            };
            if let Some((_, input)) = pairs.iter().find(|(_, input)| is_constant(input)) {
                let why = match known.fixes(input) {
                    true => "decides a rank or an axis, so it cannot be fed back",
                    false => "is missing; since it is fed back, the first run must give it",
                };
                return Err(Error::new(ErrorKind::Input, format!("input {input:?} {why}")));
            }
            let mut session = loaded.model.session().map_err(Error::run)?;
            session.feed_back(&pairs, self.capacity).map_err(Error::run)?;
            let mut session = AsyncSession::from(session);
            Ok((run(&mut session, inputs).map_err(Error::run)?, session, known.clone()))
        })?;
        (*present, self.known) = (Some(session), known);
        Ok(outputs)
    }

    /// Whether another compile might take a run that the present one has refused with `error`.
    fn may_be_served(&self, error: &RunError, session: &AsyncSession, inputs: &[Input<'_>]) -> bool {
        match error {
            RunError::Size(_) => true,
            RunError::Argument(_) => {
                let held = session.get().into_iter().flat_map(precast_runtime::Session::held_shapes);
                let names = inputs.iter().map(|input| input.name()).chain(held.map(|(name, _)| name));
                self.model.signature.may_need_other_ports(&self.known, names)
            }
            _ => false,
        }
    }

    /// A copy of each value that is fed back to an input which is not among `inputs`.
    fn held(
        &self,
        session: &mut precast_runtime::Session,
        inputs: &[Input<'_>],
    ) -> Result<Vec<(String, Tensor)>> {
        let (signature, mut held) = (&self.model.signature, Vec::new());
        for (output, input) in &self.pairs {
            if inputs.iter().all(|given| signature.input(given.name()) != signature.input(input)) {
                match session.held(output) {
                    Ok(value) => held.push((input.clone(), Tensor(value))),
                    // It holds none yet.
                    Err(RunError::Argument(_)) => {}
                    Err(failure) => return Err(Error::run(failure)),
                }
            }
        }
        Ok(held)
    }
}
