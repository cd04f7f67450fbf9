//! Random calls, most of which are wrong. Each gives a result or an error, and never a panic.

use std::panic::{AssertUnwindSafe, catch_unwind};

use primula::ops::{
    cofactors, dynamic_add_slice, expm_frechet, guard_curvature, guard_ties, linear_recurrence, lu_factor,
    lu_solve, scaled_recurrence, standard_deviation, strong_conv, substitution,
};
use primula::prelude::*;
use primula::{Interface, PrimitiveOpKind};
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;

use crate::catalog::Joined;
use crate::support::{assert_fails, run_within, wave};

struct Wild(Pcg64);

impl Wild {
    fn one_of<T: Copy>(&mut self, choices: &[T]) -> T {
        *choices.choose(&mut self.0).unwrap()
    }

    /// Mostly small, since a call must be nearly right to get far.
    fn size(&mut self) -> usize {
        match self.0.random_range(0..25) {
            0 => self.one_of(&[
                64,
                1 << 20,
                1 << 31,
                1 << 47,
                1 << 62,
                usize::MAX / 2,
                usize::MAX - 1,
                usize::MAX,
            ]),
            _ => self.one_of(&[0, 0, 1, 1, 2, 2, 3, 3, 5]),
        }
    }

    fn signed(&mut self) -> isize {
        (self.size() as isize).wrapping_mul(self.one_of(&[1, -1])).wrapping_add(self.one_of(&[0, 0, 0, 0, 1]))
    }

    fn power(&mut self) -> i32 {
        self.signed().clamp(i32::MIN as isize, i32::MAX as isize) as i32
    }

    fn float(&mut self) -> f64 {
        self.one_of(&[0.0, 0.5, -1.0, 1e300, f64::INFINITY, f64::NAN])
    }

    fn list<T>(&mut self, likely: usize, mut item: impl FnMut(&mut Self) -> T) -> Vec<T> {
        let length =
            if self.0.random_ratio(1, 60) { 65 } else { self.one_of(&[likely, likely, likely, 0, 1, 2, 3]) };
        (0..length).map(|_| item(self)).collect()
    }

    fn dtype(&mut self) -> DType {
        use DType::*;
        self.one_of(&[Bool, I32, I32, I64, U32, F32, F64, F64, F64, C32, C64])
    }

    fn einsum(&mut self) -> String {
        let pieces = ["i", "j", "k", "i", "j", ",", ",", "->", "...", ".", " ", "-", "é", "Z", "0"];
        (0..self.0.random_range(0..8)).map(|_| self.one_of(&pieces)).collect()
    }

    fn call(&mut self, kind: PrimitiveOpKind, [a, b, c]: [Var; 3]) -> Var {
        use PrimitiveOpKind as Op;
        macro_rules! calls {
            ($($A:ident $a:ident)*; $($B:ident $b:ident)*; $($C:ident $c:ident)*; $($X:ident $x:ident)*;
             $($L:ident $l:ident)*; $($Other:ident => $other:expr,)*) => {
                match kind {
                    $(Op::$A => $a(a).joined(),)*
                    $(Op::$B => $b(a, b).joined(),)*
                    $(Op::$C => $c(a, b, c).joined(),)*
                    $(Op::$X => $x(a, self.size()),)*
                    $(Op::$L => $l(a, self.list(1, Self::size)),)*
                    $(Op::$Other => $other,)*
                    _ => panic!("{kind:?} is not listed"),
                }
            };
        }
        let (rank, key) = (a.rank(), Var::lift(random_key(1)));
        let sizes = |this: &mut Self| this.list(rank, Self::size);
        let pairs = |this: &mut Self| this.list(1, |this| (this.size(), this.size()));
        calls! {
            Neg neg Recip recip Abs abs Sign sign Floor floor Ceil ceil Round round StopGradient stop_gradient Conj conj
            Real real Imag imag Not not Clz clz Exp exp Exp2 exp2 Expm1 expm1 Log log Log2 log2 Log1p log1p Sqrt sqrt
            Rsqrt rsqrt Sin sin Cos cos Tan tan Asin asin Acos acos Atan atan Sinh sinh Cosh cosh Tanh tanh
            SechSquared sech_squared Asinh asinh Acosh acosh Atanh atanh Erf erf Erfc erfc Relu relu Sigmoid sigmoid
            Softplus softplus Silu silu Gelu gelu GeluTanh gelu_tanh Sum sum Log10 log10 Cbrt cbrt Erfcx erfcx
            Erfinv erfinv LogNdtr log_ndtr Ndtri ndtri Lgamma lgamma Digamma digamma I0e i0e I1e i1e Inv inv Det det
            Slogdet slogdet Cholesky cholesky TryCholesky try_cholesky Lu lu LuFactor lu_factor Qr qr Eigh eigh
            Eigvalsh eigvalsh Svd svd Svdvals svdvals Eig eig Eigvals eigvals Pinv pinv Expm expm Cofactors cofactors
            HermitianLog hermitian_log;
            Add add Sub sub Mul mul Div div Rem rem Maximum maximum Minimum minimum And and Or or Xor xor Shl shl
            Shr shr MulHi mul_hi Logaddexp logaddexp Hypot hypot Pow pow Atan2 atan2 Load load LoadU8 load_u8
            LoadI8 load_i8 Matmul matmul StrongMul strong_mul StrongDiv strong_div Xlogy xlogy Gammainc gammainc
            Searchsorted searchsorted CrossEntropy cross_entropy RandomFoldIn random_fold_in Solve solve
            TrySolve try_solve Lstsq lstsq ExpmFrechet expm_frechet;
            Clamp clamp Select select DynamicUpdateSlice dynamic_update_slice Store store StoreU8 store_u8
            GuardTies guard_ties GuardCurvature guard_curvature DynamicAddSlice dynamic_add_slice;
            Argmax argmax Argmin argmin Cumsum cumsum Softmax softmax LogSoftmax log_softmax Logsumexp logsumexp
            ExpandDims expand_dims Sort sort Argsort argsort Cumprod cumprod Cummax cummax Cumlogsumexp cumlogsumexp
            Fft fft Ifft ifft Rfft rfft;
            Reshape reshape Reverse reverse ReduceSum reduce_sum ReduceSumSquares reduce_sum_squares Mean mean
            ReduceProd reduce_prod ReduceMax reduce_max ReduceMin reduce_min Norm norm Fftn fftn Ifftn ifftn
            Rfftn rfftn;
            IntegerPow => integer_pow(a, self.power()),
            Constant => a + constant(self.dtype(), self.float()),
            Convert => convert(a, self.dtype()),
            Bitcast => bitcast(a, self.dtype()),
            Compare => a.lt(b),
            MulWide => mul_wide(a, b).1,
            Iota => Var::lift(iota(self.dtype(), sizes(self), self.size())),
            Transpose => transpose(a, sizes(self)),
            BroadcastInDim => broadcast_in_dim(a, self.list(rank + 1, Self::size), sizes(self)),
            Slice => slice(a, sizes(self), sizes(self), sizes(self)),
            Pad => pad(a, self.list(rank, Self::signed), self.list(rank, Self::signed), sizes(self)),
            Concatenate => concatenate(self.list(2, |this| this.one_of(&[a, a, b])), self.size()),
            ExtractDiag => extract_diag(a, self.size(), self.size()),
            EmbedDiag => embed_diag(a, self.size(), self.size()),
            Tril => tril(a, self.power()),
            Triu => triu(a, self.power()),
            Take => take(a, b, self.size()),
            Gather => gather(a, b, self.size()),
            IndexAdd => index_add(a, b, c, self.size()),
            ScatterAdd => scatter_add(a, b, c, self.size()),
            DynamicSlice => dynamic_slice(a, b, sizes(self)),
            DotGeneral => dot_general(a, b, pairs(self), pairs(self)),
            Einsum => einsum(self.list(2, |this| this.one_of(&[a, b])), self.einsum()),
            RootMeanSquare => root_mean_square(a, self.size(), self.float()),
            StandardDeviation => standard_deviation(a, self.size(), self.float()),
            RmsNorm => rms_norm(a, self.size(), self.float()),
            LayerNorm => layer_norm(a, self.size(), self.float()),
            Polygamma => polygamma(a, self.size() as u8),
            SwapAxes => swap_axes(a, self.size(), self.size()),
            Stack => stack(self.list(2, |this| this.one_of(&[a, a, b])), self.size()),
            Roll => roll(a, self.signed(), self.size()),
            Full => Var::lift(full(self.dtype(), sizes(self), 1.0)),
            Eye => Var::lift(eye(self.dtype(), self.size())),
            Var => var(a, self.list(1, Self::size), self.size()),
            Std => std(a, self.list(1, Self::size), self.size()),
            TopK => top_k(a, self.size(), self.size()).0,
            LinearRecurrence => linear_recurrence(a, b, self.size()),
            ScaledRecurrence => scaled_recurrence(a, self.one_of(&[a, b]), c, c, self.size()),
            StrongConv => strong_conv(a, b, self.list(1, Self::size), self.list(1, Self::size), self.size()),
            Windows => windows(a, self.size(), self.size(), self.size(), self.size()),
            Conv => conv(a, b, self.list(1, Self::size), pairs(self), self.list(1, Self::size), self.size()),
            MaxPool => max_pool(a, self.list(1, Self::size), self.list(1, Self::size), pairs(self)),
            AvgPool => avg_pool(a, self.list(1, Self::size), self.list(1, Self::size), pairs(self)),
            OneHot => one_hot(a, self.dtype(), self.size()),
            Attention => attention(a, b, c, self.0.random()),
            RandomSplit => random_split(self.one_of(&[a, key]), self.size()),
            RandomBits => random_bits(key, self.dtype(), sizes(self)),
            RandomUniform => random_uniform(key, self.dtype(), sizes(self)),
            RandomNormal => random_normal(key, self.dtype(), sizes(self)),
            RandomBernoulli => random_bernoulli(key, a, sizes(self)),
            RandomCategorical => random_categorical(key, a, self.size()),
            RandomPermutation => random_permutation(key, self.size()),
            Irfft => irfft(a, self.size(), self.size()),
            Irfftn => irfftn(a, self.size(), self.list(1, Self::size)),
            TriangularSolve => triangular_solve(a, b, self.0.random(), self.0.random()),
            LuSolve => lu_solve(a, b, self.0.random(), self.0.random()),
            Substitution => substitution(a, b, self.0.random(), self.0.random(), self.0.random(), self.0.random()),
            HermitianPower => hermitian_power(a, self.float()),
        }
    }

    /// An op, perhaps with sugar or control flow around it.
    fn step(&mut self, values @ [a, b, c]: [Var; 3]) -> Var {
        let kind = self.one_of(PrimitiveOpKind::ALL);
        match self.0.random_range(0..24) {
            0 => a.at((self.power(), self.size()..self.size())),
            1 => a.at(self.power()..=self.power()).expand_dims(self.size()).t(),
            2 => scan(a, b, |a, b| (a, self.call(kind, [a, b, c]))).1,
            3 => cond(c, || self.call(kind, values), || a),
            4 => bounded_while_loop(self.size(), a, |a| a.sum().lt(0), |a| self.call(kind, [a, b, c])),
            5 => {
                let axes = self.list(2, |this| Some(this.size()).filter(|_| this.0.random()));
                let this = std::cell::RefCell::new(self);
                vmap((a, b), &axes, |(a, b)| this.borrow_mut().call(kind, [a, b, c]))
            }
            6 => grad(a, |a| self.call(kind, [a, b, c]).sum()),
            _ => self.call(kind, values),
        }
    }
}

/// Whether the graph could be traced.
fn attempt(seed: u64) -> bool {
    let mut wild = Wild(Pcg64::seed_from_u64(seed));
    let shape = wild.list(2, Wild::size);
    let types = [(); 3].map(|()| {
        let own = if wild.0.random() { shape.clone() } else { wild.list(0, Wild::size) };
        Type::new(wild.dtype(), own)
    });
    let passed = |outcome: Result<Graph>| {
        outcome.inspect_err(|error| assert!(!error.to_string().contains("panicked"), "{error}")).ok()
    };
    let Some(graph) = passed(trace(types, |values| wild.step(values))) else { return false };
    let axes = wild.list(3, |this| Some(this.size()).filter(|_| this.0.random()));
    let wrt = wild.list(1, Wild::size);
    let derived = [graph.vjp(&wrt), graph.jvp(&[0]), graph.jacrev(&[0]), graph.vmap(wild.size(), &axes)];
    for graph in derived.into_iter().filter_map(passed).chain([graph]) {
        let tape = graph.compile();
        drop((graph.to_rust(Interface::new("f").fallible(true)), graph.picture().to_string()));
        // Every extent and count of steps is in the listing.
        let is_small = graph.to_string().split(['[', ']']).skip(1).step_by(2).all(|numbers| {
            let numbers = numbers.split([',', ' ']).filter_map(|number| number.parse::<usize>().ok());
            numbers.fold(1_usize, |size, extent| size.saturating_mul(extent.max(1))) < 5000
        });
        if is_small {
            let inputs = Vec::from_iter(graph.input_types().iter().map(wave));
            let inputs = Vec::from_iter(&inputs);
            let outcomes = [tape.and_then(|tape| tape.run(&inputs)), graph.interpret(&inputs)];
            outcomes.into_iter().for_each(|outcome| drop(passed(outcome.map(|_| graph.clone()))));
        }
    }
    true
}

/// Set `CALLS` for more.
#[test]
fn random_calls_never_panic() {
    let count = std::env::var("CALLS").map_or(2500, |count| count.parse().unwrap());
    let outcomes = Vec::from_iter(
        (0..count).map(|seed| catch_unwind(AssertUnwindSafe(|| attempt(seed))).map_err(|_| seed)),
    );
    assert_eq!(
        Vec::from_iter(outcomes.iter().filter_map(|outcome| outcome.err())),
        [0; 0],
        "these seeds panic"
    );
    assert!(outcomes.iter().filter(|outcome| **outcome == Ok(true)).count() as u64 > count / 5);
}

#[test]
fn the_limits_on_rank_and_size_are_where_the_docs_say() {
    let deepest = wave(&Type::f64([&[2][..], &[1; 62], &[3]].concat()));
    let graph = trace([deepest.ty()], |[x]| (x.t() * 2).reduce_sum([0]).sum()).unwrap();
    run_within(&graph.grad(&[0]).unwrap(), &[&deepest], |_| 0.0);
    assert_fails(trace([deepest.ty()], |[x]| x.expand_dims(0)), &["has 65 axes, and the most is 64"]);
    assert_fails(graph.vmap(2, &[Some(0)]), &["has 65 axes"]);

    let largest = trace([Type::f64([])], |[x]| broadcast_in_dim(x, [1 << 24, 1 << 24], [])).unwrap();
    assert_fails(largest.compile().unwrap().run(&[&1.0.into()]), &["cannot allocate memory"]);
    assert_fails(largest.vmap(2, &[Some(0)]), &["overflows the limit of 2⁴⁸"]);
    let scattered =
        trace([Type::f64([2, 1 << 47]), Type::i32([1 << 47])], |[x, at]| index_add(x, at, 1.0, 0));
    assert_fails(scattered, &["index_add", "overflows"]);
    assert_fails(Tensor::from_fn([1 << 48], |_| 0.0), &["cannot allocate memory"]);
}

#[primitive]
fn touchy(x: In<f64>, y: Out<f64>) -> Result<()> {
    shape!(x);
    jvp!(|dx| dx);
    check!(x = 1.0..2.0);
    y.copy_from_slice(&x);
    assert!(x.iter().all(|&x| x != 0.0), "it met a zero");
    ensure!(x.iter().all(|&x| x > 0.0), "it met a negative number");
    Ok(())
}

#[test]
fn an_array_kernel_that_fails_leaves_its_tape_usable() {
    let total =
        compile(Type::f64([2, 1]), |rows| scan(0.0, rows, |total, row| (total + touchy(row).sum(), ())).0)
            .unwrap();
    for (last, cause) in [(0.0, "panicked: it met a zero"), (-1.0, "it met a negative number")] {
        assert_fails(total.run(Tensor::from([[1.0], [last]])), &["step 1", "touchy", cause]);
        assert_eq!(total.run(Tensor::from([[1.0], [2.0]])).unwrap(), 3.0.into());
    }
}

#[test]
fn errors_and_compiled_things_cross_threads() {
    fn shared<T: Send + Sync + 'static>(value: T) -> T {
        std::thread::spawn(|| value).join().unwrap()
    }
    let square = shared(compile(Type::f64([]), |x| x * x).unwrap());
    let error: Box<dyn std::error::Error + Send + Sync> =
        shared(square.run(Tensor::scalar(1)).unwrap_err()).into();
    assert_eq!(error.to_string(), "the input was compiled for f64[], but the tensor is i32[]");
}
