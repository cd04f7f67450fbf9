//! A special function from a piecewise table.

use primula::prelude::*;

/// `F(x)·(1 + x²)/x` on each eighth of `|x| / (1 + |x|)`, interpolated at Chebyshev points. The highest power is first.
const PIECES: [[f64; 7]; 8] = [
    [-0.000_021, 0.000_011, 0.000_132, 0.001_307, 0.005_207, 0.000_000, 1.000_000],
    [-0.000_089, -0.000_078, -0.000_187, 0.001_546, 0.009_722, 0.014_799, 1.006_638],
    [-0.000_118, -0.000_763, -0.001_887, -0.001_799, 0.011_133, 0.037_212, 1.032_351],
    [0.001_833, -0.003_585, -0.005_434, -0.019_927, -0.014_862, 0.042_005, 1.076_130],
    [-0.004_029, 0.026_760, -0.006_410, -0.035_235, -0.116_324, -0.076_105, 1.076_158],
    [0.040_699, -0.150_176, 0.131_488, 0.087_655, -0.049_377, -0.330_871, 0.864_818],
    [0.003_854, -0.020_827, 0.050_709, -0.080_683, 0.115_673, -0.147_386, 0.594_238],
    [0.000_137, -0.000_829, 0.002_915, -0.008_991, 0.027_449, -0.036_259, 0.515_578],
];

/// Dawson's integral `F(x) = e^(−x²)·∫₀ˣ e^(t²) dt`, to about five digits. It runs in SIMD, and fuses.
#[primitive(residuals = input(0) | output(0))]
pub fn dawson<T: Real>(x: T) -> T {
    jvp!(|dx| dx * (1 - 2 * x * output));
    check!(accuracy = 5e-6);
    let position = 8 - 8 / (1 + x.abs());
    let piece = position.floor().min(7);
    let fit =
        T::lookup(&PIECES, piece).into_iter().fold(T::from(0), |sum, term| sum * (position - piece) + term);
    fit / (x + x.recip())
}
