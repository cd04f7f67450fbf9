use primula::prelude::*;

macro_rules! slope {
    ($x:expr) => {
        exp($x)
    };
}

#[primitive]
fn grow<T: Real>(x: T) -> T {
    jvp!(|dx| dx * slope!(x));
    x.exp()
}

fn main() {}
