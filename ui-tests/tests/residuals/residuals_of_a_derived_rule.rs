use primula::prelude::*;

#[primitive(residuals = output(0))]
fn bump<T: Real>(x: T) -> T {
    jvp!(derive);
    (-x * x).exp()
}

fn main() {}
