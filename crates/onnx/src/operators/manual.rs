//! Writes `docs/operators.md` from the operator table.

use super::{DOMAINS, FAMILIES, REFUSED};

const INTRODUCTION: &str = "\
# Operators

These are the ONNX operators that precast compiles. Each has the meaning that the model's opset gives
it, from the opset in the table up to the newest one of its domain. [ONNX models](onnx.md) has the rules
that hold for all of them.

This page is generated from the importer's table: `UPDATE_DOCS=1 cargo test -p precast-onnx manual`.
";

/// The page of the manual that lists the operators.
pub fn operator_manual() -> String {
    let mut page = String::from(INTRODUCTION);
    for &(domain, newest) in DOMAINS {
        let mut rows: Vec<_> =
            FAMILIES.iter().copied().flatten().filter(|row| row.domain == domain).collect();
        rows.sort_by_key(|row| row.name);
        let title = if domain.is_empty() { "ai.onnx" } else { domain };
        page += &format!(
            "\n## {title}, up to opset {newest}\n\n| operator | from opset | notes |\n|---|---|---|\n"
        );
        page.extend(rows.iter().map(|row| format!("| {} | {} | {} |\n", row.name, row.since, row.note)));
    }
    page += "\n## Refused\n\n| operators | why |\n|---|---|\n";
    page.extend(REFUSED.iter().map(|(reason, names)| format!("| {} | {reason} |\n", names.join(", "))));
    page
}
