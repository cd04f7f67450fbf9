use primula::prelude::*;

#[primitive(residuals = input(0))]
fn cube<T: Real>(x: T) -> T {
    jvp!(|dx| x / dx);
    x * x * x
}

fn main() {}
