//! Executable memory, which tapes take in whole pages from chunks that they share.
//!
//! One mapping per tape would fragment the address space as tapes are dropped, and a process may have only about 65,000
//! mappings. No page is ever writable and executable at once.

#![expect(unsafe_code, reason = "changing the protection of pages")]

use std::io;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use memmap2::{MmapMut, MmapRaw};
use range_alloc::RangeAllocator;
use region::Protection;

const CHUNK_BYTES: usize = 1 << 20;

struct Chunk {
    memory: Arc<MmapRaw>,
    free: RangeAllocator<usize>,
}

static CHUNKS: Mutex<Vec<Chunk>> = Mutex::new(Vec::new());

fn chunks() -> MutexGuard<'static, Vec<Chunk>> {
    CHUNKS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Some pages of a chunk, which nothing else uses.
pub(super) struct Pages {
    memory: Arc<MmapRaw>,
    bytes: Range<usize>,
}

impl Chunk {
    fn new(bytes: usize) -> io::Result<Self> {
        let mut memory = MmapMut::map_anon(bytes)?;
        // Linux merges the pieces of a split mapping again only if a page was touched before the split.
        memory[0] = 1;
        Ok(Self { memory: Arc::new(memory.make_exec()?.into()), free: RangeAllocator::new(0..bytes) })
    }

    fn take(&mut self, length: usize) -> Option<Pages> {
        self.free.allocate_range(length).ok().map(|bytes| Pages { memory: self.memory.clone(), bytes })
    }
}

impl Pages {
    /// Copies `code`, which must not be empty, to executable pages.
    pub fn new(code: &[u8]) -> io::Result<Self> {
        let (length, mut chunks) = (code.len().next_multiple_of(region::page::size()), chunks());
        let pages = match chunks.iter_mut().rev().find_map(|chunk| chunk.take(length)) {
            Some(pages) => pages,
            None => {
                let chunk = chunks.push_mut(Chunk::new(length.max(CHUNK_BYTES))?);
                chunk.take(length).expect("a new chunk has room")
            }
        };
        drop(chunks);
        // SAFETY: the pages are inside the mapping and have room for the code. Nothing else reads or runs them.
        unsafe {
            region::protect(pages.start(), length, Protection::READ_WRITE).map_err(io::Error::other)?;
            pages.start().cast_mut().copy_from_nonoverlapping(code.as_ptr(), code.len());
            region::protect(pages.start(), length, Protection::READ_EXECUTE).map_err(io::Error::other)?;
        }
        Ok(pages)
    }

    #[inline(always)]
    pub fn start(&self) -> *const u8 {
        self.memory.as_ptr().wrapping_add(self.bytes.start)
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.bytes.len()
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        #[cfg(unix)]
        // SAFETY: nothing runs these pages any more, so the system may have their memory back.
        let _ = unsafe {
            self.memory.unchecked_advise_range(
                memmap2::UncheckedAdvice::DontNeed,
                self.bytes.start,
                self.len(),
            )
        };
        let mut chunks = chunks();
        let own = chunks.iter().rposition(|chunk| Arc::ptr_eq(&chunk.memory, &self.memory));
        let own = own.expect("a chunk outlives its pages");
        chunks[own].free.free_range(self.bytes.clone());
        // The last chunk stays for the next tape.
        if chunks[own].free.is_empty() && chunks.len() > 1 {
            chunks.remove(own);
        }
    }
}
