//! The generic executor, and the metadata that it runs a model by.
//!
//! Both are headers. Several exports can then be linked together, and the pointers in the metadata
//! need relocating only in firmware that uses it.

use precast_artifact::Extent;

use super::{Tensor, lines};
use crate::folder::File;
use crate::plan::Spot;
use crate::{Export, names};

pub fn executor(export: &Export) -> Vec<File> {
    let (plan, tensors) = (&export.plan, export.tensors());
    let arrays = lines(tensors.iter().flatten(), |Tensor { side, index, declared, .. }| {
        let shape: Vec<_> = declared.shape.iter().map(Extent::to_string).collect();
        let shape = if shape.is_empty() { "1".into() } else { shape.join(", ") };
        let name = format!("    static const char {side}{index}_name[] = {};", names::string(&declared.name));
        format!("{name}\n    static const int32_t {side}{index}_shape[] = {{{shape}}};")
    });
    let [inputs, outputs] = tensors.each_ref().map(|tensors| match tensors.is_empty() {
        true => "        {NULL, NULL, 0, NULL, 0, 0.0f, 0, 0, 0},\n".into(),
        false => lines(tensors, description),
    });
    let name = export.options.name();
    let pools = lines(plan.pools.iter().enumerate(), |(number, bytes)| {
        format!("        {{\"{}\", {bytes}, NULL}},", export.pool_name(number))
    });
    let constant_pools = lines(plan.constant_pools.iter().enumerate(), |(number, bytes)| {
        format!(
            "        {{\"{}\", {}, {name}_constants{number}}},",
            export.constant_pool_name(number),
            bytes.len()
        )
    });
    let metadata = export.fill(
        include_str!("../templates/metadata.h"),
        &[
            ("arrays", &arrays),
            ("inputs", &inputs),
            ("outputs", &outputs),
            ("pools", &pools),
            ("constant_pools", &constant_pools),
        ],
    );
    vec![
        ("precast_micro.h".into(), include_str!("../templates/precast_micro.h").into()),
        (format!("{name}_metadata.h"), metadata),
    ]
}

fn description(Tensor { side, index, declared, bytes, spot }: &Tensor) -> String {
    let (scale, zero) = declared.quantisation.map_or((0.0, 0), |coding| (coding.scale, coding.zero_point));
    let (dtype, rank, Spot { pool, offset }) = (declared.dtype, declared.shape.len(), spot);
    let what = format!("{side}{index}_name, \"{dtype}\", {rank}, {side}{index}_shape, {bytes}");
    format!("        {{{what}, {scale:?}f, {zero}, {pool}, {offset}}},")
}
