//! The importer against TFLite Micro and LiteRT, and on files that it must refuse.

mod bad_files;
mod oracles;
mod samples;
