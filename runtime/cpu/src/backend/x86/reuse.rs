//! Lets loops that differ only in their extents share code, within a tape and between tapes.
//!
//! The registry does not own the code, which lives as long as some tape runs it.

use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError, Weak};

use primula_ir::prelude::*;
use primula_ir::{Instr, Program, Reg};
use rustc_hash::FxBuildHasher;

use super::descriptor::{Descriptor, Row};
use super::enter::{Executable, Function};

/// A longer program is unlikely to recur, and its key would be large.
const LONGEST_PROGRAM: usize = 1 << 10;
/// A tape with more code offers none of it, since a borrower keeps all of it alive.
const MOST_BYTES: usize = 256 << 10;

/// All that a function's code depends on.
pub(super) type Key = (Arc<Recipe>, Row);

/// The instructions of a program, and its outputs.
type Listing = (Vec<(Instr, DType)>, Vec<Reg>);

/// What the functions of a loop have in common, whatever the length of their rows.
#[derive(PartialEq, Eq)]
pub(super) struct Recipe {
    hash: u64,
    /// `None` if the code is not to be shared.
    program: Option<Listing>,
    pub descriptor: Descriptor,
}

/// The functions of the tape that is being compiled.
#[derive(Default)]
pub(super) struct Functions(FxHashMap<Key, Function>);

type Registry = FxHashMap<Key, Function<Weak<Executable>>>;

fn registry() -> MutexGuard<'static, Registry> {
    static REGISTRY: LazyLock<Mutex<Registry>> = LazyLock::new(Mutex::default);
    REGISTRY.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Recipe {
    pub fn new(program: &Program, descriptor: Descriptor) -> Self {
        let program = (program.calls.is_empty() && program.instrs.len() <= LONGEST_PROGRAM)
            .then(|| (program.instrs.values().copied().collect(), program.outputs.clone()));
        Self { hash: FxBuildHasher.hash_one((&program, &descriptor)), program, descriptor }
    }
}

impl Hash for Recipe {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.hash);
    }
}

impl Functions {
    /// The function of this tape, or of another that is alive.
    pub fn find(&self, key: &Key) -> Option<Function> {
        self.0.get(key).cloned().or_else(|| registry().get(key)?.upgrade())
    }

    pub fn insert(&mut self, key: Key, function: Function) {
        if key.0.program.is_some() {
            self.0.insert(key, function);
        }
    }

    /// Offers the functions to later tapes, once `executable` holds their code.
    pub fn publish(self, executable: &Arc<Executable>) {
        if self.0.is_empty() || executable.bytes() > MOST_BYTES {
            return;
        }
        let mut registry = registry();
        if registry.len() + self.0.len() > registry.capacity() {
            registry.retain(|_, function| function.is_alive());
            // Leaving room for twice the live entries keeps the cost of these sweeps constant for each insertion.
            let live = registry.len();
            registry.shrink_to(2 * live);
            registry.reserve(live);
        }
        registry.extend(self.0.into_iter().map(|(key, function)| (key, function.downgrade())));
    }
}
