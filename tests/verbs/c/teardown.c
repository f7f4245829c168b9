/* What the log says of a program that takes its objects down badly. */
#include <pthread.h>

#include "../../support/c/lib/case.h"

static void *destroy_side(void *side)
{
    struct side *s = side;

    destroy_qp(s);
    if (s->srq)
        OK(ibv_destroy_srq(s->srq));
    OK(ibv_destroy_cq(s->send_cq));
    s->srq = NULL;
    s->send_cq = NULL;
    return NULL;
}

/* Returns once the thread has waited for long enough to be explained. */
static pthread_t start_destroying(struct side *s)
{
    pthread_t destroyer;

    OK(pthread_create(&destroyer, NULL, destroy_side, s));
    sleep_ms(1500);
    EQUAL(pthread_tryjoin_np(destroyer, NULL), EBUSY);
    return destroyer;
}

SOLO(unacknowledged_completion_event)
{
    struct ibv_cq *cq;
    void *context;

    s->channel = MADE(ibv_create_comp_channel(s->context));
    connect_locally(s, s);
    OK(ibv_req_notify_cq(s->send_cq, 0));
    perform(s, IBV_WR_RDMA_WRITE, .length = 8, .remote_offset = MiB);
    OK(ibv_get_cq_event(s->channel, &cq, &context));
    const pthread_t destroyer = start_destroying(s);

    ibv_ack_cq_events(cq, 1);
    OK(pthread_join(destroyer, NULL));
    explained("ibv_destroy_cq|read 1 completion event|acknowledged 0|ibv_ack_cq_events");
}

static void withhold_event(struct side *s, enum ibv_event_type type)
{
    struct ibv_async_event event;

    OK(ibv_get_async_event(s->context, &event));
    EQUAL(event.event_type, type);
    const pthread_t destroyer = start_destroying(s);

    ibv_ack_async_event(&event);
    OK(pthread_join(destroyer, NULL));
}

SOLO(unacknowledged_qp_event)
{
    create_srq(s, 4);
    connect_locally(s, s);
    move_to(s, IBV_QPS_ERR);
    withhold_event(s, IBV_EVENT_QP_LAST_WQE_REACHED);
    explained("%s|ibv_destroy_qp|read 1 asynchronous event|ibv_ack_async_event", s->local.name);
}

SOLO(unacknowledged_srq_event)
{
    create_srq(s, 4);
    connect_locally(s, s);
    post_recv(s, 0, MiB, 8);
    OK(ibv_modify_srq(s->srq, &(struct ibv_srq_attr){ .srq_limit = 1 }, IBV_SRQ_LIMIT));
    perform(s, IBV_WR_SEND, .length = 8);
    expect_recv(s, 0, IBV_WC_SUCCESS);
    withhold_event(s, IBV_EVENT_SRQ_LIMIT_REACHED);
    explained("ibv_destroy_srq|read 1 asynchronous event|ibv_ack_async_event");
}

SOLO(leaks_are_summed_up)
{
    struct side *untidy = new_side(s->host, s->type);

    open_side(untidy);
    create_srq(untidy, 4);
    connect_locally(untidy, untidy);
    MADE(ibv_reg_mr(untidy->pd, NULL, SIZE_MAX, IBV_ACCESS_ON_DEMAND));
    MADE(ibv_alloc_mw(untidy->pd, IBV_MW_TYPE_1));
    OK(ibv_dealloc_pd(MADE(ibv_alloc_pd(untidy->context))));
    OK(ibv_close_device(untidy->context));
    logged("node1: the program never destroyed 1 QP, 2 CQs, 1 SRQ, 2 memory regions (2,097,152 bytes), "
           "1 memory window, 1 address handle, 1 protection domain");
}
