//! The layouts of `pjrt_c_api.h`, at version 0.81. Later versions only append fields and functions.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

/// A pointer to an object of the plugin, which only the plugin dereferences. PJRT's objects may be used from any thread.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct Handle(pub *mut c_void);

// SAFETY: see above.
unsafe impl Send for Handle {}
// SAFETY: see above.
unsafe impl Sync for Handle {}

impl Default for Handle {
    fn default() -> Self {
        Self(null_mut())
    }
}

/// A pointer and a length.
#[repr(C)]
pub struct List<T>(pub *const T, pub usize);

impl<T> Default for List<T> {
    fn default() -> Self {
        Self(std::ptr::null(), 0)
    }
}

impl<T> List<T> {
    pub fn of(items: &[T]) -> Self {
        Self(items.as_ptr(), items.len())
    }

    /// # Safety
    ///
    /// The items must be alive.
    pub unsafe fn items(&self) -> &[T] {
        // SAFETY: the caller promises that.
        if self.1 == 0 { &[] } else { unsafe { std::slice::from_raw_parts(self.0, self.1) } }
    }
}

/// Every struct of the API starts with its own size and a list of extensions.
#[repr(C)]
pub struct Versioned<T> {
    pub size: usize,
    extensions: Handle,
    pub fields: T,
}

impl<T> Versioned<T> {
    pub fn new(fields: T) -> Self {
        Self { size: size_of::<Self>(), extensions: Handle::default(), fields }
    }
}

/// The table of functions follows this.
pub type Api = Versioned<Versioned<[c_int; 2]>>;

/// The arguments of a function, which has this place in the table.
pub trait Arguments {
    const INDEX: usize;
}

macro_rules! functions {
    ($($index:literal $Name:ident { $($field:ident: $Type:ty),* })*) => {$(
        #[derive(Default)]
        #[repr(C)]
        pub struct $Name {
            $(pub $field: $Type),*
        }

        impl Arguments for $Name {
            const INDEX: usize = $index;
        }
    )*};
}

functions! {
    0 ErrorDestroy { error: Handle }
    1 ErrorMessage { error: Handle, message: List<u8> }
    2 ErrorCode { error: Handle, code: c_int }
    3 PluginInitialize {}
    5 EventDestroy { event: Handle }
    8 EventAwait { event: Handle }
    10 ClientCreate { options: List<Versioned<NamedInteger>>, callbacks: [Handle; 4], client: Handle, more_callbacks: [Handle; 2] }
    11 ClientDestroy { client: Handle }
    12 ClientPlatform { client: Handle, name: List<u8> }
    16 ClientDevices { client: Handle, devices: List<Handle> }
    20 ClientCompile { client: Handle, program: *const Versioned<Program>, options: List<u8>, loaded: Handle }
    22 BufferFromHost {
        client: Handle, data: *const u8, element: c_int, extents: List<i64>, byte_strides: List<i64>, semantics: c_int,
        device: Handle, memory: Handle, layout: Handle, done: Handle, buffer: Handle
    }
    40 ExecutableDestroy { executable: Handle }
    44 ExecutableOutputs { executable: Handle, count: usize }
    50 LoadedDestroy { loaded: Handle }
    51 LoadedExecutable { loaded: Handle, executable: Handle }
    52 LoadedDevices { loaded: Handle, devices: List<Handle> }
    55 LoadedExecute {
        loaded: Handle, options: *const Versioned<ExecuteOptions>, arguments: List<*const Handle>, argument_count: usize,
        outputs: *const *mut Handle, done: *mut Handle, device: Handle
    }
    58 BufferDestroy { buffer: Handle }
    70 BufferToHost { buffer: Handle, layout: *const Versioned<TiledLayout>, data: *mut u8, size: usize, done: Handle }
}

/// The number of functions up to the last one above.
pub const FUNCTIONS: usize = BufferToHost::INDEX + 1;

/// The code of an error that says that memory ran out.
pub const RESOURCE_EXHAUSTED: c_int = 8;

#[repr(C)]
pub struct NamedInteger {
    name: List<u8>,
    kind: c_int,
    value: i64,
    count: usize,
}

impl NamedInteger {
    pub fn new(name: &'static str, value: i64) -> Versioned<Self> {
        Versioned::new(Self { name: List::of(name.as_bytes()), kind: 1, value, count: 1 })
    }
}

#[repr(C)]
pub struct Program {
    pub code: List<u8>,
    pub format: List<u8>,
}

/// Twelve words, in all of which zero is the default.
#[derive(Default)]
#[repr(C)]
pub struct ExecuteOptions([usize; 12]);

/// An order of axes, with no tiles.
#[repr(C)]
pub struct TiledLayout {
    tiled: Versioned<Tiles>,
    kind: c_int,
}

#[repr(C)]
struct Tiles(List<i64>, [usize; 3]);

impl TiledLayout {
    pub fn new(minor_to_major: &[i64]) -> Versioned<Self> {
        Versioned::new(Self { tiled: Versioned::new(Tiles(List::of(minor_to_major), [0; 3])), kind: 0 })
    }
}
