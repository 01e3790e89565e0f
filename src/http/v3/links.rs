//! What every reply has around its facts: a kind, its own URL and name, and the URLs of related things.

use std::fmt::Display;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;
use utoipa::ToSchema;

use crate::http::Json;

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

pub(super) fn encode(text: &str) -> impl Display {
    utf8_percent_encode(text, RESERVED)
}

/// Where one thing is.
#[derive(Clone, Serialize, ToSchema)]
#[schema(as = v3::Metadata)]
pub(super) struct Link {
    #[serde(rename = "self")]
    url: String,
    /// As Confluent names resources: `crn:///kafka=ID/topic=NAME`.
    #[serde(skip_serializing_if = "Option::is_none")]
    resource_name: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = v3::Resource)]
pub(super) struct Head {
    kind: &'static str,
    metadata: Link,
    cluster_id: String,
}

#[derive(Serialize, ToSchema)]
#[schema(as = v3::Relationship)]
pub(super) struct Related {
    related: String,
}

#[derive(Serialize, ToSchema)]
pub(super) struct List<T> {
    kind: String,
    metadata: Page,
    #[schema(inline)]
    data: Vec<T>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = v3::ListMetadata)]
struct Page {
    #[serde(rename = "self")]
    url: String,
    /// Always null: a list comes whole.
    next: Option<String>,
}

impl<T> List<T> {
    /// `kind` is that of the items.
    pub(super) fn at(url: String, kind: &str, data: Vec<T>) -> Json<List<T>> {
        Json(List { kind: format!("{kind}List"), metadata: Page { url, next: None }, data })
    }
}

impl Link {
    pub(super) fn cluster(root: &str, id: &str) -> Link {
        let id = encode(id);
        Link { url: format!("{root}/{id}"), resource_name: Some(format!("crn:///kafka={id}")) }
    }

    /// One of the things in a collection below this one, such as `topics`.
    pub(super) fn item(&self, collection: &str, id: &dyn Display) -> Link {
        let (noun, id) = (collection.trim_end_matches('s'), encode(&id.to_string()).to_string());
        let resource_name = self.resource_name.as_ref().map(|name| format!("{name}/{noun}={id}"));
        Link { url: format!("{}/{collection}/{id}", self.url), resource_name }
    }

    /// Something of which this has only one.
    pub(super) fn part(&self, name: &str) -> Link {
        let resource_name = self.resource_name.as_ref().map(|own| format!("{own}/{name}"));
        Link { url: self.below(name), resource_name }
    }

    /// Something that has no name, and that a query selects.
    pub(super) fn selected(&self, query: &str) -> Link {
        Link { url: self.below(query), resource_name: None }
    }

    pub(super) fn broker(&self, id: i32) -> Link {
        self.item("brokers", &id)
    }

    pub(super) fn topic(&self, name: &str) -> Link {
        self.item("topics", &name)
    }

    pub(super) fn partition(&self, index: i32) -> Link {
        self.item("partitions", &index)
    }

    pub(super) fn below(&self, tail: &str) -> String {
        format!("{}/{tail}", self.url)
    }

    pub(super) fn related(&self, tail: &str) -> Related {
        Related { related: self.below(tail) }
    }

    pub(super) fn head(self, kind: &'static str, cluster_id: &str) -> Head {
        Head { kind, metadata: self, cluster_id: cluster_id.into() }
    }
}

impl From<Link> for Related {
    fn from(link: Link) -> Related {
        Related { related: link.url }
    }
}
