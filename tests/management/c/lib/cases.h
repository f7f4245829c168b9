/* The verbs tests' cases, with MADs and with settings that the Rust side gives in the environment. */
#pragma once

#include "../../../verbs/c/lib/case.h"
#include "mad.h"

/* Tells the other side this port's LID, and returns theirs. Call it once the agents are registered. */
static inline uint16_t swap_lids(struct side *s)
{
    tell(s, own_lid());
    return hear(s);
}

static inline unsigned long setting(const char *name, unsigned long otherwise)
{
    const char *value = getenv(name);

    return value ? strtoul(value, NULL, 0) : otherwise;
}

static inline struct ibv_port_attr query_port(struct side *s)
{
    struct ibv_port_attr port;

    OK(ibv_query_port(s->context, 1, &port));
    return port;
}
