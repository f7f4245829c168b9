/*
 * refusals ADDRESS PORT server|client
 *
 * The client connects once for each of its mistakes, and prints the status that
 * it gets. It names a key that the server does not have, or sends where no
 * receive is posted.
 */
#include <err.h>
#include <rdma/rdma_cma.h>
#include <rdma/rdma_verbs.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#define WRONG_KEY 0x1234500
#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

static const struct mistake {
    const char *name;
    enum ibv_wr_opcode opcode;
} MISTAKES[] = {
    { "write", IBV_WR_RDMA_WRITE },
    { "read", IBV_WR_RDMA_READ },
    { "atomic", IBV_WR_ATOMIC_FETCH_AND_ADD },
    { "send", IBV_WR_SEND },
};

static struct rdma_conn_param parameters = {
    .responder_resources = 1, .initiator_depth = 1, .retry_count = 7, .rnr_retry_count = 1
};

static void check(int result, const char *what)
{
    if (result != 0)
        err(1, "%s", what);
}

static struct rdma_cm_id *endpoint(char **argv, int flags)
{
    struct rdma_addrinfo hints = { .ai_flags = flags, .ai_port_space = RDMA_PS_TCP }, *address;
    struct ibv_qp_init_attr qp = { .cap = { 1, 1, 1, 1, 0 }, .sq_sig_all = 1 };
    struct rdma_cm_id *id;

    check(rdma_getaddrinfo(argv[1], argv[2], &hints, &address), "rdma_getaddrinfo");
    check(rdma_create_ep(&id, address, NULL, &qp), "rdma_create_ep");
    rdma_freeaddrinfo(address);
    return id;
}

static void serve(char **argv)
{
    struct rdma_cm_id *listener = endpoint(argv, RAI_PASSIVE), *id;
    struct rdma_cm_event *event;

    check(rdma_listen(listener, 4), "rdma_listen");
    for (size_t i = 0; i < COUNT(MISTAKES); i++) {
        check(rdma_get_request(listener, &id), "rdma_get_request");
        check(rdma_accept(id, &parameters), "rdma_accept");
        check(rdma_get_cm_event(id->channel, &event), "rdma_get_cm_event");
        if (event->event != RDMA_CM_EVENT_DISCONNECTED)
            errx(1, "%s", rdma_event_str(event->event));
        rdma_ack_cm_event(event);
        rdma_disconnect(id);
        rdma_destroy_ep(id);
    }
    rdma_destroy_ep(listener);
}

static void make(char **argv, const struct mistake *mistake)
{
    static uint64_t word;
    struct rdma_cm_id *id = endpoint(argv, 0);
    struct ibv_mr *region = rdma_reg_msgs(id, &word, sizeof word);
    struct ibv_wc completion;

    if (!region)
        err(1, "rdma_reg_msgs");
    struct ibv_sge entry = { (uintptr_t)&word, sizeof word, region->lkey };
    struct ibv_send_wr request = { .opcode = mistake->opcode, .sg_list = &entry, .num_sge = 1 }, *bad;
    if (mistake->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
        request.wr.atomic.rkey = WRONG_KEY;
    else
        request.wr.rdma.rkey = WRONG_KEY;
    check(rdma_connect(id, &parameters), "rdma_connect");
    check(ibv_post_send(id->qp, &request, &bad), "ibv_post_send");
    check(rdma_get_send_comp(id, &completion) != 1, "rdma_get_send_comp");
    printf("%s: %s\n", mistake->name, ibv_wc_status_str(completion.status));
    rdma_disconnect(id);
    rdma_dereg_mr(region);
    rdma_destroy_ep(id);
}

int main(int argc, char **argv)
{
    if (argc != 4)
        errx(2, "usage: refusals ADDRESS PORT server|client");
    if (strcmp(argv[3], "server") == 0) {
        serve(argv);
        return 0;
    }
    for (size_t i = 0; i < COUNT(MISTAKES); i++)
        make(argv, &MISTAKES[i]);
    return 0;
}
