//! Lists in pages.

use serde::Deserialize;
use utoipa::IntoParams;

use super::fault::{Fault, Reply, wrong};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Paging {
    /// The `next_cursor` of the page before.
    pub cursor: Option<String>,
    /// How many items; 100 by default, and at most 1,000.
    #[param(minimum = 1)]
    limit: Option<u32>,
}

pub(super) fn foreign_cursor() -> Fault {
    wrong("The cursor is not one of ours.")
}

impl Paging {
    pub fn limit(&self) -> u32 {
        self.limit.unwrap_or(100).clamp(1, 1000)
    }

    /// The key after which the page starts.
    pub fn after(&self) -> Reply<Option<Vec<u8>>> {
        self.cursor.as_ref().map(hex::decode).transpose().map_err(|_| foreign_cursor())
    }

    /// In the order of `key`. The cursor is a key, so an item that comes or goes meanwhile moves no other.
    pub fn of<T>(
        &self,
        items: impl IntoIterator<Item = T>,
        key: impl Fn(&T) -> String,
    ) -> Reply<(Vec<T>, Option<String>)> {
        let after = self.after()?;
        let keyed = items.into_iter().map(|item| (key(&item).into_bytes(), item));
        let mut keyed: Vec<_> =
            keyed.filter(|(key, _)| after.as_ref().is_none_or(|after| key > after)).collect();
        keyed.sort_by(|a, b| a.0.cmp(&b.0));
        let limit = self.limit() as usize;
        let next = keyed.get(limit).map(|_| hex::encode(&keyed[limit - 1].0));
        Ok((keyed.into_iter().take(limit).map(|(_, item)| item).collect(), next))
    }
}

/// Defines one page of a list.
macro_rules! list {
    ($name:ident, $field:ident: $item:ty) => {
        #[derive(serde::Serialize, utoipa::ToSchema)]
        pub(super) struct $name {
            $field: Vec<$item>,
            /// Null on the last page.
            next_cursor: Option<String>,
        }

        impl $name {
            fn page(($field, next_cursor): (Vec<$item>, Option<String>)) -> axum::Json<Self> {
                axum::Json(Self { $field, next_cursor })
            }
        }
    };
}

pub(super) use list;
