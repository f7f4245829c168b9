/*
 * rdma_cm ids and their events. In a PAIR the requester connects and the responder listens.
 *
 * What the cases expect is what Linux does (drivers/infiniband/core: ucma.c, cma.c and cm.c).
 */
#pragma once

#include <rdma/rdma_cma.h>

#include "address.h"

#define RESOLVE_MS (DEADLINE_SECONDS * 1000)
/* For look-ups that nobody will answer. */
#define GIVE_UP_MS 50

/* The reasons in a REJ, and the statuses in a SIDR_REP, which events carry as their status. */
enum { REJ_TIMEOUT = 4, REJ_INVALID_SERVICE_ID = 8, REJ_CONSUMER = 28, REJ_VENDOR_OPTION = 35 };
enum { SIDR_UNSUPPORTED = 1, SIDR_REJECTED = 2 };

/* As FAILS, where `softib log` must give the reason. */
#define REFUSED(call, error) (FAILS(call, error), explained("failed with %s", strerrorname_np(error)))
#define EVENT(name) RDMA_CM_EVENT_##name
#define PARAM(...) (&(struct rdma_conn_param){ __VA_ARGS__ })

/* An event that has been acknowledged already. */
struct event {
    struct rdma_cm_event cm;
    uint8_t data[256];
    size_t data_length;
};

/* This thread's channel, which new ids use. */
struct rdma_event_channel *main_channel(void);
enum rdma_port_space port_space(const struct side *s);
struct rdma_cm_id *new_id(struct side *s);
/* With the QP that add_qp gave it. */
void destroy_id(struct rdma_cm_id *id);

struct event next_event(struct rdma_event_channel *channel);
/* An event with a status other than 0 must have its reason in `softib log`. */
void check_event(const struct event *event, enum rdma_cm_event_type type, int status);
/* The next event on the id's channel is this one, for this id or for a request to it. */
struct event expect(struct rdma_cm_id *id, enum rdma_cm_event_type type, int status);
/* Waits until an event is there, and leaves it. */
void await_event(struct rdma_event_channel *channel);
void expect_quiet(struct rdma_event_channel *channel);

int try_bind(struct rdma_cm_id *id, union endpoint address);
int try_resolve(struct rdma_cm_id *id, union endpoint address, int timeout_ms);
int try_flag(struct rdma_cm_id *id, int option, int value);
struct rdma_cm_id *bound_to(struct side *s, union endpoint address);
struct rdma_cm_id *listen_at(struct side *s, union endpoint address);
union endpoint local_address(struct rdma_cm_id *id);
void resolve_address(struct rdma_cm_id *id, union endpoint address);
void resolve_route(struct rdma_cm_id *id);
/* An id with a route and no QP. */
struct rdma_cm_id *route_to(struct side *s, union endpoint address);
/* The route of an id, as RDMA_OPTION_IB_PATH takes it. */
struct ibv_path_data path_of(struct rdma_cm_id *id);
int try_path(struct rdma_cm_id *id, struct ibv_path_data path);
/* Like route_to, but the path's packets have the least lifetime, which makes every CM timer its shortest. */
struct rdma_cm_id *short_route_to(struct side *s, union endpoint address);

/* A side with a domain, a buffer and CQs on the id's device. destroy_id closes it. */
struct side *add_side(struct side *s, struct rdma_cm_id *id);
/* The same, with a QP from rdma_create_qp. Returns the id. */
struct rdma_cm_id *add_qp(struct side *s, struct rdma_cm_id *id);
struct side *side_of(struct rdma_cm_id *id);
struct ibv_qp_attr attributes_of(struct rdma_cm_id *id);
/* Aims the id's UD QP at what a SIDR reply or a join has found. */
void aim_datagrams(struct rdma_cm_id *id, struct event *event);

/* The responder listens on its own address and tells the requester, which gets a route and a QP. */
struct rdma_cm_id *open_listener(struct side *s);
struct rdma_cm_id *find_listener(struct side *s);
/* The next request, whose id is given a QP. */
struct event take_request(struct side *s, struct rdma_cm_id *listener);
/* These return when the connection is established. A NULL `param` stands for librdmacm's defaults. */
struct event connect_id(struct rdma_cm_id *id, struct rdma_conn_param *param);
void accept_id(struct rdma_cm_id *id, struct rdma_conn_param *param);
struct rdma_cm_id *accept_next(struct side *s, struct rdma_cm_id *listener);
struct rdma_cm_id *connect_to(struct side *s, union endpoint address);
/* Whether rdma_init_qp_attr can say how to take a QP to RTR. */
bool has_qp_attributes(struct rdma_cm_id *id);
/* Waits until a request has been withdrawn. No event tells of that, but accepting it fails. */
void await_withdrawal(struct rdma_cm_id *id);
/* A request to this address is refused as one is where nobody listens. */
void expect_no_listener(struct side *s, union endpoint address);

/* Both sides call these together. The listener is gone when `establish` returns. */
struct rdma_cm_id *establish(struct side *s);
/* Passes a message to the responder, and on RC one back. */
void exchange(struct rdma_cm_id *id);
/* An exchange, and then the end of the id. */
void use_up(struct side *s, struct rdma_cm_id *id);

#ifndef LIBRARY
#define next_event(...) (HERE, next_event(__VA_ARGS__))
#define check_event(...) (HERE, check_event(__VA_ARGS__))
#define expect(...) (HERE, expect(__VA_ARGS__))
#define await_event(...) (HERE, await_event(__VA_ARGS__))
#define expect_quiet(...) (HERE, expect_quiet(__VA_ARGS__))
#define bound_to(...) (HERE, bound_to(__VA_ARGS__))
#define listen_at(...) (HERE, listen_at(__VA_ARGS__))
#define resolve_address(...) (HERE, resolve_address(__VA_ARGS__))
#define route_to(...) (HERE, route_to(__VA_ARGS__))
#define take_request(...) (HERE, take_request(__VA_ARGS__))
#define connect_id(...) (HERE, connect_id(__VA_ARGS__))
#define accept_id(...) (HERE, accept_id(__VA_ARGS__))
#define accept_next(...) (HERE, accept_next(__VA_ARGS__))
#define connect_to(...) (HERE, connect_to(__VA_ARGS__))
#define expect_no_listener(...) (HERE, expect_no_listener(__VA_ARGS__))
#define establish(...) (HERE, establish(__VA_ARGS__))
#define use_up(...) (HERE, use_up(__VA_ARGS__))
#endif
