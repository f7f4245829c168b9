/* Completion queues and channels. */
#include <fcntl.h>
#include <linux/capability.h>
#include <pthread.h>
#include <sys/epoll.h>
#include <sys/syscall.h>

#include "../../support/c/lib/case.h"

static void open_channel(struct side *s)
{
    s->channel = MADE(ibv_create_comp_channel(s->context));
}

static void take_cq_event(struct side *s, struct ibv_cq *expected)
{
    struct ibv_cq *cq;
    void *context;

    OK(ibv_get_cq_event(s->channel, &cq, &context));
    CHECK(cq == expected && context == s);
    ibv_ack_cq_events(cq, 1);
}

static void expect_cq_event(struct side *s, struct ibv_cq *cq)
{
    CHECK(readable_within(s->channel->fd, 1000 * DEADLINE_SECONDS));
    take_cq_event(s, cq);
}

static void expect_no_cq_event(struct side *s)
{
    CHECK(!readable_within(s->channel->fd, 10));
}

/* Sleeps in ibv_get_cq_event, as programs do: arm, poll again to close the race, then block. */
static struct ibv_wc sleep_for_completion(struct side *s)
{
    struct ibv_wc wc;

    while (!poll_one(s, s->recv_cq, &wc)) {
        OK(ibv_req_notify_cq(s->recv_cq, 0));
        if (poll_one(s, s->recv_cq, &wc))
            break;
        take_cq_event(s, s->recv_cq);
    }
    return wc;
}

PAIR(no_wakeup_is_lost)
{
    open_channel(s);
    connect_sides(s);
    post_recv(s, 0, MiB, 100);
    meet(s);
    for (unsigned i = 0; i < 4000; i++) {
        if (i % 2 == s->requester) {
            fill(s->buffer, 100, i);
            perform(s, IBV_WR_SEND, .length = 100);
        } else {
            EQUAL(sleep_for_completion(s).status, IBV_WC_SUCCESS);
            check_pattern(s->buffer + MiB + headroom(s), 100, i);
            count_payload(100);
            post_recv(s, 0, MiB, 100);
        }
    }
}

/* Both sides call this. It returns once the message has been sent, and leaves the receive unpolled. */
static void deliver(struct side *s, unsigned flags)
{
    if (!s->requester)
        post_recv(s, 0, 0, 8);
    meet(s);
    if (s->requester)
        perform(s, IBV_WR_SEND, .length = 8, .flags = flags);
    meet(s);
}

PAIR(one_event_for_each_arming)
{
    open_channel(s);
    connect_sides(s);
    for (int round = 0; round < 3; round++) {
        if (!s->requester) {
            OK(ibv_req_notify_cq(s->recv_cq, 0));
            OK(ibv_req_notify_cq(s->recv_cq, 0));
            expect_no_cq_event(s);
        }
        deliver(s, 0);
        deliver(s, 0);
        if (!s->requester)
            expect_cq_event(s, s->recv_cq);
        deliver(s, IBV_SEND_SOLICITED);
        if (!s->requester)
            expect_no_cq_event(s);
        for (int i = 0; !s->requester && i < 3; i++)
            expect_recv(s, 0, IBV_WC_SUCCESS);
    }
}

PAIR(solicited_only)
{
    open_channel(s);
    connect_sides(s);
    if (!s->requester)
        OK(ibv_req_notify_cq(s->recv_cq, 1));
    deliver(s, 0);
    if (!s->requester) {
        expect_no_cq_event(s);
        expect_recv(s, 0, IBV_WC_SUCCESS);
    }
    deliver(s, IBV_SEND_SOLICITED);
    if (!s->requester) {
        expect_cq_event(s, s->recv_cq);
        expect_recv(s, 0, IBV_WC_SUCCESS);
        /* Asking for any completion takes precedence, whichever request came last. */
        OK(ibv_req_notify_cq(s->recv_cq, 0));
        OK(ibv_req_notify_cq(s->recv_cq, 1));
    }
    deliver(s, 0);
    if (!s->requester) {
        expect_cq_event(s, s->recv_cq);
        expect_recv(s, 0, IBV_WC_SUCCESS);
        /* An error counts as solicited. */
        post_recv(s, 1, 0, 8);
        OK(ibv_req_notify_cq(s->recv_cq, 1));
        move_to(s, IBV_QPS_ERR);
        expect_cq_event(s, s->recv_cq);
        expect_recv(s, 1, IBV_WC_WR_FLUSH_ERR);
        logged("%s|flushed 1 receive|the program moved it", s->local.name);
    }
}

/* The owner is asleep, so the retries and their end must come about without its help. */
PAIR(errors_wake_a_sleeper)
{
    open_channel(s);
    s->attr.rnr_retry = 2;
    s->attr.min_rnr_timer = 14;
    connect_sides(s);
    if (s->requester) {
        OK(ibv_req_notify_cq(s->send_cq, 0));
        post(s, IBV_WR_SEND, .length = 8);
        expect_cq_event(s, s->send_cq);
        expect_send(s, 0, IBV_WC_RNR_RETRY_EXC_ERR);
        explained("%s|no receive was posted", s->local.name);
    }
    reconnect(s);
    if (s->requester) {
        meet(s);
        post(s, IBV_WR_RDMA_WRITE, .length = 8, .remote_offset = BUFFER_SIZE);
        expect_send(s, 0, IBV_WC_REM_ACCESS_ERR);
        explained("%s|wrote 8 bytes", s->local.name);
    } else {
        post_recv(s, 0, 0, 8);
        OK(ibv_req_notify_cq(s->recv_cq, 0));
        meet(s);
        expect_cq_event(s, s->recv_cq);
        expect_recv(s, 0, IBV_WC_WR_FLUSH_ERR);
        expect_event(s, IBV_EVENT_QP_ACCESS_ERR, s->qp);
        explained("%s|flushed 1 receive|refused a request", s->local.name);
    }
}

SOLO(channel_works_with_epoll)
{
    struct epoll_event event = { .events = EPOLLIN | EPOLLET };
    const int epoll = epoll_create1(EPOLL_CLOEXEC);
    struct ibv_cq *cq;
    void *context;

    open_channel(s);
    OK(fcntl(s->channel->fd, F_SETFL, fcntl(s->channel->fd, F_GETFL) | O_NONBLOCK));
    OK(epoll_ctl(epoll, EPOLL_CTL_ADD, s->channel->fd, &event));
    connect_locally(s, s);
    for (unsigned i = 0; i < 10; i++) {
        struct ibv_cq *armed = i % 2 ? s->send_cq : s->recv_cq;

        FAILS(ibv_get_cq_event(s->channel, &cq, &context), EAGAIN);
        OK(ibv_req_notify_cq(armed, 0));
        EQUAL(epoll_wait(epoll, &event, 1, 0), 0);
        pass_locally(s, s, 100, i);
        EQUAL(epoll_wait(epoll, &event, 1, 1000 * DEADLINE_SECONDS), 1);
        take_cq_event(s, armed);
    }
}

/* Some programs arm, poll one batch and sleep, trusting later completions to wake them for the rest. */
SOLO(half_polled_cq_wakes_its_owner)
{
    open_channel(s);
    connect_locally(s, s);
    for (unsigned i = 0; i < 4; i++)
        post(s, IBV_WR_RDMA_WRITE, .id = i, .length = 8, .remote_offset = 8);
    /* Its receive shows that the writes before it have completed. */
    post_recv(s, 0, 0, 0);
    post(s, IBV_WR_SEND, .unsignalled = true);
    expect_recv(s, 0, IBV_WC_SUCCESS);
    for (unsigned i = 0; i < 4; i++) {
        OK(ibv_req_notify_cq(s->send_cq, 0));
        expect_send(s, i, IBV_WC_SUCCESS);
        if (i < 3)
            expect_cq_event(s, s->send_cq);
    }
    let_things_settle();
    expect_no_cq_event(s);
}

/* More than the largest pipe that an ordinary user may have holds. */
SOLO(full_channel_loses_no_event)
{
    const unsigned total = 140000;
    struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = { 0 };

    OK(syscall(SYS_capset, &(struct __user_cap_header_struct){ .version = _LINUX_CAPABILITY_VERSION_3 },
               none));
    /* A device's thread has the capabilities of the one that opens it. */
    s = new_side(s->host, s->type);
    open_side(s);
    open_channel(s);
    connect_locally(s, s);
    for (unsigned i = 0; i < total; i++) {
        OK(ibv_req_notify_cq(s->send_cq, 0));
        perform(s, IBV_WR_RDMA_WRITE);
    }
    for (unsigned i = 0; i < total; i++)
        expect_cq_event(s, s->send_cq);
    expect_no_cq_event(s);
    close_side(s);
}

/* A destroyed CQ's unread events vanish; those of the channel's other CQs stay. */
SOLO(destroy_cq_with_unread_events)
{
    struct side *doomed = side_beside(s);

    open_channel(s);
    doomed->send_cq = doomed->recv_cq = create_cq(s, 16);
    connect_locally(s, doomed);
    for (unsigned i = 0; i < 3; i++) {
        OK(ibv_req_notify_cq(doomed->recv_cq, 0));
        if (i == 1)
            OK(ibv_req_notify_cq(s->send_cq, 0));
        pass_locally(s, doomed, 100, i);
    }
    close_side(doomed);
    expect_cq_event(s, s->send_cq);
    expect_no_cq_event(s);
}

SOLO(destroy_qp_with_an_unread_event)
{
    struct side *doomed = side_beside(s);

    connect_locally(s, doomed);
    post(s, IBV_WR_RDMA_WRITE, .length = 8, .remote_offset = BUFFER_SIZE);
    expect_send(s, 0, IBV_WC_REM_ACCESS_ERR);
    explained("%s|wrote 8 bytes", s->local.name);
    CHECK(readable_within(s->context->async_fd, 1000 * DEADLINE_SECONDS));
    close_side(doomed);
    CHECK(!readable_within(s->context->async_fd, 10));
}

static void *destroy_the_qp(void *side)
{
    destroy_qp(side);
    return NULL;
}

PAIR(destroy_qp_waits_for_the_acknowledgement)
{
    struct ibv_async_event event;
    pthread_t destroyer;

    connect_sides(s);
    if (s->requester) {
        let_things_settle();
        post(s, IBV_WR_RDMA_WRITE, .length = 8, .remote_offset = BUFFER_SIZE);
        expect_send(s, 0, IBV_WC_REM_ACCESS_ERR);
    } else {
        OK(ibv_get_async_event(s->context, &event));
        CHECK(event.event_type == IBV_EVENT_QP_ACCESS_ERR && event.element.qp == s->qp);
        OK(pthread_create(&destroyer, NULL, destroy_the_qp, s));
        let_things_settle();
        EQUAL(pthread_tryjoin_np(destroyer, NULL), EBUSY);
        ibv_ack_async_event(&event);
        OK(pthread_join(destroyer, NULL));
    }
    explained("%s|wrote 8 bytes", s->local.name);
}

PAIR(resize_cq_keeps_its_completions)
{
    static const int sizes[] = { 100, 3000, 40 };
    unsigned sent = 0, received = 0;

    s->cq_size = 10;
    connect_sides(s);
    FOR_EACH(size, sizes) {
        /* Eight wait in the CQ while it is resized; thirty more would overrun its first size. */
        for (int resized = 0; resized < 2; resized++) {
            for (int i = 0; i < (resized ? 30 : 8); i++, sent++) {
                if (s->requester) {
                    fill(s->buffer, 100, sent);
                    perform(s, IBV_WR_SEND, .length = 100);
                } else {
                    post_recv(s, sent, sent * KiB, 100);
                }
            }
            meet(s);
            if (!s->requester && !resized) {
                OK(ibv_resize_cq(s->recv_cq, *size));
                CHECK(s->recv_cq->cqe >= *size);
            }
            meet(s);
        }
        for (; !s->requester && received < sent; received++)
            expect_message(s, received, received * KiB, 100, received);
    }
}

PAIR(resize_cq_under_traffic)
{
    const unsigned total = 4000;

    connect_sides(s);
    for (unsigned i = 0; !s->requester && i < 32; i++)
        post_recv(s, i, i * KiB, 100);
    for (unsigned i = 0; i < total; i++) {
        if (s->requester) {
            fill(s->buffer, 100, i);
            perform(s, IBV_WR_SEND, .length = 100);
            continue;
        }
        expect_message(s, i, i % 32 * KiB, 100, i);
        post_recv(s, i + 32, i % 32 * KiB, 100);
        if (i % 40 == 0)
            OK(ibv_resize_cq(s->recv_cq, 32 + random_below(2000)));
    }
}

SOLO(resize_cq_below_its_contents)
{
    connect_locally(s, s);
    for (unsigned i = 0; i < 100; i++)
        post(s, IBV_WR_RDMA_WRITE, .id = i);
    post_recv(s, 0, 0, 0);
    post(s, IBV_WR_SEND, .unsignalled = true);
    expect_recv(s, 0, IBV_WC_SUCCESS);
    EQUAL(ibv_resize_cq(s->send_cq, 4), EINVAL);
    explained("ibv_resize_cq|100");
    for (unsigned i = 0; i < 100; i++)
        expect_send(s, i, IBV_WC_SUCCESS);
}

/* What the CQs hold after an overrun is undefined, so they go without being checked. */
static void expect_overrun(struct side *s, struct ibv_cq *cq)
{
    expect_event(s, IBV_EVENT_CQ_ERR, cq);
    expect_event(s, IBV_EVENT_QP_FATAL, s->qp);
    EQUAL(state_of(s), IBV_QPS_ERR);
}

static void discard_queues(struct side *s)
{
    meet(s);
    if (s->requester || !s->one_qp) {
        destroy_qp(s);
        OK(ibv_destroy_cq(s->send_cq));
        OK(ibv_destroy_cq(s->recv_cq));
    }
    s->qp = NULL;
    s->send_cq = s->recv_cq = NULL;
    explained("CQ|overrun");
}

PAIR(send_cq_overrun)
{
    s->cq_size = 4;
    connect_sides(s);
    if (s->requester) {
        const int capacity = s->send_cq->cqe;

        CHECK(capacity >= 4 && capacity < QUEUE_DEPTH);
        for (int i = 0; i < capacity; i++)
            post(s, IBV_WR_RDMA_WRITE, .length = 8);
        let_things_settle();
        expect_no_events(s);
        post(s, IBV_WR_RDMA_WRITE, .length = 8);
        expect_overrun(s, s->send_cq);
    }
    discard_queues(s);
}

PAIR(receive_cq_overrun)
{
    s->cq_size = 4;
    give_up_quickly(s);
    connect_sides(s);
    const int capacity = s->recv_cq->cqe;

    for (int i = 0; !s->requester && i <= capacity; i++)
        post_recv(s, i, 0, 8);
    meet(s);
    for (int i = 0; s->requester && i < capacity; i++)
        perform(s, IBV_WR_SEND, .length = 8);
    meet(s);
    expect_no_events(s);
    meet(s);
    if (s->requester)
        post(s, IBV_WR_SEND, .length = 8);
    else
        expect_overrun(s, s->recv_cq);
    discard_queues(s);
}
