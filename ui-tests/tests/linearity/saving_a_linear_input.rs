use primula::prelude::*;

#[primitive(residuals = saved(twice))]
fn double<T: Real>(x: T, #[saved] twice: T) -> T {
    save!(twice = 2 * x);
    transpose!(|ct| 2 * ct);
    twice
}

fn main() {}
