//! Loads a plugin, checks its version, and calls its functions.

use std::ffi::c_void;
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use libloading::Library;
use primula_ir::prelude::*;

use crate::abi::{self, Api, Arguments, Handle, Versioned};

/// The oldest minor version that has every field and option that is passed here.
const OLDEST: i32 = 70;

type Function = unsafe extern "C" fn(*mut c_void) -> Handle;

/// A plugin's table of functions. XLA starts threads, so a plugin is never unloaded.
#[derive(Clone, Copy)]
pub struct Plugin(&'static [Option<Function>; abi::FUNCTIONS]);

impl Plugin {
    pub fn load(path: &Path) -> Result<Self> {
        Self::open(path).map_err(|error| {
            error.with_kind(ErrorKind::Xla).within(format_args!("the PJRT plugin `{}`", path.display()))
        })
    }

    fn open(path: &Path) -> Result<Self> {
        static INITIALIZED: Mutex<Vec<usize>> = Mutex::new(Vec::new());

        // SAFETY: loading runs the library's initializers. The user has named it as a plugin, and so trusts it as any dependency.
        let library = unsafe { Library::new(path) };
        let library = library.map_err(|error| match std::error::Error::source(&error) {
            Some(cause) => Error::new(format_args!("it cannot be loaded: {cause}")),
            None => Error::from_source(error),
        })?;
        // SAFETY: PJRT fixes the type of this symbol.
        let Ok(entry) = (unsafe {
            Box::leak(Box::new(library)).get::<unsafe extern "C" fn() -> Option<&'static Api>>(b"GetPjrtApi")
        }) else {
            bail!("it has no function `GetPjrtApi`, so it is some other library")
        };
        // SAFETY: it takes nothing, and every version's table starts with a size and a version.
        let Some(api) = (unsafe { entry() }) else { bail!("it gives no table of functions") };
        let [major, minor] = api.fields.fields;
        ensure!(
            major == 0
                && minor >= OLDEST
                && api.size >= size_of::<Api>() + abi::FUNCTIONS * size_of::<Function>(),
            "it has version {major}.{minor} of the API, but Primula needs 0.{OLDEST} or a later 0.x"
        );
        let address = std::ptr::from_ref(api).expose_provenance();
        // SAFETY: the functions follow the header, and its size says that there are enough of them.
        let plugin = Self(unsafe { &*std::ptr::with_exposed_provenance(address + size_of::<Api>()) });
        let mut initialized = INITIALIZED.lock().unwrap_or_else(PoisonError::into_inner);
        if !initialized.contains(&address) {
            // SAFETY: it has no arguments.
            unsafe { plugin.call(abi::PluginInitialize {}) }?;
            initialized.push(address);
        }
        Ok(plugin)
    }

    /// Calls a function, and returns its arguments, to which it has written its results.
    ///
    /// # Safety
    ///
    /// Each handle must be a live object of this plugin, and each pointer valid for as long as the API says.
    pub unsafe fn call<T: Arguments>(self, arguments: T) -> Result<T> {
        // SAFETY: the caller promises that.
        let (arguments, error) = unsafe { self.invoke(arguments) }?;
        if error == Handle::default() {
            return Ok(arguments);
        }
        // SAFETY: the error is ours to destroy, and its message is copied before that.
        unsafe {
            let message = self.invoke(abi::ErrorMessage { error, ..Default::default() })?.0.message;
            let message = String::from_utf8_lossy(message.items()).into_owned();
            let code = self.invoke(abi::ErrorCode { error, code: 0 })?.0.code;
            self.invoke(abi::ErrorDestroy { error })?;
            let kind = if code == abi::RESOURCE_EXHAUSTED { ErrorKind::OutOfMemory } else { ErrorKind::Xla };
            Err(Error::new(message.trim_end()).with_kind(kind))
        }
    }

    /// Like `call`, but gives the plugin's own error.
    unsafe fn invoke<T: Arguments>(self, arguments: T) -> Result<(T, Handle)> {
        let Some(function) = self.0[T::INDEX] else {
            bail!(ErrorKind::Xla => "the plugin lacks function {} of the API", T::INDEX)
        };
        let mut arguments = Versioned::new(arguments);
        let (pointer, mut error) = ((&raw mut arguments).cast(), Handle::default());
        // SAFETY: `T` is the struct that this function takes, and the caller vouches for its fields. Two functions return nothing.
        unsafe {
            match T::INDEX {
                abi::ErrorDestroy::INDEX | abi::ErrorMessage::INDEX => {
                    std::mem::transmute::<Function, unsafe extern "C" fn(*mut c_void)>(function)(pointer)
                }
                _ => error = function(pointer),
            }
        }
        Ok((arguments.fields, error))
    }

    /// Waits for an event, and destroys it.
    ///
    /// # Safety
    ///
    /// The caller must own the event.
    pub unsafe fn wait(self, event: Handle) -> Result<()> {
        // SAFETY: the event is alive until the second call.
        unsafe {
            let outcome = self.call(abi::EventAwait { event });
            self.call(abi::EventDestroy { event })?;
            outcome.map(drop)
        }
    }
}
