//! Runs the cases through emitted code.

use std::cell::RefCell;
use std::panic::{self, AssertUnwindSafe};

use primula::prelude::{Graph, Tensor};
use primula_examples::targets::Compiled;

use crate::case::{Case, Stop};
use crate::check::check_one_way;
use crate::way::Traced;

/// Compiles every graph that the cases ask for, which a run on the reference interpreter shows.
pub fn compile<'a>(cases: impl Iterator<Item = &'a Case>) -> anyhow::Result<Compiled> {
    let graphs = RefCell::new(Vec::new());
    let noting = Traced(|graph: &Graph, inputs: &[&Tensor]| {
        graphs.borrow_mut().push(graph.clone());
        graph.interpret(inputs)
    });
    for case in cases {
        // A panic is reported when the case is checked.
        drop(panic::catch_unwind(AssertUnwindSafe(|| check_one_way(case, &noting))));
    }
    Compiled::new(&graphs.into_inner())
}

impl From<anyhow::Error> for Stop {
    fn from(error: anyhow::Error) -> Self {
        error.downcast::<primula::Error>().map_or_else(|other| Self::Broken(format!("{other:#}")), Self::from)
    }
}
