//! Takes real programs through shim, recorder, file and replay, with the test driver or OpenMP's host device as
//! their GPU.

mod bad_input;
mod chaos;
mod clusters;
mod doctor;
mod doors;
mod endings;
mod explain;
mod explain_openmp;
mod failures;
mod habits;
mod hangs;
mod hostile;
mod install;
mod launches;
mod machines;
mod minimize;
mod openmp;
mod prelude;
mod privacy;
mod recording;
mod replaying;
mod sites;
mod storage;
mod test_driver;
mod until_failure;
mod verdicts;
mod watching;
