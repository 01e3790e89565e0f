//! Completes the description that the routes give of themselves, with what they all share.

use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityRequirement, SecurityScheme};
use utoipa::openapi::{Content, InfoBuilder, OpenApi, Ref, ResponseBuilder};
use utoipa::{PartialSchema, ToSchema};

use super::ApiError;

const SCHEMES: [(&str, HttpAuthScheme); 2] =
    [("basic", HttpAuthScheme::Basic), ("bearer", HttpAuthScheme::Bearer)];

pub(super) fn describe(mut api: OpenApi) -> String {
    api.info = InfoBuilder::new()
        .title("corelog")
        .version(env!("CARGO_PKG_VERSION"))
        .description(Some("The Kafka REST API v3, corelog's own routes, its metrics and its health."))
        .build();
    let components = api.components.get_or_insert_default();
    components.schemas.insert(ApiError::name().into(), ApiError::schema());
    // The empty one is for a node that has no logins, or goes by certificates.
    let mut logins = vec![SecurityRequirement::default()];
    for (name, scheme) in SCHEMES {
        components.add_security_scheme(name, SecurityScheme::Http(Http::new(scheme)));
        logins.push(SecurityRequirement::new(name, Vec::<String>::new()));
    }
    api.security = Some(logins);
    let failure = ResponseBuilder::new()
        .description("The request failed.")
        .content("application/json", Content::new(Some(Ref::from_schema_name(ApiError::name()))))
        .build();
    for item in api.paths.paths.values_mut() {
        let operations = [&mut item.get, &mut item.put, &mut item.post, &mut item.delete, &mut item.patch];
        for operation in operations.into_iter().flatten() {
            operation.responses.responses.insert("default".into(), failure.clone().into());
        }
    }
    api.to_json().expect("a description has only JSON's types")
}
