use primula::prelude::*;

#[primitive]
fn scale<T: Real>(x: T, n: i32) -> T {
    transpose!(x, |ct| ct);
    x * n.cast::<T>()
}

fn main() {}
