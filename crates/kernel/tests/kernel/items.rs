//! Work-items, shared arrays and barriers.

use precast_kernel::collective::Overlap;
use precast_kernel::{Builder, Kernel, Type, verify};
use precast_tensor::{DType, Size};

/// Each of 32 work-items takes its mirror image's element. `wait` is given the workgroup and the item.
fn reversal(wait: impl FnOnce(&mut Builder, Size, Size)) -> Kernel {
    let mut b = Builder::new(&[4, 1, 1].map(Size::from));
    let ([group, ..], item, ty) = (b.workgroup(), b.work_items(32), Type::scalar(DType::F32));
    let (data, row) = (b.global(ty.dtype, true), b.shared(ty.dtype, 32));
    let own = b.load(ty, data, &group * 32 + &item);
    b.store(row, &item, own);
    wait(&mut b, group.clone(), item.clone());
    let other = b.load(ty, row, Size::from(31) - &item);
    b.store(data, group * 32 + item, other);
    b.finish("reverse".into()).0
}

#[test]
fn they_are_printed() {
    let expected = "\
kernel reverse() for n0 < 4, n1 < 1, n2 < 1
  work-items n3 < 32
  a0: f32 written to binding 0
  a1: f32 shared, 32 long
  %0: f32 = a0[32*n0+n3]
  a1[n3] = %0
  barrier
  %1: f32 = a1[-n3+31]
  a0[32*n0+n3] = %1
";
    let kernel = reversal(|b, _, _| b.barrier());
    assert_eq!((&*kernel.to_string(), kernel.workgroup_size()), (expected, [32, 1, 1]));
}

#[test]
fn a_barrier_may_depend_on_the_workgroup_but_not_on_the_work_item() {
    let ways: [fn(&mut Builder, Size); 3] = [
        |b, size| b.repeat(size, |b, _| b.barrier()),
        |b, size| {
            let is_low = b.size_less(size, 2);
            b.when(is_low, |b| b.repeat(2, |b, _| b.barrier()));
        },
        |b, size| {
            let value = b.size(size);
            let count = b.index_from(value, 32);
            b.repeat(count, |b, _| b.barrier());
        },
    ];
    for way in ways {
        assert_eq!(verify(&reversal(|b, group, _| way(b, group))), Ok(()));
        let error = verify(&reversal(|b, _, item| way(b, item))).unwrap_err().to_string();
        assert!(error.contains("may not reach a barrier"), "{error}");
    }
}

#[test]
fn a_collective_is_reached_by_whole_subgroups() {
    let exchange = |b: &mut Builder| {
        let one = b.operand(1, Type::scalar(DType::F32));
        b.exchange(one, 4);
    };
    let up_to = |count: fn(Size, Size) -> Size| {
        verify(&reversal(|b, group, item| b.repeat(count(group, item), |b, _| exchange(b))))
    };
    assert_eq!(up_to(|group, _| group), Ok(()));
    assert!(up_to(|_, item| item).unwrap_err().to_string().contains("or a collective"));

    let mut b = Builder::new(&[1, 1, 1].map(Size::from));
    b.work_items(48);
    exchange(&mut b);
    let error = verify(&b.finish("ragged".into()).0).unwrap_err().to_string();
    assert!(error.contains("48 work-items are not whole subgroups"), "{error}");
}

#[test]
fn a_kernel_waits_for_earlier_ones_once() {
    let wait = |b: &mut Builder| b.overlap(Overlap::AwaitEarlier);
    assert_eq!(verify(&reversal(|b, _, _| wait(b))), Ok(()));
    assert!(verify(&reversal(|b, group, _| b.repeat(group, |b, _| wait(b)))).is_err());
    assert!(verify(&reversal(|b, _, _| (0..2).for_each(|_| wait(b)))).is_err());
}
