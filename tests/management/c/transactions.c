/* Matching responses to requests, timeouts, and waiting on a umad descriptor. */
#include <fcntl.h>
#include <poll.h>
#include <sys/epoll.h>

#include "lib/cases.h"

static int agent_for(struct side *s, int port)
{
    return test_agent(port, s->requester ? 0 : METHOD(UMAD_METHOD_GET));
}

static struct message *new_get(uint16_t lid)
{
    return new_request(lid, TEST_CLASS, UMAD_METHOD_GET, 0x1234);
}

static void answer(int port, int agent, struct message *m)
{
    turn_around(m);
    send_message(port, agent, m, 0, 0);
}

/* Two agents use the same id at once. The high half, which the kernel writes, tells them apart. */
PAIR(transaction_ids)
{
    const uint64_t id = 0xaaaaaaaa12345678;
    const int port = open_port(), agents[] = { agent_for(s, port), test_agent(port, 0) };
    const uint16_t lid = swap_lids(s);
    struct message *m[] = { new_get(lid), new_get(lid) };

    for (int i = 0; i < 2; i++) {
        set_transaction(m[i], id);
        m[i]->vendor->data[0] = i;
        if (s->requester)
            send_message(port, agents[i], m[i], PATIENT_MS, 0);
        else
            receive_message(port, agents[0], m[i]);
    }
    for (int i = 2; i--;) {
        if (s->requester)
            receive_message(port, agents[i], m[i]);
        else
            answer(port, agents[0], m[i]);
        EQUAL(m[i]->vendor->data[0], i);
        EQUAL((uint32_t)transaction_of(m[i]), (uint32_t)id);
    }
    CHECK(transaction_of(m[0]) != transaction_of(m[1]));
    tell(s, transaction_of(m[0]));
    EQUAL(hear(s), transaction_of(m[0]));
}

PAIR(only_the_first_matching_response_arrives)
{
    const int port = open_port(), agent = agent_for(s, port);
    struct message *m = new_get(swap_lids(s));

    if (s->requester) {
        OK(transact(port, agent, m));
        EQUAL(m->vendor->data[0], 1);
    } else {
        receive_message(port, agent, m);
        const uint64_t id = transaction_of(m);

        for (int i = 0; i < 3; i++) {
            set_transaction(m, i ? id : id + 1);
            m->vendor->data[0] = i;
            answer(port, agent, m);
        }
    }
    meet(s);
    expect_silence(port);
}

PAIR(an_id_that_is_in_use_is_refused)
{
    const int port = open_port(), agent = agent_for(s, port);
    struct message *m = new_get(swap_lids(s));

    if (s->requester) {
        send_message(port, agent, m, PATIENT_MS, 0);
        CHECK(umad_send(port, agent, m->umad, m->length, PATIENT_MS, 0) < 0);
        EQUAL(errno, EINVAL);
    } else {
        receive_message(port, agent, m);
    }
    meet(s);
    expect_silence(port);
}

PAIR(a_request_is_retried_and_handed_back)
{
    const int port = open_port(), agent = agent_for(s, port), timeout_ms = 30;
    const uint16_t lid = swap_lids(s);

    for (int retries = 0; retries <= 3; retries += 3) {
        struct message *m = new_get(lid), *back = new_message();
        const double start = seconds();

        note("%d retries", retries);
        if (s->requester) {
            send_message(port, agent, m, timeout_ms, retries);
            receive_message(port, agent, back);
            CHECK(seconds() - start >= (1 + retries) * timeout_ms / 1000.0);
            EQUAL(umad_status(back->umad), ETIMEDOUT);
            EQUAL(be16toh(back->umad->addr.lid), lid);
            CHECK(back->length >= (int)sizeof(struct umad_hdr));
        } else {
            for (int copy = 0; copy <= retries; copy++)
                receive_message(port, agent, back);
        }
        EQUAL((uint32_t)transaction_of(back), transaction_of(m));
        EQUAL(back->header->method, UMAD_METHOD_GET);
        EQUAL(be16toh(back->header->attr_id), 0x1234);

        note("a response after the last of %d retries", retries);
        meet(s);
        if (!s->requester)
            answer(port, agent, back);
        meet(s);
        expect_silence(port);
        meet(s);
    }
}

PAIR(a_retry_may_be_answered)
{
    const int port = open_port(), agent = agent_for(s, port);
    struct message *m = new_get(swap_lids(s));

    if (s->requester) {
        send_message(port, agent, m, 20, PATIENT_MS / 20);
        receive_message(port, agent, m);
        OK(umad_status(m->umad));
        EQUAL(m->header->method, UMAD_METHOD_GET_RESP);
        expect_silence(port);
    } else {
        for (int copy = 0; copy < 3; copy++)
            receive_message(port, agent, m);
        answer(port, agent, m);
    }
}

SOLO(a_lid_that_nobody_has_times_out)
{
    const int port = open_port(), agent = test_agent(port, 0);
    struct message *m = new_get(4000);

    (void)s;
    note("with no timeout, nothing comes back");
    send_message(port, agent, m, 0, 0);
    expect_silence(port);
    note("with one");
    send_message(port, agent, m, 10, 1);
    receive_message(port, agent, m);
    EQUAL(umad_status(m->umad), ETIMEDOUT);
    note("unregistering cancels a request");
    const double sent = seconds();

    send_message(port, agent, new_get(4000), 300, 0);
    OK(umad_unregister(port, agent));
    /* On a loaded machine it may have timed out first. */
    if (seconds() - sent < 0.3)
        EQUAL(umad_poll(port, 500), -ETIMEDOUT);
}

static int poll_now(int port)
{
    struct pollfd watched = { .fd = port, .events = POLLIN | POLLOUT };

    EQUAL(poll(&watched, 1, 0), 1);
    return watched.revents;
}

PAIR(readable_while_a_mad_waits)
{
    const int port = open_port(), agent = agent_for(s, port), epoll = epoll_create1(0);
    struct message *m = new_request(swap_lids(s), TEST_CLASS, UMAD_METHOD_GET, 1);
    struct epoll_event event = { .events = EPOLLIN };

    OK(epoll_ctl(epoll, EPOLL_CTL_ADD, port, &event));
    EQUAL(poll_now(port), POLLOUT);
    EQUAL(umad_recv(port, m->umad, &m->length, 0), -EAGAIN);
    m->length = MAD_SIZE;
    meet(s);
    for (uint32_t id = 0; id < 500 && s->requester; id++) {
        set_transaction(m, id);
        send_message(port, agent, m, 0, 0);
    }
    meet(s);
    if (s->requester)
        return;
    for (uint32_t id = 0; id < 500; id++) {
        note("MAD %u", id);
        EQUAL(epoll_wait(epoll, &event, 1, PATIENT_MS), 1);
        EQUAL(poll_now(port), POLLIN | POLLOUT);
        EQUAL(umad_recv(port, m->umad, &m->length, 0), agent);
        EQUAL((uint32_t)transaction_of(m), id);
    }
    EQUAL(poll_now(port), POLLOUT);
    EQUAL(epoll_wait(epoll, &event, 1, 0), 0);
}

PAIR(a_blocking_read_waits)
{
    const int port = open_port(), agent = agent_for(s, port);
    struct message *m = new_get(swap_lids(s));

    if (s->requester) {
        let_things_settle();
        send_message(port, agent, m, 0, 0);
    } else {
        OK(fcntl(port, F_SETFL, fcntl(port, F_GETFL) & ~O_NONBLOCK));
        EQUAL(read(port, m->umad, umad_size() + MAD_SIZE), umad_size() + MAD_SIZE);
        EQUAL(m->umad->length, umad_size() + MAD_SIZE);
    }
}

/* The requester closes its port at once, with a response still unread. */
PAIR(the_last_mad_before_a_close_is_sent)
{
    const int listener = open_port(), agent = agent_for(s, listener);
    struct message *m = new_get(swap_lids(s));

    for (int round = 0; round < 50; round++) {
        tell(s, round);
        EQUAL(hear(s), round);
        if (s->requester) {
            const int port = open_port(), asker = agent_for(s, port);

            send_message(port, asker, m, PATIENT_MS, 0);
            OK(umad_poll(port, PATIENT_MS));
            send_message(port, asker, m, 0, 0);
            OK(umad_close_port(port));
        } else {
            receive_message(listener, agent, m);
            answer(listener, agent, m);
            receive_message(listener, agent, m);
        }
    }
}

PAIR(a_copy_of_the_descriptor_is_the_same_port)
{
    const int original = open_port(), agent = agent_for(s, original);
    const int port = s->requester ? dup(original) : fcntl(original, F_DUPFD_CLOEXEC, 0);
    struct message *m = new_get(swap_lids(s));

    OK(close(original));
    if (s->requester)
        send_message(port, agent, m, PATIENT_MS, 0);
    receive_message(port, agent, m);
    EQUAL(m->header->method, s->requester ? UMAD_METHOD_GET_RESP : UMAD_METHOD_GET);
    if (!s->requester)
        answer(port, agent, m);
}
