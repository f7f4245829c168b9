/*
 * A source of events for an event loop to wait on. It links to no RDMA library, and loads them itself.
 *
 * A thread causes each event as soon as an earlier one has been taken, while the loop is still on its way
 * back to sleep. So a lost wake-up stops everything, and after a while the rig ends the program.
 */
#pragma once

#include <stdbool.h>

struct rig;

/* `kind` is "completions", "async" or "cm". */
struct rig *rig_open(const char *kind, bool blocks);
int rig_fd(const struct rig *rig);
/* Causes `rounds` events, with up to `window` of them waiting. */
void rig_start(struct rig *rig, unsigned rounds, unsigned window);
/* Reads one event from the descriptor and deals with it. Returns 0, EAGAIN or EINTR. */
int rig_take(struct rig *rig);
bool rig_is_done(const struct rig *rig);
/* Prints how many rounds there were, and unloads the libraries. */
void rig_close(struct rig *rig);
