//! Replaces the `x86` module on other architectures. It has the same interface, and never produces a kernel.

use std::ops::Range;

use primula_ir::Program;
use primula_ir::loops::Schedule;
use primula_ir::prelude::*;

use super::body::{Loop, Repetition};
use super::simd::Level;
use crate::memory::{Literals, Scratch, Span};
use crate::resize::Resize;

pub(crate) enum Assembly {}

pub(crate) enum Kernel {}

pub(crate) enum RepeatedKernel {}

pub(crate) enum ScheduleKernel {}

impl Assembly {
    pub fn new(_: Level) -> Option<Self> {
        None
    }

    pub fn add(&mut self, _: &Loop, _: usize) -> Option<Kernel> {
        match *self {}
    }

    pub fn add_resized(&mut self, _: &Kernel, _: &Loop, _: usize, _: &Resize<'_>) -> Option<Kernel> {
        match *self {}
    }

    pub fn add_repeated(&mut self, _: &Loop, _: &Repetition) -> Option<RepeatedKernel> {
        match *self {}
    }

    pub fn add_schedule(&mut self, _: &Schedule) -> Option<ScheduleKernel> {
        match *self {}
    }

    pub fn finish(self) -> std::io::Result<()> {
        match self {}
    }
}

impl Kernel {
    pub fn frame_bytes(&self) -> usize {
        match *self {}
    }

    pub fn run(&self, _: &Loop, _: Range<usize>, _: &mut Scratch) -> Result<()> {
        match *self {}
    }
}

impl RepeatedKernel {
    pub fn frame_bytes(&self) -> usize {
        match *self {}
    }

    pub fn run(&self, _: &Program, _: Range<usize>, _: &mut Scratch) -> (usize, Result<()>) {
        match *self {}
    }
}

impl ScheduleKernel {
    pub fn frame_bytes(&self) -> usize {
        match *self {}
    }

    pub fn first_word(&self) -> usize {
        match *self {}
    }

    pub fn run(&self, _: &Schedule, _: Span, _: &[Span], _: &mut Literals) -> Result<Option<usize>> {
        match *self {}
    }
}
