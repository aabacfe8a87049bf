//! Reads lists that a forge returns in pages.

use reqwest::header::LINK;
use reqwest::{Response, Url};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Api, MAX_RESPONSE_BYTES};
use crate::error::ForgeError;
use crate::kind::ForgeKind;

/// The largest page that GitHub and GitLab allow. Gitea reduces it to its own limit.
const PAGE_SIZE: usize = 100;
const MAX_PAGES: usize = 100;

impl Api {
    /// Reads a whole list. A list that is too long is an error, and is never cut short.
    pub async fn list<T: DeserializeOwned>(&self, url: Url) -> Result<Vec<T>, ForgeError> {
        self.list_at(url, "").await
    }

    /// Reads a whole list whose items are at a JSON pointer, such as `/jobs`, in each page.
    pub async fn list_at<T: DeserializeOwned>(
        &self,
        url: Url,
        pointer: &str,
    ) -> Result<Vec<T>, ForgeError> {
        match self.read_pages(url, pointer, MAX_PAGES).await? {
            (items, true) => Ok(items),
            (_, false) => Err(ForgeError::TooLarge {
                forge: self.kind.name(),
                limit: format!("{MAX_PAGES} pages"),
            }),
        }
    }

    /// Reads at most the first `pages` of a list.
    pub async fn first_pages<T: DeserializeOwned>(
        &self,
        url: Url,
        pages: usize,
    ) -> Result<Vec<T>, ForgeError> {
        Ok(self.read_pages(url, "", pages).await?.0)
    }

    /// Returns the items, and whether they are the whole list.
    async fn read_pages<T: DeserializeOwned>(
        &self,
        mut first: Url,
        pointer: &str,
        max_pages: usize,
    ) -> Result<(Vec<T>, bool), ForgeError> {
        let is_gitea = self.kind == ForgeKind::Gitea;
        let size_parameter = if is_gitea { "limit" } else { "per_page" };
        first
            .query_pairs_mut()
            .append_pair(size_parameter, &PAGE_SIZE.to_string());
        let mut url = first.clone();
        let mut items = Vec::new();
        let mut bytes = 0;
        for number in 1..=max_pages {
            // Some of Gitea's lists have no links, so its pages are counted until one is empty.
            if is_gitea {
                url = first.clone();
                url.query_pairs_mut()
                    .append_pair("page", &number.to_string());
            }
            let page = self.get_page(&url).await?;
            bytes += page.body.len();
            if bytes > MAX_RESPONSE_BYTES {
                return Err(self.too_many_bytes(MAX_RESPONSE_BYTES));
            }
            let body: Value = self.parse(&page.body, false)?;
            let listed = body
                .pointer(pointer)
                .ok_or_else(|| self.no_answer(format!("{pointer} is missing"), false))?;
            // Gitea writes some empty lists as `null`.
            let listed = Option::<Vec<T>>::deserialize(listed)
                .map_err(|error| self.no_answer(error, false))?;
            let count = listed.as_ref().map_or(0, Vec::len);
            items.extend(listed.into_iter().flatten());
            if is_gitea && count > 0 {
                continue;
            }
            let Some(query) = page.next_query.filter(|_| !is_gitea) else {
                // A full last page keeps its ETag when another page is added after it, so a
                // conditional request would hide the new page.
                if count >= PAGE_SIZE {
                    self.cache.lock().remove(&url);
                }
                return Ok((items, true));
            };
            url.set_query(Some(&query));
        }
        Ok((items, false))
    }
}

/// Returns the query of the link to the next page. The rest of the link is ignored, so that it
/// cannot lead to another server, and so that paging works through a proxy.
pub(super) fn next_query(response: &Response) -> Option<String> {
    let headers = response.headers().get_all(LINK).iter();
    let mut links = headers
        .filter_map(|header| header.to_str().ok())
        .flat_map(|header| header.split('<'));
    links.find_map(|link| {
        let (target, parameters) = link.split_once('>')?;
        let (_, query) = target.split_once('?')?;
        parameters
            .contains(r#"rel="next""#)
            .then(|| query.to_owned())
    })
}
