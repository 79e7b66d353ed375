//! The recipes in `docs/quantising.md`, run on the example as they are written.

use crate::sandbox::{Sandbox, assert_mentions};

fn blocks(language: &str) -> Vec<&'static str> {
    let page = include_str!("../../../../docs/quantising.md");
    page.split("```").filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).collect()
}

#[test]
#[ignore = "needs cargo xtask test"]
fn each_recipe_gives_a_quantised_model_that_still_reads_the_digits() {
    let sandbox = Sandbox::new();
    sandbox.ok("cp zero-to-nine.npy calibration.npy && cp zero-to-nine.npy sample.npy");
    let ([static_recipe, dynamic_recipe], [check]) = (&blocks("python")[..], &blocks("sh")[..]) else {
        panic!("the page has two recipes and a check");
    };
    for (recipe, operator) in [(static_recipe, "DequantizeLinear"), (dynamic_recipe, "DynamicQuantizeLinear")]
    {
        sandbox.write("recipe.py", recipe);
        sandbox.ok("\"${PRECAST_TEST_PYTHON:?}\" recipe.py");
        assert_mentions(&sandbox.ok("precast inspect model-int8.onnx"), &[operator]);
        assert_mentions(
            &check.lines().map(|line| sandbox.ok(line)).collect::<String>(),
            &["2 of 2 tensors agree"],
        );
    }
}
