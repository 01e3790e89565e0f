//! The web console: files that are built into the binary, and that call the REST routes from the browser.
//!
//! They hold nothing of the cluster, and so need no login.

use axum::Router;
use axum::http::header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE};
use axum::routing::{MethodRouter, get};

use super::State;

/// A page may use only these files and this broker, and the browser refuses to parse any string as markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

macro_rules! files {
    ($($name:literal),* $(,)?) => { &[$((concat!("/console/", $name), include_str!($name))),*] };
}

const SCRIPTS: &[(&str, &str)] = files![
    "api.js",
    "main.js",
    "pages/acls.js",
    "pages/brokers.js",
    "pages/group.js",
    "pages/groups.js",
    "pages/health.js",
    "pages/moves.js",
    "pages/overview.js",
    "pages/records.js",
    "pages/send.js",
    "pages/settings.js",
    "pages/sign-in.js",
    "pages/topic.js",
    "pages/topics.js",
    "pages/users.js",
    "poll.js",
    "ui/chart.js",
    "ui/dom.js",
    "ui/form.js",
    "ui/format.js",
    "ui/payload.js",
    "ui/table.js",
    "ui/widgets.js",
];
const STYLES: &[(&str, &str)] = files!["layout.css", "widgets.css"];

pub(super) fn routes() -> Router<State> {
    let kinds = [
        ("text/html; charset=utf-8", &[("/", include_str!("index.html"))][..]),
        ("text/javascript; charset=utf-8", SCRIPTS),
        ("text/css; charset=utf-8", STYLES),
        ("image/svg+xml", files!["icon.svg"]),
    ];
    let mut router = Router::new();
    for (media_type, files) in kinds {
        for &(path, text) in files {
            router = router.route(path, file(media_type, text));
        }
    }
    router
}

fn file(media_type: &'static str, text: &'static str) -> MethodRouter<State> {
    get(move || async move { ([(CONTENT_TYPE, media_type), (CONTENT_SECURITY_POLICY, POLICY)], text) })
}
