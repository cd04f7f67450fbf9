//! The memory of a run, which steps reach through raw pointers.
//!
//! Threads write interleaved elements of one array, machine code takes addresses, and an output is not
//! cleared before it is written, so slices will not do. Every read and write here checks its bounds. The rest
//! is the **plan's invariant**, which lowering, [`plan`](super::plan) and [`nest`](super::nest) establish, and
//! [`verify`](super::verify) checks:
//!
//! - A span is used only while the run that made it borrows its memory.
//! - Inputs and constants are never written, and an element is written before it is read.
//! - No element is written while another thread, or another slice, can reach it.

#![expect(unsafe_code, reason = "steps share arrays in ways that slices cannot express")]

use std::ops::Range;

use bytemuck::Pod;
use primula_ir::prelude::*;
use primula_ir::{Data, with_elements};

/// The size of a cache line, on which every array of a run's own starts.
pub(crate) const LINE: usize = 64;

/// A range of the bytes of an array.
#[derive(Clone, Copy)]
pub(crate) struct Span {
    /// Where byte 0 would be, which is outside the allocation if the range starts later.
    origin: *mut u8,
    start: usize,
    end: usize,
}

// SAFETY: by the plan's invariant, threads that share a span never race on an element.
unsafe impl Send for Span {}
// SAFETY: as above.
unsafe impl Sync for Span {}

impl Span {
    pub const EMPTY: Self = Self { origin: std::ptr::without_provenance_mut(LINE), start: 0, end: 0 };

    /// An input or a constant.
    #[inline]
    pub fn of(data: &Data) -> Self {
        Self { origin: data.bytes().as_ptr().cast_mut(), start: 0, end: data.bytes().len() }
    }

    /// An output of this type, whose vector has room for its elements, if not the elements themselves.
    #[inline(always)]
    pub fn of_output(data: &mut Data, size: usize) -> Self {
        let end = size * data.dtype().size();
        with_elements!(data, elements => {
            assert!(elements.capacity() >= size);
            Self { origin: elements.as_mut_ptr().cast(), start: 0, end }
        })
    }

    /// Working memory.
    #[inline]
    pub fn of_working(bytes: &mut [u8]) -> Self {
        Self { origin: bytes.as_mut_ptr(), start: 0, end: bytes.len() }
    }

    /// The memory from `offset` on, standing for this range of some array's bytes.
    #[inline]
    pub fn part(self, offset: usize, bytes: Range<usize>) -> Self {
        let first = self.pointer::<u8>(offset..offset + bytes.len());
        Self { origin: first.wrapping_sub(bytes.start), start: bytes.start, end: bytes.end }
    }

    /// The address of a byte, unchecked, for those who check in their own way.
    #[inline]
    pub fn address(self, byte: isize) -> *mut u8 {
        self.origin.wrapping_offset(byte)
    }

    /// The first of some elements, once all are known to be inside.
    #[inline]
    pub fn pointer<T>(self, Range { start, end }: Range<usize>) -> *mut T {
        let size = size_of::<T>();
        assert!(
            start <= end && end <= self.end / size && start * size >= self.start,
            "a step left its array"
        );
        let first = self.origin.wrapping_add(start * size).cast::<T>();
        assert!(first.is_aligned());
        first
    }

    #[inline]
    pub fn slice<'a, T: Pod>(self, elements: Range<usize>) -> &'a [T] {
        // SAFETY: the elements are inside and aligned. By the plan's invariant they are set, and stay so.
        unsafe { std::slice::from_raw_parts(self.pointer(elements.clone()), elements.len()) }
    }

    /// Elements that are already set.
    #[inline]
    pub fn slice_mut<'a, T: Pod>(self, elements: Range<usize>) -> &'a mut [T] {
        // SAFETY: the elements are inside and aligned. By the plan's invariant nothing else reaches them.
        unsafe { std::slice::from_raw_parts_mut(self.pointer(elements.clone()), elements.len()) }
    }

    /// A whole array, all of which is set.
    #[inline]
    pub fn all<'a, T: Pod>(self) -> &'a [T] {
        self.slice(0..self.end / size_of::<T>())
    }

    #[inline]
    pub fn all_mut<'a, T: Pod>(self) -> &'a mut [T] {
        self.slice_mut(0..self.end / size_of::<T>())
    }

    pub fn bytes(self) -> Range<usize> {
        self.start..self.end
    }

    #[inline]
    pub fn get<T: Pod>(self, index: usize) -> T {
        self.slice(index..index.wrapping_add(1))[0]
    }

    #[inline]
    pub fn set<T: Pod>(self, index: usize, value: T) {
        self.write(index, &[value]);
    }

    /// An element of this size, in the low bytes of a word.
    #[inline]
    pub fn word(self, index: usize, size: usize) -> u64 {
        match size {
            1 => self.get::<u8>(index).into(),
            4 => self.get::<u32>(index).into(),
            _ => self.get(index),
        }
    }

    #[inline]
    pub fn set_word(self, index: usize, size: usize, word: u64) {
        match size {
            1 => self.set(index, word as u8),
            4 => self.set(index, word as u32),
            _ => self.set(index, word),
        }
    }

    /// Sets elements, which need not have been set before.
    #[inline]
    pub fn write<T: Pod>(self, first: usize, values: &[T]) {
        let target = self.pointer::<T>(first..first.wrapping_add(values.len()));
        // SAFETY: the elements are inside and aligned. By the plan's invariant nothing else reaches them.
        unsafe { target.copy_from_nonoverlapping(values.as_ptr(), values.len()) }
    }

    /// Sets every element to that of another array of the same size, unless that is this array.
    #[inline]
    pub fn copy_from(self, source: Self) {
        if self.origin != source.origin {
            self.write::<u8>(0, source.all());
        }
    }

    pub fn clear(self) {
        // SAFETY: as in `write`. Zero bytes are a value of every element type.
        unsafe { self.pointer::<u8>(self.bytes()).write_bytes(0, self.bytes().len()) }
    }
}

/// Gives an output its length, after every step of a run has succeeded.
#[inline]
pub(crate) fn complete(data: &mut Data, ty: &Type) {
    with_elements!(data, elements => {
        assert!(elements.capacity() >= ty.size());
        // SAFETY: an array's writers set every element, or start from zeros. They store a bool as 0 or 1.
        unsafe { elements.set_len(ty.size()) }
    });
}
