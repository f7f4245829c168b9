/* loops WAY ROUNDS KIND... waits for a rig's events in one way. The libraries are loaded anew for each kind.
 */
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/select.h>
#include <sys/time.h>
#include <unistd.h>

#include "../../support/c/lib/check.h"
#include "rig.h"

static void with_epoll(struct rig *rig, unsigned rounds, unsigned window)
{
    struct epoll_event event = { .events = EPOLLIN | EPOLLET };
    const int epoll = epoll_create1(EPOLL_CLOEXEC);

    OK(epoll_ctl(epoll, EPOLL_CTL_ADD, rig_fd(rig), &event));
    for (rig_start(rig, rounds, window); !rig_is_done(rig);) {
        EQUAL(epoll_wait(epoll, &event, 1, -1), 1);
        EQUAL(event.events, EPOLLIN);
        /* Lets a backlog build up. */
        if (window > 1)
            let_things_settle();
        while (!rig_take(rig))
            ;
    }
    OK(close(epoll));
}

static void edge_triggered(struct rig *rig, unsigned rounds)
{
    with_epoll(rig, rounds, 1);
}

static void edge_triggered_with_a_backlog(struct rig *rig, unsigned rounds)
{
    with_epoll(rig, rounds, 200);
}

/* With one reader, a descriptor that is ready must have an event. */
static void with_poll(struct rig *rig, unsigned rounds)
{
    for (rig_start(rig, rounds, 2); !rig_is_done(rig); OK(rig_take(rig)))
        EQUAL(poll(&(struct pollfd){ .fd = rig_fd(rig), .events = POLLIN }, 1, -1), 1);
}

static void with_select(struct rig *rig, unsigned rounds)
{
    fd_set readable;

    FD_ZERO(&readable);
    FD_SET(rig_fd(rig), &readable);
    for (rig_start(rig, rounds, 2); !rig_is_done(rig); OK(rig_take(rig)))
        EQUAL(select(rig_fd(rig) + 1, &readable, NULL, NULL, NULL), 1);
}

static volatile sig_atomic_t signals_handled;

static void count_signal(int signal)
{
    (void)signal;
    signals_handled = 1;
}

static void signal_every(long microseconds, int flags)
{
    const struct timeval period = { .tv_usec = microseconds };

    OK(sigaction(SIGALRM, &(struct sigaction){ .sa_handler = count_signal, .sa_flags = flags }, NULL));
    OK(setitimer(ITIMER_REAL, &(struct itimerval){ period, period }, NULL));
}

static void restarted(struct rig *rig, unsigned rounds)
{
    signals_handled = 0;
    signal_every(200, SA_RESTART);
    for (rig_start(rig, rounds, 1); !rig_is_done(rig);)
        OK(rig_take(rig));
    signal_every(0, SA_RESTART);
    CHECK(signals_handled);
}

static void interrupted(struct rig *rig, unsigned rounds)
{
    signal_every(200, 0);
    EQUAL(rig_take(rig), EINTR);
    for (rig_start(rig, rounds, 1); !rig_is_done(rig);)
        CHECK(rig_take(rig) != EAGAIN);
    signal_every(0, 0);
}

static void *take_for_ever(void *rig)
{
    while (!rig_take(rig))
        ;
    return NULL;
}

/* The channel works on after each reader's end, wherever that finds it. */
static void cancelled(struct rig *rig, unsigned rounds)
{
    for (unsigned i = 0; i < rounds; i++) {
        pthread_t reader;
        void *result = NULL;

        OK(pthread_create(&reader, NULL, take_for_ever, rig));
        sleep_ms(random_below(200) / 1000.0);
        OK(pthread_cancel(reader));
        OK(pthread_join(reader, &result));
        CHECK(result == PTHREAD_CANCELED);
        for (rig_start(rig, 1, 1); !rig_is_done(rig);)
            OK(rig_take(rig));
    }
}

static const struct way {
    const char *name;
    void (*play)(struct rig *rig, unsigned rounds);
    bool blocks;
} ways[] = {
    { "epoll", edge_triggered, false }, { "backlog", edge_triggered_with_a_backlog, false },
    { "poll", with_poll, false },       { "select", with_select, true },
    { "restarted", restarted, true },   { "interrupted", interrupted, true },
    { "cancelled", cancelled, true },
};

int main(int argc, char **argv)
{
    CHECK(argc > 3);
    FOR_EACH(way, ways) {
        for (char **kind = &argv[3]; *kind && !strcmp(way->name, argv[1]); kind++) {
            struct rig *rig = rig_open(*kind, way->blocks);

            way->play(rig, strtoul(argv[2], NULL, 10));
            rig_close(rig);
        }
    }
    return 0;
}
