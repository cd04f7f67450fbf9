//! Draws a signed distance field. Its normals are its automatic gradient, emitted as WGSL and pasted into a shader.

use std::fs::File;
use std::path::PathBuf;

use anyhow::Context;
use clap::Parser;
use primula::Interface;
use primula::prelude::*;
use primula_examples::targets::Gpu;

const SIZE: [u32; 2] = [480, 320];

#[derive(Parser)]
#[command(name = "sdf")]
struct Options {
    /// Where to save the PNG
    #[arg(default_value = "sdf.png")]
    file: PathBuf,
}

/// The smaller of two distances, with the crease between them filled over a width.
#[primitive(residuals = inputs)]
fn blend<T: Real>(a: T, b: T, #[param] width: f64) -> T {
    jvp!(|da, db| {
        let share = clamp(0.5 + (b - a) / (2.0 * width), 0.0, 1.0);
        da * share + db * (1.0 - share)
    });
    check!(width = [0.3, 5.0]);
    let overlap = (width - (a - b).abs()).max(0.0);
    a.min(b) - overlap * overlap / (4.0 * width)
}

/// Three balls that melt into a ring, over a floor.
fn field(p: Var) -> Var {
    let [x, y, z] = [0, 1, 2].map(|axis| load(p, axis));
    let length = |v: Var| sqrt(sum(v * v));
    let ring = hypot(hypot(x, z) - 1.0, y - 0.3) - 0.22;
    let balls = [([0.0, 0.95, 0.0], 0.55), ([0.95, 0.6, 0.35], 0.33), ([-0.75, 0.5, 0.75], 0.25)];
    let balls =
        balls.map(|(centre, radius): ([f32; 3], f64)| length(p - Tensor::from(centre.to_vec())) - radius);
    minimum(balls.into_iter().fold(ring, |body, ball| blend(body, ball, 0.45)), y)
}

fn main() -> anyhow::Result<()> {
    let file = Options::parse().file;
    let distance = trace([Type::f32([3])], |[p]| field(p))?;
    let [width, height] = SIZE;
    let shader = [
        format!("const SIZE = vec2({width}u, {height}u);\n"),
        distance.to_wgsl(Interface::new("field").inputs(["p"]))?.into(),
        distance.grad(&[0])?.to_wgsl(Interface::new("field_gradient").inputs(["p"]))?.into(),
        include_str!("sdf.wgsl").into(),
    ];
    let blank = vec![0; (4 * width * height) as usize];
    let pixels = Gpu::new()?.dispatch(&shader.concat(), &[blank], SIZE.map(|extent| extent.div_ceil(8)))?;

    let out = File::create(&file).with_context(|| format!("cannot create {}", file.display()))?;
    let mut encoder = png::Encoder::new(out, width, height);
    encoder.set_color(png::ColorType::Rgba);
    let mut writer = encoder.write_header()?;
    writer.write_image_data(&pixels[0])?;
    writer.finish()?;
    println!("saved {}", file.display());
    Ok(())
}
