use primula::prelude::*;

#[primitive]
fn cube<T: Real>(x: T) -> T {
    x * x * x
}

fn main() {}
