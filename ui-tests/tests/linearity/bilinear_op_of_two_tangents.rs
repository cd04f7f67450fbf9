use primula::prelude::*;

#[primitive]
fn times<T: Real>(a: T, b: T) -> T {
    jvp!(|da, db| matmul(da, db));
    a * b
}

fn main() {}
