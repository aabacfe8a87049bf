//! Tests the crate against real repositories, using the `git` command to check its results.

mod capture;
mod checkout;
mod file_diff;
mod filters;
mod fixture;
mod layouts;
mod merge;
mod pack_transfer;
mod refs;
