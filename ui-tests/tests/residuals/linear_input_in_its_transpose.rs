use primula::prelude::*;

#[primitive(residuals = inputs)]
fn times<T: Real>(a: T, b: T) -> T {
    transpose!(a, |ct| ct * a);
    transpose!(b, |ct| ct * a);
    a * b
}

fn main() {}
