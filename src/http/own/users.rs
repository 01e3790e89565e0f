//! The stored users, who log in with a password.

use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::admin::users::{self, UserRow};
use crate::http::{ApiError, Caller, Json, Path};
use crate::secure::scram::{MAX_ITERATIONS, MIN_ITERATIONS};

#[derive(Serialize, ToSchema)]
pub(super) struct UserList {
    users: Vec<UserRow>,
}

/// List the stored users, and the mechanisms that each has a password for
#[utoipa::path(get, path = "/api/v1/users", tag = "users", responses((status = 200, body = UserList)))]
pub(super) async fn list_users(caller: Caller) -> Result<Json<UserList>, ApiError> {
    let users = caller.run(|client| client.users(None)).await?;
    Ok(Json(UserList { users: users.iter().map(UserRow::from).collect() }))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewUser {
    /// Without `User:`.
    user: String,
    password: String,
    /// `SCRAM-SHA-256` or `SCRAM-SHA-512`. The default is both.
    mechanism: Option<String>,
    /// How often the password is hashed. The default is the least.
    #[schema(minimum = 4096, maximum = 16384)]
    iterations: Option<u32>,
}

/// Store a new user
#[utoipa::path(post, path = "/api/v1/users", tag = "users", request_body = NewUser, responses((status = 201, body = UserRow)))]
pub(super) async fn create_user(
    caller: Caller,
    Json(new): Json<NewUser>,
) -> Result<(StatusCode, Json<UserRow>), ApiError> {
    let wrong = |field: &str, cause: &str| ApiError::bad_request(format!("{field:?} is wrong: {cause}"));
    let name = users::new_name(&new.user).map_err(|cause| wrong("user", cause))?;
    let only = new.mechanism.as_deref().map(users::mechanism).transpose();
    let only = only.map_err(|cause| wrong("mechanism", cause))?;
    let (password, iterations) = (users::password(&new.password)?, new.iterations.unwrap_or(MIN_ITERATIONS));
    if !(MIN_ITERATIONS..=MAX_ITERATIONS).contains(&iterations) {
        return Err(wrong("iterations", &format!("write {MIN_ITERATIONS} to {MAX_ITERATIONS}")));
    }
    let user = caller.run(move |client| {
        let user = users::draft(client, name, only, iterations)?;
        users::store(client, user, &password)
    });
    Ok((StatusCode::CREATED, Json(UserRow::from(&user.await?))))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewPassword {
    password: String,
}

/// Change a user's password, for every mechanism that it has
#[utoipa::path(put, path = "/api/v1/users/{user}/password", tag = "users", params(("user" = String, Path)),
    request_body = NewPassword, responses((status = 200, body = UserRow)))]
pub(super) async fn set_password(
    caller: Caller,
    Path(name): Path<String>,
    Json(new): Json<NewPassword>,
) -> Result<Json<UserRow>, ApiError> {
    let password = users::password(&new.password)?;
    let user = caller.run(move |client| {
        let user = users::find(client, &name)?;
        users::store(client, user, &password)
    });
    Ok(Json(UserRow::from(&user.await?)))
}

/// Delete a user. Its ACLs, quotas and open connections stay
#[utoipa::path(delete, path = "/api/v1/users/{user}", tag = "users", params(("user" = String, Path)), responses((status = 204)))]
pub(super) async fn delete_user(caller: Caller, Path(name): Path<String>) -> Result<StatusCode, ApiError> {
    caller.run(move |client| users::delete(client, &name)).await.map(|_| StatusCode::NO_CONTENT)
}
