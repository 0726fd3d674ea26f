//! Reading the files of a package, and noting which were read.

use std::collections::BTreeSet;

use crate::{PackageFault, PackageFiles};

/// Hands out members, and remembers which.
pub(crate) struct PackageReader<'a> {
    pub(crate) members: &'a PackageFiles,
    pub(crate) read: BTreeSet<String>,
}

impl<'a> PackageReader<'a> {
    pub(crate) fn text(&mut self, name: &str) -> Result<&'a str, PackageFault> {
        self.read.insert(name.to_owned());
        self.members.text(name)
    }
}
