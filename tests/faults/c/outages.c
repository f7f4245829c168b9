/* What a program sees when a cable or a host goes. The responder is on node9. */
#include "../../support/c/lib/case.h"

#include <spawn.h>

static void fault(const char *kind, const char *change, const char *target)
{
    const char *argv[] = { "softib", kind, change, target, NULL };
    pid_t pid;

    OK(posix_spawnp(&pid, argv[0], NULL, NULL, (char **)argv, environ));
    expect_exit_success(pid);
}

/* The request fails only once it has had all its retries. */
PAIR(only_cable)
{
    s->attr.timeout = 12;
    s->attr.retry_cnt = 3;
    connect_sides(s);
    pass_message(s, 4096, 1);
    meet(s);
    if (s->requester) {
        fault("link", "down", "node9");
        const double start = seconds();

        post(s, IBV_WR_RDMA_WRITE, .id = 1, .length = 8);
        post(s, IBV_WR_RDMA_WRITE, .id = 2, .length = 8);
        expect_send(s, 1, IBV_WC_RETRY_EXC_ERR);
        CHECK(seconds() - start >= 4 * 4.096e-6 * (1 << 12));
        expect_send(s, 2, IBV_WC_WR_FLUSH_ERR);
        explained("%s|IBV_WC_RETRY_EXC_ERR|4 attempts", s->local.name);
    } else {
        expect_event(s, IBV_EVENT_PORT_ERR, NULL);
        explained("went down");
    }
    meet(s);
    if (s->requester)
        fault("link", "up", "node9");
    else
        expect_event(s, IBV_EVENT_PORT_ACTIVE, NULL);
    s->attr.timeout = 18;
    s->attr.retry_cnt = 7;
    reconnect(s);
    pass_message(s, 4096, 2);
    allow_events();
}

PAIR(short_outage)
{
    s->attr.timeout = 18;
    connect_sides(s);
    if (s->requester) {
        fault("link", "down", "node9");
        fill(s->buffer, MiB, 3);
        post(s, IBV_WR_RDMA_WRITE, .length = MiB);
        expect_empty(s, s->send_cq);
        fault("link", "up", "node9");
        expect_send(s, 0, IBV_WC_SUCCESS);
        count_payload((size_t)MiB);
    }
    meet(s);
    if (!s->requester)
        check_pattern(s->buffer, (size_t)MiB, 3);
    explained("went down");
    allow_events();
}

/* A host that returns has none of its old QPs. */
PAIR(failed_host)
{
    give_up_quickly(s);
    connect_sides(s);
    if (!s->requester)
        post_recv(s, 7, 0, 8);
    meet(s);
    if (s->requester) {
        fault("host", "down", "node9");
    } else {
        expect_event(s, IBV_EVENT_DEVICE_FATAL, NULL);
        expect_recv(s, 7, IBV_WC_WR_FLUSH_ERR);
        NOT_MADE(ibv_alloc_pd(s->context), EIO);
        explained("%s|its host has failed", s->local.name);
    }
    meet(s);
    if (s->requester) {
        fault("host", "up", "node9");
        fill(s->buffer, 8, 1);
        post(s, IBV_WR_RDMA_WRITE, .length = 8);
        expect_send(s, 0, IBV_WC_RETRY_EXC_ERR);
        explained("%s|IBV_WC_RETRY_EXC_ERR", s->local.name);
    }
    meet(s);
    if (!s->requester) {
        check_zero(s->buffer, 8);
        OK(ibv_close_device(open_device("hca0")));
    }
    allow_events();
}
