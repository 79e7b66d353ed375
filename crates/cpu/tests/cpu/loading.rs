//! The loader of ELF libraries.

use precast_device::{Code, CodeFormat, DeviceError};

use crate::{answers, cc, cpu};

/// It has a relocation of each kind, data that it writes, and zeros that are not in the file.
const RELOCATED: &str = "
static int one = 1, zeros[5000];
int ten = 10;
int hundred(void) { return 100; }
static int *volatile pointers[] = {&one, &ten, &zeros[4999]};
KERNEL(answer) { I32(0)[0] = *pointers[0] + *pointers[1] + *pointers[2] + hundred() + 100 * ten; one++; }";

/// What its kernel gives in two runs, or why it was refused.
fn two_answers(image: &[u8]) -> Result<[i32; 2], String> {
    let device = cpu(1);
    // SAFETY: the kernel keeps to the ABI.
    match unsafe { device.load(Code::new(CodeFormat::Elf, image, &["answer".to_owned()])) } {
        Ok(module) => Ok([(); 2].map(|()| answers::<1>(&*device, &module.kernels[0])[0])),
        Err(DeviceError::Load(why)) => Err(why),
        Err(other) => panic!("{other}"),
    }
}

#[test]
fn a_library_is_relocated_however_it_was_linked_and_wherever_its_bytes_lie() {
    for flags in [&[][..], &["-s", "-znow"], &["-zpack-relative-relocs", "-zmax-page-size=65536"]] {
        let unaligned = [&[0], &cc::build_with(RELOCATED, flags)[..]].concat();
        assert_eq!(two_answers(&unaligned[1..]), Ok([1111, 1112]), "{flags:?}");
    }
}

#[test]
fn what_only_a_system_could_give_a_library_is_refused() {
    for (source, phrase) in [
        ("int rand(void); KERNEL(answer) { I32(0)[0] = rand(); }", "\"rand\" from another library"),
        ("_Thread_local int n; KERNEL(answer) { I32(0)[0] = n++; }", "thread-local"),
        (
            "volatile int n; __attribute__((constructor)) void f(void) { n = 1; } KERNEL(answer) {}",
            "initialisers",
        ),
        ("int answer;", "no entry point \"answer\""),
        ("char vast[1500 << 20]; KERNEL(answer) {}", "more than 1024 MiB"),
    ] {
        let why = two_answers(&cc::build(source)).unwrap_err();
        assert!(why.contains(phrase), "{why}");
    }
    let mut foreign = cc::build(RELOCATED);
    foreign[18] = 243;
    assert!(two_answers(&foreign).unwrap_err().contains("not a shared library for"));
}

#[test]
fn a_damaged_library_is_loaded_or_refused_with_no_panic() {
    let (device, whole, names) = (cpu(1), cc::build_with(RELOCATED, &["-s"]), ["answer".to_owned()]);
    // SAFETY: nothing of it runs.
    let loads = |image: &[u8]| unsafe { device.load(Code::new(CodeFormat::Elf, image, &names)) }.is_ok();
    assert!((0..whole.len()).step_by(97).all(|end| !loads(&whole[..end])));
    // The headers, symbols and relocations come first, and the table of sections last.
    let refused = (0..1500).chain(whole.len() - 1000..whole.len()).filter(|&position| {
        let mut image = whole.clone();
        image[position] ^= 0xff;
        !loads(&image)
    });
    assert!(refused.count() > 100);
}

#[cfg(target_os = "linux")]
#[test]
fn code_is_not_writable_and_data_is_not_executable() {
    let source = "int data; KERNEL(answer) { ((void **)I32(0))[0] = answer; ((void **)I32(0))[1] = &data; }";
    let (device, image) = (cpu(1), cc::build(source));
    // SAFETY: the kernel keeps to the ABI.
    let module = unsafe { device.load(Code::new(CodeFormat::Elf, &image, &["answer".to_owned()])) }.unwrap();
    let mut stream = device.stream(precast_device::StreamMode::Eager).unwrap();
    let words =
        crate::run::<4>(&*device, &mut *stream, &[crate::launch(&module.kernels[0], &[], 1)]).unwrap();
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let rights = bytemuck::cast::<_, [u64; 2]>(words).map(|address| {
        maps.lines().find_map(|line| {
            let mut fields = line.split(['-', ' ']).map(|field| u64::from_str_radix(field, 16));
            let range = fields.next()?.ok()?..fields.next()?.ok()?;
            range.contains(&address).then(|| &line.split_once(' ').unwrap().1[..3])
        })
    });
    assert_eq!(rights, [Some("r-x"), Some("rw-")]);
}

/// QEMU has no seccomp.
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
#[test]
fn a_policy_against_executable_memory_is_worked_with_or_named() {
    /// Makes a system call fail in this thread if its third argument has `PROT_EXEC`.
    fn forbid(call: libc::c_long) {
        let step = |code: u32, k: u32, jf: u8| libc::sock_filter { code: code as u16, jt: 0, jf, k };
        let mut steps = [
            step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
            step(libc::BPF_JMP | libc::BPF_JEQ, call as u32, 3),
            step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 32, 0),
            step(libc::BPF_JMP | libc::BPF_JSET, libc::PROT_EXEC as u32, 1),
            step(libc::BPF_RET, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32, 0),
            step(libc::BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
        ];
        let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
        // SAFETY: the system copies the program.
        unsafe {
            assert_eq!(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
            assert_eq!(libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program), 0);
        }
    }

    let image = cc::build(RELOCATED);
    let confined = move || {
        forbid(libc::SYS_mprotect);
        assert_eq!(two_answers(&image), Ok([1111, 1112]));
        forbid(libc::SYS_mmap);
        assert!(two_answers(&image).unwrap_err().contains("--static-library"));
    };
    std::thread::spawn(confined).join().unwrap();
}
