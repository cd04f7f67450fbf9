//! Kernels on one dense matrix, which is a row-major slice that is not empty. Every output starts as zeros.
//!
//! faer does most of the work. Small matrices take plain loops instead, which need no setup and no allocation.
//!
//! Before an iteration, a matrix is scaled by a power of two, so that no square overflows. One with an entry that is not
//! finite gives NaN at once. Past the plain loops, iterations run in double precision for every type.

/// Evaluates `$body` with `$n` as a constant if it is 2, 3 or 4, so that the loops of an inlined kernel unroll.
macro_rules! unrolled {
    ($n:ident => $body:expr) => {
        unrolled!($n => $body; 2, 3, 4)
    };
    ($n:ident => $body:expr; $($order:literal),*) => {
        match $n {
            $($order => {
                let $n = $order;
                $body
            })*
            _ => $body,
        }
    };
}

mod bidiagonal;
mod cholesky;
mod determinant;
mod eigen;
mod entry;
mod exponential;
mod general;
mod inverse_iteration;
mod jacobi;
mod lu;
mod qr;
mod reflections;
mod secular;
mod singular;
mod threads;
mod triangular;
mod vectors;
mod workspace;

use num_complex::Complex;

pub use self::determinant::Determinant;
pub use self::threads::{SHARED_WORK, Threads};

/// The largest order for which the plain loops of a factorization or a solve beat a call of faer.
const SMALL: usize = 8;

/// Which part of a matrix a triangular solve reads, and how.
#[derive(Clone, Copy, Debug)]
pub struct Triangle {
    /// Whether it reads the lower triangle, and not the upper one.
    pub is_lower: bool,
    /// Whether it takes the diagonal for ones.
    pub is_unit: bool,
    /// Whether it solves with the conjugate transpose of that triangle.
    pub is_adjoint: bool,
}

/// An iteration reached its limit.
#[derive(Clone, Copy, Debug)]
pub struct NoConvergence;

macro_rules! declare {
    ($($(#[$doc:meta])* fn $name:ident($($argument:ident: $Type:ty),*) $(-> $Result:ty)? = $kernel:path;)*) => {$(
        $(#[$doc])*
        fn $name($($argument: $Type),*) $(-> $Result)?;
    )*};
}

macro_rules! define {
    ($($(#[$doc:meta])* fn $name:ident($($argument:ident: $Type:ty),*) $(-> $Result:ty)? = $kernel:path;)*) => {$(
        #[inline(never)]
        fn $name($($argument: $Type),*) $(-> $Result)? {
            $kernel($($argument),*)
        }
    )*};
}

macro_rules! dense {
    ($kernels:tt) => {
        /// An element type that has the matrix kernels.
        pub trait Dense: Sized {
            /// The real type of the same precision.
            type Part;
            declare! $kernels
        }

        dense!($kernels for f32: f32, f64: f64, Complex<f32>: f32, Complex<f64>: f64);
    };
    ($kernels:tt for $($Entry:ty: $Part:ty),*) => {$(
        impl Dense for $Entry {
            type Part = $Part;
            define! $kernels
        }
    )*};
}

dense!({
    /// Writes the lower factor of the Hermitian part of `a`, and returns whether that part is positive definite.
    fn cholesky(a: &[Self], l: &mut [Self], n: usize) -> bool = cholesky::factor;

    /// Solves with a triangle of `a`. A zero stays zero beside an infinity or a NaN, as in the reference BLAS.
    fn solve_triangle(a: &[Self], b: &[Self], x: &mut [Self], n: usize, triangle: Triangle, threads: Threads)
        = triangular::solve;

    /// Factors with partial pivoting. `order` gets the row of `a` that each row of `lu` comes from.
    fn lu(a: &[Self], lu: &mut [Self], order: &mut [i64]) = lu::factor;

    /// Solves with a factored matrix, or with its conjugate transpose.
    fn solve_lu(lu: &[Self], order: &[i64], b: &[Self], x: &mut [Self], is_adjoint: bool, threads: Threads)
        = lu::solve;

    /// The determinant of a factored matrix, as a mantissa and a power of two.
    fn determinant(lu: &[Self], order: &[i64]) -> Determinant = determinant::of;

    /// The cofactors of a factored matrix, which may be singular.
    fn cofactors(lu: &[Self], order: &[i64], cofactors: &mut [Self]) = determinant::cofactors;

    /// The thin factors of a matrix with this many rows. The diagonal of `r` is real and not negative.
    fn qr(a: &[Self], rows: usize, q: Option<&mut [Self]>, r: &mut [Self]) = qr::factor;

    /// The rising eigenvalues of the Hermitian part of `a`, and its eigenvectors.
    fn eigh(a: &[Self], values: &mut [Self::Part], vectors: Option<&mut [Self]>) -> Result<(), NoConvergence>
        = eigen::eigh;

    /// The falling singular values of a matrix with this many rows, and its thin `u` and `vh`.
    fn svd(a: &[Self], rows: usize, values: &mut [Self::Part], vectors: Option<[&mut [Self]; 2]>, threads: Threads)
        -> Result<(), NoConvergence> = singular::svd;

    /// The eigenvalues of a general matrix, by their real and then their imaginary parts, and its right eigenvectors.
    fn eig(a: &[Self], values: &mut [Complex<Self::Part>], vectors: Option<&mut [Complex<Self::Part>]>)
        -> Result<(), NoConvergence> = general::eig;

    /// The matrix exponential.
    fn expm(a: &[Self], result: &mut [Self], n: usize) = exponential::expm;
});
