use primula::prelude::*;

#[primitive]
fn twice<T: Real>(x: T) -> T {
    transpose!(|ct| twice(ct));
    batch!(|_| (twice(x), 0));
    x + x
}

fn main() {}
