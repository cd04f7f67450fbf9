//! The integer ops at their edges, against answers that are written out.

use primula::Comparison::{Lt, Ne};
use primula::prelude::*;

use crate::support::{Trial, assert_exact_everywhere};

fn u(elements: &[u32]) -> Tensor {
    elements.to_vec().into()
}

fn i(elements: &[i32]) -> Tensor {
    elements.to_vec().into()
}

#[test]
#[expect(clippy::modulo_one, reason = "it is one of the edges")]
fn arithmetic_wraps_and_never_traps() {
    const MIN: i32 = i32::MIN;
    const MAX: i32 = i32::MAX;
    const TOP: u32 = u32::MAX;
    assert_exact_everywhere(&[
        Trial::new(
            [i(&[MAX, MIN, -7, 7, 5]), i(&[2, -1, 2, -2, 0])],
            |[a, b]| [a + b, a * b, a / b, a % b, -a, abs(a), mul_hi(a, b)],
            [
                i(&[MIN + 1, MAX, -5, 5, 5]),
                i(&[-2, MIN, -14, -14, 0]),
                i(&[MAX / 2, MIN, -3, -3, 5]),
                i(&[1, 0, -1, 1, 0]),
                i(&[-MAX, MIN, 7, -7, -5]),
                i(&[MAX, MIN, 7, 7, 5]),
                i(&[0, 0, -1, -1, 0]),
            ],
        ),
        Trial::new(
            [u(&[TOP, 1 << 31, 5]), u(&[TOP, 6, 0])],
            |[a, b]| (mul_wide(a, b), [b - a, a / b, a % b, minimum(a, b), clamp(a, 6, b | 8)]),
            [
                u(&[1, 0, 0]),
                u(&[TOP - 1, 3, 0]),
                u(&[0, (1 << 31) + 6, TOP - 4]),
                u(&[1, 357_913_941, 5]),
                u(&[0, 2, 0]),
                u(&[TOP, 6, 0]),
                u(&[TOP, 14, 6]),
            ],
        ),
        // WGSL rejects these where its compiler can see them.
        Trial::new(
            [i(&[MIN, 9])],
            |[a]| [a / 0, a % 0, a / -1, a % -1, a << 33, a >> -1],
            [i(&[MIN, 9]), i(&[0, 0]), i(&[MIN, -9]), i(&[0, 0]), i(&[0, 18]), i(&[-1, 0])],
        ),
        Trial::new(
            [i(&[-8, -8, 1, 0]), i(&[1, 33, -1, 32])],
            |[a, n]| [a << n, a >> n, bitcast(a, DType::U32) >> n, clz(a)],
            [
                i(&[-16, -16, MIN, 0]),
                i(&[-4, -4, 0, 0]),
                u(&[TOP / 2 - 3, TOP / 2 - 3, 0, 0]),
                i(&[0, 0, 31, 32]),
            ],
        ),
        Trial::new(
            [vec![1.0_f32, -2.5, 3e9, -3e9, 5e9].into()],
            |[x]| [bitcast(x, DType::U32) >> 20, convert(x, DType::I32), convert(x, DType::U32)],
            [
                u(&[0x3f8, 0xc02, 0x4f3, 0xcf3, 0x4f9]),
                i(&[1, -2, MAX, MIN, MAX]),
                u(&[1, 0, 3_000_000_000, 0, TOP]),
            ],
        ),
    ]);
}

#[test]
fn buffers_keep_their_order_and_their_bounds() {
    let indices = || i(&[-1, 0, 1, 4, 5, 7, 8, i32::MIN]);
    assert_exact_everywhere(&[
        Trial::new([u(&[3, 4, 5, 6, 7]), indices()], |[a, at]| load(a, at), [u(&[0, 3, 4, 7, 0, 0, 0, 0])]),
        Trial::new(
            [Tensor::packed(&[1, 0xff, 3, 4, 0x80, 0x7f]), indices()],
            |[bytes, at]| (load_u8(bytes, at), load_i8(bytes, at)),
            [u(&[0, 1, 255, 128, 127, 0, 0, 0]), i(&[0, 1, -1, -128, 127, 0, 0, 0])],
        ),
        Trial::new(
            [u(&[0x1122_3344, 0]), Tensor::scalar(2)],
            |[words, at]| store_u8(store_u8(store_u8(words, at, -at), at + 6, 1), at - 3, 1),
            [u(&[0x11fe_3344, 0])],
        ),
        Trial::new(
            [i(&[1, 2, 3, 4, 5, 6]), Tensor::scalar(2)],
            |[a, at]| {
                let changed = store(a, at, 30);
                let (old, new) = (load(a, at), load(changed, at));
                (store(store(store(changed, at, old + new), at + 4, 9), at - 3, 9), old, new)
            },
            [i(&[1, 2, 33, 4, 5, 6]), Tensor::scalar(3), Tensor::scalar(30)],
        ),
    ]);
}

#[test]
fn loops_count_by_their_data() {
    let one = Tensor::scalar::<u32>;
    assert_exact_everywhere(&[
        Trial::new([one(10)], |[n]| for_range(0, n, 0, |i, total| total + i * i), [one(285)]),
        Trial::new([], |[]| for_range(0, 10, 0, |i, total| total + i * i), [Tensor::scalar(285)]),
        Trial::new([one(3)], |[n]| for_range(7, n, n, |i, total| total + i), [one(3)]),
        // Euclid's algorithm is wrong unless both parts of the state change at once.
        Trial::new(
            [one(1071), one(462)],
            |[a, b]| while_loop((a, b), |(_, b)| compare(b, 0, Ne), |(a, b)| (b, a % b)).0,
            [one(21)],
        ),
        // The steps of Collatz's map from 1, 2, …, each stored as the outer loop goes.
        Trial::new(
            [one(8)],
            |[end]| {
                for_range(1, end, u(&[99; 8]), |start, counts| {
                    let step =
                        |(n, count): (Var, Var)| (select(compare(n & 1, 0, Ne), 3 * n + 1, n / 2), count + 1);
                    store(counts, start, while_loop((start, one(0)), |(n, _)| compare(1, n, Lt), step).1)
                })
            },
            [u(&[99, 0, 1, 7, 2, 5, 8, 16])],
        ),
    ]);
}
