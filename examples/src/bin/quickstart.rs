//! Declares an op, shows its gradient graph, and uses it to fit a line through data with an outlier.

use primula::prelude::*;

/// ln(cosh x), without overflow: quadratic near 0 and linear far away, so outliers count for little.
#[primitive(residuals = input(0))]
pub fn log_cosh<T: Real>(x: T) -> T {
    jvp!(|dx| dx * tanh(x));
    let a = x.abs();
    a + (-2.0 * a).exp().ln_1p() - std::f64::consts::LN_2
}

fn main() -> Result<()> {
    // Points on y = 2x + 1, one of them far off.
    let x: Vec<f64> = (0..=200).map(|i| f64::from(i) / 100.0 - 1.0).collect();
    let mut y: Vec<f64> = x.iter().map(|x| 2.0 * x + 1.0).collect();
    y[150] += 100.0;
    let (x, y) = (Tensor::from(x), Tensor::from(y));

    let inputs = [Type::f64([]), Type::f64([]), x.ty(), y.ty()];
    let loss = trace(inputs, |[slope, offset, x, y]| sum(log_cosh(slope * x + offset - y)))?;
    let gradient = loss.value_and_grad(&[0, 1])?;
    println!("log_cosh keeps {} for its derivative.\n", LogCosh::RESIDUALS);
    println!("The loss:\n{loss}\n\nIts value and gradient:\n{gradient}\n");

    let tape = gradient.compile()?;
    let (mut slope, mut offset) = (0.0, 0.0);
    for step in 0..=50 {
        let out = tape.run(&[&Tensor::scalar(slope), &Tensor::scalar(offset), &x, &y])?;
        if step % 10 == 0 {
            println!("step {step:2}: loss {:7.3}, y = {slope:.3}x + {offset:.3}", out[0].item::<f64>()?);
        }
        slope -= 0.005 * out[1].item::<f64>()?;
        offset -= 0.005 * out[2].item::<f64>()?;
    }
    Ok(())
}
