/* Usage: copies local|global LIBRARY...
 * Loads the libraries in order. Each that is a libibverbs must then carry a datagram from a QP to itself. */

#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define NEED(condition) ((condition) ? (void)0 : fail(#condition))
#define VERB(name) ((__typeof__(&(name)))dlsym(library, #name))

enum { GRH = 40, QKEY = 7, MOST_LIBRARIES = 8 };

static void fail(const char *what)
{
    fprintf(stderr, "failed: %s\n", what);
    exit(1);
}

static struct ibv_qp *ready_qp(void *library, struct ibv_pd *pd, struct ibv_cq *cq)
{
    struct ibv_qp_init_attr init = {
        .send_cq = cq, .recv_cq = cq, .cap = { 1, 1, 1, 1, 0 }, .qp_type = IBV_QPT_UD
    };
    struct ibv_qp *qp = VERB(ibv_create_qp)(pd, &init);
    NEED(qp);
    struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT, .port_num = 1, .qkey = QKEY };
    NEED(!VERB(ibv_modify_qp)(qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY));
    attr.qp_state = IBV_QPS_RTR;
    NEED(!VERB(ibv_modify_qp)(qp, &attr, IBV_QP_STATE));
    attr.qp_state = IBV_QPS_RTS;
    NEED(!VERB(ibv_modify_qp)(qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN));
    return qp;
}

static void send_to_self(void *library)
{
    static struct {
        char out[8], in[GRH + 8];
    } bytes;
    struct ibv_device **devices = VERB(ibv_get_device_list)(NULL);
    NEED(devices && devices[0]);
    struct ibv_context *context = VERB(ibv_open_device)(devices[0]);
    NEED(context);
    struct ibv_port_attr port = { 0 };
    NEED(!VERB(ibv_query_port)(context, 1, (struct _compat_ibv_port_attr *)&port));
    struct ibv_pd *pd = VERB(ibv_alloc_pd)(context);
    struct ibv_cq *cq = VERB(ibv_create_cq)(context, 2, NULL, NULL, 0);
    struct ibv_mr *mr = VERB(ibv_reg_mr)(pd, &bytes, sizeof(bytes), IBV_ACCESS_LOCAL_WRITE);
    struct ibv_ah *ah = VERB(ibv_create_ah)(pd, &(struct ibv_ah_attr){ .dlid = port.lid, .port_num = 1 });
    NEED(cq && mr && ah);
    struct ibv_qp *qp = ready_qp(library, pd, cq);

    memset(&bytes, 0, sizeof(bytes));
    snprintf(bytes.out, sizeof(bytes.out), "arrived");
    struct ibv_sge in = { (uintptr_t)bytes.in, sizeof(bytes.in), mr->lkey };
    struct ibv_sge out = { (uintptr_t)bytes.out, sizeof(bytes.out), mr->lkey };
    struct ibv_recv_wr receive = { .sg_list = &in, .num_sge = 1 }, *bad_receive;
    struct ibv_send_wr send = { .sg_list = &out, .num_sge = 1, .opcode = IBV_WR_SEND }, *bad_send;
    send.wr.ud.ah = ah;
    send.wr.ud.remote_qpn = qp->qp_num;
    send.wr.ud.remote_qkey = QKEY;
    NEED(!ibv_post_recv(qp, &receive, &bad_receive) && !ibv_post_send(qp, &send, &bad_send));
    struct ibv_wc completion;
    while (ibv_poll_cq(cq, 1, &completion) == 0)
        continue;
    NEED(completion.status == IBV_WC_SUCCESS);
    puts(bytes.in + GRH);
}

int main(int argc, char **argv)
{
    void *libraries[MOST_LIBRARIES];
    int count = 0;
    for (int at = 1; at + 1 < argc && count < MOST_LIBRARIES; at += 2) {
        libraries[count] =
            dlopen(argv[at + 1], RTLD_NOW | (strcmp(argv[at], "global") ? RTLD_LOCAL : RTLD_GLOBAL));
        NEED(libraries[count]);
        count++;
    }
    for (int at = 0; at < count; at++)
        send_to_self(libraries[at]);
    return 0;
}
