/* An event channel is a file: it blocks or not, can be polled, and gives way to signals. */
#include "lib/id.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/epoll.h>

/* An id with one event waiting. */
static struct rdma_cm_id *with_an_event(struct side *s)
{
    struct rdma_cm_id *id = new_id(s);

    OK(try_resolve(id, own_address(s, AF_INET), RESOLVE_MS));
    await_event(id->channel);
    return id;
}

SOLO(non_blocking_channel)
{
    struct rdma_event_channel *channel = main_channel();
    struct rdma_cm_event *event;
    struct rdma_cm_id *id;

    EQUAL(fcntl(channel->fd, F_GETFD), FD_CLOEXEC);
    EQUAL(fcntl(channel->fd, F_GETFL) & O_NONBLOCK, 0);
    OK(fcntl(channel->fd, F_SETFL, O_NONBLOCK));
    FAILS(rdma_get_cm_event(channel, &event), EAGAIN);
    id = with_an_event(s);
    expect(id, EVENT(ADDR_RESOLVED), 0);
    CHECK(!readable_within(channel->fd, 0));
    FAILS(rdma_get_cm_event(channel, &event), EAGAIN);
}

/* Each event is an edge, even when an earlier one has not been read. */
SOLO(edge_triggered_epoll)
{
    struct epoll_event ready = { .events = EPOLLIN | EPOLLET };
    struct rdma_cm_id *ids[3];
    int epoll = epoll_create1(0);

    OK(epoll_ctl(epoll, EPOLL_CTL_ADD, main_channel()->fd, &ready));
    EQUAL(epoll_wait(epoll, &ready, 1, 0), 0);
    FOR_EACH(id, ids) {
        *id = with_an_event(s);
        EQUAL(epoll_wait(epoll, &ready, 1, DEADLINE_SECONDS * 1000), 1);
        EQUAL(ready.events, EPOLLIN);
    }
    FOR_EACH(id, ids) {
        CHECK(readable_within(main_channel()->fd, 0));
        expect(*id, EVENT(ADDR_RESOLVED), 0);
    }
    CHECK(!readable_within(main_channel()->fd, 0));
}

struct poller {
    struct rdma_event_channel *channel;
    atomic_int polled, read;
};

/* As rping's event thread does, but slowly. */
static void *poll_then_read_twice(void *argument)
{
    struct poller *poller = argument;

    for (int round = 0; round < 2; round++) {
        await_event(poller->channel);
        poller->polled++;
        usleep(20000);
        next_event(poller->channel);
        poller->read++;
    }
    return NULL;
}

SOLO(destroy_lets_a_polling_thread_read_first)
{
    struct poller poller = { .channel = main_channel() };
    struct rdma_cm_id *ids[2] = { new_id(s), new_id(s) };
    pthread_t thread;

    OK(pthread_create(&thread, NULL, poll_then_read_twice, &poller));
    for (int round = 0; round < 2; round++) {
        WAIT_UNTIL(poller.read >= round);
        OK(try_resolve(ids[round], own_address(s, AF_INET), RESOLVE_MS));
        WAIT_UNTIL(poller.polled > round);
    }
    destroy_id(ids[1]);
    OK(pthread_join(thread, NULL));
    EQUAL(poller.read, 2);
    logged("rdma_destroy_id was held|non-blocking");
}

SOLO(destroying_an_id_takes_its_events)
{
    struct rdma_cm_id *first, *second;

    destroy_id(with_an_event(s));
    CHECK(!readable_within(main_channel()->fd, 0));

    first = with_an_event(s);
    second = with_an_event(s);
    destroy_id(first);
    expect(second, EVENT(ADDR_RESOLVED), 0);

    /* The answer to its query is still to come. */
    OK(rdma_resolve_route(second, RESOLVE_MS));
    destroy_id(second);
    expect_quiet(main_channel());
}

struct reader {
    pthread_t thread;
    struct rdma_event_channel *channel;
    struct rdma_cm_event *event;
    int error;
    atomic_int thread_id;
    atomic_bool is_done;
};

static void *read_one_event(void *argument)
{
    struct reader *reader = argument;

    reader->thread_id = gettid();
    reader->error = rdma_get_cm_event(reader->channel, &reader->event) ? errno : 0;
    reader->is_done = true;
    return NULL;
}

static void start_reader(struct reader *reader)
{
    *reader = (struct reader){ .channel = main_channel() };
    OK(pthread_create(&reader->thread, NULL, read_one_event, reader));
    WAIT_UNTIL(reader->thread_id && thread_state(reader->thread_id) == 'S');
}

/* Returns the id of the event that it read. */
static struct rdma_cm_id *finish_reader(struct reader *reader)
{
    struct rdma_cm_id *id;

    OK(pthread_join(reader->thread, NULL));
    OK(reader->error);
    id = reader->event->id;
    OK(rdma_ack_cm_event(reader->event));
    return id;
}

/* Blocked threads do not hold up other calls on their channel, and each event goes to one of them. */
SOLO(several_blocked_readers)
{
    struct reader readers[4];
    struct rdma_cm_id *ids[COUNT(readers)];

    FOR_EACH(reader, readers)
        start_reader(reader);
    FOR_EACH(id, ids)
        OK(try_resolve(*id = new_id(s), own_address(s, AF_INET), RESOLVE_MS));
    FOR_EACH(reader, readers) {
        struct rdma_cm_id *served = finish_reader(reader);

        FOR_EACH(id, ids)
            if (*id == served)
                *id = NULL;
    }
    check_zero(ids, sizeof(ids));
}

static atomic_int signals_handled;

static void count_signal(int signal)
{
    (void)signal;
    signals_handled++;
}

SOLO(signals_interrupt_or_restart)
{
    struct sigaction action = { .sa_handler = count_signal, .sa_flags = SA_RESTART };
    struct reader reader;
    struct rdma_cm_id *id = new_id(s);

    OK(sigaction(SIGUSR1, &action, NULL));
    start_reader(&reader);
    OK(pthread_kill(reader.thread, SIGUSR1));
    WAIT_UNTIL(signals_handled);
    OK(try_resolve(id, own_address(s, AF_INET), RESOLVE_MS));
    CHECK(finish_reader(&reader) == id);

    action.sa_flags = 0;
    OK(sigaction(SIGUSR1, &action, NULL));
    start_reader(&reader);
    WAIT_UNTIL(reader.is_done || pthread_kill(reader.thread, SIGUSR1));
    OK(pthread_join(reader.thread, NULL));
    EQUAL(reader.error, EINTR);
}

SOLO(blocked_reader_is_cancelled)
{
    struct reader reader;
    void *result;

    start_reader(&reader);
    OK(pthread_cancel(reader.thread));
    OK(pthread_join(reader.thread, &result));
    CHECK(result == PTHREAD_CANCELED);
    expect(with_an_event(s), EVENT(ADDR_RESOLVED), 0);
}

/* As rping does at its end. The reader stays blocked, and does not fail with EBADF. */
SOLO(channel_is_closed_under_a_reader)
{
    static struct reader reader;

    destroy_id(new_id(s));
    start_reader(&reader);
    rdma_destroy_event_channel(main_channel());
    let_things_settle();
    CHECK(!reader.is_done);
}

static void *read_then_come_back_late(void *argument)
{
    struct reader *reader = argument;

    next_event(reader->channel);
    reader->thread_id = gettid();
    for (const double until = seconds() + 0.005; seconds() < until;)
        ;
    return read_one_event(reader);
}

/* rping's event thread may have lost its processor just after its last acknowledgement. */
SOLO(closing_lets_a_running_reader_come_back)
{
    static struct reader reader;
    struct rdma_cm_id *id = with_an_event(s);

    reader.channel = main_channel();
    OK(pthread_create(&reader.thread, NULL, read_then_come_back_late, &reader));
    WAIT_UNTIL(reader.thread_id);
    destroy_id(id);
    rdma_destroy_event_channel(main_channel());
    let_things_settle();
    CHECK(!reader.is_done);
}

/* On a busy machine the reader may be back before the close, or too late for it, so this may take several
 * tries. */
SOLO(closing_that_waits_for_a_reader_is_logged)
{
    SPIN_UNTIL(system("softib log | grep -q 'closing an event channel was held'") == 0) {
        struct reader *reader = MADE(calloc(1, sizeof(*reader)));
        struct rdma_cm_id *id = with_an_event(s);

        reader->channel = MADE(rdma_create_event_channel());
        OK(rdma_migrate_id(id, reader->channel));
        OK(pthread_create(&reader->thread, NULL, read_then_come_back_late, reader));
        WAIT_UNTIL(reader->thread_id);
        destroy_id(id);
        rdma_destroy_event_channel(reader->channel);
    }
}

static void *destroy_in_thread(void *id)
{
    destroy_id(id);
    return NULL;
}

/* librdmacm waits for as many acknowledgements as the kernel says that it has reported events. */
SOLO(destroy_waits_for_acknowledgement)
{
    struct rdma_cm_id *id = with_an_event(s);
    struct rdma_cm_event *event;
    pthread_t thread;

    OK(rdma_get_cm_event(id->channel, &event));
    OK(pthread_create(&thread, NULL, destroy_in_thread, id));
    let_things_settle();
    EQUAL(pthread_tryjoin_np(thread, NULL), EBUSY);
    OK(rdma_ack_cm_event(event));
    OK(pthread_join(thread, NULL));
    /* The daemon looks again after a second, and must then log nothing. */
    sleep_ms(1200);
    CHECK(system("softib log | grep -q rdma_destroy_id") != 0);
}

SOLO(destroy_that_waits_for_long_is_explained)
{
    struct rdma_cm_id *id = with_an_event(s);
    struct rdma_cm_event *event;
    pthread_t thread;

    OK(rdma_get_cm_event(id->channel, &event));
    OK(pthread_create(&thread, NULL, destroy_in_thread, id));
    WAIT_UNTIL(system("sleep 0.1; softib log | grep -q 'rdma_destroy_id is still waiting'") == 0);
    EQUAL(pthread_tryjoin_np(thread, NULL), EBUSY);
    OK(rdma_ack_cm_event(event));
    OK(pthread_join(thread, NULL));
    explained("not acknowledged 1 event|rdma_ack_cm_event");
}

SOLO(waiting_events_migrate_with_their_id)
{
    struct rdma_event_channel *other = MADE(rdma_create_event_channel());
    struct rdma_cm_id *id = with_an_event(s);

    OK(rdma_migrate_id(id, other));
    CHECK(!readable_within(main_channel()->fd, 0));
    CHECK(readable_within(other->fd, 0));
    expect(id, EVENT(ADDR_RESOLVED), 0);

    /* Now it is synchronous, and outlives the channel that it has left. */
    OK(rdma_migrate_id(id, NULL));
    rdma_destroy_event_channel(other);
    OK(rdma_resolve_route(id, RESOLVE_MS));
    EQUAL(id->route.num_paths, 1);
    destroy_id(id);
}

PAIR(connection_migrates)
{
    struct rdma_cm_id *id = establish(s);

    OK(rdma_migrate_id(id, MADE(rdma_create_event_channel())));
    exchange(id);
    OK(rdma_disconnect(id));
    expect(id, EVENT(DISCONNECTED), 0);
    expect_quiet(main_channel());
    destroy_id(id);
}

/* The child shares the channel's file, and its end does not close it. */
PAIR(connection_survives_a_child)
{
    struct rdma_cm_id *id = establish(s);
    pid_t child = fork();

    if (!child)
        _exit(close(id->channel->fd));
    expect_exit_success(child);
    expect_quiet(id->channel);
    exchange(id);
    OK(rdma_disconnect(id));
    expect(id, EVENT(DISCONNECTED), 0);
    destroy_id(id);
}

/* A child's own channel has nothing to do with its parent's. */
SOLO(child_opens_a_channel)
{
    struct rdma_cm_id *parents = listen_at(s, wildcard(AF_INET)), *childs;
    pid_t child = fork();

    if (!child) {
        OK(rdma_create_id(MADE(rdma_create_event_channel()), &childs, NULL, RDMA_PS_TCP));
        REFUSED(try_bind(childs, local_address(parents)), EADDRNOTAVAIL);
        OK(rdma_listen(childs, 0));
        _exit(0);
    }
    expect_exit_success(child);
    expect(with_an_event(s), EVENT(ADDR_RESOLVED), 0);
    destroy_id(parents);
}
