//! Matrix products on each instruction set, in every layout, against a plain sum. Small integers make both exact.

use primula_ir::prelude::*;
use primula_ir::{Axis, Complex, Data, Layout};
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;

use super::levels;
use crate::backend::product::{Factor, Matrices, Product, widths};
use crate::memory::Span;
use crate::threads::Workers;

/// A factor whose axes lie in a random order, some with gaps and some reversed, and the size of its array.
fn factor(rng: &mut Pcg64, extents: [usize; 2], panel: usize) -> (Factor, usize) {
    let mut split = |extent: usize, inner: usize| match extent.is_multiple_of(inner)
        && extent > inner
        && rng.random_bool(0.4)
    {
        true => vec![extent / inner, inner],
        false => vec![extent],
    };
    // Some blocks lie within one long run of terms, and others cross two.
    let run = if extents[1] > 1000 { 600 } else { 20 };
    let groups = [split(extents[0], if extents[0] > panel { panel } else { 3 }), split(extents[1], run)];
    let mut axes = Vec::from_iter(groups.concat().into_iter().map(|extent| Axis { extent, stride: 0 }));
    let (mut order, mut start, mut size) = (Vec::from_iter(0..axes.len()), 0, 1);
    order.shuffle(rng);
    for axis in order {
        let (stride, is_reversed) = (size * if rng.random_bool(0.15) { 2 } else { 1 }, rng.random_bool(0.1));
        axes[axis].stride = stride as isize * if is_reversed { -1 } else { 1 };
        start += if is_reversed { stride * (axes[axis].extent - 1) } else { 0 };
        size = stride * axes[axis].extent;
    }
    let groups = [&axes[..groups[0].len()], &axes[groups[0].len()..]]
        .map(|axes| Layout { start: 0, axes: axes.into() }.merged());
    (Factor { batch: Layout::point(start), groups, is_conjugate: rng.random_bool(0.3) }, size)
}

#[test]
fn a_product_agrees_with_a_plain_sum() {
    let mut rng = Pcg64::seed_from_u64(1);
    for turn in 0..600 {
        let (level, dtype) = (
            levels()[turn % levels().len()],
            *[DType::F32, DType::F64, DType::C32, DType::C64].choose(&mut rng).unwrap(),
        );
        let panel = widths(level)[1] / dtype.size();
        let (few, some) = (rng.random_range(2..=17), rng.random_range(2..=70));
        let shapes = [
            [few, some, 20],
            [some, few, 300],
            [few, 3 * panel, 280],
            [few, 1100, 40],
            [200, some, 60],
            [3, 5, 9000],
            [few + 16, 19, 1200],
            [1600, 9, 7],
        ];
        let [m, n, k] = *shapes.choose(&mut rng).unwrap();
        let [(left, left_size), (right, right_size)] = [m, n].map(|rows| factor(&mut rng, [rows, k], panel));
        let mut fill = |size: usize| {
            let mut small = || f64::from(rng.random_range(-3..=3));
            let elements =
                (0..size).map(|_| Complex::new(small(), if dtype.parts() == 2 { small() } else { 0.0 }));
            Vec::from_iter(elements)
        };
        let elements = [fill(left_size), fill(right_size)];
        let [a, b] = [(&left, &elements[0]), (&right, &elements[1])].map(|(factor, elements)| {
            let whole = Layout {
                start: factor.batch.start,
                axes: factor.groups.iter().flat_map(|group| group.axes.clone()).collect(),
            };
            Vec::from_iter(
                whole
                    .offsets()
                    .map(|at| if factor.is_conjugate { elements[at].conj() } else { elements[at] }),
            )
        });
        let strides = *[[n + 1, 1], [1, m]].choose(&mut rng).unwrap();
        let [rows, columns] = [(m, strides[0]), (n, strides[1])]
            .map(|(extent, stride)| Axis { extent, stride: stride as isize });
        let ty = Type::new(dtype, [m * (n + 1)]);
        let mut expected = vec![Complex::ZERO; ty.size()];
        for (row, a) in a.chunks(k).enumerate() {
            for (column, b) in b.chunks(k).enumerate() {
                expected[row * strides[0] + column * strides[1]] = a.iter().zip(b).map(|(a, b)| a * b).sum();
            }
        }

        let result = Matrices { batch: Layout::point(0), rows, columns };
        let product = Product { level, dtype, is_strong: [true, false], factors: [left, right], result };
        let (arrays, mut got) =
            (elements.map(|own| Tensor::from(own).convert(dtype).unwrap()), Data::zeros(&ty).unwrap());
        let spans = arrays.each_ref().map(|array| Span::of(array.data()));
        product.run(spans, Span::of_output(&mut got, ty.size()), &mut Workers::default()).unwrap();
        let got = Tensor::from_data(ty, got).convert(DType::C64).unwrap();
        assert!(
            got.as_slice::<Complex<f64>>().unwrap() == expected,
            "turn {turn}: {m} × {n} × {k} in {dtype}"
        );
    }
}
