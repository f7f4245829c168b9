/* What a forked child may do. */
#pragma once

#include "../../support/c/lib/case.h"

/* Waits for the child, which must pass. */
void in_a_child(struct side *s, void (*body)(struct side *));
void open_the_device_afresh(struct side *parent);
void close_everything(struct side *s);
