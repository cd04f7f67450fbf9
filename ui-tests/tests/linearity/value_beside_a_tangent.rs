use primula::prelude::*;

#[primitive(residuals = input(0))]
fn cube<T: Real>(x: T) -> T {
    jvp!(|dx| select(compare(x, 0.0, Comparison::Gt), dx, 1.0));
    x * x * x
}

fn main() {}
