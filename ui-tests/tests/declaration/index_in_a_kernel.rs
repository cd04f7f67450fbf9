use primula::prelude::*;

#[primitive]
fn scaled<T: Real>(x: T, #[index] times: T) -> T {
    transpose!(x);
    x * times
}

fn main() {}
