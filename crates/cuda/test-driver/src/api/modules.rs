//! Modules of PTX, and their functions.

use std::collections::HashMap;
use std::sync::Arc;

use super::cards::{DEFAULT_SHARED, MOST_THREADS};
use super::results::*;
use super::state::{Handle, Owner, State, enter};
use crate::ptx::{self, Kernel};

const INFO_LOG: u32 = 3;
const ERROR_LOG: u32 = 5;
const LAST_OPTION: u32 = 34;

const MAX_DYNAMIC_SHARED_SIZE_BYTES: u32 = 8;
const PREFERRED_SHARED_MEMORY_CARVEOUT: u32 = 9;

/// The JIT's options. The size of each log is written back among their values.
struct Options {
    names: Vec<u32>,
    values: *mut usize,
}

impl Options {
    fn new(count: u32, names: *const u32, values: *mut usize) -> Outcome<Self> {
        let names = slice(names, count as usize).to_vec();
        require(names.iter().all(|&name| name <= LAST_OPTION), "an option is unknown")?;
        Ok(Self { names, values })
    }

    /// The option after a log's is its size.
    fn log(&self, log: u32, text: &str) {
        let value =
            |name| Some(self.values.wrapping_add(self.names.iter().position(|&given| given == name)?));
        if let (Some(buffer), Some(size)) = (value(log), value(log + 1)) {
            // SAFETY: the API's caller promises a value for each option.
            unsafe { *size = write_text(*buffer as *mut u8, *size as u32 as usize, text) };
        }
    }

    fn compile(&self, text: &[u8], capability: u32) -> Outcome<Vec<Kernel>> {
        let text = String::from_utf8_lossy(text);
        let compiled = match ptx::requirements(&text) {
            Ok(needs) if needs.version > ptx::NEWEST_VERSION => {
                Err((UNSUPPORTED_PTX_VERSION, "the driver is too old for this .version".to_owned()))
            }
            Ok(needs) if needs.target > capability => Err((
                INVALID_PTX,
                format!("the card is sm_{capability}, and the .target is sm_{}", needs.target),
            )),
            _ => ptx::parse(&text).map_err(|why| (INVALID_PTX, why)),
        };
        self.log(INFO_LOG, "");
        self.log(
            ERROR_LOG,
            &compiled.as_ref().err().map(|(_, why)| format!("error: {why}")).unwrap_or_default(),
        );
        compiled.map_err(|(result, _)| result.into())
    }
}

struct Module(HashMap<Vec<u8>, Handle>);

#[derive(Clone)]
pub struct Function {
    pub kernel: Arc<Kernel>,
    pub card: usize,
    pub most_dynamic_shared: usize,
}

impl Function {
    pub fn most_threads(&self) -> u32 {
        let required = self.kernel.required_threads.map(|sizes| sizes.iter().product());
        required.or(self.kernel.most_threads).unwrap_or(u32::MAX).min(MOST_THREADS[0])
    }
}

fn load(state: &mut State, module: &mut Out<'_, Handle>, image: *const u8, options: &Options) -> Outcome {
    let (card, image) = (state.current()?, read_text(image)?);
    let kernels = options.compile(image, state.cards[card].model.capability)?;
    let handle = state.create(Owner::Context(card), Module(HashMap::new()));
    for kernel in kernels {
        let (name, most_dynamic_shared) =
            (kernel.name.clone(), DEFAULT_SHARED.saturating_sub(kernel.static_shared));
        let function = state
            .create(Owner::Object(handle), Function { kernel: Arc::new(kernel), card, most_dynamic_shared });
        state.get::<Module>(handle)?.0.insert(name.into_bytes(), function);
    }
    give(module, handle)
}

#[unsafe(no_mangle)]
extern "C" fn cuModuleLoadData(mut module: Out<'_, Handle>, image: *const u8) -> i32 {
    enter("cuModuleLoadData", |state| {
        load(state, &mut module, image, &Options { names: Vec::new(), values: std::ptr::null_mut() })
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuModuleLoadDataEx(
    mut module: Out<'_, Handle>,
    image: *const u8,
    count: u32,
    names: *const u32,
    values: *mut usize,
) -> i32 {
    enter("cuModuleLoadDataEx", |state| load(state, &mut module, image, &Options::new(count, names, values)?))
}

#[unsafe(no_mangle)]
extern "C" fn cuModuleUnload(module: Handle) -> i32 {
    enter("cuModuleUnload", |state| state.current().and_then(|_| state.destroy::<Module>(module)))
}

#[unsafe(no_mangle)]
extern "C" fn cuModuleGetFunction(mut function: Out<'_, Handle>, module: Handle, name: *const u8) -> i32 {
    enter("cuModuleGetFunction", |state| {
        give(&mut function, *state.get::<Module>(module)?.0.get(read_text(name)?).ok_or(NOT_FOUND)?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuFuncSetAttribute(function: Handle, attribute: u32, value: i32) -> i32 {
    enter("cuFuncSetAttribute", |state| {
        let card = state.get::<Function>(function)?.card;
        let (most, function) = (state.cards[card].model.most_shared, state.get::<Function>(function)?);
        match attribute {
            MAX_DYNAMIC_SHARED_SIZE_BYTES if value as usize <= most - function.kernel.static_shared => {
                function.most_dynamic_shared = value as usize;
                Ok(())
            }
            PREFERRED_SHARED_MEMORY_CARVEOUT if (-1..=100).contains(&value) => Ok(()),
            _ => Err(invalid(format!(
                "attribute {attribute} of kernel `{}` cannot be {value}",
                function.kernel.name
            ))),
        }
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuFuncGetParamInfo(
    function: Handle,
    index: usize,
    mut offset: Out<'_, usize>,
    mut bytes: Out<'_, usize>,
) -> i32 {
    enter("cuFuncGetParamInfo", |state| {
        let parameter = state.get::<Function>(function)?.kernel.parameters.get(index).ok_or(INVALID_VALUE)?;
        give(&mut offset, parameter.start)?;
        if bytes.is_some() { give(&mut bytes, parameter.len()) } else { Ok(()) }
    })
}
