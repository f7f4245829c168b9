/* A connection that is begun too soon, or ended before its last message has left. */
#include "../../cm/c/lib/id.h"
#include "corpus.h"

/* The server gives out its address once it is bound, and takes a moment more to listen. */
static struct rdma_cm_id *connect_when_told(struct side *s, bool buggy, uint16_t port)
{
    struct rdma_cm_id *id, *listener;

    if (s->requester) {
        id = add_qp(s, route_to(s, hear_address(s)));
        meet(s);
        connect_id(id, NULL);
        return id;
    }
    listener = bound_to(s, at_port(own_address(s, AF_INET), port));
    if (!buggy)
        OK(rdma_listen(listener, 0));
    tell_address(s, local_address(listener));
    meet(s);
    if (buggy) {
        sleep_ms(200);
        OK(rdma_listen(listener, 0));
    }
    id = accept_next(s, listener);
    destroy_id(listener);
    return id;
}

static void send_and_close(struct rdma_cm_id *id)
{
    struct side *s = side_of(id);
    struct block *block = filled_block(s, message_size(), s->requester ? FIRST : OTHER);

    if (s->requester) {
        meet(s);
        post(s, IBV_WR_SEND, WHOLE(block));
        await_send(s);
    } else {
        receive_into(s, block);
        meet(s);
        await_receive(s);
        check_arrived(block, FIRST);
    }
    release_blocks(s);
    destroy_id(id);
}

BUG(connects_before_the_listener)
{
    send_and_close(connect_when_told(s, buggy, 0));
}

/* A connection for control comes first, and the server then listens anew on its port for the data. */
BUG(connects_before_the_second_listener)
{
    struct rdma_cm_id *control = connect_when_told(s, false, 0);

    send_and_close(connect_when_told(s, buggy, port_of(local_address(control))));
    destroy_id(control);
}

static void discard_completions(struct side *s)
{
    struct ibv_wc wc;

    while (poll_one(s, s->send_cq, &wc))
        ;
}

/* Returns true on the requester, whose last message is then in flight if `buggy`. */
static bool say_goodbye(struct side *s, bool buggy)
{
    if (!connect_as_sender(s, message_size(), 1))
        return false;
    struct block *source = filled_block(s, message_size(), FIRST);

    post(s, IBV_WR_SEND, WHOLE(source));
    if (!buggy)
        await_send(s);
    return true;
}

BUG(qp_destroyed_early)
{
    if (say_goodbye(s, buggy)) {
        destroy_qp(s);
        discard_completions(s);
    }
}

BUG(disconnected_and_never_polled)
{
    if (say_goodbye(s, buggy)) {
        move_to(s, IBV_QPS_ERR);
        destroy_qp(s);
    }
}

BUG(qp_moved_to_error_early)
{
    if (say_goodbye(s, buggy)) {
        move_to(s, IBV_QPS_ERR);
        discard_completions(s);
    }
}

BUG(qp_destroyed_after_an_unsignalled_send)
{
    if (!connect_as_sender(s, message_size(), 1))
        return;
    struct block *source = filled_block(s, message_size(), FIRST);

    post(s, IBV_WR_SEND, .unsignalled = buggy, WHOLE(source));
    if (!buggy)
        await_send(s);
    destroy_qp(s);
}

BUG(qp_destroyed_after_one_completion)
{
    enum { WRITES = 4 };
    const uint32_t length = message_size() / WRITES;
    struct block *block = new_block(s, message_size());

    if (!connect_as_writer(s, block))
        return;
    for (unsigned i = 0; i < WRITES; i++)
        post(s, i + 1 < WRITES ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_WRITE_WITH_IMM, .id = i,
             PART(block, i * length, length), TO(block), .remote_offset = i * length);
    await_sends(s, buggy ? 1 : WRITES);
    destroy_qp(s);
    discard_completions(s);
}

/* The responder sends here, so that the process which judges the case outlives it. */
BUG(process_ends_early)
{
    s->requester = !s->requester;
    /* exit does what a return from main does. */
    if (say_goodbye(s, buggy))
        exit(0);
    expect_exit_success(s->peer_pid);
    report_payload();
    exit(0);
}
