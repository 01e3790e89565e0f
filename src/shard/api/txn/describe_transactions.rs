//! DescribeTransactions. Each id is answered once however often it is named, which bounds the reply.

use hashlink::LinkedHashSet;
use kafka_protocol::messages::describe_transactions_response::TransactionState;
use kafka_protocol::messages::{DescribeTransactionsRequest, DescribeTransactionsResponse};

use crate::auth::acl::{Operation, ResourceType};
use crate::env::Env;
use crate::shard::Shard;
use crate::shard::rights::Rights;

pub(super) async fn handle<E: Env>(
    shard: &Shard<E>,
    rights: Rights<'_>,
    request: DescribeTransactionsRequest,
) -> DescribeTransactionsResponse {
    let mut response = DescribeTransactionsResponse::default();
    for id in request.transactional_ids.into_iter().collect::<LinkedHashSet<_>>() {
        let described = async {
            rights.transaction(Operation::Describe, &id)?;
            shard.transactions_of(&id).await?.read(|all, _| all.describe(&id)).await?
        };
        let mut state =
            described.await.unwrap_or_else(|error| TransactionState::default().with_error_code(error.code()));
        state.topics.retain(|topic| rights.may_see(ResourceType::Topic, &topic.topic));
        response.transaction_states.push(state.with_transactional_id(id));
        shard.env.yield_if_needed().await;
    }
    response
}
