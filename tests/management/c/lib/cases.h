/* The verbs tests' cases, with MADs. */
#pragma once

#include "../../../support/c/lib/case.h"
#include "mad.h"

/* Tells the other side this port's LID, and returns theirs. Call it once the agents are registered. */
static inline uint16_t swap_lids(struct side *s)
{
    tell(s, own_lid());
    return hear(s);
}
