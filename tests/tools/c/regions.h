/* Registered buffers on the heap, whose bounds and lifetimes the tools know. */
#pragma once

#include "../../support/c/lib/case.h"

#define WHOLE(region) (&(struct ibv_sge){ (uintptr_t)(region)->addr, (region)->length, (region)->lkey })
/* The fields of a request whose only buffer is a region. */
#define USING(region) .sges = WHOLE(region), .sge_count = 1

/* Registered memory that has never been written. */
static inline struct ibv_mr *fresh_region(struct side *s, size_t length, int access)
{
    return MADE(ibv_reg_mr(s->pd, MADE(malloc(length)), length, access));
}

static inline struct ibv_mr *filled_region(struct side *s, size_t length, unsigned seed)
{
    struct ibv_mr *region = fresh_region(s, length, IBV_ACCESS_LOCAL_WRITE);

    fill(region->addr, length, seed);
    return region;
}

static inline void free_region(struct ibv_mr *region)
{
    void *bytes = region->addr;

    OK(ibv_dereg_mr(region));
    free(bytes);
}

static inline void await_sends(struct side *s, int count)
{
    while (count--)
        expect_send(s, 0, IBV_WC_SUCCESS);
}
