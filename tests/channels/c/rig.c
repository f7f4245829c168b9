#include "rig.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <netdb.h>
#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "../../support/c/lib/check.h"

#define DEPTH 256

static void *verbs, *cm;

#define FIND(function, lookup) ((typeof(&function))check_made(#function, lookup))
/* Some functions are asked for by version and some not, as loaders do both. */
#define VERB_1_1(function) FIND(function, dlvsym(verbs, #function, "IBVERBS_1.1"))
#define VERB(function) FIND(function, dlsym(verbs, #function))
#define CM(function) FIND(function, dlsym(cm, #function))

/* A QP on a device of its own. */
struct end {
    struct ibv_context *context;
    struct ibv_pd *pd;
    struct ibv_comp_channel *channel;
    struct ibv_cq *cq;
    struct ibv_qp *qp;
};

struct kind {
    const char *name;
    int (*open)(struct rig *rig);
    void (*cause)(struct rig *rig, unsigned round);
    /* Returns what the library's function for the next event does. */
    int (*take)(struct rig *rig);
};

struct rig {
    const struct kind *kind;
    int fd;
    struct end sender, receiver;
    struct rdma_event_channel *channel;
    struct rdma_cm_id *ids[DEPTH];
    struct addrinfo *address;
    pthread_t thread;
    sem_t credits;
    /* Rounds are numbered on through every start. */
    unsigned first, taken, last;
};

static void open_end(struct end *end)
{
    struct ibv_device **devices = MADE(VERB_1_1(ibv_get_device_list)(NULL));
    struct ibv_qp_init_attr init = { .qp_type = IBV_QPT_RC, .cap = { DEPTH, DEPTH, 1, 1, 0 } };

    end->context = MADE(VERB_1_1(ibv_open_device)(MADE(devices[0])));
    VERB(ibv_free_device_list)(devices);
    end->pd = MADE(VERB(ibv_alloc_pd)(end->context));
    end->channel = MADE(VERB(ibv_create_comp_channel)(end->context));
    end->cq = MADE(VERB(ibv_create_cq)(end->context, DEPTH, NULL, end->channel, 0));
    init.send_cq = init.recv_cq = end->cq;
    end->qp = MADE(VERB(ibv_create_qp)(end->pd, &init));
}

static void close_end(struct end *end)
{
    OK(VERB(ibv_destroy_qp)(end->qp));
    OK(VERB(ibv_destroy_cq)(end->cq));
    OK(VERB(ibv_destroy_comp_channel)(end->channel));
    OK(VERB(ibv_dealloc_pd)(end->pd));
    OK(VERB(ibv_close_device)(end->context));
}

static void modify(struct end *end, struct ibv_qp_attr attr, enum ibv_qp_state state, int mask)
{
    attr.qp_state = state;
    OK(VERB_1_1(ibv_modify_qp)(end->qp, &attr, IBV_QP_STATE | mask));
}

static void aim(struct end *end, const struct end *other)
{
    struct ibv_port_attr port = { 0 };
    struct ibv_qp_attr attr = { .port_num = 1, .path_mtu = IBV_MTU_1024, .dest_qp_num = other->qp->qp_num };

    OK(VERB(ibv_query_port)(other->context, 1, (void *)&port));
    attr.ah_attr = (struct ibv_ah_attr){ .dlid = port.lid, .port_num = 1 };
    modify(end, attr, IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
    modify(end, attr, IBV_QPS_RTR,
           IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
               IBV_QP_MIN_RNR_TIMER);
    modify(end, attr, IBV_QPS_RTS,
           IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC);
}

static void post_receive(struct rig *rig)
{
    struct ibv_recv_wr *bad;

    OK(ibv_post_recv(rig->receiver.qp, &(struct ibv_recv_wr){ 0 }, &bad));
}

static int open_queues(struct rig *rig)
{
    open_end(&rig->sender);
    open_end(&rig->receiver);
    aim(&rig->sender, &rig->receiver);
    aim(&rig->receiver, &rig->sender);
    for (int i = 0; i < DEPTH; i++)
        post_receive(rig);
    OK(ibv_req_notify_cq(rig->receiver.cq, 0));
    return rig->receiver.channel->fd;
}

static void count_round(struct rig *rig)
{
    CHECK(++rig->taken <= rig->last);
    OK(sem_post(&rig->credits));
}

static void send_message(struct rig *rig, unsigned round)
{
    struct ibv_send_wr *bad;
    struct ibv_send_wr send = { .opcode = IBV_WR_SEND_WITH_IMM,
                                .send_flags = IBV_SEND_SIGNALED,
                                .imm_data = round };
    struct ibv_wc wc;

    OK(ibv_post_send(rig->sender.qp, &send, &bad));
    SPIN_UNTIL(ibv_poll_cq(rig->sender.cq, 1, &wc))
        ;
    EQUAL(wc.status, IBV_WC_SUCCESS);
}

static void poll_messages(struct rig *rig)
{
    struct ibv_wc wcs[DEPTH];
    const int count = ibv_poll_cq(rig->receiver.cq, DEPTH, wcs);

    CHECK(count >= 0);
    for (int i = 0; i < count; i++) {
        CHECK(wcs[i].status == IBV_WC_SUCCESS && wcs[i].imm_data == rig->taken);
        post_receive(rig);
        count_round(rig);
    }
}

static int take_completions(struct rig *rig)
{
    struct ibv_cq *cq;
    void *context;

    if (VERB(ibv_get_cq_event)(rig->receiver.channel, &cq, &context))
        return -1;
    CHECK(cq == rig->receiver.cq);
    VERB(ibv_ack_cq_events)(cq, 1);
    poll_messages(rig);
    /* The next message thus comes before, during and after the arming. */
    for (double until = seconds() + random_below(30) * 1e-6; seconds() < until;)
        ;
    OK(ibv_req_notify_cq(cq, 0));
    poll_messages(rig);
    return 0;
}

static int open_async(struct rig *rig)
{
    open_queues(rig);
    return rig->sender.context->async_fd;
}

static void drain_sends(struct rig *rig, unsigned round)
{
    const struct ibv_qp_attr attr = { .en_sqd_async_notify = 1 };

    (void)round;
    modify(&rig->sender, attr, IBV_QPS_SQD, IBV_QP_EN_SQD_ASYNC_NOTIFY);
    modify(&rig->sender, attr, IBV_QPS_RTS, 0);
}

static int take_async(struct rig *rig)
{
    struct ibv_async_event event;

    if (VERB(ibv_get_async_event)(rig->sender.context, &event))
        return -1;
    CHECK(event.event_type == IBV_EVENT_SQ_DRAINED && event.element.qp == rig->sender.qp);
    VERB(ibv_ack_async_event)(&event);
    count_round(rig);
    return 0;
}

static int open_cm(struct rig *rig)
{
    OK(getaddrinfo("node9", NULL, &(struct addrinfo){ .ai_family = AF_INET }, &rig->address));
    rig->channel = MADE(CM(rdma_create_event_channel)());
    return rig->channel->fd;
}

static void resolve(struct rig *rig, unsigned round)
{
    struct rdma_cm_id **id = &rig->ids[round % DEPTH];

    if (*id)
        OK(CM(rdma_destroy_id)(*id));
    OK(CM(rdma_create_id)(rig->channel, id, NULL, RDMA_PS_TCP));
    OK(CM(rdma_resolve_addr)(*id, NULL, rig->address->ai_addr, DEADLINE_SECONDS * 1000));
}

static int take_cm(struct rig *rig)
{
    struct rdma_cm_event *event;

    if (CM(rdma_get_cm_event)(rig->channel, &event))
        return -1;
    CHECK(event->event == RDMA_CM_EVENT_ADDR_RESOLVED && event->id == rig->ids[rig->taken % DEPTH]);
    OK(CM(rdma_ack_cm_event)(event));
    count_round(rig);
    return 0;
}

static const struct kind kinds[] = {
    { "completions", open_queues, send_message, take_completions },
    { "async", open_async, drain_sends, take_async },
    { "cm", open_cm, resolve, take_cm },
};

struct rig *rig_open(const char *kind, bool blocks)
{
    struct rig *rig = MADE(calloc(1, sizeof(*rig)));

    verbs = MADE(dlopen("libibverbs.so.1", RTLD_NOW | RTLD_LOCAL));
    cm = MADE(dlopen("librdmacm.so.1", RTLD_NOW | RTLD_LOCAL));
    FOR_EACH(known, kinds)
        if (!strcmp(known->name, kind))
            rig->kind = known;
    CHECK(rig->kind);
    rig->fd = rig->kind->open(rig);
    OK(fcntl(rig->fd, F_SETFL, blocks ? 0 : O_NONBLOCK));
    return rig;
}

int rig_fd(const struct rig *rig)
{
    return rig->fd;
}

static void await_credit(struct rig *rig)
{
    struct timespec deadline;

    OK(clock_gettime(CLOCK_MONOTONIC, &deadline));
    deadline.tv_sec += DEADLINE_SECONDS;
    if (sem_clockwait(&rig->credits, CLOCK_MONOTONIC, &deadline))
        fail("a wake-up was lost after round %u of %s", rig->taken, rig->kind->name);
}

static void *cause_events(void *argument)
{
    struct rig *rig = argument;
    int window;
    sigset_t all;

    OK(sigfillset(&all) || pthread_sigmask(SIG_SETMASK, &all, NULL));
    OK(sem_getvalue(&rig->credits, &window));
    for (unsigned round = rig->first; round < rig->last + window; round++) {
        await_credit(rig);
        if (round < rig->last)
            rig->kind->cause(rig, round);
    }
    return NULL;
}

static void finish_rounds(struct rig *rig)
{
    CHECK(rig_is_done(rig));
    if (rig->last)
        OK(pthread_join(rig->thread, NULL) || sem_destroy(&rig->credits));
}

void rig_start(struct rig *rig, unsigned rounds, unsigned window)
{
    finish_rounds(rig);
    rig->first = rig->last;
    rig->last += rounds;
    OK(sem_init(&rig->credits, 0, window));
    OK(pthread_create(&rig->thread, NULL, cause_events, rig));
}

int rig_take(struct rig *rig)
{
    if (!rig->kind->take(rig))
        return 0;
    CHECK(errno == EAGAIN || errno == EINTR);
    return errno;
}

bool rig_is_done(const struct rig *rig)
{
    return rig->taken == rig->last;
}

void rig_close(struct rig *rig)
{
    finish_rounds(rig);
    dprintf(STDOUT_FILENO, "%u rounds of %s\n", rig->taken, rig->kind->name);
    if (rig->channel) {
        FOR_EACH(id, rig->ids)
            OK(*id && CM(rdma_destroy_id)(*id));
        CM(rdma_destroy_event_channel)(rig->channel);
        freeaddrinfo(rig->address);
    } else {
        close_end(&rig->sender);
        close_end(&rig->receiver);
    }
    free(rig);
    OK(dlclose(cm) || dlclose(verbs));
}
