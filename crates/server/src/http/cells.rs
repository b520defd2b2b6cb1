//! `/v1/cells`.

use axum::extract::{Path, Query};
use axum::{Extension, Json};
use skillcell::CellInfo;
use skillcell::internal::Caller;

use super::fault::Reply;
use super::paging::{Paging, list};

list!(Cells, cells: CellInfo);

/// List the user's cells
#[utoipa::path(get, path = "/v1/cells", params(Paging), responses((status = 200, body = Cells)))]
pub(super) async fn list_cells(
    Extension(caller): Extension<Caller>,
    Query(paging): Query<Paging>,
) -> Reply<Json<Cells>> {
    paging.of(caller.runtime().cells().await?, |cell| cell.id.clone()).map(Cells::page)
}

/// Stop a cell
///
/// Its processes get `SIGTERM`, and are killed after three seconds. The reply comes once it has ended, and shows it as it was.
#[utoipa::path(delete, path = "/v1/cells/{id}", params(("id" = String, Path)), responses((status = 200, body = CellInfo)))]
pub(super) async fn stop_cell(
    Extension(caller): Extension<Caller>,
    Path(id): Path<String>,
) -> Reply<Json<CellInfo>> {
    Ok(Json(caller.runtime().stop_cell(&id).await?))
}
