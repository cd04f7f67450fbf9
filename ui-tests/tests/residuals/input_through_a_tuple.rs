use primula::prelude::*;

#[primitive]
fn grow<T: Real>(x: T) -> T {
    jvp!(|dx| {
        let pair = (dx, x);
        pair.0 * exp(pair.1)
    });
    x.exp()
}

fn main() {}
