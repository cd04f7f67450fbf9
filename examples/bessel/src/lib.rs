//! Bessel functions of integer order. Each rule calls its own op, so derivatives of every order follow.

use primula::prelude::*;

/// The Bessel function of the first kind, `Jₙ(x)`.
#[primitive(residuals = input(0))]
pub fn bessel_j(x: f64, #[param] n: i16) -> f64 {
    jvp!(|dx| {
        let [below, above] = neighbours(n)?.map(|order| bessel_j(x, order));
        dx * ((below - above) / 2)
    });
    check!(x = -8.0..8.0, n = [0, 1, -2, 5]);
    libm::jn(n.into(), x)
}

/// The Bessel function of the second kind, `Yₙ(x)`, for `x > 0`.
#[primitive(residuals = input(0))]
pub fn bessel_y(x: f64, #[param] n: i16) -> f64 {
    jvp!(|dx| {
        let [below, above] = neighbours(n)?.map(|order| bessel_y(x, order));
        dx * ((below - above) / 2)
    });
    check!(x = 0.5..8.0, n = [0, 1, 3]);
    libm::yn(n.into(), x)
}

fn neighbours(n: i16) -> Result<[i16; 2]> {
    ensure!(n.unsigned_abs() < i16::MAX.unsigned_abs(), "the order is too high");
    Ok([n - 1, n + 1])
}
