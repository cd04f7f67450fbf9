use primula::prelude::*;

#[primitive(residuals = input(0))]
fn cube<T: Real>(x: T) -> T {
    jpv!(|dx| dx * 3.0 * x * x);
    x * x * x
}

fn main() {}
