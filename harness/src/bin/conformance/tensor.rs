//! A tensor as a case writes it: an input to be rounded to its type, or an expectation to compare with.

use primula::prelude::{Complex, DType, Kind, Result, Tensor, Type};
use serde::Deserialize;
use serde_json::Value;

#[derive(Deserialize)]
#[serde(try_from = "Fields")]
pub struct Written {
    ty: Type,
    /// `i64` for integers and bools, and otherwise `c64`.
    wide: Tensor,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Fields {
    dtype: String,
    shape: Vec<usize>,
    data: Vec<Value>,
}

pub fn real(value: &Value) -> Option<f64> {
    match value.as_str() {
        Some(word @ ("nan" | "inf" | "-inf")) => word.parse().ok(),
        _ => value.as_f64(),
    }
}

fn integer(value: &Value, dtype: DType) -> Option<i64> {
    match dtype {
        DType::Bool => value.as_bool().map(i64::from),
        DType::I32 => value.as_i64().filter(|&n| i32::try_from(n).is_ok()),
        DType::U32 => value.as_i64().filter(|&n| u32::try_from(n).is_ok()),
        _ => value.as_i64(),
    }
}

fn complex(value: &Value, dtype: DType) -> Option<Complex<f64>> {
    match (dtype.kind(), value.as_array().map(Vec::as_slice)) {
        (Kind::Complex, Some([re, im])) => Some(Complex::new(real(re)?, real(im)?)),
        _ => real(value).map(Complex::from),
    }
}

impl TryFrom<Fields> for Written {
    type Error = primula::Error;

    fn try_from(Fields { dtype, shape, data }: Fields) -> Result<Self> {
        fn elements<T>(data: &[Value], ty: &Type, read: fn(&Value, DType) -> Option<T>) -> Result<Vec<T>> {
            primula::ensure!(data.len() == ty.shape().size(), "{ty} has `data` of length {}", data.len());
            let wrong = |value| primula::Error::new(format!("{value} is not an element of {ty}"));
            data.iter().map(|value| read(value, ty.dtype()).ok_or_else(|| wrong(value))).collect()
        }

        let ty = Type::new(dtype.parse()?, shape);
        let wide = match ty.dtype().is_differentiable() {
            true => Tensor::new(ty.shape(), elements(&data, &ty, complex)?)?,
            false => Tensor::new(ty.shape(), elements(&data, &ty, integer)?)?,
        };
        Ok(Self { ty, wide })
    }
}

impl Written {
    pub fn rounded(&self) -> Result<Tensor> {
        self.wide.convert(self.ty.dtype())
    }

    /// The elements, if they are floats.
    #[cfg(feature = "wgsl")]
    pub fn floats(&self) -> &[Complex<f64>] {
        self.wide.as_slice().unwrap_or_default()
    }

    /// Describes the first element of `got` that is not as written, and counts the others. One is not wrong if it `is_excused`, by its
    /// index and the size of its error.
    pub fn mismatch(
        &self,
        got: &Tensor,
        rtol: f64,
        atol: f64,
        is_excused: &dyn Fn(usize, f64) -> bool,
    ) -> Result<Option<String>> {
        if got.ty() != self.ty {
            return Ok(Some(format!(": got {}, expected {}", got.ty(), self.ty)));
        }
        let (got, want) = (got.convert(self.wide.dtype())?, &self.wide);
        let is_near = |index, got: Complex<f64>, want: Complex<f64>| {
            // A part that is infinite or NaN must match exactly, and then counts for nothing.
            let parts = [(got.re, want.re), (got.im, want.im)].map(|(got, want)| match want.is_finite() {
                true => (got - want, want),
                false => (if got == want || got.is_nan() && want.is_nan() { 0.0 } else { f64::NAN }, 0.0),
            });
            let error = parts[0].0.hypot(parts[1].0);
            got.is_nan() && want.is_nan()
                || error.is_finite() && error <= atol + (rtol * parts[0].1).hypot(rtol * parts[1].1)
                || is_excused(index, error)
        };
        Ok(match self.ty.dtype().kind() {
            Kind::Complex => {
                describe(got.as_slice()?, want.as_slice()?, is_near, |z| format!("[{:?}, {:?}]", z.re, z.im))
            }
            Kind::Real => describe(got.as_slice()?, want.as_slice()?, is_near, |z| format!("{:?}", z.re)),
            _ => describe(
                got.as_slice()?,
                want.as_slice()?,
                |index, got: i64, want| got == want || is_excused(index, 1.0),
                |n| n.to_string(),
            ),
        })
    }
}

fn describe<T: Copy>(
    got: &[T],
    want: &[T],
    agrees: impl Fn(usize, T, T) -> bool,
    show: fn(T) -> String,
) -> Option<String> {
    let mut wrong = (0..want.len()).filter(|&index| !agrees(index, got[index], want[index]));
    let (first, count) = (wrong.next()?, 1 + wrong.count());
    Some(format!(
        " at index {first}: got {}, expected {} ({count} of {} differ)",
        show(got[first]),
        show(want[first]),
        want.len()
    ))
}

pub fn scalar(dtype: DType, value: Value) -> Result<Tensor> {
    Written::try_from(Fields { dtype: dtype.to_string(), shape: Vec::new(), data: vec![value] })?.rounded()
}
