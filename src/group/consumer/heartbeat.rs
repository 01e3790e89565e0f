//! ConsumerGroupHeartbeat, with which a member joins, stays, confirms what it owns, and leaves.
//!
//! A field that a heartbeat leaves out is as before. A heartbeat that fails has changed no member.

use std::collections::BTreeSet;
use std::rc::Rc;

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::consumer_group_heartbeat_response::{Assignment, TopicPartitions};
use kafka_protocol::messages::{
    ConsumerGroupHeartbeatRequest as Request, ConsumerGroupHeartbeatResponse as Response,
};
use kafka_protocol::protocol::StrBytes;

use super::{Consumer, Subscription};
use crate::group::embedded::by_topic;
use crate::group::record::{Change, Phase, Profile};
use crate::group::{Client, Context, MAX_ID_BYTES, Step, text_bytes};
use crate::types::PartitionId;

const JOIN: i32 = 0;
const LEAVE: i32 = -1;
/// A static member stops, and its partitions wait for its return.
const STEP_OUT: i32 = -2;
/// A partition takes three heartbeats to change hands, so they come faster while the group is changing.
const HURRIED_INTERVAL_MS: i32 = 250;

pub(in crate::group) struct Refusal(pub(in crate::group) ResponseError, pub(in crate::group) String);

impl Refusal {
    pub(in crate::group) fn into_response(self) -> Response {
        let message = self.1[..self.1.floor_char_boundary(1000)].to_owned();
        Response::default().with_error_code(self.0.code()).with_error_message(Some(message.into()))
    }
}

/// Checks what can be without the group.
pub(in crate::group) fn check_heartbeat(
    cx: &Context<'_>,
    request: &Request,
    version: i16,
) -> Result<(), Refusal> {
    let joins = request.member_epoch == JOIN;
    let is_blank = |text: &Option<StrBytes>| text.as_ref().is_some_and(|text| text.is_empty());
    let longest_bytes =
        request.group_id.len().max(request.member_id.len()).max(text_bytes(&request.instance_id));
    let subscribes = request.subscribed_topic_names.is_some() || request.subscribed_topic_regex.is_some();
    let faults = [
        (request.group_id.is_empty(), "The group id is empty."),
        (request.member_id.is_empty() && (version > 0 || !joins), "The member id is empty."),
        (is_blank(&request.instance_id) || is_blank(&request.rack_id), "The instance or rack id is empty."),
        (longest_bytes > MAX_ID_BYTES, "A group, member or instance id has at most 1024 bytes."),
        (request.member_epoch < STEP_OUT, "The member epoch is below -2."),
        (request.member_epoch == STEP_OUT && request.instance_id.is_none(), "Epoch -2 needs an instance id."),
        (joins && request.rebalance_timeout_ms < 0, "A member that joins must give its rebalance timeout."),
        (joins && !subscribes, "A member that joins must give topic names or a pattern."),
        (
            joins && request.topic_partitions.as_ref().is_none_or(|owned| !owned.is_empty()),
            "A member that joins must give an empty list of partitions.",
        ),
    ];
    if let Some((_, fault)) = faults.into_iter().find(|(applies, _)| *applies) {
        return Err(Refusal(InvalidRequest, fault.to_owned()));
    }
    let served = || cx.config.assignors.iter().map(|assignor| assignor.name());
    if let Some(asked) =
        request.server_assignor.as_deref().filter(|asked| !served().any(|name| name == *asked))
    {
        let served = Vec::from_iter(served()).join(", ");
        return Err(Refusal(
            UnsupportedAssignor,
            format!("Assignor {asked:?} is not served: use one of {served}."),
        ));
    }
    Ok(())
}

fn unknown(error: ResponseError, request: &Request) -> Refusal {
    match error {
        FencedInstanceId => Refusal(error, "Another member has taken this instance id.".to_owned()),
        _ => Refusal(error, format!("The group has no member {:?}: join again.", request.member_id)),
    }
}

impl Consumer {
    pub(in crate::group) fn heartbeat(
        &mut self,
        step: &mut Step<'_>,
        request: &Request,
        client: Client,
    ) -> Result<Response, Refusal> {
        if matches!(request.member_epoch, LEAVE | STEP_OUT) {
            return self.leave(step, request);
        }
        let owned = request.topic_partitions.as_ref().map(|topics| {
            let each = topics.iter().flat_map(|topic| {
                topic.partitions.iter().map(|&index| PartitionId { topic: topic.topic_id.into(), index })
            });
            BTreeSet::from_iter(each)
        });
        let (old, profile) = self.vet(step.cx, request, client, owned.as_ref())?;
        let given = Some(request.member_id.clone()).filter(|id| !id.is_empty());
        let id = given.unwrap_or_else(|| step.new_member_id(&profile.client.id));
        self.enrol(step, &id, old.as_ref(), profile);
        let reassigned = self.reconcile(step, &id, owned.as_ref());
        self.members.entry(id.clone()).and_modify(|member| member.renew_session(step.cx));
        // A member sends every field when it may have missed an answer.
        let is_full = request.rebalance_timeout_ms >= 0 && owned.is_some();
        Ok(self.response(step.cx, id, reassigned || is_full))
    }

    /// Makes every check. Gives what `identify` does, and the member's profile from now on.
    pub(in crate::group) fn vet(
        &self,
        cx: &Context<'_>,
        request: &Request,
        client: Client,
        owned: Option<&BTreeSet<PartitionId>>,
    ) -> Result<(Option<StrBytes>, Profile), Refusal> {
        let old = self.identify(request, owned)?;
        let profile = self.updated_profile(old.as_ref(), request, client)?;
        if old.as_ref().is_none_or(|old| self.members[old].profile != profile) {
            let checked = self.check_admission(cx, old.as_ref(), &profile);
            checked.map_err(|message| Refusal(GroupMaxSizeReached, message))?;
        }
        Ok((old, profile))
    }

    /// The member that the request is from, or that it replaces. `None` for a newcomer.
    fn identify(
        &self,
        request: &Request,
        owned: Option<&BTreeSet<PartitionId>>,
    ) -> Result<Option<StrBytes>, Refusal> {
        let (id, instance) = (&request.member_id, request.instance_id.as_ref());
        if request.member_epoch == JOIN {
            let Some(holder) =
                instance.and_then(|name| self.id_of_instance(name)).filter(|holder| *holder != id)
            else {
                return Ok(self.members.contains_key(id).then(|| id.clone()));
            };
            let member = &self.members[holder];
            if self.members.contains_key(id)
                || member.progress.epoch != STEP_OUT && member.profile.classic.is_none()
            {
                let message = format!(
                    "Member {holder:?} has this instance id: stop it, or wait for its session to end."
                );
                return Err(Refusal(UnreleasedInstanceId, message));
            }
            return Ok(Some(holder.clone()));
        }
        let progress = &self.member(id, instance).map_err(|error| unknown(error, request))?.progress;
        let missed_an_answer = request.member_epoch == progress.previous_epoch
            && owned
                .is_some_and(|owned| owned.iter().all(|partition| progress.assigned.contains_key(partition)));
        if request.member_epoch != progress.epoch && !missed_an_answer {
            let (given, real) = (request.member_epoch, progress.epoch);
            let message =
                format!("The member's epoch is {real}, not {given}: drop all partitions and join again.");
            return Err(Refusal(FencedMemberEpoch, message));
        }
        Ok(Some(id.clone()))
    }

    fn updated_profile(
        &self,
        old: Option<&StrBytes>,
        request: &Request,
        mut client: Client,
    ) -> Result<Profile, Refusal> {
        let kept = old.filter(|_| request.member_epoch != JOIN);
        let before = kept.map(|id| self.members[id].profile.clone()).unwrap_or_default();
        let (mut subscription, viewer) = (before.subscription, client.viewer.take());
        let is_outdated = subscription.pattern().is_some() && subscription.viewer() != viewer.as_ref();
        if is_outdated || request.subscribed_topic_names.is_some() || request.subscribed_topic_regex.is_some()
        {
            let pattern = request.subscribed_topic_regex.as_ref().or(subscription.pattern()).cloned();
            let names = match &request.subscribed_topic_names {
                Some(names) => names.iter().map(|name| name.0.clone()).collect(),
                None => subscription.names().to_vec(),
            };
            subscription = self.shared(Rc::new(Subscription::new(names, pattern).seen_by(viewer)));
            if let Some(why) = subscription.fault() {
                return Err(Refusal(InvalidRegularExpression, format!("The pattern is not valid: {why}")));
            }
        }
        let given_timeout_ms = Some(request.rebalance_timeout_ms).filter(|&timeout_ms| timeout_ms >= 0);
        Ok(Profile {
            instance: before.instance.or(request.instance_id.clone()),
            rack: request.rack_id.clone().or(before.rack),
            client,
            subscription,
            rebalance_timeout_ms: given_timeout_ms.unwrap_or(before.rebalance_timeout_ms),
            assignor: request.server_assignor.clone().or(before.assignor),
            classic: None,
        })
    }

    fn response(&self, cx: &Context<'_>, id: StrBytes, with_assignment: bool) -> Response {
        let (progress, usual_ms) = (&self.members[&id].progress, cx.config.consumer_heartbeat_interval_ms);
        let is_changing = progress.phase == Phase::Waiting
            || self.raised_ms.is_some_and(|raised_ms| cx.now_ms < raised_ms + i64::from(usual_ms));
        let assignment = with_assignment.then(|| {
            let topics = by_topic(progress.assigned.keys()).into_iter().map(|(topic, indexes)| {
                TopicPartitions::default().with_topic_id(topic.into()).with_partitions(indexes)
            });
            Assignment::default().with_topic_partitions(topics.collect())
        });
        Response::default()
            .with_member_id(Some(id))
            .with_member_epoch(progress.epoch)
            .with_heartbeat_interval_ms(if is_changing {
                usual_ms.min(HURRIED_INTERVAL_MS)
            } else {
                usual_ms
            })
            .with_assignment(assignment)
    }

    fn leave(&mut self, step: &mut Step<'_>, request: &Request) -> Result<Response, Refusal> {
        let id = &request.member_id;
        let member =
            self.member(id, request.instance_id.as_ref()).map_err(|error| unknown(error, request))?;
        if request.member_epoch == STEP_OUT {
            let progress = member.progress.handed_over(STEP_OUT);
            self.write(step, Change::Progress(id.clone(), Some(progress)));
            self.members.entry(id.clone()).and_modify(|member| member.act_by_ms = None);
        } else {
            self.remove(step, std::slice::from_ref(id));
        }
        Ok(Response::default().with_member_id(Some(id.clone())).with_member_epoch(request.member_epoch))
    }
}
