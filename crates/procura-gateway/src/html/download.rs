//! A dispute package, or its report, as a file to save.

use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use procura_service::packages::Package;
use serde::Deserialize;

/// What somebody downloads of a package.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum PackagePart {
    #[default]
    Zip,
    Report,
}

/// `suffix` goes into the file's name.
pub(crate) fn as_attachment(package: Package, part: PackagePart, suffix: &str) -> Response {
    let (media_type, name, bytes) = match part {
        PackagePart::Zip => ("application/zip", format!("dispute{suffix}.zip"), package.zip),
        PackagePart::Report => ("text/html; charset=utf-8", format!("report{suffix}.html"), package.report),
    };
    let disposition = format!("attachment; filename=\"{name}\"");
    ([(CONTENT_TYPE, media_type), (CONTENT_DISPOSITION, &disposition)], bytes).into_response()
}
