//! Finding the workgroups in code that release 0.1.0 wrote.

use precast_artifact::version1::workgroups;
use precast_artifact::*;

const LAYERS: &[u8] = include_bytes!("../../../cli/tests/release-0.1.0/layers/model.precast");
const STEPS: &[u8] = include_bytes!("../../../cli/tests/release-0.1.0/steps/model.precast");

fn variant(file: &'static [u8], target: &str) -> Variant {
    let file = ArtifactFile::parse(file.into()).unwrap();
    assert_eq!(file.version(), 1);
    file.variant(file.variants().iter().position(|variant| variant.name == target).unwrap(), 1).unwrap()
}

fn declared(variant: &Variant) -> Vec<Workgroup> {
    let mut found = Vec::new();
    variant
        .program
        .walk(|step| found.extend(if let Step::Dispatch(d) = step { Some(d.workgroup) } else { None }));
    found
}

#[test]
fn released_variants_get_a_format_an_abi_and_the_same_workgroups_from_either_language() {
    let mut all = Vec::new();
    for file in [LAYERS, STEPS] {
        let [spirv, source, cpu, dsp] =
            ["spirv", "opencl", "x86-64", "hexagon-v68"].map(|name| variant(file, name));
        assert_eq!(
            [&spirv, &source, &cpu, &dsp].map(|variant| (variant.format.key(), variant.abi)),
            [("spirv", 1), ("opencl-c", 1), ("elf", 1), ("elf", 1)]
        );
        assert_eq!(declared(&spirv), declared(&source));
        assert!(declared(&cpu).iter().all(|workgroup| *workgroup == Workgroup::default()));
        all.extend(declared(&spirv));
    }
    assert!(all.iter().any(|workgroup| workgroup.size[0] > 1 && workgroup.shared_bytes > 0), "{all:?}");
}

#[test]
fn each_kernel_of_a_source_has_its_own_size_and_arrays() {
    let source = b"
__attribute__((reqd_work_group_size(16, 4, 1)))
kernel void k0(
  local float a1[100] __attribute__((aligned(64)));
  private float a2[7] __attribute__((aligned(64)));
  local ushort a3[3] __attribute__((aligned(64)));

__attribute__((reqd_work_group_size(64, 1, 2)))
kernel void k1(
";
    let find = |names: [&str; 2]| workgroups(CodeFormat::OpenClC, source, &names.map(String::from));
    let expected =
        [([64, 1, 2], 0), ([16, 4, 1], 406)].map(|(size, shared_bytes)| Workgroup { size, shared_bytes });
    assert_eq!(find(["k1", "k0"]), Some(expected.into()));
    assert_eq!(find(["k1", "k2"]), None);
}

#[test]
fn damaged_code_never_panics() {
    let mut random = fastrand::Rng::with_seed(1);
    for Variant { code, format, program, .. } in ["spirv", "opencl"].map(|name| variant(STEPS, name)) {
        assert_eq!(workgroups(format, &code[..22], &program.entry_points), None);
        for _ in 0..100 {
            let mut code = code[..code.len().min(4000)].to_vec();
            let at = random.usize(..code.len());
            code[at] = random.u8(..);
            workgroups(format, &code, &program.entry_points);
        }
    }
}
