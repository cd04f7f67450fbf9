//! The working memory of a run, which is kept for the next. The tapes of one cache share it.

use std::sync::{Mutex, PoisonError};

use primula_ir::prelude::*;

use super::Tape;
use crate::memory::Buffer;
use crate::run::{Bindings, Resources, Timings};
use crate::threads::Workers;

/// The workspaces that no run is using. Each has grown to the largest tape that has run in it.
pub struct Workspaces {
    #[expect(clippy::vec_box, reason = "every run moves one out and back")]
    idle: Mutex<Vec<Box<Workspace>>>,
    most_bytes: usize,
}

#[derive(Default)]
struct Workspace {
    /// The id of the latest tape, and the addresses of its arrays.
    bound: Option<(u64, Bindings)>,
    /// Reached only through those.
    arena: Buffer,
    shared: Buffer,
    workers: Workers,
}

impl Workspaces {
    /// A tape that needs more working memory than this allocates it for each run.
    pub fn up_to(most_bytes: usize) -> Self {
        Self { idle: Mutex::default(), most_bytes }
    }
}

impl Default for Workspaces {
    fn default() -> Self {
        Self::up_to(usize::MAX)
    }
}

impl Tape {
    #[inline]
    pub(super) fn with_workspace<T>(
        &self,
        timings: Option<&mut Timings>,
        run: impl FnOnce(&mut Bindings, &mut Resources<'_>) -> Result<T>,
    ) -> Result<T> {
        let Workspaces { idle, most_bytes } = &*self.workspaces;
        let is_kept = *most_bytes == usize::MAX || self.main.working_memory() <= *most_bytes;
        let idle = || idle.lock().unwrap_or_else(PoisonError::into_inner);
        let mut workspace = is_kept.then(|| idle().pop()).flatten().unwrap_or_default();
        let Workspace { bound, arena, shared, workers } = &mut *workspace;
        let bindings = match bound {
            Some((id, bindings)) if *id == self.id => bindings,
            _ => &mut bound.insert((self.id, self.main.bind(arena.span(self.main.arena_bytes)?))).1,
        };
        let outcome = run(bindings, &mut Resources { shared, workers, timings });
        if is_kept {
            idle().push(workspace);
        }
        outcome
    }
}
