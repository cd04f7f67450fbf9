use primula::prelude::*;

#[primitive(residuals = inputs)]
fn times<T: Real>(a: T, b: T) -> T {
    jvp!(|da| da * a * b);
    a * b
}

fn main() {}
