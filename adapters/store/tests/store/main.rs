//! Tests of the store, which run on both databases.
//!
//! `$ROPEWALK_TEST_POSTGRES` is the URL of a server on which the tests may create databases.
//! `.ci/postgres` starts such a server.

/// Makes a SQLite test and a PostgreSQL test of each named function that takes a
/// [`Fixture`](fixture::Fixture).
macro_rules! test_on_both_databases {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            use crate::fixture::Fixture;

            #[tokio::test(flavor = "multi_thread")]
            async fn sqlite() {
                super::$name(Fixture::sqlite().await).await;
            }

            #[tokio::test(flavor = "multi_thread")]
            async fn postgres() {
                if let Some(fixture) = Fixture::postgres().await {
                    super::$name(fixture).await;
                }
            }
        }
    )*};
}

mod fixture;
mod kv;
mod leases;
mod log;
mod notifications;
mod postgres;
mod queue;
mod search;
