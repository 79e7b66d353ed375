//! The table of a model's strings, for firmware to find their codes in.

use super::lines;
use crate::Export;
use crate::folder::File;

/// A string as a literal of C. A model is untrusted, so only letters, digits and spaces stand for themselves.
fn literal(string: &str) -> String {
    let spell = |byte: u8| match byte {
        b' ' | b'0'..=b'9' | b'A'..=b'Z' | b'a'..=b'z' => char::from(byte).to_string(),
        _ => format!("\\{byte:03o}"),
    };
    format!("\"{}\"", string.bytes().map(spell).collect::<String>())
}

/// Nothing, unless the model has strings among its inputs or outputs.
pub fn strings(export: &Export) -> Option<File> {
    let strings = Some(&export.model.interface.strings).filter(|strings| !strings.is_empty())?;
    let table = lines(strings, |string| format!("    {},", literal(string)));
    let text =
        export.fill(include_str!("../templates/strings.h"), &[("count", &strings.len()), ("table", &table)]);
    Some((format!("{}_strings.h", export.options.name()), text))
}
