/* Lost wake-ups. Arming a CQ asks for one event, and only for a completion that comes afterwards. */
#include "corpus.h"

enum { MESSAGES = 4 };

static void use_a_channel(struct side *s)
{
    s->channel = MADE(ibv_create_comp_channel(s->context));
}

static void sleep_until_event(struct side *s)
{
    struct ibv_cq *cq;
    void *context;

    if (!readable_within(s->channel->fd, patience() * 1000 / 4))
        fail("never woken");
    OK(ibv_get_cq_event(s->channel, &cq, &context));
    ibv_ack_cq_events(cq, 1);
}

static void sleep_until_completion(struct side *s, struct ibv_cq *cq, bool buggy)
{
    struct ibv_wc wc;

    while (!poll_one(s, cq, &wc)) {
        OK(ibv_req_notify_cq(cq, 0));
        if (!buggy && poll_one(s, cq, &wc))
            break;
        sleep_until_event(s);
    }
    check_status(&wc, IBV_WC_SUCCESS);
}

/* One end sleeps for each completion, and the other polls. */
static void pass_messages(struct side *s, bool buggy, bool sleeps)
{
    struct block *block = new_block(s, message_size());

    use_a_channel(s);
    connect_sides(s);
    struct ibv_cq *cq = s->requester ? s->send_cq : s->recv_cq;

    for (unsigned i = 0; i < MESSAGES; i++) {
        if (s->requester)
            fill(block->bytes, block->length, FIRST + i);
        else
            receive_into(s, block);
        meet(s);
        if (s->requester)
            post(s, IBV_WR_SEND, WHOLE(block));
        if (sleeps)
            sleep_until_completion(s, cq, buggy);
        else
            await_completion(s, cq);
        if (!s->requester)
            check_arrived(block, FIRST + i);
    }
}

BUG(sender_does_not_poll_after_arming)
{
    pass_messages(s, buggy, s->requester);
}

BUG(receiver_does_not_poll_after_arming)
{
    pass_messages(s, buggy, !s->requester);
}

/* A burst arrives while the receiver is busy, and makes one event. Its messages share the size. */
BUG(one_poll_for_each_event)
{
    const uint32_t length = message_size() / MESSAGES;
    struct block *blocks[MESSAGES];
    struct ibv_wc wc;

    use_a_channel(s);
    connect_sides(s);
    for (unsigned i = 0; i < MESSAGES; i++)
        blocks[i] = filled_block(s, length, s->requester ? FIRST + i : OTHER);
    if (s->requester) {
        meet(s);
        for (unsigned i = 0; i < MESSAGES; i++)
            post(s, IBV_WR_SEND, WHOLE(blocks[i]));
        await_sends(s, MESSAGES);
        meet(s);
        return;
    }
    for (unsigned i = 0; i < MESSAGES; i++)
        receive_into(s, blocks[i]);
    OK(ibv_req_notify_cq(s->recv_cq, 0));
    meet(s);
    meet(s);
    for (unsigned received = 0; received < MESSAGES;) {
        sleep_until_event(s);
        OK(ibv_req_notify_cq(s->recv_cq, 0));
        while (received < MESSAGES && poll_one(s, s->recv_cq, &wc)) {
            check_status(&wc, IBV_WC_SUCCESS);
            check_arrived(blocks[received], FIRST + received);
            received++;
            if (buggy)
                break;
        }
    }
}
