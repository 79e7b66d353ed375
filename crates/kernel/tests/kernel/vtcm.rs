use precast_kernel::{Builder, Kernel, Type, verify, vtcm};
use precast_tensor::DType::{I32, U8};
use precast_tensor::Size;

fn kernel(body: impl FnOnce(&mut Builder)) -> Kernel {
    let mut b = Builder::new(&[1, 1, 1].map(Size::from));
    body(&mut b);
    b.finish("k".into()).0
}

fn nested() -> Kernel {
    kernel(|b| {
        b.vtcm(I32, 100, |b, outer| {
            b.aligned(4096, |b| {
                b.repeat(3, |b, n| {
                    b.aligned(128, |b| {
                        b.vtcm(U8, 10, |b, inner| {
                            let byte = b.load(Type::scalar(U8), outer, &n);
                            b.store(inner, n, byte);
                        });
                    });
                });
                b.vtcm(U8, 1, |_, _| ());
            });
        });
    })
}

#[test]
fn an_allocation_becomes_allocate_check_body_free() {
    let mut kernel = nested();
    verify(&kernel).unwrap();
    vtcm::lower(&mut kernel, 4097).unwrap();
    verify(&kernel).unwrap();
    let expected = "\
  allocate a0: 400 bytes, aligned to 2048
  fail if a0 is null
  for n3 < 3
    allocate a1: 10 bytes, aligned to 128
    fail if a1 is null
      free a0
    %0: u8 = a0[n3]
    a1[n3] = %0
    free a1
  allocate a2: 1 bytes, aligned to 4096
  fail if a2 is null
    free a0
  free a2
  free a0
";
    assert!(kernel.to_string().ends_with(expected), "{kernel}");
}

#[test]
fn needing_more_than_the_capacity_is_an_error() {
    let message = vtcm::lower(&mut nested(), 4096).unwrap_err().to_string();
    assert!(message.contains("kernel k needs 4097 bytes of VTCM, and the target has 4096"), "{message}");
}

#[test]
fn an_array_cannot_outlive_its_allocation_or_be_allocated_in_a_routine() {
    let escaped = kernel(|b| {
        let array = b.vtcm(U8, 1, |_, array| array);
        b.load(Type::scalar(U8), array, 0);
    });
    assert!(verify(&escaped).unwrap_err().to_string().contains("a0 is used where it is not allocated"));
    let sealed = kernel(|b| b.routine(|b| b.vtcm(U8, 1, |_, _| ())));
    assert!(verify(&sealed).unwrap_err().to_string().contains("a routine allocates"));
}
