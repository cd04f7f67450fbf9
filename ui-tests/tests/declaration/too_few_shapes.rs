use primula::prelude::*;

#[primitive]
fn copies<T: Scalar>(x: In<T>, y: Out<T>, z: Out<T>) {
    shape!(x);
    jvp!(|dx| (dx, dx));
    y.copy_from_slice(&x);
    z.copy_from_slice(&x);
}

fn main() {}
