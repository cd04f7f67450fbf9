use primula::prelude::*;

#[primitive(residuals = output(0))]
fn sin_cos<T: Real>(x: T) -> (T, T) {
    jvp!(|dx| {
        let (sine, cosine) = output;
        (dx * cosine, -dx * sine)
    });
    (x.sin(), x.cos())
}

fn main() {}
