//! Convolution and pooling, against their definitions by indexing, and the memory that they take.

use primula::prelude::*;
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;

use crate::support::*;

#[derive(Debug)]
struct Geometry {
    size: Vec<usize>,
    stride: Vec<usize>,
    padding: Vec<(usize, usize)>,
    dilation: Vec<usize>,
}

impl Geometry {
    fn square(size: usize, stride: usize, padding: usize) -> Self {
        Self {
            size: vec![size; 2],
            stride: vec![stride; 2],
            padding: vec![(padding, padding); 2],
            dilation: vec![1; 2],
        }
    }

    /// A geometry, and extents that its windows fit.
    fn random(rng: &mut Pcg64, most_dilation: usize) -> (Self, Vec<usize>) {
        let rank = rng.random_range(1..=2);
        let mut draw =
            |low: usize, high: usize| Vec::from_iter((0..rank).map(|_| rng.random_range(low..=high)));
        let (size, stride, dilation) = (draw(1, 4), draw(1, 5), draw(1, most_dilation));
        let (padding, spare) = (Vec::from_iter(draw(0, 3).into_iter().zip(draw(0, 2))), draw(0, 7));
        let extent =
            |at: usize| ((size[at] - 1) * dilation[at] + 1 + spare[at]).saturating_sub(padding[at].0).max(1);
        let extents = (0..rank).map(extent).collect();
        (Self { size, stride, padding, dilation }, extents)
    }

    /// The windows after the first two axes, with an axis that runs through each whole window last.
    fn taken(&self, mut x: Var, fill: f64) -> Var {
        for (at, &(low, high)) in self.padding.iter().enumerate() {
            let axis = 2 + at;
            let margin =
                |n| broadcast_in_dim(constant(x.dtype(), fill), x.shape().with_extent(axis, n).unwrap(), []);
            x = concatenate((margin(low), x, margin(high)), axis);
            let (size, stride, dilation) = (self.size[at], self.stride[at], self.dilation[at]);
            let count = (x.shape()[axis] - (size - 1) * dilation - 1) / stride + 1;
            let places = (0..count * size).map(|k| (k / size * stride + k % size * dilation) as i64);
            x = x.take(Tensor::new([count, size], places.collect()).unwrap(), axis);
            x = x.transpose(Vec::from_iter((0..x.rank()).filter(|&own| own != axis + 1).chain([axis + 1])));
        }
        x.reshape([&x.shape()[..2 + self.size.len()], &[self.size.iter().product()]].concat())
    }

    fn conv(&self, x: Var, w: Var) -> Var {
        conv(x, w, &self.stride[..], &self.padding[..], &self.dilation[..], x.shape()[1] / w.shape()[1])
    }

    fn defined_conv(&self, x: Var, w: Var) -> Var {
        let (taken, [outputs, width]) = (self.taken(x, 0.0), [w.shape()[0], w.shape()[1]]);
        let (shape, groups) = (taken.shape(), x.shape()[1] / width);
        let (space, area) = (&shape[2..shape.rank() - 1], shape[shape.rank() - 1]);
        let taken = taken.reshape([shape[0], groups, width, space.iter().product(), area]);
        let product = einsum([taken, w.reshape([groups, outputs / groups, width, area])], "bgcsk,gock->bgos");
        product.reshape([&[shape[0], outputs], space].concat())
    }

    fn pools(&self, x: Var) -> [Var; 2] {
        let (size, stride, padding) = (&self.size[..], &self.stride[..], &self.padding[..]);
        [max_pool(x, size, stride, padding), avg_pool(x, size, stride, padding)]
    }

    fn defined_pools(&self, x: Var) -> [Var; 2] {
        [self.taken(x, f64::NEG_INFINITY).reduce_max([x.rank()]), self.taken(x, 0.0).reduce_mean([x.rank()])]
    }
}

/// The results, and their cotangents for fixed seeds.
fn with_cotangents(
    graph: &Graph,
    inputs: &[&Tensor],
    run: impl Fn(&Graph, &[&Tensor]) -> Vec<Tensor>,
) -> Vec<Tensor> {
    let seeds = Vec::from_iter(graph.output_types().iter().map(wave));
    let all = Vec::from_iter(inputs.iter().copied().chain(&seeds));
    run(&graph.vjp(&Vec::from_iter(0..inputs.len())).unwrap(), &all)
}

fn on_tape(graph: &Graph, inputs: &[&Tensor]) -> Vec<Tensor> {
    graph.compile().unwrap().run(inputs).unwrap()
}

#[test]
fn random_convolutions_agree_with_their_definition() {
    let mut rng = Pcg64::seed_from_u64(1);
    for turn in 0..60 {
        let ((geometry, extents), dtype) =
            (Geometry::random(&mut rng, 3), [DType::F64, DType::C64][turn % 2]);
        let [batch, groups, width, outputs] = [2, 2, 3, 5].map(|most| rng.random_range(1..=most));
        let x = wave(&Type::new(dtype, [&[batch, groups * width], &extents[..]].concat()));
        let w = wave(&Type::new(dtype, [&[groups * outputs, width], &geometry.size[..]].concat()));
        let [ours, defined] =
            [Geometry::conv, Geometry::defined_conv].map(|f| graph_at([&x, &w], |[x, w]| f(&geometry, x, w)));
        let got = with_cotangents(&ours, &[&x, &w], if turn < 12 { run } else { on_tape });
        assert_close(&got, &with_cotangents(&defined, &[&x, &w], on_tape));
    }
}

#[test]
fn convolutions_that_are_packed_in_several_blocks_agree_with_their_definition() {
    for (x, w, stride) in [
        ([3, 4, 30, 29], [6, 4, 3, 3], 1),
        ([1, 260, 5, 6], [5, 260, 3, 3], 1),
        ([2, 6, 40, 41], [8, 3, 4, 4], 2),
    ] {
        let (geometry, x, w) = (Geometry::square(w[2], stride, 1), wave(&Type::f64(x)), wave(&Type::f64(w)));
        let [ours, defined] =
            [Geometry::conv, Geometry::defined_conv].map(|f| graph_at([&x, &w], |[x, w]| f(&geometry, x, w)));
        let got = with_cotangents(&ours, &[&x, &w], on_tape);
        assert_close(&got, &with_cotangents(&defined, &[&x, &w], on_tape));
        assert_eq!(got, on_one_thread(|| with_cotangents(&ours, &[&x, &w], on_tape)));
    }
}

#[test]
fn random_pools_agree_with_their_definition_at_ties_too() {
    let mut rng = Pcg64::seed_from_u64(2);
    for turn in 0..60 {
        let (geometry, extents) = Geometry::random(&mut rng, 1);
        let x = tabulate(&Type::f64([&[2, 3], &extents[..]].concat()), |_| {
            f64::from(rng.random_range(-3..0)).into()
        });
        let [ours, defined] =
            [Geometry::pools, Geometry::defined_pools].map(|f| graph_at([&x], |[x]| f(&geometry, x)));
        let finite = |mut all: Vec<Tensor>| {
            all[0] = Eager::from(&all[0]).maximum(-9).tensor().unwrap();
            all
        };
        let got = with_cotangents(&ours, &[&x], if turn < 12 { run } else { on_tape });
        assert_close(&finite(got), &finite(with_cotangents(&defined, &[&x], on_tape)));
    }
}

#[test]
fn the_gradient_of_a_few_large_windows_takes_no_windows_of_their_size() {
    for (size, stride, padding) in [(24, 24, 0), (24, 1, 0), (22, 1, 0), (21, 2, 1)] {
        let geometry = Geometry::square(size, stride, padding);
        let (x, w) = (wave(&Type::f64([2, 4, 24, 24])), wave(&Type::f64([6, 2, size, size])));
        let [ours, defined] = [
            (Geometry::conv as fn(&_, _, _) -> _, Geometry::pools as fn(&_, _) -> _),
            (Geometry::defined_conv, Geometry::defined_pools),
        ]
        .map(|(conv, pools)| graph_at([&x, &w], |[x, w]| (conv(&geometry, x, w), pools(&geometry, x))));
        assert_close(
            &with_cotangents(&ours, &[&x, &w], on_tape),
            &with_cotangents(&defined, &[&x, &w], on_tape),
        );

        let listing = ours.vjp(&[0]).unwrap().compile().unwrap().to_string();
        let lengths = listing.split("loop ").filter_map(|rest| rest.split(' ').next()?.parse::<usize>().ok());
        assert!(lengths.max().is_some_and(|longest| longest <= 20 * x.shape().size()), "{listing}");
    }
}

#[test]
fn the_gradient_of_windows_along_any_axis_adds_their_overlaps() {
    for (axis, stride, dilation) in [(2, 1, 1), (2, 2, 1), (2, 1, 2), (2, 2, 2), (1, 1, 1), (0, 2, 3)] {
        for dtype in [DType::F32, DType::C64] {
            let x = wave(&Type::new(dtype, [17, 18, 40]));
            with_cotangents(&graph_at([&x], |[x]| windows(x, axis, 5, stride, dilation).powi(2)), &[&x], run);
        }
    }
}

#[test]
fn a_masked_nan_stays_out_of_the_gradient_of_a_filter() {
    let x = tabulate(&Type::f64([2, 4, 12, 12]), |at| if at == 5 { f64::NAN } else { 1.0 }.into());
    let w = wave(&Type::f64([6, 4, 3, 3]));
    let graph = graph_at([&x, &w], |[x, w]| grad(w, |w| Geometry::square(3, 1, 0).conv(x, w).at(1).sum()));
    assert_eq!(on_tape(&graph, &[&x, &w])[0], tabulate(&w.ty(), |_| 100.0.into()));
}

#[test]
fn an_infinite_cotangent_stays_within_its_window() {
    let mut rng = Pcg64::seed_from_u64(3);
    let random = (0..12).map(|_| Geometry::random(&mut rng, 3));
    let chosen = [(Geometry::square(3, 2, 1), vec![40, 40]), (Geometry::square(9, 1, 0), vec![10, 10])];
    for (geometry, extents) in random.chain(chosen) {
        let x = wave(&Type::f64([&[2, 4], &extents[..]].concat()));
        let w = wave(&Type::f64([&[4, 4], &geometry.size[..]].concat()));
        let graph = graph_at([&x, &w], |[x, w]| {
            [Geometry::conv, Geometry::defined_conv].map(|f| {
                let slopes = grad(x, |x| {
                    let y = f(&geometry, x, w.abs() + 1);
                    (f64::INFINITY * y.reshape([y.shape().size()]).at(-1)).sum()
                });
                stack([slopes.eq(0), slopes.eq(f64::INFINITY)], 0)
            })
        });
        let got = run(&graph, &[&x, &w]);
        assert_eq!(got[0], got[1], "{geometry:?}");
    }
}

#[test]
fn memory_does_not_grow_with_the_area_of_a_window() {
    type Program = fn(&Geometry, Var, Var) -> Var;
    let programs: [(&str, Program); 5] = [
        ("conv", |geometry, x, w| geometry.conv(x, w)),
        ("depthwise", |geometry, x, w| geometry.conv(x, w.at((.., ..1)))),
        ("max_pool", |geometry, x, _| geometry.pools(x)[0]),
        ("avg_pool", |geometry, x, _| geometry.pools(x)[1]),
        ("windows", |geometry, x, _| windows(x, 3, geometry.size[0].pow(2), 1, 1).powi(2).reduce_mean([4])),
    ];
    for (name, program) in programs {
        let peak = |size: usize| {
            let types = [Type::f32([4, 8, 256, 256]), Type::f32([8, 8, size, size])];
            let loss = trace(types, |[x, w]| program(&Geometry::square(size, 1, size / 2), x, w).sin().sum());
            peak_memory(&loss.unwrap().value_and_grad(&[0, 1]).unwrap())
        };
        let (small, large) = (peak(5), peak(11));
        assert!(large < small + small / 5, "{name} takes {small} and then {large} bytes");
    }
}

#[test]
fn a_window_that_does_not_fit_is_an_error() {
    let x = Eager::from(wave(&Type::f64([1, 2, 5])));
    assert_fails(
        windows(&x, 2, 3, 1, 3).tensor(),
        &["windows", "spans 7 elements does not fit the 5 of axis 2"],
    );
    assert_fails(max_pool(&x, [2], [0], [(0, 0)]).tensor(), &["max_pool", "the stride on axis 2 is 0"]);
    assert_fails(avg_pool(&x, [2], [1, 1], [(0, 0)]).tensor(), &["avg_pool", "`stride` has length 2"]);
    assert_fails(conv(&x, &x, [1], [(0, 0)], [1], 2).tensor(), &["conv", "1 filters do not form 2 groups"]);
}

#[test]
fn the_gradient_of_a_strided_filter_does_not_grow_with_its_dilation() -> Result<()> {
    let graph = trace([Type::f32([1, 16, 8192]), Type::f32([16, 16, 3])], |[x, w]| {
        grad(x, |x| conv(x, w, [2], [(0, 0)], [2048], 1).sin().sum())
    })?;
    // A filter with its gaps filled would take 4 MiB.
    assert!(peak_memory(&graph) < 3 << 20, "{}", peak_memory(&graph));
    Ok(())
}
