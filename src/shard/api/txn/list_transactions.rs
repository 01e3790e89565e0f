//! ListTransactions. Clients ask every node, so each shard lists the ids that it coordinates.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{ListTransactionsRequest, ListTransactionsResponse};

use crate::auth::acl::ResourceType;
use crate::env::Env;
use crate::metadata::name::TRANSACTIONS_TOPIC;
use crate::shard::Shard;
use crate::shard::rights::Rights;
use crate::txn::Filter;

pub(super) async fn handle<E: Env>(
    shard: &Shard<E>,
    rights: Rights<'_>,
    request: ListTransactionsRequest,
) -> ListTransactionsResponse {
    let filter = match Filter::new(request) {
        Ok(filter) => filter,
        Err(error) => return ListTransactionsResponse::default().with_error_code(error.code()),
    };
    let mut response =
        ListTransactionsResponse::default().with_unknown_state_filters(filter.unknown_states());
    for index in shard.led_partitions(TRANSACTIONS_TOPIC) {
        let listed = async { shard.transactions(index).await?.read(|all, cx| all.list(cx, &filter)).await };
        match listed.await {
            Ok(mut listed) => {
                listed.retain(|one| rights.may_see(ResourceType::TransactionalId, &one.transactional_id));
                response.transaction_states.append(&mut listed);
            }
            // The one error after which Kafka's admin client asks again.
            Err(_) => response.error_code = ResponseError::CoordinatorLoadInProgress.code(),
        }
        shard.env.yield_if_needed().await;
    }
    response
}
