use primula::prelude::*;

#[primitive]
fn turn<T: Real>(x: T, #[param] angle: f64) -> T {
    let angle = angle.to_radians();
    jvp!(|dx| dx * angle);
    x * angle
}

fn main() {}
