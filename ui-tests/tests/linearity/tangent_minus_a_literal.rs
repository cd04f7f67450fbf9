use primula::prelude::*;

#[primitive(residuals = input(0))]
fn cube<T: Real>(x: T) -> T {
    jvp!(|dx| dx * x - 1.0);
    x * x * x
}

fn main() {}
