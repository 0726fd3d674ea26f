//! The customer's own copy of the evidence on an operation.

use axum::extract::{Path, State};
use axum::response::Response;
use procura_rules::record::Who;

use super::Problem;
use super::approve::own_operation;
use crate::login::Posted;
use crate::office::Part;
use crate::{Gateway, OfficeError, Wanted};

/// It is a POST because each package leaves a record.
pub(super) async fn download(
    State(gateway): State<Gateway>,
    Path(id): Path<String>,
    Posted { visit, form }: Posted,
) -> Result<Response, Problem> {
    let operation = own_operation(&gateway, &visit, &id).await?;
    let allowed = gateway.rates.allow_export(visit.customer());
    let _place = allowed.map_err(|refusal| Problem::from(refusal).retry_at(&operation.path()))?;
    let package = gateway.export(&Who::Customer, Wanted::Operations([operation.id().clone()].into())).await?;
    let part = if form.get("part") == Some("report") { Part::Report } else { Part::Zip };
    Ok(package.download(part, &format!("-{}", operation.id())))
}

impl From<OfficeError> for Problem {
    fn from(error: OfficeError) -> Self {
        tracing::error!(%error, "a page failed");
        Self::unavailable()
    }
}
