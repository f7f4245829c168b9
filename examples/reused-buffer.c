/*
 * A bug that most adapters hide: the buffer is filled again before its send has completed.
 *
 *     cc -g -o reused-buffer reused-buffer.c -libverbs && softib run -- ./reused-buffer
 */
#include <err.h>
#include <infiniband/verbs.h>
#include <stdio.h>

static void *need(void *object, const char *what)
{
    if (!object)
        err(2, "%s", what);
    return object;
}

/* Connects a QP to itself. */
static void loop_back(struct ibv_qp *qp)
{
    struct ibv_port_attr port;

    if (ibv_query_port(qp->context, 1, &port))
        errx(2, "ibv_query_port failed");
    struct ibv_qp_attr attr = { .port_num = 1,
                                .path_mtu = IBV_MTU_1024,
                                .dest_qp_num = qp->qp_num,
                                .ah_attr = { .dlid = port.lid, .port_num = 1 } };
    const int masks[] = { [IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
                          [IBV_QPS_RTR] = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN,
                          [IBV_QPS_RTS] = IBV_QP_SQ_PSN };

    for (attr.qp_state = IBV_QPS_INIT; attr.qp_state <= IBV_QPS_RTS; attr.qp_state++)
        if (ibv_modify_qp(qp, &attr, IBV_QP_STATE | masks[attr.qp_state]))
            errx(2, "ibv_modify_qp failed");
}

int main(void)
{
    static struct {
        char sent[8], received[8];
    } buffers = { .sent = "first" };
    struct ibv_device **devices = need(ibv_get_device_list(NULL), "ibv_get_device_list");
    struct ibv_context *context = need(ibv_open_device(need(*devices, "no device")), "ibv_open_device");
    struct ibv_pd *pd = need(ibv_alloc_pd(context), "ibv_alloc_pd");
    struct ibv_cq *cq = need(ibv_create_cq(context, 2, NULL, NULL, 0), "ibv_create_cq");
    struct ibv_mr *mr = need(ibv_reg_mr(pd, &buffers, sizeof(buffers), IBV_ACCESS_LOCAL_WRITE), "ibv_reg_mr");
    struct ibv_qp_init_attr init = {
        .send_cq = cq, .recv_cq = cq, .cap = { 1, 1, 1, 1, 0 }, .qp_type = IBV_QPT_UC
    };
    struct ibv_qp *qp = need(ibv_create_qp(pd, &init), "ibv_create_qp");
    struct ibv_sge from = { (uintptr_t)buffers.sent, 8, mr->lkey },
                   to = { (uintptr_t)buffers.received, 8, mr->lkey };
    struct ibv_recv_wr receive = { .sg_list = &to, .num_sge = 1 }, *bad_receive;
    struct ibv_send_wr send = { .wr_id = 7, .sg_list = &from, .num_sge = 1, .opcode = IBV_WR_SEND },
                       *bad_send;
    struct ibv_wc wc;

    loop_back(qp);
    if (ibv_post_recv(qp, &receive, &bad_receive) || ibv_post_send(qp, &send, &bad_send))
        errx(2, "could not post");
    snprintf(buffers.sent, sizeof(buffers.sent), "second");
    while (!ibv_poll_cq(cq, 1, &wc))
        ;
    printf("sent \"first\", received \"%s\"\n", buffers.received);
    return 0;
}
