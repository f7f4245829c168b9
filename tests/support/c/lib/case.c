/* verbs CASE rc|uc|ud PLACEMENT HOST plays a case; with no arguments it lists them. */
#define LIBRARY
#include "case.h"

#include <limits.h>
#include <pthread.h>
#include <spawn.h>
#include <stdatomic.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>

static struct test_case {
    const char *name;
    enum role role;
    void (*play)(struct side *s);
} cases[512], *chosen;
static size_t case_count;
static char program[PATH_MAX];

static const char *const transports[] = { [IBV_QPT_RC] = "rc", [IBV_QPT_UC] = "uc", [IBV_QPT_UD] = "ud" };

void add_case(const char *name, enum role role, void (*play)(struct side *s))
{
    CHECK(case_count < COUNT(cases));
    cases[case_count++] = (struct test_case){ name, role, play };
}

const char *far_host(unsigned index)
{
    static const char *const hosts[] = { "node9", "node5", "node13", "node10" };

    return hosts[index % COUNT(hosts)];
}

/* Gives `s` one end of a new link, and returns the other. */
static int make_link(struct side *s)
{
    int ends[2];

    OK(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends));
    s->link = ends[0];
    return ends[1];
}

static const char *peer_placement(const struct side *s)
{
    return s->extended ? "extended_peer" : "peer";
}

/* The new process finds its end of the link on its standard input. */
static void spawn_peer(struct side *s, const char *host, const char *name)
{
    const char *argv[] = { "softib",          "exec", host, "--", program, name, transports[s->type],
                           peer_placement(s), host,   NULL };
    posix_spawn_file_actions_t actions;
    int far_end = make_link(s);

    OK(posix_spawn_file_actions_init(&actions));
    OK(posix_spawn_file_actions_adddup2(&actions, far_end, STDIN_FILENO));
    OK(posix_spawnp(&s->peer_pid, argv[0], &actions, NULL, (char **)argv, environ));
    OK(posix_spawn_file_actions_destroy(&actions));
    OK(close(far_end));
}

struct side *start_peer(struct side *s, const char *host, const char *name)
{
    struct side *other = side_beside(s);

    spawn_peer(other, host, name);
    return other;
}

void become_peer(struct side *s, const char *name)
{
    execl(program, program, name, transports[s->type], peer_placement(s), s->host, NULL);
    fail("cannot exec: %s", strerror(errno));
}

static int wait_for(pid_t pid, int options)
{
    int status;

    EQUAL(TEMP_FAILURE_RETRY(waitpid(pid, &status, options)), pid);
    return status;
}

void expect_exit_success(pid_t pid)
{
    check_equal("the other process's wait status", wait_for(pid, 0), 0);
}

void finish_peer(struct side *s)
{
    meet(s);
    expect_exit_success(s->peer_pid);
    close_side(s);
}

void stop_peer(struct side *s)
{
    OK(kill(s->peer_pid, SIGSTOP));
    CHECK(WIFSTOPPED(wait_for(s->peer_pid, WUNTRACED)));
}

void resume_peer(struct side *s)
{
    OK(kill(s->peer_pid, SIGCONT));
}

void kill_peer(struct side *s)
{
    int status;

    OK(kill(s->peer_pid, SIGKILL));
    status = wait_for(s->peer_pid, 0);
    CHECK(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
}

static atomic_bool allows_events;

void allow_events(void)
{
    allows_events = true;
}

static void play(struct side *s)
{
    chosen->play(s);
    mark_line("the end", 0);
    if (chosen->role != ROLE_SOLO)
        meet(s);
    if (!allows_events)
        expect_no_events(s);
}

static void *play_responder(void *side)
{
    open_side(side);
    play(side);
    return NULL;
}

static void play_in_two_threads(struct side *s, bool one_qp)
{
    struct side *responder = new_side(s->host, s->type);
    pthread_t thread;

    responder->lender = s;
    responder->context = s->context;
    responder->link = make_link(s);
    responder->one_qp = s->one_qp = one_qp;
    if (one_qp)
        responder->pd = s->pd;
    OK(pthread_create(&thread, NULL, play_responder, responder));
    play(s);
    OK(pthread_join(thread, NULL));
    close_side(responder);
}

static void play_in_two_processes(struct side *s, const char *host)
{
    spawn_peer(s, host, chosen->name);
    play(s);
    expect_exit_success(s->peer_pid);
}

static void report_hang(int signal)
{
    (void)signal;
    fail("stuck here");
}

/* A verb that never returns is reported with its line, shortly before the harness would give up. */
static void start_watchdog(void)
{
    struct sigevent event = { .sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGRTMIN };
    timer_t timer;

    CHECK(signal(SIGRTMIN, report_hang) != SIG_ERR);
    OK(timer_create(CLOCK_MONOTONIC, &event, &timer));
    OK(timer_settime(timer, 0, &(struct itimerspec){ .it_value.tv_sec = 5 * DEADLINE_SECONDS / 2 }, NULL));
}

static void choose_case(const char *name)
{
    for (chosen = cases; strcmp(chosen->name, name);)
        if (++chosen == cases + case_count)
            fail("there is no case %s", name);
}

static enum ibv_qp_type parse_transport(const char *name)
{
    for (size_t type = 0; type < COUNT(transports); type++)
        if (transports[type] && !strcmp(transports[type], name))
            return type;
    fail("there is no transport %s", name);
}

int main(int argc, char **argv)
{
    if (argc != 5) {
        for (size_t i = 0; i < case_count; i++)
            if (cases[i].role != ROLE_PEER)
                puts(cases[i].name);
        return argc != 1;
    }

    const char *placement = argv[3];
    struct side *s = new_side(argv[4], parse_transport(argv[2]));

    CHECK(readlink("/proc/self/exe", program, sizeof(program) - 1) > 0);
    choose_case(argv[1]);
    start_watchdog();
    s->extended = strstr(placement, "extended");
    s->requester = !strstr(placement, "peer");
    if (!s->requester) {
        OK(prctl(PR_SET_PDEATHSIG, SIGKILL));
        s->link = STDIN_FILENO;
    }
    open_side(s);

    if (!s->requester || chosen->role == ROLE_SOLO)
        play(s);
    else if (!strcmp(placement, "one_process") || !strcmp(placement, "itself"))
        play_in_two_threads(s, !strcmp(placement, "itself"));
    else
        play_in_two_processes(s, strcmp(placement, "one_host") ? far_host(0) : s->host);
    close_side(s);
    report_payload();
    return 0;
}
