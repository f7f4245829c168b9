// One datagram, with an address that the test chooses.
//   datagram                                    prints its QP's number, and then what arrives
//   datagram QPN DLID [DGID HOP_LIMIT]          sends
#include <arpa/inet.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MUST(holds) ((holds) ? (void)0 : (perror(#holds), exit(1)))
#define QKEY 0x11

int main(int argc, char **argv)
{
    static struct {
        struct ibv_grh grh;
        char text[16];
    } buffer;
    struct ibv_context *context = ibv_open_device(ibv_get_device_list(NULL)[0]);
    MUST(context);
    struct ibv_pd *pd = ibv_alloc_pd(context);
    struct ibv_cq *cq = ibv_create_cq(context, 2, NULL, NULL, 0);
    struct ibv_mr *mr = ibv_reg_mr(pd, &buffer, sizeof buffer, IBV_ACCESS_LOCAL_WRITE);
    struct ibv_qp_init_attr shape = {
        .send_cq = cq, .recv_cq = cq, .cap = { 1, 1, 1, 1 }, .qp_type = IBV_QPT_UD
    };
    struct ibv_qp *qp = ibv_create_qp(pd, &shape);
    MUST(mr && qp);
    struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT, .port_num = 1, .qkey = QKEY };
    MUST(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_PORT | IBV_QP_QKEY | IBV_QP_PKEY_INDEX));
    attr.qp_state = IBV_QPS_RTR;
    MUST(!ibv_modify_qp(qp, &attr, IBV_QP_STATE));
    attr.qp_state = IBV_QPS_RTS;
    MUST(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN));

    if (argc == 1) {
        struct ibv_sge room = { (uintptr_t)&buffer, sizeof buffer, mr->lkey };
        struct ibv_recv_wr receive = { .sg_list = &room, .num_sge = 1 }, *bad;
        MUST(!ibv_post_recv(qp, &receive, &bad));
        printf("QP %u\n", qp->qp_num);
        fflush(stdout);
    } else {
        struct ibv_ah_attr address = { .dlid = atoi(argv[2]), .port_num = 1, .is_global = argc == 5 };
        if (address.is_global) {
            MUST(inet_pton(AF_INET6, argv[3], &address.grh.dgid) == 1);
            address.grh.hop_limit = atoi(argv[4]);
        }
        strcpy(buffer.text, "hello");
        struct ibv_sge text = { (uintptr_t)buffer.text, sizeof buffer.text, mr->lkey };
        struct ibv_send_wr *bad, send = {
            .sg_list = &text,
            .num_sge = 1,
            .opcode = IBV_WR_SEND,
            .send_flags = IBV_SEND_SIGNALED,
            .wr.ud = { ibv_create_ah(pd, &address), atoi(argv[1]), QKEY },
        };
        MUST(send.wr.ud.ah && !ibv_post_send(qp, &send, &bad));
    }

    struct ibv_wc wc;
    while (ibv_poll_cq(cq, 1, &wc) == 0)
        usleep(1000);
    MUST(wc.status == IBV_WC_SUCCESS);
    if (argc == 1) {
        char sgid[INET6_ADDRSTRLEN];
        MUST(wc.wc_flags & IBV_WC_GRH);
        inet_ntop(AF_INET6, &buffer.grh.sgid, sgid, sizeof sgid);
        printf("%s from %s by LID %u with hop limit %u\n", buffer.text, sgid, wc.slid, buffer.grh.hop_limit);
    }
    return 0;
}
