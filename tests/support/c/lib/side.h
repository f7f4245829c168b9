/* One end of a connection: its verbs objects, and a socket to the other end. */
#pragma once

#include <infiniband/verbs.h>
#include <sys/types.h>

#include "check.h"

#define BUFFER_SIZE (2 * MiB)
#define QUEUE_DEPTH 128
#define MAX_SGE 8
#define MAX_INLINE 220
#define QKEY 0x11223344
#define MULTICAST_QPN 0xffffff
#define GRH_SIZE 40u
#define UD_MTU 4096u
#define REMOTE_RIGHTS (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC)
#define ALL_RIGHTS (IBV_ACCESS_LOCAL_WRITE | REMOTE_RIGHTS)

/* Memory as a remote request names it. */
struct region {
    uint64_t addr;
    uint32_t rkey;
};

struct address {
    /* As `softib log` writes it: "node9 QP 0x12". */
    char name[48];
    uint16_t lid;
    union ibv_gid gid;
    uint32_t qpn, psn;
    struct region buffer;
};

struct side {
    bool requester;
    /* Post with ibv_wr_* and poll with ibv_start_poll. */
    bool extended;
    /* Both sides use one QP, which is connected to itself. */
    bool one_qp;
    const char *host;
    int link;
    pid_t peer_pid;
    /* The side that owns whichever of the objects below are the same as its own. */
    struct side *lender;

    /* What create_qp and move_to will use. Cases change these first. */
    enum ibv_qp_type type;
    int cq_size;
    struct ibv_qp_init_attr_ex init;
    struct ibv_qp_attr attr;

    struct ibv_context *context;
    struct ibv_pd *pd;
    uint8_t *buffer;
    struct ibv_mr *mr;
    struct ibv_comp_channel *channel;
    struct ibv_cq *send_cq, *recv_cq;
    struct ibv_srq *srq;
    struct ibv_qp *qp;
    struct ibv_ah *ah;
    struct address local, remote;
};

struct ibv_context *open_device(const char *name);
void *map_zeroes(size_t length);
/* One page between two others, so that the hole which it leaves is too small for another mapping. */
uint8_t *lone_page(void);

struct side *new_side(const char *host, enum ibv_qp_type type);
/* Opens hca0, a domain and the buffer, unless the side has them already. */
void open_side(struct side *s);
/* A further side in the same domain, with the same buffer, SRQ and link, and no QP yet. */
struct side *side_beside(struct side *s);
/* Destroys what the side owns, checking that no completion is left over. */
void close_side(struct side *s);

struct ibv_cq *create_cq(struct side *s, int size);
void create_srq(struct side *s, uint32_t depth);
/* Makes any missing CQ too. */
void create_qp(struct side *s);
void destroy_qp(struct side *s);
/* Points s->attr at `remote`. */
void aim_at(struct side *s, const struct address *remote);
/* Has a connected UD side send to a group. */
void aim_at_group(struct side *s, union ibv_gid mgid, uint16_t mlid);
/* create_qp, then learns the other side's address. The QP stays in Reset. */
void introduce(struct side *s);

int required_attributes(enum ibv_qp_type type, enum ibv_qp_state state);
int try_modify(struct side *s, enum ibv_qp_state state, int attributes);
void move_to(struct side *s, enum ibv_qp_state state);
/* From Reset, through each state up to `last`. */
void raise_to(struct side *s, enum ibv_qp_state last);
enum ibv_qp_state state_of(struct side *s);
struct ibv_port_attr query_port(struct side *s);

/* Both sides call these together. */
void make_ready(struct side *s);
void connect_sides(struct side *s);
void reconnect(struct side *s);
void meet(struct side *s);
/* Returns the responder's region on both sides; the requester's arguments are ignored. */
struct region share(struct side *s, const void *addr, uint32_t rkey);

/* Connects two sides that one thread drives. They may be the same. */
void connect_locally(struct side *a, struct side *b);
/* Makes a lost packet an error within milliseconds. */
void give_up_quickly(struct side *s);

void tell(struct side *s, uint64_t value);
uint64_t hear(struct side *s);

#ifndef LIBRARY
#define create_qp(...) (HERE, create_qp(__VA_ARGS__))
#define move_to(...) (HERE, move_to(__VA_ARGS__))
#define raise_to(...) (HERE, raise_to(__VA_ARGS__))
#define connect_sides(...) (HERE, connect_sides(__VA_ARGS__))
#define reconnect(...) (HERE, reconnect(__VA_ARGS__))
#define meet(...) (HERE, meet(__VA_ARGS__))
#endif
