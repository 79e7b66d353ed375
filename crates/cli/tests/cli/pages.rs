//! `--html`, and completions for shells.

use crate::sandbox::{Sandbox, assert_mentions};

impl Sandbox {
    fn page(&self, line: &str) -> String {
        self.ok(&format!("{line} --html page.html"));
        String::from_utf8(self.read("page.html")).unwrap()
    }
}

/// The left, top, right and bottom of each block of the memory plan.
fn blocks(page: &str) -> Vec<[f64; 4]> {
    let block = |rect: &str| {
        let number = |name| {
            rect.split_once(&format!(" {name}=\"")).unwrap().1.split('"').next().unwrap().parse().unwrap()
        };
        let [x, y, width, height]: [f64; 4] = ["x", "y", "width", "height"].map(number);
        [x, y, x + width, y + height]
    };
    page.split("<rect").skip(1).map(block).collect()
}

#[test]
fn inspect_draws_the_plan_at_the_sizes_asked_for_with_no_two_blocks_overlapping() {
    let sandbox = Sandbox::new();
    sandbox.ok("precast compile model.onnx -o digits");
    let page = sandbox.page("precast inspect digits --dim batch=40");
    let arena =
        sandbox.json("precast bench --artifact digits --dim batch=40 --seconds 0 --json")["arena_bytes"]
            .as_f64()
            .unwrap();
    let arena = format!("<dt>arena</dt><dd>{:.1} kB</dd>", arena / 1e3);
    assert_mentions(&page, &["batch = 40", &arena, "node_conv2d", "f32[batch, 1, 8, 8]", "id=\"step-1\""]);
    assert!(!["<script", "src=", "http:", "https:"].iter().any(|outside| page.contains(outside)));

    // The smallest blocks are drawn 1.5 high, whatever their size.
    let (blocks, slack) = (blocks(&page), [0.02, 1.52]);
    assert!(blocks.len() > 3);
    for (n, a) in blocks.iter().enumerate() {
        let is_apart = |b: &[f64; 4]| {
            (0..2).any(|axis| a[axis + 2].min(b[axis + 2]) - a[axis].max(b[axis]) <= slack[axis])
        };
        assert!(blocks[..n].iter().all(is_apart), "{blocks:?}");
    }
}

#[test]
fn a_model_with_computed_sizes_or_no_arena_has_a_page_too() {
    let sandbox = Sandbox::new();
    assert_mentions(&sandbox.page("precast inspect chain.onnx"), &["No intermediate tensor"]);
    assert_mentions(&sandbox.page("precast inspect nonzero.onnx"), &["i64[1, ", ">?<"]);
    sandbox.refuses("precast inspect chain.onnx --html absent/page.html", &["cannot write absent/page.html"]);
}

#[test]
fn bench_holds_each_kernel_against_the_devices_limits_and_names_stay_text() {
    let sandbox = Sandbox::new();
    // A name of the same length leaves the file well formed.
    let (mut model, name) = (sandbox.read("lookup.onnx"), b"\"><img>");
    let at = model.windows(7).position(|bytes| bytes == b"look_up").unwrap();
    model[at..at + 7].copy_from_slice(name);
    sandbox.write("<i>.onnx", model);
    let page = sandbox.page("precast bench '<i>.onnx' --dim n=5 --seconds 0 --profile");
    assert_mentions(
        &page,
        &["median run", "in a large f32 matrix product", " % of ", "&#34;&#62;&#60;img&#62;"],
    );
    assert!(!page.contains("<img") && !page.contains("<i>"));

    sandbox.ok("precast compile dense.onnx -o dense");
    assert_mentions(
        &sandbox.page("PRECAST_CC=absent precast bench --artifact dense --seconds 0"),
        &["in its fastest kernel"],
    );
}

#[test]
fn bash_completes_commands_and_options() {
    let sandbox = Sandbox::new();
    sandbox.ok("precast completions bash >completions");
    let complete = |words: &str, position: usize| {
        let script = format!(
            "source completions; COMP_WORDS=(precast {words}); COMP_CWORD={position}; \
             _precast precast \"${{COMP_WORDS[-1]}}\" ${{COMP_WORDS[-2]}}; echo ${{COMPREPLY[*]}}"
        );
        sandbox.write("script", script);
        sandbox.ok("bash script")
    };
    assert_eq!([complete("ins", 1), complete("bench --ht", 2)], ["inspect\n", "--html\n"]);
    assert_eq!([complete("run --device cp", 3), complete("export-c --target c9", 3)], ["cpu\n", "c99\n"]);
    let targets = complete("compile --target \"\"", 3);
    assert!(targets.split_whitespace().all(|name| precast::Target::named(name).is_ok()), "{targets}");
    assert_mentions(&sandbox.ok("precast completions zsh"), &["#compdef precast", "--keys"]);
    assert_mentions(&sandbox.ok("precast completions fish"), &["complete -c precast"]);
}
