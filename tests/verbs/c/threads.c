/* Programs may use threads and take signals, and the library keeps out of their way. */
#include <pthread.h>
#include <stdatomic.h>
#include <sys/time.h>

#include "children.h"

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

    /* The first thread lingers as a zombie. */
    WAIT_UNTIL(thread_state(getpid()) == 'Z');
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
