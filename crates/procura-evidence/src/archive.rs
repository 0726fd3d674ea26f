//! The zip. Only its members' names and bytes count, and none of them is ever written to a disk.

use std::collections::BTreeMap;
use std::io::{Cursor, Read as _, Write as _};

use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use crate::PackageFault;

/// The largest zip that is read or written.
pub const MAX_ZIP_BYTES: usize = 128 << 20;
/// The most that all of a package's files may hold together, unpacked.
pub const MAX_BYTES: usize = 256 << 20;
/// The most that a zip holds without its 64-bit extension.
const MAX_MEMBERS: usize = 65_000;
const ZIP: &str = "the zip";

/// The files of a package, by name. Nothing about them has been verified.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PackageFiles(pub BTreeMap<String, Vec<u8>>);

fn too_large() -> PackageFault {
    PackageFault::new(ZIP, "it is past the limit of 128 MiB, 256 MiB unpacked, or 65,000 members")
}

impl PackageFiles {
    /// Unpacks a zip in memory. Refuses one that is past the limits, repeats a name, or has a name that leads outside
    /// the package.
    pub fn unzip(zip: &[u8]) -> Result<Self, PackageFault> {
        if zip.len() > MAX_ZIP_BYTES {
            return Err(too_large());
        }
        let mut archive = ZipArchive::new(Cursor::new(zip)).map_err(|error| {
            PackageFault::new(
                ZIP,
                format!("it is damaged, or no zip ({error}). Give the whole zip that the bank made"),
            )
        })?;
        if archive.len() > MAX_MEMBERS
            || archive.decompressed_size().is_some_and(|size| size > MAX_BYTES as u128)
        {
            return Err(too_large());
        }
        // The library keeps one of two members of the same name, and another program may show the other.
        if count_entries(zip, archive.central_directory_start()) != archive.len() {
            return Err(PackageFault::new(ZIP, "two members have the same name"));
        }
        let mut members = BTreeMap::new();
        let mut left = MAX_BYTES;
        for index in 0..archive.len() {
            let member = archive.by_index(index).map_err(|error| PackageFault::new(ZIP, error))?;
            let name = String::from_utf8_lossy(member.name_raw()).into_owned();
            if member.is_symlink() || !is_plain(name.strip_suffix('/').unwrap_or(&name)) {
                return Err(PackageFault::new(&name, "this is not a plain name inside the package"));
            }
            // The sizes that a zip states are only its word.
            let mut bytes = Vec::new();
            member
                .take(left as u64 + 1)
                .read_to_end(&mut bytes)
                .map_err(|error| PackageFault::new(&name, error))?;
            left = left.checked_sub(bytes.len()).ok_or_else(too_large)?;
            // Many programs that pack a folder list its folders too.
            if !(name.ends_with('/') && bytes.is_empty()) {
                members.insert(name, bytes);
            }
        }
        Ok(Self(members))
    }

    /// Packs the files. Refuses to make a zip that is past the limits of [`Self::unzip`].
    pub fn zip(&self) -> Result<Vec<u8>, PackageFault> {
        if self.0.len() > MAX_MEMBERS || self.0.values().map(Vec::len).sum::<usize>() > MAX_BYTES {
            return Err(too_large());
        }
        let write = || {
            let options = SimpleFileOptions::default().compression_method(CompressionMethod::Deflated);
            let mut writer = ZipWriter::new(Cursor::new(Vec::new()));
            for (name, bytes) in &self.0 {
                writer.start_file(name, options)?;
                writer.write_all(bytes)?;
            }
            writer.finish().map(Cursor::into_inner)
        };
        let zip = write().map_err(|error| PackageFault::new(ZIP, error))?;
        if zip.len() > MAX_ZIP_BYTES { Err(too_large()) } else { Ok(zip) }
    }

    pub(crate) fn text(&self, name: &str) -> Result<&str, PackageFault> {
        str::from_utf8(self.0.get(name).ok_or_else(|| PackageFault::new(name, "it is missing"))?)
            .map_err(|error| PackageFault::new(name, error))
    }
}

fn is_plain(name: &str) -> bool {
    name.split('/').all(|part| !matches!(part, "" | "." | "..") && !part.contains(['\\', ':']))
}

/// The entries of the central directory (APPNOTE, section 4.3.12): 46 bytes each, and three fields of stated length.
fn count_entries(zip: &[u8], start: u64) -> usize {
    let entry_at = |at: usize| zip.get(at..).filter(|entry| entry.starts_with(b"PK\x01\x02"));
    let next = |at: &usize| {
        let (lengths, _) = entry_at(*at)?.get(28..34)?.as_chunks();
        Some(at + 46 + lengths.iter().map(|length| usize::from(u16::from_le_bytes(*length))).sum::<usize>())
    };
    std::iter::successors(usize::try_from(start).ok(), next).count().saturating_sub(1)
}
