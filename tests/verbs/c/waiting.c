/* What waiting and small messages cost. Nothing here is judged by the wall clock. */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "../../support/c/lib/case.h"

#define SMALL 64

static void start_pingpong(struct side *s)
{
    connect_sides(s);
    post_recv(s, 0, KiB, SMALL);
    meet(s);
}

static void pingpong(struct side *s, unsigned round_trips)
{
    for (unsigned i = 0; i < 2 * round_trips; i++) {
        if (i % 2 == s->requester) {
            fill(s->buffer, SMALL, i);
            perform(s, IBV_WR_SEND, .length = SMALL, .flags = i % 4 < 2 ? IBV_SEND_INLINE : 0);
        } else {
            expect_message(s, 0, KiB, SMALL, i);
            post_recv(s, 0, KiB, SMALL);
        }
    }
}

static void report_system_call(int signal, siginfo_t *info, void *context)
{
    (void)signal, (void)context;
    fail("the data path made system call %d", info->si_syscall);
}

#define ALLOW_IF(value) \
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, 0, 1), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)
#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))

/* For the calling thread only. It may still yield, read the clock, report a failure and park. */
static void forbid_system_calls(void)
{
    struct sock_filter rules[] = {
        LOAD(nr),
        ALLOW_IF(SYS_sched_yield),
        ALLOW_IF(SYS_clock_gettime),
        ALLOW_IF(SYS_exit_group),
        ALLOW_IF(SYS_rt_sigsuspend),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_write, 0, 3),
        LOAD(args[0]),
        ALLOW_IF(STDERR_FILENO),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_TRAP),
    };

    OK(sigaction(SIGSYS, &(struct sigaction){ .sa_sigaction = report_system_call, .sa_flags = SA_SIGINFO },
                 NULL));
    OK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    OK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){ COUNT(rules), rules }));
}

static atomic_bool confined_pingpong_done;

static void *confined_pingpong(void *side)
{
    sigset_t all;

    /* The first messages may set things up. */
    pingpong(side, 100);
    forbid_system_calls();
    pingpong(side, 3000);
    confined_pingpong_done = true;
    /* Ending a thread takes system calls, so this one stays until the process ends. */
    sigfillset(&all);
    sigsuspend(&all);
    return NULL;
}

PAIR(small_sends_make_no_system_call)
{
    pthread_t thread;

    start_pingpong(s);
    OK(pthread_create(&thread, NULL, confined_pingpong, s));
    WAIT_UNTIL(confined_pingpong_done);
}

/* Spinning until the end of each time slice would take at least 750 us of CPU for every message. */
PAIR(pollers_share_one_core)
{
    const unsigned round_trips = 1000;
    cpu_set_t cores;

    const int mine = sched_getcpu();

    tell(s, mine);
    const int theirs = hear(s);

    CPU_ZERO(&cores);
    CPU_SET(s->requester ? mine : theirs, &cores);
    OK(sched_setaffinity(0, sizeof(cores), &cores));
    start_pingpong(s);
    const double before = cpu_seconds_of(getpid());

    pingpong(s, round_trips);
    const double each = (cpu_seconds_of(getpid()) - before) / round_trips;

    note("%.0f us of CPU for each round trip", each * 1e6);
    CHECK(each < 400e-6);
}

PAIR(idle_fabric_uses_no_cpu)
{
    s->channel = MADE(ibv_create_comp_channel(s->context));
    start_pingpong(s);
    pingpong(s, 10);
    OK(ibv_req_notify_cq(s->recv_cq, 0));
    meet(s);
    sleep_ms(200);
    const pid_t pid = daemon_pid();
    const double own = cpu_seconds_of(getpid()), daemon = cpu_seconds_of(pid);

    CHECK(!readable_within(s->channel->fd, 1000));
    const double own_used = cpu_seconds_of(getpid()) - own, daemon_used = cpu_seconds_of(pid) - daemon;

    /* A timer that merely woke every millisecond would take several times this. */
    note("in a second, this process used %.0f us and the daemon %.0f us", own_used * 1e6, daemon_used * 1e6);
    CHECK(own_used < 2e-3 && daemon_used < 2e-3);
}
