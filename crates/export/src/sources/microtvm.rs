//! The interface that microTVM generated, over the direct functions.

use std::collections::HashSet;

use super::direct::in_pools;
use super::{Tensor, lines};
use crate::folder::File;
use crate::{Error, Export, names};

pub fn microtvm(export: &Export) -> Result<Vec<File>, Error> {
    let (options, plan, [inputs, outputs]) = (export.options, &export.plan, export.tensors());
    let fields = fields(export, inputs.iter().chain(&outputs))?;
    let all: Vec<(&Tensor, &String)> = inputs.iter().chain(&outputs).zip(&fields).collect();
    let (inputs, outputs) = all.split_at(inputs.len());
    // microTVM spells its functions and types in lower case, whatever the module is called.
    let prefix = format!("tvmgen_{}", options.name().to_lowercase());

    let define = |name: &str, bytes: usize| {
        format!("#define {}_SIZE {bytes}", format!("{prefix}_{name}").to_uppercase())
    };
    let mut sizes = lines(&all, |(tensor, field)| define(field, tensor.bytes));
    sizes += &lines([export.ram_bytes()], |bytes| define("workspace", bytes));
    sizes += &lines(options.pools.iter().zip(&plan.pools), |(pool, &bytes)| {
        define(&format!("{}_workspace_pool", pool.name), bytes)
    });
    sizes += &lines(options.constant_pools.iter().zip(&plan.constant_pools), |(pool, bytes)| {
        define(&format!("{}_constant_pool", pool.name), bytes.len())
    });
    let structure = |name: &str, fields: Vec<&String>| {
        let fields = if fields.is_empty() {
            "    void *unused;\n".into()
        } else {
            lines(fields, |field| format!("    void *{field};"))
        };
        format!("\nstruct {prefix}_{name} {{\n{fields}}};\n")
    };
    let mut structures = structure("inputs", inputs.iter().map(|(_, field)| *field).collect());
    structures += &structure("outputs", outputs.iter().map(|(_, field)| *field).collect());

    let (mut parameter, mut workspace, mut pools) =
        (None, String::new(), "    void *pools[] = {workspace};\n".to_owned());
    if options.pools.is_empty() {
        workspace = export.fill("\n@NAME@_ALIGNED @NAME@_POOL0_SECTION static uint64_t workspace[(@NAME@_POOL0_BYTES + 7) / 8];\n", &[]);
    } else {
        structures += &structure("workspace_pools", options.pools.iter().map(|pool| &pool.name).collect());
        parameter = Some(format!("struct {prefix}_workspace_pools *workspace_pools"));
        let each: Vec<_> =
            options.pools.iter().map(|pool| format!("workspace_pools->{}", pool.name)).collect();
        pools = format!("    void *pools[] = {{{}}};\n", each.join(", "));
    }
    let more = parameter.as_ref().map_or(String::new(), |parameter| format!(",\n    {parameter}"));
    let run = format!(
        "int32_t {prefix}_run(\n    struct {prefix}_inputs *inputs,\n    struct {prefix}_outputs *outputs{more})"
    );
    let reset = format!("void {prefix}_reset({})", parameter.as_deref().unwrap_or("void"));
    let (first_run, forget) =
        plan.mark.map(in_pools).map_or((String::new(), "(void)pools;".into()), |mark| {
            (
                export.fill(include_str!("../templates/first_run.c"), &[("mark", &mark)]),
                format!("memset({mark}, 0, 8);"),
            )
        });
    let name = options.name();
    let copy_in = lines(inputs, |(Tensor { index, bytes, .. }, field)| {
        format!("    memcpy({name}_input(pools, {index}), inputs->{field}, {bytes});")
    });
    let copy_out = lines(outputs, |(Tensor { index, bytes, .. }, field)| {
        format!("    memcpy(outputs->{field}, {name}_output(pools, {index}), {bytes});")
    });
    let header = export.fill(
        include_str!("../templates/tvmgen.h"),
        &[("sizes", &sizes), ("structures", &structures), ("run", &run), ("reset", &reset)],
    );
    let code = export.fill(
        include_str!("../templates/tvmgen.c"),
        &[
            ("run", &run),
            ("reset", &reset),
            ("workspace", &workspace),
            ("pools", &pools),
            ("first_run", &first_run),
            ("forget", &forget),
            ("copy_in", &copy_in),
            ("copy_out", &copy_out),
        ],
    );
    Ok(vec![(format!("tvmgen_{name}.h"), header), (format!("tvmgen_{name}.c"), code)])
}

/// A field for each tensor. Each also names a macro, so no two may differ only in case.
fn fields<'a>(export: &Export, tensors: impl Iterator<Item = &'a Tensor<'a>>) -> Result<Vec<String>, Error> {
    let (chosen, names): (_, Vec<_>) =
        (&export.options.fields, tensors.map(|tensor| &tensor.declared.name).collect());
    let mut taken = HashSet::from(["workspace".to_owned()]);
    for (tensor, field) in chosen {
        if !names.contains(&tensor) {
            return Err(Error::Option(format!(
                "--field names {tensor:?}, but the inputs and outputs are {names:?}"
            )));
        }
        if !taken.insert(field.to_lowercase()) {
            return Err(Error::Option(format!("--field cannot call {tensor:?} {field}: that name is taken")));
        }
    }
    let mut unused = chosen.clone();
    let field = |name: &String| {
        unused.remove(name).unwrap_or_else(|| {
            let mut field = names::identifier(name);
            while names::is_keyword(&field) || !taken.insert(field.to_lowercase()) {
                field.push('_');
            }
            field
        })
    };
    Ok(names.into_iter().map(field).collect())
}
