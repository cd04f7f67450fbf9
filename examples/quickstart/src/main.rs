//! Declares an op, shows its gradient graph, and uses it to fit a line through data with an outlier.

use primula::prelude::*;

/// ln(cosh x), without overflow: quadratic near 0 and linear far away, so outliers count for little.
#[primitive(residuals = input(0))]
pub fn log_cosh<T: Real>(x: T) -> T {
    jvp!(|dx| dx * tanh(x));
    let a = x.abs();
    a + (-2.0 * a).exp().ln_1p() - std::f64::consts::LN_2
}

#[derive(Clone, Tree)]
struct Line<T> {
    slope: T,
    offset: T,
}

fn main() -> Result<()> {
    // Points on y = 2x + 1, one of them far off.
    let x: Vec<f64> = (0..=200).map(|i| f64::from(i) / 100.0 - 1.0).collect();
    let mut y: Vec<f64> = x.iter().map(|x| 2.0 * x + 1.0).collect();
    y[150] += 100.0;
    let (x, y) = (Tensor::from(x), Tensor::from(y));

    let mut line = Line { slope: Tensor::scalar(0.0), offset: Tensor::scalar(0.0) };
    let step = compile((&line, &x, &y), |(line, x, y)| {
        let (loss, gradient) = value_and_grad(&line, |line| log_cosh(line.slope * x + line.offset - y).sum());
        Ok((loss, line.zip_leaves(&gradient, |value, gradient| value - 0.005 * gradient)?))
    })?;
    println!("log_cosh keeps {} for its derivative.\n", LogCosh::RESIDUALS);
    println!("The loss, its gradient and a step along that:\n{}\n", step.graph());

    for round in 0..=50 {
        let (loss, next) = step.run((&line, &x, &y))?;
        if round % 10 == 0 {
            println!("step {round:2}: loss {loss:.3}, y = {:.3}x + {:.3}", line.slope, line.offset);
        }
        line = next;
    }
    Ok(())
}
