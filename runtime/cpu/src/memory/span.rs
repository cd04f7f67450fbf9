//! The memory of a run, which steps reach through raw pointers.
//!
//! Slices will not do: threads write interleaved elements of one array, machine code takes addresses, and outputs start
//! uninitialized. Every read and write here checks its bounds. Safety also needs the **plan's invariant**, which
//! lowering, [`plan`](crate::plan) and [`nest`](crate::nest) establish, and [`verify`](crate::plan::verify) checks:
//!
//! - A span is used only while the run that made it borrows its memory.
//! - Constants and borrowed inputs are never written, and an element is written before it is read.
//! - No element is written while another thread, or another slice, can reach it.

#![expect(unsafe_code, reason = "steps share arrays in ways that slices cannot express")]

use std::ops::Range;

use bytemuck::Pod;
use primula_ir::prelude::*;
use primula_ir::{Data, with_elements};

/// The size of a cache line. Every array in working memory is aligned to it.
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

    /// An output of `size` elements. The vector must have that capacity, but may be uninitialized.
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

    /// The memory from `offset` on, addressed as the range `bytes` of some array.
    #[inline]
    pub fn part(self, offset: usize, bytes: Range<usize>) -> Self {
        let first = self.pointer::<u8>(offset..offset + bytes.len());
        Self { origin: first.wrapping_sub(bytes.start), start: bytes.start, end: bytes.end }
    }

    /// The address of a byte. This is unchecked, so the caller must check the bounds.
    #[inline]
    pub fn address(self, byte: isize) -> *mut u8 {
        self.origin.wrapping_offset(byte)
    }

    /// A pointer to the first of a range of elements. Panics unless the range is in bounds and aligned.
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
        // SAFETY: the elements are in bounds and aligned. By the plan's invariant they are initialized, and nothing
        // writes them while the slice lives.
        unsafe { std::slice::from_raw_parts(self.pointer(elements.clone()), elements.len()) }
    }

    /// The elements must already be initialized.
    #[inline]
    pub fn slice_mut<'a, T: Pod>(self, elements: Range<usize>) -> &'a mut [T] {
        // SAFETY: the elements are inside and aligned. By the plan's invariant nothing else reaches them.
        unsafe { std::slice::from_raw_parts_mut(self.pointer(elements.clone()), elements.len()) }
    }

    /// A whole array, which must be fully initialized.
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

    /// Reads an element of `size` bytes into the low bytes of a word.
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

    /// Writes elements, which may be uninitialized.
    #[inline]
    pub fn write<T: Pod>(self, first: usize, values: &[T]) {
        let target = self.pointer::<T>(first..first.wrapping_add(values.len()));
        // SAFETY: the elements are inside and aligned. By the plan's invariant nothing else reaches them.
        unsafe { target.copy_from_nonoverlapping(values.as_ptr(), values.len()) }
    }

    /// Two arrays have the same address only if they are one. An empty array has none.
    #[inline]
    fn identity(self) -> Option<usize> {
        (self.start < self.end).then(|| self.origin.addr())
    }

    /// Copies another array of the same size into this one. Does nothing if both are the same array.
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

/// Sets the length of an output's vector. Call this only after every step of the run has succeeded.
#[inline]
pub(crate) fn complete(data: &mut Data, ty: &Type) {
    with_elements!(data, elements => {
        assert!(elements.capacity() >= ty.size());
        // SAFETY: an array's writers set every element, or start from zeros. They store a bool as 0 or 1.
        unsafe { elements.set_len(ty.size()) }
    });
}

/// A test for whether an array is one of these.
#[inline]
pub(crate) fn is_among(arrays: impl Iterator<Item = Span>) -> impl Fn(Span) -> bool {
    let mut addresses = SmallVec::<[_; 8]>::from_iter(arrays.filter_map(Span::identity));
    addresses.sort_unstable();
    move |array| array.identity().is_some_and(|address| addresses.binary_search(&address).is_ok())
}
