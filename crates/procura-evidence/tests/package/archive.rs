//! A zip that is malformed or past the limits is refused before anything in it is believed.

use procura_evidence::{MAX_BYTES, MAX_ZIP_BYTES, PackageFiles, verify};

use crate::{assert_refused, bank_keys, fixture, package};

const ZIP: &str = "the zip";

fn zip_with(names: &[&str]) -> Vec<u8> {
    let files = names.iter().map(|name| ((*name).to_owned(), b"content".to_vec()));
    PackageFiles(files.collect()).zip().unwrap()
}

fn positions_of(bytes: &[u8], wanted: &[u8]) -> Vec<usize> {
    (0..bytes.len()).filter(|at| bytes[*at..].starts_with(wanted)).collect()
}

#[test]
fn files_come_back_from_a_zip_unchanged() {
    let files = package("dispute.zip");
    assert_eq!(PackageFiles::unzip(&files.zip().unwrap()).unwrap(), files);
}

#[test]
fn what_is_not_a_whole_zip_is_refused() {
    let zip = fixture("dispute.zip");
    for bytes in [&[], b"not a zip".as_slice(), &zip[..zip.len() / 2]] {
        assert_refused(PackageFiles::unzip(bytes), ZIP, "it is damaged, or no zip");
    }
}

#[test]
fn a_zip_past_the_limit_is_not_read() {
    assert_refused(PackageFiles::unzip(&vec![0; MAX_ZIP_BYTES + 1]), ZIP, "past the limit");
}

#[test]
fn a_zip_that_would_unpack_past_the_limit_is_not_unpacked() {
    let mut zip = zip_with(&["large"]);
    // An entry of the central directory states its unpacked size 24 bytes in.
    let size_at = positions_of(&zip, b"PK\x01\x02")[0] + 24;
    zip[size_at..size_at + 4].copy_from_slice(&u32::try_from(MAX_BYTES + 1).unwrap().to_le_bytes());
    assert_refused(PackageFiles::unzip(&zip), ZIP, "past the limit");
}

#[test]
fn no_zip_is_made_past_the_limits() {
    let too_large = PackageFiles([("large".to_owned(), vec![0; MAX_BYTES + 1])].into());
    let too_many = PackageFiles((0..=65_000).map(|number| (number.to_string(), Vec::new())).collect());
    assert_refused(too_large.zip(), ZIP, "past the limit");
    assert_refused(too_many.zip(), ZIP, "past the limit");
}

#[test]
fn a_name_that_leads_outside_the_package_is_refused() {
    for name in ["../report.html", "/report.html", "log/./checkpoint", "log\\checkpoint", "c:report.html"] {
        assert_refused(PackageFiles::unzip(&zip_with(&[name])), name, "not a plain name");
    }
}

#[test]
fn two_files_of_one_name_are_refused() {
    let mut zip = zip_with(&["report.htm1", "report.html"]);
    for at in positions_of(&zip, b"report.htm1") {
        zip[at + 10] = b'l';
    }
    assert_refused(PackageFiles::unzip(&zip), ZIP, "two members have the same name");
}

#[test]
fn a_package_that_was_zipped_again_inside_a_folder_says_so() {
    let moved = package("dispute.zip").0.into_iter().map(|(name, bytes)| (format!("dispute/{name}"), bytes));
    assert_refused(verify(&PackageFiles(moved.collect()), &bank_keys()), "manifest.jws", "inside a folder");
}
