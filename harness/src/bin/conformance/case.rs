//! One line of a file. A field that is not known is an error, so a misspelt one is never left unchecked.

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::tensor::Written;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Case {
    #[serde(default)]
    pub name: String,
    pub inputs: Vec<Written>,
    pub program: Vec<Step>,
    pub wrt: Option<Vec<usize>>,
    pub tangents: Option<Vec<Written>>,
    pub cotangent: Option<Written>,
    pub value: Option<Written>,
    pub jvp: Option<Written>,
    pub vjp: Option<Vec<Written>>,
    pub hvp: Option<Vec<Written>>,
    #[serde(default)]
    pub rtol: f64,
    #[serde(default)]
    pub atol: f64,

    #[serde(default)]
    pub error: bool,
}

#[derive(Deserialize)]
pub struct Step {
    pub op: String,
    pub args: Vec<usize>,
    #[serde(flatten)]
    pub params: Map<String, Value>,
}

/// Why a case gave no results.
pub enum Stop {
    /// Primula returned an error, which is what some cases ask for.
    Refused(primula::Error),
    /// The case itself makes no sense.
    Malformed(String),
    /// The target lacks something that the case needs.
    Inexpressible(String),
    /// Emitted code did not compile, or crashed.
    Broken(String),
}

impl From<primula::Error> for Stop {
    fn from(error: primula::Error) -> Self {
        match error.kind() {
            primula::ErrorKind::OpaqueKernel => Self::Inexpressible(error.to_string()),
            _ => Self::Refused(error),
        }
    }
}
