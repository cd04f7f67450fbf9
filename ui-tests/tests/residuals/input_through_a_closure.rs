use primula::prelude::*;

#[primitive]
fn grow<T: Real>(x: T) -> T {
    jvp!(|dx| {
        let slope = || exp(x);
        dx * slope()
    });
    x.exp()
}

fn main() {}
