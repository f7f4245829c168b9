/* A program whose files and address space are limited. */
#include <sys/resource.h>

#include "../../support/c/lib/case.h"

#define PEERS 150

PEER(receiver)
{
    connect_sides(s);
    pass_message(s, 1000, 1);
}

SOLO(many_peers_in_little_address_space)
{
    const rlim_t most = (rlim_t)512 * MiB;
    struct side *peers[PEERS];

    for (unsigned n = 0; n < PEERS; n++) {
        peers[n] = start_peer(s, far_host(n), "receiver");
        peers[n]->requester = true;
    }
    OK(setrlimit(RLIMIT_AS, &(struct rlimit){ most, most }));
    FOR_EACH(peer, peers) {
        connect_sides(*peer);
        pass_message(*peer, 1000, 1);
    }
    FOR_EACH(peer, peers)
        finish_peer(*peer);
}

/* The fabric's own limit bounds a device's queues. Past it a verb fails, and what exists goes on working. */
SOLO(queues_past_the_limit_on_files)
{
    struct ibv_srq_init_attr large = { .attr = { .max_wr = 16384, .max_sge = 1 } };
    struct ibv_srq *queues[16];
    size_t made = 0;

    connect_locally(s, s);
    pass_locally(s, s, 1000, 1);
    while ((queues[made] = ibv_create_srq(s->pd, &large)))
        CHECK(++made < COUNT(queues));
    EQUAL(errno, ENOMEM);
    explained("ibv_create_srq|ulimit -f");
    CHECK(made > 0);
    pass_locally(s, s, 1000, 2);
    while (made)
        OK(ibv_destroy_srq(queues[--made]));
}
