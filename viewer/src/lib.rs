//! The timeline viewer.
