use primula::prelude::*;

#[primitive]
fn grow<T: Real>(x: T) -> T {
    jvp!(|dx| dx * output);
    x.exp()
}

fn main() {}
