/* Programs may fork, exec, use threads and take signals, and the library keeps out of their way. */
#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <glob.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/stat.h>
#include <sys/time.h>

#include "lib/case.h"

static void in_a_child(struct side *s, void (*body)(struct side *))
{
    pid_t child = fork();

    CHECK(child >= 0);
    if (!child) {
        body(s);
        exit(0);
    }
    expect_exit_success(child);
}

static void open_the_device_afresh(struct side *parent)
{
    struct side *s = new_side(parent->host, parent->type);

    open_side(s);
    connect_locally(s, s);
    pass_locally(s, s, 100, 1);
    pass_locally(s, s, 100 * KiB, 2);
    close_side(s);
}

static void run_a_shell(struct side *s)
{
    (void)s;
    execl("/bin/sh", "sh", "-c", "test -d /sys/class/infiniband/hca0", NULL);
    fail("cannot exec");
}

static void close_everything(struct side *s)
{
    (void)s;
    for (int fd = 3; fd < 1024; fd++)
        close(fd);
}

/* As an exit handler would. None of it may reach the parent's objects. */
static void misuse_inherited_objects(struct side *s)
{
    struct ibv_wc wc;

    CHECK(ibv_poll_cq(s->recv_cq, 1, &wc) <= 0);
    CHECK(try_post(s, IBV_WR_SEND, .length = 8));
    CHECK(try_modify(s, IBV_QPS_ERR, 0));
    ibv_destroy_qp(s->qp);
    ibv_destroy_cq(s->recv_cq);
    ibv_dereg_mr(s->mr);
    ibv_close_device(s->context);
}

PAIR(children_do_not_disturb_their_parent)
{
    static void (*const children[])(struct side *) = { open_the_device_afresh, run_a_shell, close_everything,
                                                       misuse_inherited_objects };

    connect_sides(s);
    for (unsigned i = 0; i < COUNT(children); i++) {
        note("child %u", i);
        /* A message waits in each CQ while the child runs. */
        post_recv(s, i, MiB, 100);
        fill(s->buffer, 100, i);
        perform(s, IBV_WR_SEND, .length = 100);
        meet(s);
        in_a_child(s, children[i]);
        expect_message(s, i, MiB, 100, i);
        meet(s);
        pass_message(s, 100 * KiB, i);
        meet(s);
    }
    OK(system("true"));
    pass_message(s, 100, 9);
    explained("fork");
}

/* As Python's subprocess does. The vfork child shares its parent's memory, but not its descriptors. */
static void spawn_by_vfork(void)
{
    const pid_t child = vfork();

    if (!child) {
        closefrom(3);
        _exit(0);
    }
    CHECK(child > 0);
    expect_exit_success(child);
}

static void vfork_and_then_open_the_device(struct side *s)
{
    spawn_by_vfork();
    open_the_device_afresh(s);
}

SOLO(vfork_before_and_after_fork)
{
    connect_locally(s, s);
    spawn_by_vfork();
    pass_locally(s, s, 100 * KiB, 1);
    in_a_child(s, vfork_and_then_open_the_device);
    pass_locally(s, s, 100 * KiB, 2);
    open_the_device_afresh(s);
}

/* Copy-on-write must leave the registered pages with the parent. */
PAIR(writes_reach_the_parent_and_not_the_child)
{
    int release[2] = {-1, -1};
    pid_t child = 0;

    fill(s->buffer, MiB, s->requester);
    connect_sides(s);
    if (!s->requester) {
        OK(pipe(release));
        CHECK((child = fork()) >= 0);
        if (!child) {
            close(release[1]);
            EQUAL(read(release[0], s->buffer, 1), 0);
            check_pattern(s->buffer, MiB, 0);
            _exit(0);
        }
        /* This makes the parent's first page a copy. */
        s->buffer[0] = 0;
    }
    meet(s);
    if (s->requester)
        perform(s, IBV_WR_RDMA_WRITE, .length = MiB);
    meet(s);
    check_pattern(s->buffer, MiB, 1);
    if (!s->requester) {
        close(release[1]);
        expect_exit_success(child);
    }
}

PEER(parent_of_a_lingering_child)
{
    connect_sides(s);
    if (!fork()) {
        char byte;

        /* Until the test closes the link. */
        _exit(read(s->link, &byte, 1));
    }
    tell(s, 0);
    pause();
}

/* The child holds copies of all its parent's descriptors, but is not the parent. */
SOLO(dead_peer_with_a_living_child)
{
    struct side *peer = start_peer(s, far_host(0), "parent_of_a_lingering_child");

    give_up_quickly(peer);
    connect_sides(peer);
    hear(peer);
    kill_peer(peer);
    post(peer, IBV_WR_SEND, .length = 8);
    expect_send(peer, 0, IBV_WC_RETRY_EXC_ERR);
    explained("%s|QP %#x", peer->local.name, peer->remote.qpn);
    close_side(peer);
}

#define THREADS 4

static void in_threads(void *(*body)(void *), void *argument)
{
    pthread_t threads[THREADS];

    FOR_EACH(thread, threads)
        OK(pthread_create(thread, NULL, body, argument));
    FOR_EACH(thread, threads)
        OK(pthread_join(*thread, NULL));
}

#define SHARED_MESSAGES 20000

struct shared_qp {
    struct side *s;
    atomic_uint started, finished;
    atomic_bool seen[SHARED_MESSAGES];
};

static void see_once(struct shared_qp *shared, uint64_t number)
{
    CHECK(number < SHARED_MESSAGES && !atomic_exchange(&shared->seen[number], true));
    shared->finished++;
}

static void *send_on_a_shared_qp(void *argument)
{
    struct shared_qp *shared = argument;
    struct side *s = shared->s;
    uint8_t payload[100];
    struct ibv_sge sge = { (uintptr_t)payload, sizeof(payload), 0 };

    /* Each thread has one request outstanding at a time, but may poll another's completion. */
    for (unsigned number; (number = shared->started++) < SHARED_MESSAGES;) {
        fill(payload, sizeof(payload), number);
        post(s, IBV_WR_SEND_WITH_IMM, .id = number, .imm = number, .flags = IBV_SEND_INLINE, .sges = &sge,
             .sge_count = 1);
        struct ibv_wc wc = next_completion(s, s->send_cq);

        check_status(&wc, IBV_WC_SUCCESS);
        see_once(shared, wc.wr_id);
    }
    return NULL;
}

static void *receive_on_a_shared_qp(void *argument)
{
    struct shared_qp *shared = argument;
    struct side *s = shared->s;

    while (shared->started++ < SHARED_MESSAGES) {
        struct ibv_wc wc = next_completion(s, s->recv_cq);

        check_status(&wc, IBV_WC_SUCCESS);
        check_pattern(s->buffer + wc.wr_id * KiB, 100, be32toh(wc.imm_data));
        count_payload(wc.byte_len);
        see_once(shared, be32toh(wc.imm_data));
        post_recv(s, wc.wr_id, wc.wr_id * KiB, 100);
    }
    return NULL;
}

PAIR(threads_share_a_qp)
{
    struct shared_qp shared = { .s = s };

    connect_sides(s);
    for (unsigned i = 0; !s->requester && i < QUEUE_DEPTH; i++)
        post_recv(s, i, i * KiB, 100);
    in_threads(s->requester ? send_on_a_shared_qp : receive_on_a_shared_qp, &shared);
    EQUAL(shared.finished, SHARED_MESSAGES);
}

static void *make_and_use_objects(void *owner)
{
    for (unsigned i = 0; i < 50; i++) {
        struct side *a = side_beside(owner), *b;

        a->buffer = NULL;
        a->mr = NULL;
        open_side(a);
        b = side_beside(a);
        connect_locally(a, b);
        pass_locally(a, b, 100, i);
        pass_locally(b, a, 20000, i);
        close_side(b);
        close_side(a);
    }
    return NULL;
}

SOLO(threads_share_a_context)
{
    in_threads(make_and_use_objects, s);
}

static void *open_the_device_in_a_thread(void *side)
{
    open_side(side);
    create_qp(side);
    return NULL;
}

/* A thread's death is not its process's. */
PAIR(objects_outlive_the_thread_that_made_them)
{
    struct side *made = new_side(s->host, s->type);
    pthread_t thread;

    OK(pthread_create(&thread, NULL, open_the_device_in_a_thread, made));
    OK(pthread_join(thread, NULL));
    destroy_qp(made);
    made->lender = s;
    made->link = s->link;
    made->requester = s->requester;
    connect_sides(made);
    pass_message(made, 100, 1);
    pass_message(made, MiB, 2);
    meet(made);
    close_side(made);
}

static void *carry_on_alone(void *side)
{
    struct side *s = side;
    char state = 0;

    /* The first thread lingers as a zombie. */
    SPIN_UNTIL(state == 'Z') {
        FILE *file = MADE(fopen("/proc/self/stat", "r"));

        EQUAL(fscanf(file, "%*d %*s %c", &state), 1);
        fclose(file);
    }
    s->mr = MADE(ibv_reg_mr(s->pd, s->buffer, BUFFER_SIZE, ALL_RIGHTS));
    connect_sides(s);
    pass_message(s, 100, 1);
    pass_message(s, MiB, 2);
    meet(s);
    exit(0);
}

PEER(leaderless)
{
    pthread_t thread;

    OK(pthread_create(&thread, NULL, carry_on_alone, s));
    pthread_exit(NULL);
}

SOLO(peer_whose_main_thread_has_ended)
{
    struct side *peer = start_peer(s, far_host(0), "leaderless");

    give_up_quickly(peer);
    connect_sides(peer);
    pass_message(peer, 100, 1);
    pass_message(peer, MiB, 2);
    perform(peer, IBV_WR_RDMA_READ, .length = 100);
    finish_peer(peer);
}

static void *make_objects_in_the_background(void *side)
{
    in_threads(make_and_use_objects, side);
    return NULL;
}

/* The child must not inherit a lock that another thread held at that moment. */
SOLO(fork_among_busy_threads)
{
    pthread_t busy;

    OK(pthread_create(&busy, NULL, make_objects_in_the_background, s));
    for (int i = 0; i < 20; i++)
        in_a_child(s, i % 2 ? open_the_device_afresh : close_everything);
    OK(pthread_join(busy, NULL));
}

/* Any thread of the library's that left SIGUSR1 unblocked would take it, and end the process. */
SOLO(signals_go_to_the_program)
{
    sigset_t usr1;

    connect_locally(s, s);
    pass_locally(s, s, 100, 1);
    sigemptyset(&usr1);
    sigaddset(&usr1, SIGUSR1);
    OK(pthread_sigmask(SIG_BLOCK, &usr1, NULL));
    OK(kill(getpid(), SIGUSR1));
    let_things_settle();
    EQUAL(sigwaitinfo(&usr1, NULL), SIGUSR1);
}

static void ignore_signal(int number)
{
    (void)number;
}

/* As under a profiler. The kernel's verbs do not fail with EINTR, so these must not. */
SOLO(verbs_survive_frequent_signals)
{
    const struct timeval period = { .tv_usec = 200 };

    OK(sigaction(SIGALRM, &(struct sigaction){ .sa_handler = ignore_signal }, NULL));
    OK(setitimer(ITIMER_REAL, &(struct itimerval){ period, period }, NULL));
    for (int i = 0; i < 30; i++)
        open_the_device_afresh(s);
}

SOLO(other_calls_pass_through)
{
    int ends[2];
    char byte;

    connect_locally(s, s);
    pass_locally(s, s, 100, 1);
    errno = EDOM;
    OK(pipe(ends));
    EQUAL(write(ends[1], "x", 1), 1);
    EQUAL(read(ends[0], &byte, 1), 1);
    OK(close(ends[1]));
    OK(close(open("/dev/null", O_RDWR)));
    OK(access("/", F_OK));
    EQUAL(errno, EDOM);
    CHECK(write(ends[1], "x", 1) == -1 && errno == EBADF);
    CHECK(open("/sys/class/infiniband/absent", O_RDONLY) == -1 && errno == ENOENT);

    /* The number of a closed device descriptor means nothing to the library any more. */
    struct ibv_context *second = open_device("hca0");
    const int number = second->cmd_fd;

    OK(pipe(ends));
    OK(ibv_close_device(second));
    EQUAL(dup2(ends[1], number), number);
    EQUAL(write(number, "y", 1), 1);
    CHECK(read(ends[0], &byte, 1) == 1 && byte == 'y');
}

#define KEEPS_DLERROR(call) (CHECK(!dlopen("/absent/library.so", RTLD_NOW)), CHECK(call), CHECK(dlerror()))

/* A hook that looked up libc's function on its first call would clear the program's pending error. */
SOLO(pending_dlerror_survives_other_calls)
{
    struct stat status;
    struct dirent **entries;
    glob_t matches;

    connect_locally(s, s);
    KEEPS_DLERROR(!access("/", F_OK));
    KEEPS_DLERROR(!faccessat(AT_FDCWD, "/", F_OK, 0));
    KEEPS_DLERROR(!lstat("/", &status));
    KEEPS_DLERROR(!fstatat(AT_FDCWD, "/sys/class/infiniband/hca0", &status, 0));
    KEEPS_DLERROR(realpath("/sys/class/infiniband/hca0", NULL));
    KEEPS_DLERROR(scandir("/sys/class/infiniband", &entries, NULL, NULL) > 0);
    KEEPS_DLERROR(!glob("/*", 0, NULL, &matches));
    KEEPS_DLERROR(!chdir("/"));
    KEEPS_DLERROR(!close(dup(STDOUT_FILENO)));
}

/* libc's glob reads folders by calls of its own, which no other hook sees. */
SOLO(sysfs_is_seen_by_glob)
{
    glob_t matches;

    OK(glob("/sys/class/infiniband/*/ports/*/lid", 0, NULL, &matches));
    EQUAL(matches.gl_pathc, 1);
    OK(strcmp(matches.gl_pathv[0], "/sys/class/infiniband/hca0/ports/1/lid"));
    globfree(&matches);
    (void)s;
}
