//! Turns blocking functions into routes, and describes each from its path and its types.
//!
//! All share one asynchronous handler, which is compiled once, and replies are encoded off the HTTP thread.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::header::HOST;
use axum::http::request::Parts;
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, on};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use utoipa::openapi::path::{Operation, Parameter, ParameterBuilder, ParameterIn};
use utoipa::openapi::request_body::RequestBodyBuilder;
use utoipa::openapi::{Content, HttpMethod, Paths, RefOr, Required, ResponseBuilder, Schema};
use utoipa::{PartialSchema, ToSchema};
use utoipa_axum::PathItemExt;
use utoipa_axum::router::OpenApiRouter;

use super::Result;
use super::links::Link;
use crate::client::Client;
use crate::http::{ApiError, Caller, Json, Path, Query, State, parse_json};

/// Where Confluent's REST Proxy has the API, and where its Server and Cloud have it.
const ROOT: &str = "/v3/clusters";
const OTHER_ROOT: &str = "/kafka/v3/clusters";
const JSON: &str = "application/json";

/// A path's parameters. Those that it lacks are empty.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Names {
    cluster_id: Option<String>,
    pub(super) broker_id: i32,
    pub(super) topic_name: String,
    pub(super) partition_id: i32,
    pub(super) consumer_group_id: String,
    pub(super) consumer_id: String,
    /// A setting's.
    pub(super) name: String,
}

/// A request to this cluster.
pub(super) struct Call {
    pub(super) caller: Caller,
    pub(super) cluster_id: String,
    /// The URL of the list of clusters, as the caller reaches it.
    pub(super) root: String,
    pub(super) cluster: Link,
    pub(super) path: Names,
    pub(super) query: BTreeMap<String, String>,
}

impl Call {
    /// `known` are the names that the query may have.
    pub(super) async fn read(
        parts: &mut Parts,
        state: &State,
        caller: Caller,
        known: &[String],
    ) -> Result<Call> {
        let Path(path): Path<Names> = Path::from_request_parts(parts, state).await?;
        let Query(pairs): Query<Vec<(String, String)>> = Query::from_request_parts(parts, state).await?;
        let mut query = BTreeMap::new();
        for (name, value) in pairs {
            if !known.contains(&name) {
                let known = if known.is_empty() { "none".into() } else { known.join(", ") };
                return Err(ApiError::bad_request(format!("unknown parameter {name:?}: this takes {known}")));
            }
            if query.insert(name.clone(), value).is_some() {
                return Err(ApiError::bad_request(format!("the query has {name} twice")));
            }
        }
        caller.check_serving()?;
        let cluster_id = state.cluster_id().expect("a broker that serves has registered").to_owned();
        if let Some(other) = path.cluster_id.as_ref().filter(|id| **id != cluster_id) {
            return Err(ApiError::not_found(format!(
                "there is no cluster {other:?}: this is {cluster_id:?}"
            )));
        }
        let scheme = if state.guard().server_tls().is_some() { "https" } else { "http" };
        let host = parts.headers.get(HOST).and_then(|host| host.to_str().ok());
        let origin = host.map_or(String::new(), |host| format!("{scheme}://{host}"));
        let root = origin + if parts.uri.path().starts_with(ROOT) { ROOT } else { OTHER_ROOT };
        Ok(Call { caller, cluster: Link::cluster(&root, &cluster_id), cluster_id, root, path, query })
    }
}

/// What a route's function returns.
pub(super) trait Reply: 'static {
    fn respond(self) -> Response;
    fn describe(route: &mut Route);
}

impl<T: Serialize + ToSchema + 'static> Reply for Json<T> {
    fn respond(self) -> Response {
        self.into_response()
    }

    fn describe(route: &mut Route) {
        route.answers::<T>(StatusCode::OK);
    }
}

impl Reply for () {
    fn respond(self) -> Response {
        StatusCode::NO_CONTENT.into_response()
    }

    fn describe(route: &mut Route) {
        route.answers_with(StatusCode::NO_CONTENT, None);
    }
}

/// Its last argument is the JSON body, if the route takes one.
type Work = Arc<dyn Fn(&mut Client, &Call, &[u8]) -> Result<Response> + Send + Sync>;

enum Handler {
    Blocking(Work),
    Own(Box<MethodRouter<State>>),
}

pub(super) struct Route {
    method: HttpMethod,
    path: String,
    operation: Operation,
    schemas: Vec<(String, RefOr<Schema>)>,
    query: Vec<String>,
    handler: Handler,
}

#[derive(Default)]
pub(super) struct Table(Vec<Route>);

impl Table {
    /// `line` is a method and a path below the cluster's, as in `GET /topics`. `GET ..` is the list of clusters.
    pub(super) fn add<R: Reply>(
        &mut self,
        line: &str,
        summary: &str,
        work: impl Fn(&mut Client, &Call) -> Result<R> + Send + Sync + 'static,
    ) -> &mut Route {
        let work: Work = Arc::new(move |client, call, _| work(client, call).map(R::respond));
        let route = self.push(line, summary, Handler::Blocking(work));
        R::describe(route);
        route
    }

    pub(super) fn add_with_body<B: DeserializeOwned + ToSchema, R: Reply>(
        &mut self,
        line: &str,
        summary: &str,
        work: impl Fn(&mut Client, &Call, B) -> Result<R> + Send + Sync + 'static,
    ) {
        let work: Work =
            Arc::new(move |client, call, body| work(client, call, parse_json(body)?).map(R::respond));
        R::describe(self.push(line, summary, Handler::Blocking(work)).takes::<B>());
    }

    pub(super) fn add_handler(
        &mut self,
        line: &str,
        summary: &str,
        handler: MethodRouter<State>,
    ) -> &mut Route {
        self.push(line, summary, Handler::Own(Box::new(handler)))
    }

    fn push(&mut self, line: &str, summary: &str, handler: Handler) -> &mut Route {
        let (method, tail) = line.split_once(' ').unwrap_or((line, ""));
        let method = match method {
            "GET" => HttpMethod::Get,
            "POST" => HttpMethod::Post,
            "PUT" => HttpMethod::Put,
            "PATCH" => HttpMethod::Patch,
            "DELETE" => HttpMethod::Delete,
            _ => unreachable!("{line:?} has no method"),
        };
        let path = if tail == ".." { String::new() } else { format!("/{{cluster_id}}{tail}") };
        let names = path.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}'));
        let parameters = names.map(|name| {
            let schema =
                if ["broker_id", "partition_id"].contains(&name) { i32::schema() } else { String::schema() };
            parameter(name, ParameterIn::Path, true, schema)
        });
        let mut operation = Operation::new();
        operation.parameters = Some(parameters.map(Into::into).collect());
        let words = summary.split(|letter: char| !letter.is_alphanumeric());
        operation.operation_id = Some(format!("v3_{}", Vec::from_iter(words).join("_").to_lowercase()));
        (operation.summary, operation.tags) = (Some(summary.into()), Some(vec!["Confluent v3".into()]));
        self.0.push(Route { method, path, operation, schemas: Vec::new(), query: Vec::new(), handler });
        self.0.last_mut().expect("it was just added")
    }

    pub(super) fn finish(self) -> OpenApiRouter<State> {
        self.0.into_iter().fold(OpenApiRouter::new(), |router, route| {
            let Route { method, path, operation, schemas, query, handler } = route;
            let handler = match handler {
                Handler::Own(handler) => *handler,
                Handler::Blocking(work) => {
                    on(method.to_method_filter(), move |caller: Caller, state: State, request: Request| {
                        serve(caller, state, request, query, work)
                    })
                }
            };
            let mut paths = Paths::new();
            paths.add_path_operation(format!("{ROOT}{path}"), vec![method], operation);
            router.route(&format!("{OTHER_ROOT}{path}"), handler.clone()).routes((schemas, paths, handler))
        })
    }
}

impl Route {
    pub(super) fn takes<T: ToSchema>(&mut self) -> &mut Route {
        T::schemas(&mut self.schemas);
        let body = RequestBodyBuilder::new().content(JSON, Content::new(Some(T::schema())));
        self.operation.request_body = Some(body.required(Some(Required::True)).build().into());
        self
    }

    pub(super) fn asks(&mut self, name: &str, is_required: bool, schema: RefOr<Schema>) {
        let described = parameter(name, ParameterIn::Query, is_required, schema);
        self.operation.parameters.get_or_insert_default().push(described.into());
        self.query.push(name.into());
    }

    pub(super) fn answers<T: ToSchema>(&mut self, status: StatusCode) {
        T::schemas(&mut self.schemas);
        self.answers_with(status, Some(T::schema()));
    }

    pub(super) fn answers_with(&mut self, status: StatusCode, body: Option<RefOr<Schema>>) {
        let mut response = ResponseBuilder::new().description(status.canonical_reason().unwrap_or_default());
        if body.is_some() {
            response = response.content(JSON, Content::new(body));
        }
        self.operation.responses.responses.insert(status.as_str().into(), response.into());
    }
}

fn parameter(name: &str, place: ParameterIn, is_required: bool, schema: RefOr<Schema>) -> Parameter {
    let required = if is_required { Required::True } else { Required::False };
    ParameterBuilder::new().name(name).parameter_in(place).required(required).schema(Some(schema)).build()
}

async fn serve(
    caller: Caller,
    state: State,
    request: Request,
    query: Vec<String>,
    work: Work,
) -> Result<Response> {
    let (mut parts, body) = request.into_parts();
    let call = Call::read(&mut parts, &state, caller.clone(), &query).await?;
    let body: Option<Json<Box<RawValue>>> = match parts.method {
        Method::POST | Method::PUT | Method::PATCH => {
            Some(Json::from_request(Request::from_parts(parts, body), &state).await?)
        }
        _ => None,
    };
    caller
        .run(move |client| work(client, &call, body.as_ref().map_or(&[], |body| body.0.get().as_bytes())))
        .await
}
