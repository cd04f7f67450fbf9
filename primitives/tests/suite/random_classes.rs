//! `lower!` is safe: a random class is either refused when it is traced, or runs alike on every back end.

use primula::lower::{AxisMap, Class, IndexMap, Placement, Reduction};
use primula::prelude::*;
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;

use crate::support::*;

#[primitive]
fn classed(x: In<f64>, _y: Out<f64>, #[param] class: Shared<Class>, #[param] shape: Shape) {
    shape!(x.with_shape(shape));
    lower!((*class).clone());
    jvp!(unsupported);
    check!(skip);
    _ = x;
}

fn shape(rng: &mut Pcg64) -> Shape {
    Shape::from_iter((0..rng.random_range(0..3)).map(|_| [0, 1, 2, 3, 20][rng.random_range(0..5)]))
}

fn map(rng: &mut Pcg64, rank: usize) -> IndexMap {
    let number = |rng: &mut Pcg64| [0, 0, 1, 1, 2, -1, 19, isize::MAX, isize::MIN][rng.random_range(0..9)];
    let axis = |_| AxisMap {
        start: number(rng).unsigned_abs(),
        step: number(rng),
        axis: rng.random_bool(0.8).then(|| rng.random_range(0..3)),
    };
    IndexMap((0..rank).map(axis).collect())
}

#[test]
fn a_random_class_is_refused_or_stays_in_bounds() -> Result<()> {
    let (rng, mut accepted) = (&mut Pcg64::seed_from_u64(1), 0);
    for _ in 0..20_000 {
        let (from, to) = (shape(rng), shape(rng));
        let axes = Vec::from_iter((0..rng.random_range(0..3)).map(|_| rng.random_range(0..3)));
        let class = match rng.random_range(0..8) {
            0 => Class::Reduce(Reduction::Max, axes),
            1 => Class::PrefixSum(rng.random_range(0..3)),
            2..5 => Class::Place(vec![Placement {
                domain: shape(rng),
                from: map(rng, from.rank()),
                to: map(rng, to.rank()),
            }]),
            _ => Class::View(map(rng, from.rank())),
        };
        let x = wave(&Type::f64(from));
        let graph = match trace([x.ty()], |[x]| classed(x, Shared::new(class), to).sin()) {
            Ok(graph) => graph,
            Err(error) => {
                assert_fails::<()>(Err(error), &["its `lower!` is wrong"]);
                continue;
            }
        };
        accepted += 1;
        if accepted % 8 == 0 {
            let outputs = every_option().map(|options| graph.compile_with(&options)?.run(&[&x]));
            let outputs = outputs.into_iter().collect::<Result<Vec<_>>>()?;
            outputs.iter().for_each(|output| assert_close(output, &outputs[0]));
        }
    }
    assert!(accepted > 1000, "{accepted}");
    Ok(())
}
