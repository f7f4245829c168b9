/*
 * Named cases, and the processes that play them.
 *
 * Both ends of a PAIR run the same function, and `s->requester` tells them apart. The placement
 * decides where the responder is: another host, another process, another thread, or the same QP.
 * A SOLO runs once, and may start further processes that each play a PEER.
 */
#pragma once

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "work.h"

enum role { ROLE_PAIR, ROLE_SOLO, ROLE_PEER };

void add_case(const char *name, enum role role, void (*play)(struct side *s));

#define DEFINE_CASE(name, role)                               \
    static void case_##name(struct side *s);                  \
    __attribute__((constructor)) static void add_##name(void) \
    {                                                         \
        add_case(#name, role, case_##name);                   \
    }                                                         \
    static void case_##name(struct side *s)
#define PAIR(name) DEFINE_CASE(name, ROLE_PAIR)
#define SOLO(name) DEFINE_CASE(name, ROLE_SOLO)
#define PEER(name) DEFINE_CASE(name, ROLE_PEER)

/* Otherwise a case fails if it leaves an asynchronous event untaken. */
void allow_events(void);

/* Starts a process that plays a PEER on `host`. Returns a side beside `s`, linked to that process. */
struct side *start_peer(struct side *s, const char *host, const char *name);
/* Replaces this process by one that plays another PEER over the same link. */
_Noreturn void become_peer(struct side *s, const char *name);
/* Lets the peer end, checks that it passed, and closes the side. */
void finish_peer(struct side *s);
void stop_peer(struct side *s);
void resume_peer(struct side *s);
void kill_peer(struct side *s);
void expect_exit_success(pid_t pid);
/* One of the default fabric's hosts on other leaves than node1's. */
const char *far_host(unsigned index);

/* What a process holds, from /proc. */
struct holdings {
    long resident_kib, descriptors, mappings, threads;
};

struct holdings holdings_of(pid_t pid);
/* Waits until it holds no more than it did, but for so many mappings and so much memory. */
void expect_flat(const char *who, pid_t pid, struct holdings before, long slack_mappings, long slack_kib);
/* The letter that /proc gives a thread of this process. */
char thread_state(pid_t thread_id);
double cpu_seconds_of(pid_t pid);
pid_t daemon_pid(void);
/* A file of /sys/class/infiniband/hca0/ports/1/counters. */
uint64_t port_counter(const char *name);
