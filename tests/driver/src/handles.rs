//! Handles are heap addresses, as the real driver's are: they differ from run to run, and come back after a destroy.

use crate::entry::{INVALID_HANDLE, Result};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::Arc;

pub struct Handles<T>(Mutex<BTreeMap<u64, Arc<T>>>);

pub fn handle_of<T>(object: &Arc<T>) -> u64 {
    Arc::as_ptr(object) as u64
}

impl<T> Handles<T> {
    pub const fn new() -> Self {
        Handles(Mutex::new(BTreeMap::new()))
    }

    pub fn add(&self, object: impl Into<Arc<T>>) -> u64 {
        let object = object.into();
        let handle = handle_of(&object);
        self.0.lock().insert(handle, object);
        handle
    }

    pub fn get(&self, handle: u64) -> Result<Arc<T>> {
        self.0.lock().get(&handle).cloned().ok_or(INVALID_HANDLE)
    }

    pub fn remove(&self, handle: u64) -> Result<Arc<T>> {
        self.0.lock().remove(&handle).ok_or(INVALID_HANDLE)
    }
}
