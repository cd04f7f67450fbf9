//! Seeded random graphs of the standard ops.
//!
//! `GRAPHS=5000 cargo test --release -p primula random` tries that many of each kind.

use primula::prelude::*;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;

use crate::support::*;

/// No value grows beyond this many elements, which is a few tiles.
const LARGEST: usize = 3200;

/// Grows a graph. Floats stay bounded and smooth, so that rounding cannot be amplified far or flip a
/// comparison. Integers are exact, so they take every kink.
struct Grower {
    rng: Pcg64,
    values: Vec<Var>,
}

impl Grower {
    fn below(&mut self, bound: usize) -> usize {
        self.rng.random_range(0..bound)
    }

    fn some_axes(&mut self, rank: usize) -> Vec<usize> {
        let mut axes = Vec::from_iter((0..rank).filter(|_| self.rng.random_bool(0.5)));
        axes.shuffle(&mut self.rng);
        axes
    }

    /// An earlier value that broadcasts with `x`.
    fn partner(&mut self, x: Var) -> Var {
        let fits = |y: &&Var| x.shape().broadcast(&y.shape()).is_ok_and(|shape| shape.size() <= LARGEST);
        **Vec::from_iter(self.values.iter().filter(fits)).choose(&mut self.rng).unwrap()
    }

    fn elementwise(&mut self, x: Var) -> Var {
        let y = self.partner(x);
        match (x.dtype().kind(), self.below(7)) {
            (Kind::Integer, 0) => x * y + 3,
            (Kind::Integer, 1) => x / y - x % y,
            (Kind::Integer, 2) => maximum(x, y) ^ minimum(x, 1),
            (Kind::Integer, 3) => select(compare(x, y, Comparison::Le), -x, y),
            (Kind::Integer, 4) => x + iota(x.dtype(), [x.shape().last().copied().unwrap_or(1)], 0),
            (Kind::Integer, 5) => {
                // A mask that is stored and viewed, and a trip through other widths.
                let mask = reverse(compare(x, 2, Comparison::Gt), self.some_axes(x.rank()));
                convert(
                    select(mask, convert(convert(x, DType::I32), DType::F64), convert(y % 99, DType::F32)),
                    x.dtype(),
                )
            }
            (Kind::Integer, _) => x - y,
            (_, 0) => 0.5 * (x * y) - 0.25,
            (_, 1) => x / (2 + y * conj(y)),
            (Kind::Real, 2) => tanh(x) * cos(y),
            (Kind::Real, 3) => erf(x) - sigmoid(y),
            (Kind::Complex, 2) => x * exp(Complex::I * real(y)),
            (Kind::Complex, 3) => conj(x) * Complex::new(0.6, 0.3) + 0.3 * imag(y),
            (_, 4) => -x,
            _ => (x + y) * 0.5,
        }
    }

    fn view(&mut self, x: Var) -> Var {
        let (shape, rank) = (x.shape(), x.rank());
        let mut order = Vec::from_iter(0..rank);
        order.shuffle(&mut self.rng);
        match self.below(6) {
            0 => transpose(x, order),
            1 => reshape(x, Vec::from_iter(order.iter().map(|&axis| shape[axis]))),
            2 => reshape(x, [shape.size()]),
            3 => reverse(x, self.some_axes(rank)),
            4 => {
                let start = Vec::from_iter(shape.iter().map(|&extent| self.below(extent / 2 + 1)));
                slice(x, start, shape, Vec::from_iter((0..rank).map(|_| 1 + self.below(3) / 2)))
            }
            _ => {
                let added = self.below(rank + 1);
                let mut extents = Vec::from_iter(order.iter().map(|&axis| shape[axis]));
                extents.insert(added, 1 + self.below(3));
                let dim = |axis| {
                    order.iter().position(|&other| other == axis).map(|dim| dim + usize::from(dim >= added))
                };
                broadcast_in_dim(x, extents, Vec::from_iter((0..rank).filter_map(dim)))
            }
        }
    }

    fn placement(&mut self, x: Var) -> Var {
        let shape = x.shape();
        if x.rank() > 0 && self.rng.random_bool(0.4) {
            return concatenate([x, -x, x], self.below(x.rank()));
        }
        let mut amounts =
            || Vec::from_iter(shape.iter().map(|&n| self.below(3) as isize - isize::from(n > 1)));
        pad(x, amounts(), amounts(), Vec::from_iter(shape.iter().map(|_| self.below(4) / 3)))
    }

    fn reduction(&mut self, x: Var) -> Var {
        let (axes, shape) = (self.some_axes(x.rank()), x.shape());
        let reduced = match (x.dtype().kind(), self.below(3)) {
            (Kind::Integer, 0) if shape.size() > 0 => reduce_max(x, &axes[..]),
            (Kind::Integer, 1) if shape.size() > 0 => reduce_min(x, &axes[..]),
            (Kind::Integer, _) => reduce_sum(x, &axes[..]),
            _ => {
                reduce_sum(x, &axes[..]) / axes.iter().map(|&axis| shape[axis].max(1) as f64).product::<f64>()
            }
        };
        if self.rng.random_bool(0.5) {
            reduced
        } else {
            x - broadcast_in_dim(reduced, &shape, shape.other_axes(&axes).unwrap())
        }
    }

    fn indexing(&mut self, x: Var) -> Var {
        let shape = x.shape();
        if x.rank() == 0 || shape.size() == 0 {
            return x;
        }
        let (axis, count) = (self.below(x.rank()), 1 + self.below(4));
        let mut indices = |domain: Shape, bound: usize| {
            let dtype = [DType::I32, DType::I64, DType::U32][self.below(3)];
            tabulate(&Type::new(dtype, domain), |_| (self.below(bound) as f64).into())
        };
        let (listed, each) = (
            indices([count].into(), shape[axis]),
            indices(shape.with_extent(axis, count).unwrap(), shape[axis]),
        );
        let (start, sizes) =
            (indices([x.rank()].into(), 4), Vec::from_iter(shape.iter().map(|&extent| extent.div_ceil(2))));
        match self.below(7) {
            0 => take(x, listed, axis),
            1 => gather(x, each, axis),
            2 => -x + index_add(x, &listed, take(reverse(x, [axis]), &listed, axis), axis),
            3 => scatter_add(-x, &each, gather(x, &each, axis), axis) + x,
            4 => dynamic_slice(x, start, sizes),
            5 => dynamic_update_slice(-x, slice(x, vec![0; x.rank()], sizes, vec![1; x.rank()]), start),
            _ if x.dtype().is_differentiable() => cumsum(x, axis) / shape[axis] as f64,
            _ => cumsum(x, axis),
        }
    }

    fn contraction(&mut self, x: Var) -> Var {
        let y = *self.values.choose(&mut self.rng).unwrap();
        let (mut contract, mut batch, mut free) = (Vec::new(), Vec::new(), Vec::from_iter(0..y.rank()));
        free.shuffle(&mut self.rng);
        let mut axes = Vec::from_iter(0..x.rank());
        axes.shuffle(&mut self.rng);
        for axis in axes {
            if let Some(at) = free
                .iter()
                .position(|&other| y.shape()[other] == x.shape()[axis])
                .filter(|_| self.below(5) > 0)
            {
                if self.rng.random_bool(0.6) { &mut contract } else { &mut batch }
                    .push((axis, free.remove(at)));
            }
        }
        if x.shape().size() * free.iter().map(|&axis| y.shape()[axis]).product::<usize>() > 8 * LARGEST {
            return x;
        }
        let terms: usize = contract.iter().map(|&(axis, _)| x.shape()[axis].max(1)).product();
        let product = dot_general(x, y, contract, batch);
        if x.dtype().is_differentiable() { product / terms as f64 } else { product }
    }

    fn grow(mut self) -> Vec<Var> {
        for _ in 0..5 + self.below(20) {
            let back = self.below(3);
            let x = self.values[self.values.len() - 1 - back];
            let moves = [
                Self::elementwise,
                Self::elementwise,
                Self::elementwise,
                Self::view,
                Self::view,
                Self::placement,
                Self::reduction,
                Self::indexing,
                Self::contraction,
            ];
            let value = moves[self.below(moves.len())](&mut self, x);
            self.values.extend((value.shape().size() <= LARGEST && value.rank() <= 5).then_some(value));
        }
        let last = self.values.split_off(self.values.len() - 2);
        [last, self.values.sample(&mut self.rng, 2).copied().collect()].concat()
    }
}

pub fn random_tensors(types: Vec<Type>, rng: &mut Pcg64) -> Vec<Tensor> {
    let tensor = |ty: Type| {
        let reach = if ty.dtype().is_differentiable() { 0.7 } else { 9.0 };
        tabulate(&ty, |_| Complex::new(rng.random_range(-reach..reach), rng.random_range(-reach..reach)))
    };
    types.into_iter().map(tensor).collect()
}

pub fn for_each_graph(dtypes: &[DType], count: u64, check: impl Fn(&Graph, &mut Pcg64)) {
    for_each_sized(&[0, 1, 1, 2, 2, 3, 3, 5, 5, 8, 8, 17, 17, 33, 33], dtypes, count, check);
}

/// Each graph takes three inputs, whose extents are among these.
pub fn for_each_sized(extents: &[usize], dtypes: &[DType], count: u64, check: impl Fn(&Graph, &mut Pcg64)) {
    for seed in 0..std::env::var("GRAPHS").map_or(count, |count| count.parse().unwrap()) {
        println!("seed {seed}");
        let mut rng = Pcg64::seed_from_u64(seed);
        let dtype = dtypes[seed as usize % dtypes.len()];
        let [m, n] = [(); 2].map(|()| *extents.choose(&mut rng).unwrap());
        let types = [&[n][..], &[2, n, m], &[m, n]].map(|shape| Type::new(dtype, shape));
        let graph =
            trace(types, |inputs| Grower { rng: Pcg64::from_rng(&mut rng), values: inputs.into() }.grow());
        check(&graph.unwrap(), &mut rng);
    }
}
