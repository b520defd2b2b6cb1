//! The little that a query needs of a database, so that each query is written once for both.

use serde::Serialize;
use serde::de::DeserializeOwned;

pub(super) type Outcome<T> = Result<T, Fault>;

/// About how much one query loads of rows whose size a tenant decides.
pub(crate) const PAGE_BYTES: i64 = 2 << 20;

/// The key of the last row in a page, and whether rows follow it. `sized` has the keys and sizes of up to `limit + 1`
/// rows. A page has at least one row, however large.
pub(super) fn page_end<K>(sized: Vec<(K, i64)>, limit: u32) -> Option<(K, bool)> {
    let (mut rows, mut count) = (sized.into_iter(), 1);
    let (mut last, mut bytes) = rows.next()?;
    for (key, size) in rows {
        (bytes, count) = (bytes + size, count + 1);
        if bytes > PAGE_BYTES || count > limit {
            return Some((last, true));
        }
        last = key;
    }
    Some((last, false))
}

/// A database's failure, and whether trying again may help.
#[derive(Debug)]
pub(super) struct Fault {
    pub cause: String,
    /// The connection was lost, and nothing was changed.
    #[cfg_attr(not(feature = "postgres"), expect(dead_code))]
    pub is_passing: bool,
}

impl<E: std::error::Error> From<E> for Fault {
    fn from(cause: E) -> Self {
        Self { cause: skillcell_backends::causes(&cause), is_passing: false }
    }
}

/// PostgreSQL must be told the type of a NULL too.
#[derive(Clone, Debug)]
pub(super) enum Value {
    Integer(Option<i64>),
    Text(Option<String>),
    Bytes(Vec<u8>),
}

/// A value that can be bound to a query.
pub(super) trait Param {
    fn value(&self) -> Value;
}

macro_rules! params {
    ($($kind:ty: $name:ident => $value:expr;)*) => {$(
        impl Param for $kind {
            fn value(&self) -> Value {
                let $name = self;
                $value
            }
        }
    )*};
}

params! {
    i64: number => Value::Integer(Some(*number));
    bool: flag => Value::Integer(Some((*flag).into()));
    Option<i64>: number => Value::Integer(*number);
    &str: text => Value::Text(Some((*text).into()));
    String: text => Value::Text(Some(text.clone()));
    Option<String>: text => Value::Text(text.clone());
    Vec<u8>: bytes => Value::Bytes(bytes.clone());
}

pub(super) fn json(value: &impl Serialize) -> Outcome<String> {
    Ok(serde_json::to_string(value)?)
}

/// Each call takes the next column.
pub(super) struct Row(pub std::vec::IntoIter<Value>);

fn wrong_type() -> Fault {
    std::io::Error::other("a column holds the wrong type").into()
}

impl Row {
    pub fn maybe_integer(&mut self) -> Outcome<Option<i64>> {
        match self.0.next() {
            Some(Value::Integer(number)) => Ok(number),
            Some(Value::Text(None)) => Ok(None),
            _ => Err(wrong_type()),
        }
    }

    pub fn integer(&mut self) -> Outcome<i64> {
        self.maybe_integer()?.ok_or_else(wrong_type)
    }

    pub fn maybe_text(&mut self) -> Outcome<Option<String>> {
        match self.0.next() {
            Some(Value::Text(text)) => Ok(text),
            Some(Value::Bytes(bytes)) => Ok(Some(String::from_utf8_lossy(&bytes).into())),
            _ => Err(wrong_type()),
        }
    }

    pub fn text(&mut self) -> Outcome<String> {
        self.maybe_text()?.ok_or_else(wrong_type)
    }

    pub fn bytes(&mut self) -> Outcome<Vec<u8>> {
        if let Some(Value::Bytes(bytes)) = self.0.next() { Ok(bytes) } else { Err(wrong_type()) }
    }

    /// NULL reads as JSON's null.
    pub fn json<T: DeserializeOwned>(&mut self) -> Outcome<T> {
        Ok(serde_json::from_str(self.maybe_text()?.as_deref().unwrap_or("null"))?)
    }
}

/// Statements mark their values with `?` or `?NUMBER`.
pub(super) trait Db {
    fn query(&self, sql: &str, values: &[&dyn Param]) -> Outcome<Vec<Row>>;

    /// Returns how many rows it changed.
    fn execute(&self, sql: &str, values: &[&dyn Param]) -> Outcome<u64>;

    /// An expression for a field of the JSON object in a column, as text that sorts by bytes.
    fn field(&self, column: &str, name: &str) -> String;
}

impl dyn Db + '_ {
    pub fn all<T>(
        &self,
        sql: &str,
        values: &[&dyn Param],
        read: impl Fn(&mut Row) -> Outcome<T>,
    ) -> Outcome<Vec<T>> {
        self.query(sql, values)?.iter_mut().map(read).collect()
    }

    pub fn first<T>(
        &self,
        sql: &str,
        values: &[&dyn Param],
        read: impl Fn(&mut Row) -> Outcome<T>,
    ) -> Outcome<Option<T>> {
        self.query(sql, values)?.first_mut().map(read).transpose()
    }

    /// Of a query that gives one row with one number.
    pub fn number(&self, sql: &str, values: &[&dyn Param]) -> Outcome<i64> {
        self.first(sql, values, Row::integer)?.ok_or_else(wrong_type)
    }
}
