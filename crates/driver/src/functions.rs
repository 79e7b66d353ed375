//! Takes the ONNX functions that a user gives for custom operators.

use precast_onnx::Functions;

use crate::{Error, Options, Source};

impl Options {
    /// Adds the functions in `file`. No more users can read what is compiled than can read that.
    pub fn add_functions(&mut self, file: &Source) -> Result<(), Error> {
        if let Err(why) = Functions::read(std::slice::from_ref(file.bytes())) {
            let name = file.path().map_or("the bytes that were given".into(), |path| path.to_string_lossy());
            return Err(Error::Input(format!(
                "cannot take ONNX functions from {name}: {why}\n\
                 help: save a function's SerializeToString(); onnx.parser.parse_function makes one from text"
            )));
        }
        self.functions.push(file.bytes().clone());
        self.function_files.extend(file.path().map(|path| (path.into(), file.readers.clone())));
        Ok(())
    }
}
