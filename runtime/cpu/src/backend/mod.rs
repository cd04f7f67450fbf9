//! Picks a code generator for each `Loop` (`body`): machine code (`x86`) where possible, or else portable SIMD tiles
//! (`vector`), or the interpreter (`scalar`) for a loop of one position. `routine` and `product` run the steps that are not loops.
//!
//! They share `simd` (math functions), `words` (scalar micro-ops), `total` (accumulators) and `dispatch`.

mod body;
mod dispatch;
pub(crate) mod product;
pub(crate) mod routine;
pub(crate) mod scalar;
pub(crate) mod simd;
mod total;
mod vector;
pub(crate) mod words;
#[cfg_attr(not(target_arch = "x86_64"), path = "x86/absent.rs")]
pub(crate) mod x86;

use std::ops::Range;

use primula_ir::prelude::*;

pub(crate) use self::body::{Fold, Hint, Load, Loop, Motion, Port, Ports, Repetition, Sink};
pub(crate) use self::dispatch::{with_lane_type, with_type};
use self::scalar::Interpreter;
use self::simd::Level;
pub(crate) use self::total::{Compensated, Total};
use self::vector::TileLoop;
use self::x86::Assembly;
use crate::memory::Scratch;
use crate::options::Thresholds;
use crate::resize::Resize;

/// A longer scalar program has no slow path in machine code, since that would triple its compile time. Its side exit
/// clears the first word of the frame and returns, and the interpreter reruns the program.
const LONGEST_WITH_SLOW_PATH: usize = 1 << 15;

/// What a tape is being compiled for.
pub(crate) struct Target {
    pub level: Level,
    pub thresholds: Thresholds,
    /// The machine code so far, unless the tape is portable.
    pub assembly: Option<Assembly>,
}

/// A loop that is ready to run.
pub(crate) struct Runner {
    pub body: Loop,
    code: Code,
}

enum Code {
    Machine(x86::Kernel),
    Tiles(TileLoop),
    Interpreter(Interpreter),
}

impl Runner {
    /// Compiles a loop. Each run must start at a multiple of `block` and cover `block` positions, or all that remain.
    pub fn new(body: Loop, block: usize, target: &mut Target) -> Self {
        let kernel = target.assembly.as_mut().and_then(|assembly| assembly.add(&body, block));
        Self::with_kernel(body, block, kernel, target.level)
    }

    /// The same kind of code for `body`, which is this loop resized.
    pub fn resized(&self, body: Loop, block: usize, resize: &Resize<'_>, target: &mut Target) -> Self {
        let kernel = match (&self.code, &mut target.assembly) {
            (Code::Machine(kernel), Some(assembly)) => assembly.add_resized(kernel, &body, block, resize),
            _ => None,
        };
        Self::with_kernel(body, block, kernel, target.level)
    }

    fn with_kernel(body: Loop, block: usize, kernel: Option<x86::Kernel>, level: Level) -> Self {
        let code = match kernel {
            Some(kernel) => Code::Machine(kernel),
            None if body.length == 1 => Code::Interpreter(Interpreter::of_point(&body)),
            None => Code::Tiles(TileLoop::new(&body, block, level)),
        };
        Self { body, code }
    }

    #[inline]
    pub fn run(&self, positions: Range<usize>, scratch: &mut Scratch) -> Result<()> {
        match &self.code {
            Code::Machine(kernel) => kernel.run(&self.body, positions, scratch),
            Code::Tiles(tiles) => tiles.run(&self.body, positions, scratch),
            Code::Interpreter(interpreter) => interpreter.run_point(&self.body.program, scratch),
        }
    }

    pub fn name(&self) -> &'static str {
        match self.code {
            Code::Machine(_) => "machine code",
            Code::Tiles(_) => "tiles",
            Code::Interpreter(_) => "interpreter",
        }
    }

    pub fn scratch_bytes(&self) -> usize {
        match &self.code {
            Code::Machine(kernel) => kernel.frame_bytes(),
            Code::Tiles(tiles) => tiles.register_bytes(),
            Code::Interpreter(interpreter) => interpreter.register_bytes(),
        }
    }
}
