//! Keys in files and in an HSM, and their rotation.
