// idle_sender LID COUNT SCRIPT: sends COUNT empty datagrams to a port, runs SCRIPT, and stays with its device
// open.

#include <assert.h>
#include <infiniband/verbs.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static void move_to(struct ibv_qp *qp, enum ibv_qp_state state, int mask)
{
    struct ibv_qp_attr attributes = { .qp_state = state, .port_num = 1 };
    int error = ibv_modify_qp(qp, &attributes, IBV_QP_STATE | mask);
    assert(!error);
}

int main(int count, char **arguments)
{
    assert(count == 4);
    struct ibv_context *context = ibv_open_device(ibv_get_device_list(NULL)[0]);
    struct ibv_pd *pd = ibv_alloc_pd(context);
    struct ibv_cq *cq = ibv_create_cq(context, 1, NULL, NULL, 0);
    struct ibv_qp_init_attr request = {
        .send_cq = cq, .recv_cq = cq, .cap = { .max_send_wr = 1 }, .qp_type = IBV_QPT_UD, .sq_sig_all = 1
    };
    struct ibv_qp *qp = ibv_create_qp(pd, &request);
    move_to(qp, IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY);
    move_to(qp, IBV_QPS_RTR, 0);
    move_to(qp, IBV_QPS_RTS, IBV_QP_SQ_PSN);

    struct ibv_ah_attr address = { .dlid = (uint16_t)strtol(arguments[1], NULL, 10), .port_num = 1 };
    struct ibv_send_wr send = { .opcode = IBV_WR_SEND, .wr.ud = { ibv_create_ah(pd, &address), 2, 0 } };
    for (long left = strtol(arguments[2], NULL, 10); left > 0; left--) {
        struct ibv_send_wr *refused;
        struct ibv_wc completion;
        int error = ibv_post_send(qp, &send, &refused);
        assert(!error);
        while (ibv_poll_cq(cq, 1, &completion) == 0) {
        }
        assert(completion.status == IBV_WC_SUCCESS);
    }
    char *shell[] = { "sh", "-c", arguments[3], NULL };
    pid_t child;
    int status = posix_spawnp(&child, "sh", NULL, NULL, shell, environ);
    if (status != 0 || waitpid(child, &status, 0) != child || status != 0) {
        return 1;
    }
    puts("idle");
    fflush(stdout);
    pause();
}
