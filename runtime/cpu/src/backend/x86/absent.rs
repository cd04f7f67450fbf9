//! Replaces the `x86` module on other architectures. It has the same interface, and never produces a kernel.

use std::ops::Range;

use primula_ir::Program;
use primula_ir::prelude::*;

use super::body::Loop;
use super::simd::Level;
use crate::memory::Scratch;

pub(crate) enum Assembly {}

pub(crate) enum Kernel {}

#[derive(Default)]
pub(crate) struct Executable(());

impl Assembly {
    pub fn new(_: Level) -> Option<Self> {
        None
    }

    pub fn add(&mut self, _: &Loop, _: usize) -> Option<Kernel> {
        match *self {}
    }

    pub fn finish(self) -> std::io::Result<Executable> {
        match self {}
    }
}

impl Kernel {
    pub fn repeat(
        &self,
        _: &Executable,
        _: &Program,
        _: &mut Scratch,
        _: impl FnMut() -> bool,
    ) -> Result<()> {
        match *self {}
    }

    pub fn frame_bytes(&self) -> usize {
        match *self {}
    }

    pub fn run(&self, _: &Executable, _: &Loop, _: Range<usize>, _: &mut Scratch) -> Result<()> {
        match *self {}
    }
}
