use primula::prelude::*;

#[primitive]
fn cube<T: Real>(x: T) -> T {
    jvp!(|dx| {
        let alias = x;
        dx * 3.0 * alias * alias
    });
    x * x * x
}

fn main() {}
