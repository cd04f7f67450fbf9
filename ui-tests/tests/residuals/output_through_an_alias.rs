use primula::prelude::*;

#[primitive]
fn grow<T: Real>(x: T) -> T {
    jvp!(|dx| {
        let alias = output;
        dx * alias
    });
    x.exp()
}

fn main() {}
