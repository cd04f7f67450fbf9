use primula::prelude::*;

#[primitive]
fn cube<T: Real>(x: T) -> T {
    jvp!(|dx| dx * 3.0 * x * x);
    x * x * x
}

primitive_set! {
    enum Mine { Cube }
}

fn main() {
    let _ = (trace([Type::f64([])], |[x]| 2.0 * cube(x) + 1.0), Mine::COUNT, Cube::RESIDUALS);
}
