//! The signed formats that Procura reads and writes.
