/* An RDMA write from a QP to itself. It is linked statically, so no preloaded library can reach it. */
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LENGTH = 65536 };

static char memory[2][LENGTH];

static void require(int holds, const char *what)
{
    if (!holds) {
        printf("failed: %s\n", what);
        exit(1);
    }
}

static void connect_to_itself(struct ibv_qp *qp)
{
    struct ibv_port_attr port;

    require(!ibv_query_port(qp->context, 1, &port), "ibv_query_port");
    struct ibv_qp_attr attributes = {
        .qp_state = IBV_QPS_INIT,
        .port_num = 1,
        .qp_access_flags = IBV_ACCESS_REMOTE_WRITE,
        .path_mtu = port.active_mtu,
        .dest_qp_num = qp->qp_num,
        .ah_attr = { .dlid = port.lid, .port_num = 1 },
    };
    const int steps[] = {
        IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
        IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN,
        IBV_QP_SQ_PSN,
    };

    for (int step = 0; step < 3; step++, attributes.qp_state++)
        require(!ibv_modify_qp(qp, &attributes, IBV_QP_STATE | steps[step]), "ibv_modify_qp");
}

int main(void)
{
    struct ibv_device **devices = ibv_get_device_list(NULL);

    require(devices && devices[0], "there is a device");
    struct ibv_context *context = ibv_open_device(devices[0]);

    require(context != NULL, "ibv_open_device");
    struct ibv_pd *pd = ibv_alloc_pd(context);
    struct ibv_cq *cq = ibv_create_cq(context, 1, NULL, NULL, 0);

    require(pd && cq, "a domain and a CQ");
    struct ibv_mr *mr =
        ibv_reg_mr(pd, memory, sizeof(memory), IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
    struct ibv_qp_init_attr wanted = {
        .send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_UC, .cap = { .max_send_wr = 1, .max_send_sge = 1 }
    };
    struct ibv_qp *qp = ibv_create_qp(pd, &wanted);

    require(mr && qp, "a region and a QP");
    connect_to_itself(qp);
    for (int i = 0; i < LENGTH; i++)
        memory[0][i] = (char)(i % 127 + 1);

    struct ibv_sge source = { (uintptr_t)memory[0], LENGTH, mr->lkey };
    struct ibv_send_wr *refused, request = {
        .sg_list = &source,
        .num_sge = 1,
        .opcode = IBV_WR_RDMA_WRITE,
        .send_flags = IBV_SEND_SIGNALED,
        .wr.rdma = { (uintptr_t)memory[1], mr->rkey },
    };
    struct ibv_wc completion;

    require(!ibv_post_send(qp, &request, &refused), "ibv_post_send");
    while (ibv_poll_cq(cq, 1, &completion) == 0)
        ;
    require(completion.status == IBV_WC_SUCCESS, "the write");
    require(!memcmp(memory[0], memory[1], LENGTH), "the bytes are the same");
    printf("%d bytes arrived through %s\n", LENGTH, ibv_get_device_name(devices[0]));
    return 0;
}
