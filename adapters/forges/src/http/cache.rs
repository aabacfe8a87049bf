//! Keeps responses with their ETags, so that later requests can be conditional.

use std::sync::Arc;

use hashlink::LruCache;
use reqwest::Url;
use reqwest::header::HeaderValue;

const MAX_ENTRIES: usize = 2000;
const MAX_BYTES: usize = 8 << 20;

/// A successful response to a GET request.
#[derive(Clone)]
pub(super) struct Page {
    pub body: Arc<[u8]>,
    /// The query of the link to the next page, if there is one.
    pub next_query: Option<String>,
}

/// The most recently used responses of one client.
pub(super) struct ResponseCache {
    entries: LruCache<Url, (HeaderValue, Page)>,
    bytes: usize,
}

impl Default for ResponseCache {
    fn default() -> Self {
        Self {
            entries: LruCache::new_unbounded(),
            bytes: 0,
        }
    }
}

impl ResponseCache {
    pub fn get(&mut self, url: &Url) -> Option<(HeaderValue, Page)> {
        self.entries.get(url).cloned()
    }

    pub fn insert(&mut self, url: &Url, etag: HeaderValue, page: Page) {
        self.remove(url);
        self.bytes += page.body.len();
        self.entries.insert(url.clone(), (etag, page));
        while (self.bytes > MAX_BYTES || self.entries.len() > MAX_ENTRIES)
            && let Some((_, (_, oldest))) = self.entries.remove_lru()
        {
            self.bytes -= oldest.body.len();
        }
    }

    pub fn remove(&mut self, url: &Url) {
        if let Some((_, page)) = self.entries.remove(url) {
            self.bytes -= page.body.len();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_least_recently_used_response_makes_room() {
        let mut cache = ResponseCache::default();
        let page = Page {
            body: vec![0; MAX_BYTES / 2].into(),
            next_query: None,
        };
        let [a, b, c] = ["a", "b", "c"].map(|name| Url::parse(&format!("http://{name}")).unwrap());
        for url in [&a, &b, &a, &c] {
            cache.insert(url, HeaderValue::from_static("tag"), page.clone());
        }
        assert_eq!(
            [a, b, c].map(|url| cache.get(&url).is_some()),
            [true, false, true]
        );
    }
}
