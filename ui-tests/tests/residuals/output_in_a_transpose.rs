use primula::prelude::*;

#[primitive]
fn twice<T: Real>(x: T) -> T {
    transpose!(|ct| ct * output);
    x + x
}

fn main() {}
